//! What the clients of one `Rbac` have used, and been refused.

use std::{
    cell::RefCell,
    collections::BTreeSet,
    sync::{Arc, Weak},
};

use parking_lot::Mutex;

use super::{policy::Policy, right::Right, yaml};
use crate::status_error::ApiResult;

thread_local! {
    /// Those that this thread's test has made, for its waits to look at.
    static OF_THIS_TEST: RefCell<Vec<Weak<Usage>>> = const { RefCell::new(Vec::new()) };
}

pub(super) struct Usage {
    /// Without one, everything is allowed.
    pub(super) policy: Option<Policy>,
    pub(super) used: Mutex<BTreeSet<Right>>,
    pub(super) denied: Mutex<BTreeSet<Right>>,
}

impl Usage {
    pub(super) fn new(policy: Option<Policy>) -> Arc<Self> {
        let usage = Arc::new(Self { policy, used: Mutex::default(), denied: Mutex::default() });
        OF_THIS_TEST.with_borrow_mut(|all| {
            all.retain(|usage| usage.strong_count() > 0);
            all.push(Arc::downgrade(&usage));
        });
        usage
    }

    pub(super) fn authorize(&self, right: &Right) -> ApiResult<()> {
        if right.is_everyones() {
            return Ok(());
        }
        if let Some(policy) = self.policy.as_ref().filter(|policy| !policy.allows(right)) {
            self.denied.lock().insert(right.clone());
            return Err(right.forbidden_to(&policy.user));
        }
        self.used.lock().insert(right.clone());
        Ok(())
    }

    /// What was used. A test's names mean nothing on a cluster, so a name stays only where the policy insists on it.
    pub(super) fn needed(&self) -> BTreeSet<Right> {
        let without_needless_name = |right: &Right| match &self.policy {
            Some(policy) if !policy.allows(&right.for_any_name()) => right.clone(),
            _ => right.for_any_name(),
        };
        self.used.lock().iter().map(without_needless_name).collect()
    }

    /// Panics if a request has been forbidden since the last call.
    pub(super) fn assert_nothing_denied(&self) {
        let denied = std::mem::take(&mut *self.denied.lock());
        if !denied.is_empty() {
            let requests = String::from_iter(denied.iter().map(|right| format!("  {right}\n")));
            let missing = yaml::roles("missing", &denied.iter().map(Right::for_any_name).collect());
            panic!("the roles forbid:\n{requests}These rules would allow that:\n{missing}");
        }
    }
}

/// Ends a wait that a forbidden request has made hopeless.
pub(crate) fn assert_nothing_denied() {
    let all = OF_THIS_TEST.with_borrow(|all| Vec::from_iter(all.iter().filter_map(Weak::upgrade)));
    all.iter().for_each(|usage| usage.assert_nothing_denied());
}
