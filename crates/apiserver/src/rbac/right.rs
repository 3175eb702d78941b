//! One thing that a request needs, and whether a rule grants it.

use std::fmt;

use k8s_openapi::api::rbac::v1::PolicyRule;

use crate::{
    resource_ids::resource_id,
    status_error::{self, StatusError},
};

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Right {
    /// `None` is the cluster scope.
    pub(super) namespace: Option<String>,
    pub(super) group: String,
    /// `pods`, `pods/status`, or a path such as `/metrics`.
    pub(super) resource: String,
    pub(super) name: Option<String>,
    pub(super) verb: String,
}

impl Right {
    pub(super) fn is_for_path(&self) -> bool {
        self.resource.starts_with('/')
    }

    pub(super) fn with_verb(&self, verb: &str) -> Self {
        Self { verb: verb.into(), ..self.clone() }
    }

    pub(super) fn for_any_name(&self) -> Self {
        Self { name: None, ..self.clone() }
    }

    /// Whether Kubernetes' default roles give it to every account.
    pub(super) fn is_everyones(&self) -> bool {
        match (&*self.verb, &*self.group, &*self.resource) {
            ("create", "authorization.k8s.io", "selfsubjectaccessreviews" | "selfsubjectrulesreviews")
            | ("create", "authentication.k8s.io", "selfsubjectreviews") => true,
            ("get", _, path) if self.is_for_path() => {
                matches!(path.split('/').nth(1), Some("api" | "apis" | "openapi"))
                    || matches!(path, "/healthz" | "/livez" | "/readyz" | "/version" | "/version/")
            }
            _ => false,
        }
    }

    /// For a rule that is bound in `namespace`, or across the cluster.
    pub(super) fn is_granted_by(&self, namespace: Option<&str>, rule: &PolicyRule) -> bool {
        let has = |list: &[String], wanted: &str| list.iter().any(|item| item == "*" || item == wanted);
        let is_in_reach = namespace.is_none() || namespace == self.namespace.as_deref();
        if !is_in_reach || !has(&rule.verbs, &self.verb) {
            return false;
        }
        if self.is_for_path() {
            let is_prefix = |url: &str| url.ends_with('*') && self.resource.starts_with(url.trim_end_matches('*'));
            return listed(&rule.non_resource_urls).iter().any(|url| *url == self.resource || is_prefix(url));
        }
        let (resources, names) = (listed(&rule.resources), listed(&rule.resource_names));
        let of_any_kind = self.resource.split_once('/').map(|(_, subresource)| format!("*/{subresource}"));
        has(listed(&rule.api_groups), &self.group)
            && (has(resources, &self.resource) || of_any_kind.is_some_and(|pattern| resources.contains(&pattern)))
            && (names.is_empty() || self.name.as_ref().is_some_and(|name| names.contains(name)))
    }

    /// Each right that a rule spells out. A wildcard stays as it is written.
    pub(super) fn all_in(namespace: Option<&str>, rule: &PolicyRule) -> Vec<Self> {
        let mut names = Vec::from_iter(listed(&rule.resource_names).iter().cloned().map(Some));
        if names.is_empty() {
            names.push(None);
        }
        let anything = Self { namespace: namespace.map(Into::into), ..Self::default() };
        let path = |url: &String| Self { resource: url.clone(), ..anything.clone() };
        let mut targets = Vec::from_iter(listed(&rule.non_resource_urls).iter().map(path));
        for group in listed(&rule.api_groups) {
            for resource in listed(&rule.resources) {
                let kind = Self { group: group.clone(), resource: resource.clone(), ..anything.clone() };
                targets.extend(names.iter().map(|name| Self { name: name.clone(), ..kind.clone() }));
            }
        }
        targets.iter().flat_map(|target| rule.verbs.iter().map(|verb| target.with_verb(verb))).collect()
    }

    /// The rule that grants just this.
    pub(super) fn rule(&self) -> PolicyRule {
        let (verbs, resources) = (vec![self.verb.clone()], Some(vec![self.resource.clone()]));
        if self.is_for_path() {
            return PolicyRule { verbs, non_resource_urls: resources, ..PolicyRule::default() };
        }
        let (api_groups, resource_names) = (Some(vec![self.group.clone()]), self.name.clone().map(|name| vec![name]));
        PolicyRule { verbs, api_groups, resources, resource_names, non_resource_urls: None }
    }

