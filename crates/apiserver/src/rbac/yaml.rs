//! From rights to the roles that grant just those.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::json;

use super::right::Right;

const VERBS: [&str; 8] = ["get", "list", "watch", "create", "update", "patch", "delete", "deletecollection"];

/// A ClusterRole for the rights at the cluster scope, and a Role for those of each namespace.
pub(super) fn roles(name: &str, rights: &BTreeSet<Right>) -> String {
    let is_implied = |right: &Right| {
        let everywhere = Right { namespace: None, ..right.clone() };
        let wider = [right.for_any_name(), everywhere.for_any_name(), everywhere];
        wider.iter().any(|wider| wider != right && rights.contains(wider))
    };
    let mut places = BTreeMap::<Option<&str>, Vec<&Right>>::new();
    for right in rights.iter().filter(|right| !is_implied(right)) {
        places.entry(right.namespace.as_deref()).or_default().push(right);
    }
    let role = |(namespace, rights): (Option<&str>, Vec<&Right>)| {
        let (kind, namespace) = match namespace {
            Some(namespace) => ("Role", format!("  namespace: {}\n", scalar(namespace))),
            None => ("ClusterRole", String::new()),
        };
        let (name, rules) = (scalar(name), rules(&rights));
        format!(
            "apiVersion: rbac.authorization.k8s.io/v1\nkind: {kind}\nmetadata:\n  name: {name}\n{namespace}rules:\n{rules}"
        )
    };
    Vec::from_iter(places.into_iter().map(role)).join("---\n")
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Rule<'a> {
    is_for_paths: bool,
    group: &'a str,
    resources: Vec<&'a str>,
    names: Vec<&'a str>,
    verbs: Vec<&'a str>,
}

/// Merges the verbs of an object, then the names with the same verbs, and then the resources with the same of both.
fn rules(rights: &[&Right]) -> String {
    let mut verbs_of = BTreeMap::<_, Vec<&str>>::new();
    for right in rights {
        let object = (right.is_for_path(), &*right.group, &*right.resource, right.name.as_deref());
        verbs_of.entry(object).or_default().push(&right.verb);
    }
    let mut names_of = BTreeMap::<_, Vec<&str>>::new();
    for ((is_for_paths, group, resource, name), mut verbs) in verbs_of {
        verbs.sort_by_key(|verb| VERBS.iter().position(|known| known == verb).unwrap_or(VERBS.len()));
        names_of.entry((is_for_paths, group, resource, verbs)).or_default().extend(name);
    }
    let mut resources_of = BTreeMap::<_, Vec<&str>>::new();
    for ((is_for_paths, group, resource, verbs), names) in names_of {
        resources_of.entry((is_for_paths, group, names, verbs)).or_default().push(resource);
    }
    let rule = |((is_for_paths, group, names, verbs), resources)| Rule { is_for_paths, group, resources, names, verbs };
    BTreeSet::from_iter(resources_of.into_iter().map(rule)).iter().map(Rule::to_yaml).collect()
}

impl Rule<'_> {
    fn to_yaml(&self) -> String {
        let mut fields = match self.is_for_paths {
            true => vec![list("nonResourceURLs", &self.resources)],
            false => vec![list("apiGroups", &[self.group]), list("resources", &self.resources)],
        };
        fields.extend((!self.names.is_empty()).then(|| list("resourceNames", &self.names)));
        fields.push(list("verbs", &self.verbs));
        format!("  - {}\n", fields.join("\n    "))
    }
}

fn list(key: &str, items: &[&str]) -> String {
    format!("{key}: [{}]", Vec::from_iter(items.iter().copied().map(scalar)).join(", "))
}

/// Quoted, unless kubectl is sure to read it as this text.
fn scalar(text: &str) -> String {
    let is_plain = text.starts_with(|first: char| first.is_ascii_lowercase())
        && text.chars().all(|letter| matches!(letter, 'a'..='z' | '0'..='9' | '-' | '.' | '/'))
        && !["y", "n", "yes", "no", "on", "off", "true", "false", "null"].contains(&text);
    if is_plain { text.into() } else { json!(text).to_string() }
}

#[cfg(test)]
mod tests {
    use proptest::{collection::btree_set, option, prelude::*, sample::select};

    use super::*;
    use crate::rbac::Policy;

    fn any_right() -> impl Strategy<Value = Right> {
        let word = |words: &'static [&'static str]| select(words).prop_map(String::from);
        let (namespace, name) = (option::of(word(&["a", "no"])), option::of(word(&["1", "x:y"])));
        (namespace, word(&["", "apps"]), word(&["pods", "pods/log", "sets"]), name, word(&["get", "list"]))
            .prop_map(|(namespace, group, resource, name, verb)| Right { namespace, group, resource, name, verb })
    }

    proptest! {
        #[test]
        fn the_roles_grant_what_was_used_and_lose_some_of_it_with_any_right(used in btree_set(any_right(), 1..30)) {
            let yaml = roles("test", &used);
            let mut policy = Policy::new();
            for role in regatta_manifest::read_with_warnings(Ok(yaml.as_bytes()), "-".as_ref()).unwrap().0 {
                policy = match role.value()["kind"] == "Role" {
                    true => policy.role(role.decode().unwrap()),
                    false => policy.cluster_role(role.decode().unwrap()),
                };
            }
            prop_assert!(used.iter().all(|right| policy.allows(right)), "{yaml}");
            let granted = policy.rights();
            for right in &granted {
                let grants_it = |other: &&Right| right.is_granted_by(other.namespace.as_deref(), &other.rule());
                prop_assert!(used.contains(right) && granted.iter().filter(grants_it).count() == 1, "{right}: {yaml}");
            }
        }
    }
}
