//! Leaves out the faults that a failure does not need.

use crate::{
    run::{Outcome, Run},
    schedule::Strike,
    violation::Violation,
};

/// Bounds the time that a failure takes to report.
const MAX_RUNS: usize = 150;
/// By how many messages a fault is moved forward at most.
const MAX_SHIFT: u64 = 4;

struct Shrinker<'a> {
    run: &'a Run<'a>,
    violation: &'a Violation,
    smallest: Outcome,
    runs_left: usize,
}

pub(crate) fn shrink(run: &Run<'_>, outcome: Outcome, violation: &Violation) -> Outcome {
    let mut size = outcome.struck.len();
    let mut shrinker = Shrinker { run, violation, smallest: outcome, runs_left: MAX_RUNS };
    while size > 1 {
        shrinker.leave_out_each(size);
        size = size.div_ceil(2);
    }
    while shrinker.leave_out_each(1) {}
    shrinker.try_each_alone();
    shrinker.smallest
}

impl Shrinker<'_> {
    /// Tries without each stretch of `size` faults, and says whether any could go.
    fn leave_out_each(&mut self, size: usize) -> bool {
        let (before, mut start) = (self.smallest.struck.len(), 0);
        while start < self.smallest.struck.len() {
            let mut others = self.smallest.struck.clone();
            others.drain(start..others.len().min(start + size));
            if !self.still_fails(others) {
                start += size;
            }
        }
        self.smallest.struck.len() < before
    }

    /// A fault may be needed only for the retry that it causes, which another then strikes. That one may do alone, on an
    /// earlier message.
    fn try_each_alone(&mut self) {
        for strike in self.smallest.struck.clone().into_iter().rev() {
            for shift in 0..=strike.site.1.min(MAX_SHIFT) {
                let mut earlier = strike.clone();
                earlier.site.1 -= shift;
                if self.smallest.struck.len() <= 1 || self.still_fails(vec![earlier]) {
                    return;
                }
            }
        }
    }

    fn still_fails(&mut self, strikes: Vec<Strike>) -> bool {
        let Some(runs_left) = self.runs_left.checked_sub(1) else { return false };
        self.runs_left = runs_left;
        let outcome = Run { only: Some(strikes), ..self.run.clone() }.play();
        let fails = outcome.violation.as_ref().is_some_and(|found| found.is_like(self.violation));
        if fails {
            self.smallest = outcome;
        }
        fails
    }
}