    /// Kubernetes' answer to a user who lacks it.
    pub(super) fn forbidden_to(&self, user: &str) -> StatusError {
        let Self { namespace, group, resource, name, verb } = self;
        if self.is_for_path() {
            return status_error::forbidden(format!("forbidden: User {user:?} cannot {verb} path {resource:?}"));
        }
        let plural = resource.split('/').next().unwrap_or_default();
        let object = name.as_ref().map(|name| format!(" {name:?}")).unwrap_or_default();
        let place = match namespace {
            Some(namespace) => format!("in the namespace {namespace:?}"),
            None => "at the cluster scope".into(),
        };
        let mut error = status_error::forbidden(format!(
            "{}{object} is forbidden: User {user:?} cannot {verb} resource {resource:?} in API group {group:?} {place}",
            resource_id(group, plural)
        ));
        error.details = Some(status_error::details(group, plural, name.as_deref().unwrap_or_default()));
        error
    }
}

/// Such as `patch fleets/status.agones.dev "arena" in default`.
impl fmt::Display for Right {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.verb, resource_id(&self.group, &self.resource))?;
        self.name.iter().try_for_each(|name| write!(f, " {name:?}"))?;
        self.namespace.iter().try_for_each(|namespace| write!(f, " in {namespace}"))
    }
}

fn listed(list: &Option<Vec<String>>) -> &[String] {
    list.as_deref().unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn grants(rule: Value, verb: &str, resource: &str, name: Option<&str>) -> bool {
        let right =
            Right { verb: verb.into(), resource: resource.into(), name: name.map(Into::into), ..Right::default() };
        right.is_granted_by(None, &serde_json::from_value(rule).unwrap())
    }

    #[test]
    fn a_subresource_is_granted_by_its_own_name_or_a_wildcard_and_never_with_its_kind() {
        for (written, asked, expected) in [
            ("pods", "pods", true),
            ("pods", "pods/log", false),
            ("pods/log", "pods", false),
            ("pods/log", "pods/log", true),
            ("*", "pods/log", true),
            ("*/log", "pods/log", true),
            ("*/log", "pods/status", false),
            ("*/log", "log", false),
            ("pods/*", "pods/log", false),
        ] {
            let rule = json!({"apiGroups": [""], "resources": [written], "verbs": ["get"]});
            assert_eq!(grants(rule, "get", asked, None), expected, "{written} for {asked}");
        }
    }

    #[test]
    fn groups_and_verbs_have_a_wildcard_and_names_have_none() {
        let rule = |group, verb, names: &[&str]| json!({"apiGroups": [group], "resources": ["pods"], "verbs": [verb], "resourceNames": names});
        assert!(grants(rule("*", "*", &[]), "get", "pods", Some("a")));
        assert!(!grants(rule("apps", "*", &[]), "get", "pods", Some("a")));
        assert!(!grants(rule("", "delete", &[]), "deletecollection", "pods", None));
        assert!(grants(rule("", "get", &["a"]), "get", "pods", Some("a")));
        assert!(!grants(rule("", "get", &["*"]), "get", "pods", Some("a")));
        assert!(!grants(rule("", "create", &["a"]), "create", "pods", None));
    }

    #[test]
    fn a_path_is_granted_whole_or_by_a_prefix_and_by_no_rule_for_resources() {
        let rule = |url| json!({"nonResourceURLs": [url], "verbs": ["get"]});
        assert!(grants(rule("/metrics"), "get", "/metrics", None));
        assert!(!grants(rule("/metrics"), "get", "/metrics/slis", None));
        assert!(grants(rule("/metrics/*"), "get", "/metrics/slis", None));
        assert!(!grants(rule("*"), "get", "pods", None));
        assert!(!grants(json!({"apiGroups": ["*"], "resources": ["*"], "verbs": ["*"]}), "get", "/metrics", None));
    }
}
