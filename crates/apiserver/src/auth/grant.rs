//! What a Pod's token allows.

use serde::{Deserialize, Serialize};

use super::access::Access;
use crate::{
    resource_ids::{PODS, resource_id},
    status_error::ApiResult,
    store::{Key, Store},
};

/// What the holder of a token may do: nothing, until rules are added.
///
/// It applies in the Pod's namespace only, and only while a Pod with that name and UID exists.
/// Verbs are those of RBAC, and a subresource is named as in RBAC (`pods/status`).
///
/// ```
/// # use regatta_apiserver::Grant;
/// let grant = Grant::for_pod("default", "web-0", "5f0e8f5c")
///     .allow_named("", "configmaps", "settings", &["get", "list", "watch"])
///     .allow("", "events", &["create"]);
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Grant {
    namespace: String,
    pod: String,
    uid: String,
    rules: Vec<Rule>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct Rule {
    resource: String,
    name: Option<String>,
    verbs: Vec<String>,
}

impl Grant {
    /// An empty grant that lives as long as this Pod.
    pub fn for_pod(namespace: &str, pod_name: &str, pod_uid: &str) -> Self {
        Self { namespace: namespace.into(), pod: pod_name.into(), uid: pod_uid.into(), rules: Vec::new() }
    }

    /// Allows these verbs on every object of a resource. The core group is `""`.
    #[must_use]
    pub fn allow(self, group: &str, plural: &str, verbs: &[&str]) -> Self {
        self.with_rule(group, plural, None, verbs)
    }

    /// Allows these verbs on one object. A list or watch must select it by `metadata.name`.
    #[must_use]
    pub fn allow_named(self, group: &str, plural: &str, name: &str, verbs: &[&str]) -> Self {
        self.with_rule(group, plural, Some(name.into()), verbs)
    }

    fn with_rule(mut self, group: &str, plural: &str, name: Option<String>, verbs: &[&str]) -> Self {
        let verbs = verbs.iter().map(|&verb| verb.into()).collect();
        self.rules.push(Rule { resource: resource_id(group, plural).to_string(), name, verbs });
        self
    }

    pub(crate) fn pod_exists(&self, store: &Store) -> bool {
        let pod = store.get(&Key::new(PODS, &self.namespace, &self.pod));
        pod.is_some_and(|pod| pod.meta.uid == self.uid)
    }

    pub(super) fn check(&self, access: &Access) -> ApiResult<()> {
        let Access { verb, group, plural, namespace, name } = *access;
        let resource = resource_id(group, plural);
        let allows = |rule: &Rule| {
            rule.resource == *resource
                && rule.verbs.iter().any(|allowed| allowed == verb)
                && (rule.name.is_none() || rule.name.as_deref() == name)
        };
        if namespace == Some(&self.namespace) && self.rules.iter().any(allows) {
            return Ok(());
        }
        Err(access.forbidden_to(format_args!("Pod \"{}/{}\"", self.namespace, self.pod)))
    }
}
