//! The rules that an account is bound to.

use std::{collections::BTreeSet, path::Path};

use k8s_openapi::api::rbac::v1::{ClusterRole, PolicyRule, Role, RoleRef, Subject};
use regatta_manifest::Document;
use serde::Deserialize;

use super::right::Right;

/// What an account may do: only what Kubernetes lets every account do, such as discovery, until roles are added.
#[derive(Clone, Debug)]
pub struct Policy {
    pub(super) user: String,
    /// Each with the namespace in which it is bound, or `None` for the whole cluster.
    rules: Vec<(Option<String>, PolicyRule)>,
}

/// Why a manifest gives no [`Policy`].
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct PolicyError(String);

/// A RoleBinding or a ClusterRoleBinding.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Binding {
    role_ref: RoleRef,
    subjects: Option<Vec<Subject>>,
}

impl Default for Policy {
    fn default() -> Self {
        Self { user: "test".into(), rules: Vec::new() }
    }
}

impl Policy {
    /// A policy with no roles.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a Role, in its own namespace or else in `default`.
    #[must_use]
    pub fn role(self, role: Role) -> Self {
        self.bind(Some(role.metadata.namespace.as_deref().unwrap_or("default")), role.rules)
    }

    /// Adds the rules of a ClusterRole, across the cluster.
    #[must_use]
    pub fn cluster_role(self, role: ClusterRole) -> Self {
        self.bind(None, role.rules)
    }

    /// What the service account `account` of `namespace` may do after `kubectl apply -n NAMESPACE` of this YAML.
    ///
    /// It follows the bindings, so a role that is not bound to the account grants nothing. Neither does one that the
    /// YAML lacks, such as Kubernetes' `view`; add its rules with [`role`](Self::role) or
    /// [`cluster_role`](Self::cluster_role). Objects of other kinds are passed over.
    ///
    /// # Errors
    ///
    /// If the YAML is malformed, binds the account to none of its roles, or binds it to an aggregated ClusterRole.
    pub fn from_yaml(yaml: &str, namespace: &str, account: &str) -> Result<Self, PolicyError> {
        let read = regatta_manifest::read_with_warnings(Ok(yaml.as_bytes()), Path::new("manifest"));
        let user = format!("system:serviceaccount:{namespace}:{account}");
        let manifest = Manifest { documents: read.map_err(invalid)?.0, namespace };
        let mut policy = Self { user, rules: Vec::new() };
        let mut is_bound = false;
        for document in manifest.of_kind("RoleBinding").chain(manifest.of_kind("ClusterRoleBinding")) {
            let place = manifest.namespace_of(document);
            let Binding { role_ref, subjects } = document.decode().map_err(invalid)?;
            let is_the_account = |subject: &Subject| match &*subject.kind {
                "ServiceAccount" => {
                    subject.name == account && subject.namespace.as_deref().or(place) == Some(namespace)
                }
                "User" => subject.name == policy.user,
                "Group" => groups_of_accounts(namespace).contains(&subject.name),
                _ => false,
            };
            if subjects.iter().flatten().any(is_the_account)
                && let Some(role) = manifest.role(&role_ref, place)
            {
                policy = policy.bind(place, rules_of(role)?);
                is_bound = true;
            }
        }
        if !is_bound {
            return Err(PolicyError(format!(
                "the manifest binds none of its roles to the service account {account:?} of the namespace {namespace:?}"
            )));
        }
        Ok(policy)
    }

    fn bind(mut self, namespace: Option<&str>, rules: Option<Vec<PolicyRule>>) -> Self {
        self.rules.extend(rules.into_iter().flatten().map(|rule| (namespace.map(Into::into), rule)));
        self
    }

    pub(super) fn allows(&self, right: &Right) -> bool {
        self.rules.iter().any(|(namespace, rule)| right.is_granted_by(namespace.as_deref(), rule))
    }

    pub(super) fn rights(&self) -> BTreeSet<Right> {
        self.rules.iter().flat_map(|(namespace, rule)| Right::all_in(namespace.as_deref(), rule)).collect()
    }
}

struct Manifest<'a> {
    documents: Vec<Document>,
    /// That of the objects that name none.
    namespace: &'a str,
}

impl Manifest<'_> {
    fn of_kind(&self, kind: &str) -> impl Iterator<Item = &Document> {
        self.documents.iter().filter(move |document| {
            document.value()["apiVersion"] == "rbac.authorization.k8s.io/v1" && document.value()["kind"] == kind
        })
    }

    fn namespace_of<'a>(&'a self, document: &'a Document) -> Option<&'a str> {
        let object = document.value();
        let is_namespaced = object["kind"] == "Role" || object["kind"] == "RoleBinding";
        is_namespaced.then(|| object["metadata"]["namespace"].as_str().unwrap_or(self.namespace))
    }

    /// The role that a binding in `place` refers to. Of two with one name, kubectl leaves the last.
    fn role(&self, reference: &RoleRef, place: Option<&str>) -> Option<&Document> {
        let is_in_reach = |role: &&Document| self.namespace_of(role).is_none_or(|own| Some(own) == place);
        let roles = self.of_kind(&reference.kind).filter(is_in_reach);
        roles.filter(|role| role.value()["metadata"]["name"] == reference.name).last()
    }
}

fn rules_of(role: &Document) -> Result<Option<Vec<PolicyRule>>, PolicyError> {
    if role.value()["kind"] == "Role" {
        return Ok(role.decode::<Role>().map_err(invalid)?.rules);
    }
    let ClusterRole { aggregation_rule, rules, .. } = role.decode().map_err(invalid)?;
    if aggregation_rule.is_some() {
        return Err(invalid(
            role.refuse("only a cluster knows the rules of an aggregated ClusterRole; bind its parts"),
        ));
    }
    Ok(rules)
}

fn groups_of_accounts(namespace: &str) -> [String; 3] {
    ["system:authenticated".into(), "system:serviceaccounts".into(), format!("system:serviceaccounts:{namespace}")]
}

fn invalid(error: regatta_manifest::Error) -> PolicyError {
    PolicyError(error.to_string())
}
