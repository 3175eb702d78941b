//! Leaves out the faults that a failure does not need.

use std::collections::BTreeSet;

use crate::{
    run::{Outcome, Run},
    violation::Violation,
};

/// Bounds the time that a failure takes to report.
const MAX_RUNS: usize = 150;

/// Tries without all faults, then without each half of them, and so on down to single ones, until none can go.
pub(crate) fn shrink(run: &Run<'_>, mut smallest: Outcome, violation: &Violation) -> Outcome {
    let (mut size, mut start) = (smallest.struck.len(), 0);
    let mut has_shrunk = false;
    for _ in 0..MAX_RUNS {
        if start >= smallest.struck.len() {
            if smallest.struck.is_empty() || (size == 1 && !has_shrunk) {
                break;
            }
            (size, start, has_shrunk) = (size.div_ceil(2), 0, false);
        }
        let others = smallest.struck.iter().enumerate().filter(|(index, _)| !(start..start + size).contains(index));
        let sites = BTreeSet::from_iter(others.map(|(_, (site, _))| site.clone()));
        let outcome = Run { only_at: Some(sites), ..run.clone() }.play();
        if outcome.violation.as_ref().is_some_and(|found| found.is_like(violation)) {
            (smallest, has_shrunk) = (outcome, true);
        } else {
            start += size;
        }
    }
    smallest
}
