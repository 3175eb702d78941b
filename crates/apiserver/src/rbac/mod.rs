//! Records the rights that a client uses, and holds it to given roles.
//!
//! ```
//! use k8s_openapi::api::core::v1::ConfigMap;
//! use regatta_apiserver::{ApiServer, rbac::Rbac};
//!
//! # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let server = ApiServer::builder().start().await?;
//! let rbac = Rbac::allow_all(); // Or `Rbac::new(policy)`.
//! let client = rbac.client(server.client());
//!
//! kube::Api::<ConfigMap>::namespaced(client, "default").get_opt("settings").await?;
//!
//! assert!(rbac.roles("reader").ends_with("resources: [configmaps]\n    verbs: [get]\n"));
//! # Ok(()) }
//! ```

mod needs;
mod owners;
mod policy;
mod relay;
mod right;
mod usage;
mod yaml;

use std::{fmt, sync::Arc};

pub use self::policy::{Policy, PolicyError};
pub(crate) use self::usage::assert_nothing_denied;
use self::{needs::Inspector, relay::Relay, right::Right, usage::Usage};

/// Authorizes the requests of its [clients](Self::client) as Kubernetes would, and records what they use.
///
/// # Panics
///
/// A forbidden request gets a 403, and fails the test whatever the caller makes of that: this value panics when it is
/// dropped, and so does any [wait](crate::wait) on the thread that made it.
#[must_use = "its clients stop working when it is dropped"]
pub struct Rbac {
    usage: Arc<Usage>,
    checks_owners: bool,
}

impl Rbac {
    /// Forbids what `policy` does not allow.
    pub fn new(policy: Policy) -> Self {
        Self { usage: Usage::new(Some(policy)), checks_owners: true }
    }

    /// Only records.
    pub fn allow_all() -> Self {
        Self { usage: Usage::new(None), checks_owners: true }
    }

    /// Asks no rights for owner references, like a cluster without the admission plugin
    /// `OwnerReferencesPermissionEnforcement`. It applies to the clients that are made afterwards.
    ///
    /// Otherwise, changing an object's owners needs `delete` on it, and setting `blockOwnerDeletion` needs `update` on
    /// the owner's `finalizers`.
    pub fn ignore_owner_references(mut self) -> Self {
        self.checks_owners = false;
        self
    }

    /// A client whose requests are checked, and then sent through `inner`. They fail once this value is dropped.
    ///
    /// Before an apply, an update or a patch of owner references, it reads the object through `inner`, and an owner's
    /// kind from discovery. [`Faults`](crate::Faults) neither strike nor count those reads.
    ///
    /// # Panics
    ///
    /// Outside a Tokio runtime, as every [`kube::Client`] does.
    pub fn client(&self, inner: kube::Client) -> kube::Client {
        let namespace = inner.default_namespace().to_owned();
        let (inspector, usage) = (Inspector::new(inner.clone()), Arc::downgrade(&self.usage));
        let relay = Arc::new(Relay { inner, inspector, usage, checks_owners: self.checks_owners });
        kube::Client::new(tower::service_fn(move |request| relay.clone().send(request)), namespace)
    }

    /// YAML for the least that allows the requests so far: a ClusterRole for those at the cluster scope, and a Role for
    /// each namespace. A rule has `resourceNames` only where the policy has.
    pub fn roles(&self, name: &str) -> String {
        yaml::roles(name, &self.usage.needed())
    }

    /// Like [`roles`](Self::roles), for a controller that serves every namespace: what it did in one, it may do in all.
    /// Only its rights to Leases, and to objects by name, stay in a Role.
    pub fn cluster_role(&self, name: &str) -> String {
        let widened = |right: Right| {
            let is_its_own = right.name.is_some() || (&*right.group, &*right.resource) == LEASES;
            Right { namespace: right.namespace.filter(|_| is_its_own), ..right }
        };
        yaml::roles(name, &self.usage.needed().into_iter().map(widened).collect())
    }

    /// What the policy grants and no request has used so far, such as `delete pods in default`.
    pub fn unused(&self) -> Vec<String> {
        let used = self.usage.used.lock();
        let is_unused = |granted: &&Right| {
            let rule = granted.rule();
            !used.iter().any(|right| right.is_granted_by(granted.namespace.as_deref(), &rule))
        };
        let granted = self.usage.policy.as_ref().map(Policy::rights).unwrap_or_default();
        granted.iter().filter(is_unused).map(Right::to_string).collect()
    }

    /// What has been forbidden so far, such as `get secrets "key" in default`. That then no longer fails the test.
    pub fn take_denied(&self) -> Vec<String> {
        std::mem::take(&mut *self.usage.denied.lock()).iter().map(Right::to_string).collect()
    }
}

const LEASES: (&str, &str) = ("coordination.k8s.io", "leases");

impl Drop for Rbac {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            return self.usage.assert_nothing_denied();
        }
        // A second panic would abort the process, but this may be the cause of the first.
        self.take_denied().iter().for_each(|right| eprintln!("the roles forbid: {right}"));
    }
}

impl fmt::Debug for Rbac {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Rbac").field("policy", &self.usage.policy).finish_non_exhaustive()
    }
}
