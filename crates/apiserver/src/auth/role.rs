//! What a named token allows.

use super::access::Access;

/// A list of what is allowed, in every namespace: nothing but discovery, until rules are added.
///
/// Verbs are those of RBAC, and a subresource is named as in RBAC (`pods/log`).
///
/// ```
/// # use regatta_apiserver::Role;
/// let role = Role::new("support").allow("", &["pods", "pods/log"], &["get", "list"]);
/// ```
#[derive(Clone, Debug)]
pub struct Role {
    pub(super) name: &'static str,
    rules: Vec<Rule>,
}

#[derive(Clone, Debug)]
struct Rule {
    group: &'static str,
    plurals: &'static [&'static str],
    verbs: &'static [&'static str],
}

impl Role {
    /// Tokens store only this name, so they follow the rules that the role has at each start.
    pub fn new(name: &'static str) -> Self {
        Self { name, rules: Vec::new() }
    }

    /// Allows these verbs on every object of these resources. The core group is `""`.
    #[must_use]
    pub fn allow(
        mut self,
        group: &'static str,
        plurals: &'static [&'static str],
        verbs: &'static [&'static str],
    ) -> Self {
        self.rules.push(Rule { group, plurals, verbs });
        self
    }

    pub(super) fn allows(&self, access: &Access) -> bool {
        self.rules.iter().any(|rule| {
            rule.group == access.group && rule.plurals.contains(&access.plural) && rule.verbs.contains(&access.verb)
        })
    }
}
