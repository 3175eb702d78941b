//! The order of a simulation's runs: first those without faults, and then the seeds.

use std::{ops::Range, time::Duration};

use crate::{
    Failure, Fault, Summary,
    end_state::Expected,
    repeatability,
    report::Length,
    run::{End, Outcome, Run},
    shrink::shrink,
    violation::Violation,
};

/// One seed in so many is played twice, to see that it repeats.
const REPEAT_INTERVAL: usize = 50;

pub(crate) struct Search<'a> {
    pub(crate) without_faults: Run<'a>,
    pub(crate) faults: &'a [Fault],
    pub(crate) expected: Option<Expected>,
    pub(crate) shrinks: bool,
    pub(crate) length: Length,
}

impl Search<'_> {
    /// The runs without faults have the same seeds whichever are asked for, so that a replay has the same start.
    pub(crate) fn run(mut self, seeds: Range<u64>, compares_end_state: bool) -> Result<Summary, Failure> {
        let reference = self.play_to_timeout(0);
        // It could not be played again in any reasonable time.
        if reference.violation == Some(Violation::Spin) {
            return Err(self.failure(0, &reference, Violation::Spin));
        }
        self.without_faults.tail = reference.tail;
        self.without_faults.size = self.check_without_faults()?.size;
        if let Some(violation) = reference.violation.clone() {
            return Err(self.failure(0, &reference, violation));
        }
        if compares_end_state {
            self.expected = Some(Expected::new(reference.end_state()));
            // A second run shows which fields chance decides.
            self.learn_end_state(1)?;
        }
        let mut summary = Summary::default();
        for (index, seed) in seeds.enumerate() {
            summary.add(&self.check_seed(seed, index % REPEAT_INTERVAL == 0)?);
        }
        summary.uncompared = self.expected.iter().flat_map(Expected::varying_fields).collect();
        Ok(summary)
    }

    /// A read of the real clock is reported first, since it may be why a check fails.
    fn check_without_faults(&self) -> Result<Outcome, Failure> {
        let run = &self.without_faults;
        let outcome = run.play();
        let repeats = repeatability::check_clock(run, &outcome).and_then(|()| repeatability::check(run, &outcome));
        match repeats.err().or(outcome.violation.clone()) {
            Some(violation) => Err(self.failure(run.seed, &outcome, violation)),
            None => Ok(outcome),
        }
    }

    fn play_to_timeout(&self, seed: u64) -> Outcome {
        Run { seed, end: End::Timeout, tail: Duration::ZERO, ..self.without_faults.clone() }.play()
    }

    fn learn_end_state(&mut self, seed: u64) -> Result<(), Failure> {
        let outcome = self.play_to_timeout(seed);
        let learn = || self.expected.as_mut()?.allow(&outcome.end_state()).err().map(Violation::EndState);
        let violation = outcome.violation.clone().or_else(learn);
        violation.map_or(Ok(()), |violation| Err(self.failure(seed, &outcome, violation)))
    }

    fn check_seed(&mut self, seed: u64, plays_twice: bool) -> Result<Outcome, Failure> {
        let mut outcome = self.with_faults(seed).play();
        // A field may vary without faults, and happen to have been the same so far.
        if matches!(outcome.violation, Some(Violation::EndState(_))) {
            self.learn_end_state(seed)?;
            outcome = self.with_faults(seed).play();
        }
        if outcome.violation == Some(Violation::Spin) {
            return Err(self.failure(seed, &outcome, Violation::Spin));
        }
        let run = self.with_faults(seed);
        if plays_twice || outcome.violation.is_some() {
            repeatability::check(&run, &outcome).map_err(|violation| self.failure(seed, &outcome, violation))?;
        }
        let Some(violation) = outcome.violation.clone() else { return Ok(outcome) };
        let smallest = if self.shrinks { shrink(&run, outcome, &violation) } else { outcome };
        Err(self.failure(seed, &smallest, smallest.violation.clone().unwrap_or(violation)))
    }

    fn with_faults(&self, seed: u64) -> Run<'_> {
        let end = self.expected.as_ref().map_or(End::Rest, End::RestAs);
        Run { seed, faults: self.faults, end, ..self.without_faults.clone() }
    }

    fn failure(&self, seed: u64, outcome: &Outcome, violation: Violation) -> Failure {
        Failure::new(seed, outcome, violation, self.length)
    }
}
