use std::{ops::Range, time::Duration};

use crate::{
    Failure, Fault, Summary, World,
    end_state::Expected,
    repeatability,
    report::Length,
    run::{EPOCH, End, Outcome, Run},
    shrink::shrink,
    violation::Violation,
};

const SEEDS_VARIABLE: &str = "REGATTA_SEEDS";
/// One seed in so many is played twice, to see that it repeats.
const REPEAT_INTERVAL: usize = 50;

/// A test that plays one [`World`] under many seeds.
///
/// Call it from a plain `#[test]`, since each run has a Tokio runtime of its own.
#[must_use = "nothing runs until `check` or `explore` is called"]
pub struct Simulation<'a> {
    setup: Box<dyn Fn(&mut World) + 'a>,
    seeds: Range<u64>,
    faults: Vec<Fault>,
    compares_end_state: bool,
    settle_timeout: Duration,
}

impl<'a> Simulation<'a> {
    /// `setup` is called at the start of each run. Make within it whatever the run changes, such as a fake database.
    pub fn new(setup: impl Fn(&mut World) + 'a) -> Self {
        Self {
            setup: Box::new(setup),
            seeds: 0..500,
            faults: Fault::ALL.into(),
            compares_end_state: true,
            settle_timeout: Duration::from_mins(10),
        }
    }

    /// The default is `0..500`. The variable `REGATTA_SEEDS` overrides it, with a range such as `0..10000` or one seed.
    pub fn seeds(mut self, seeds: Range<u64>) -> Self {
        self.seeds = seeds;
        self
    }

    /// Leaves out faults that the controller need not survive. By default, all are injected.
    pub fn without(mut self, faults: impl IntoIterator<Item = Fault>) -> Self {
        faults.into_iter().for_each(|fault| self.faults.retain(|kept| *kept != fault));
        self
    }

    /// Does not compare end states. By default, every run must end as one without faults does.
    ///
    /// Use it if the workload is random, or if timing rightly decides the result.
    pub fn without_comparison(mut self) -> Self {
        self.compares_end_state = false;
        self
    }

    /// How long the controllers have to reach the end state, in simulated time. The default is 10 minutes.
    pub fn settle_timeout(mut self, limit: Duration) -> Self {
        self.settle_timeout = limit;
        self
    }

    /// Plays the seeds.
    ///
    /// # Panics
    ///
    /// With the story of the first that fails.
    #[track_caller]
    pub fn check(&self) -> Summary {
        match self.explore() {
            Ok(summary) => summary,
            Err(failure) => panic!("{failure}"),
        }
    }

    /// Like [`check`](Self::check), but returns the failure.
    ///
    /// # Panics
    ///
    /// If `REGATTA_SEEDS` is neither a seed nor a range, or there are no seeds.
    pub fn explore(&self) -> Result<Summary, Failure> {
        let seeds = std::env::var(SEEDS_VARIABLE).map_or(self.seeds.clone(), |text| {
            parse_seeds(&text).unwrap_or_else(|| panic!("{SEEDS_VARIABLE} is {text:?}, not a seed or FROM..TO"))
        });
        assert!(!seeds.is_empty(), "there are no seeds in {seeds:?}");
        let length = if seeds.end - seeds.start == 1 { Length::Whole } else { Length::Short };
        let fail = |seed, outcome: &Outcome, violation| Failure::new(seed, outcome, violation, length);

        // The runs without faults have the same seeds whichever are asked for, so that a replay has the same start.
        let first = self.without_faults(0, End::AtRest);
        let outcome = first.play();
        let repeats =
            repeatability::check_clock(&first, &outcome).and_then(|()| repeatability::check(&first, &outcome));
        if let Some(violation) = repeats.err().or(outcome.violation.clone()) {
            return Err(fail(first.seed, &outcome, violation));
        }

        let (size, mut expected) = (outcome.size, None);
        for seed in (0..2).filter(|_| self.compares_end_state) {
            self.learn(seed, &mut expected).map_err(|(outcome, violation)| fail(seed, &outcome, violation))?;
        }
        let mut summary = Summary::default();
        for (index, seed) in seeds.enumerate() {
            let mut outcome = self.with_faults(seed, size, expected.as_ref()).play();
            // A field may vary without faults, and happen to have been the same so far.
            if matches!(outcome.violation, Some(Violation::EndState(_))) {
                self.learn(seed, &mut expected).map_err(|(outcome, violation)| fail(seed, &outcome, violation))?;
                outcome = self.with_faults(seed, size, expected.as_ref()).play();
            }
            let run = self.with_faults(seed, size, expected.as_ref());
            if index % REPEAT_INTERVAL == 0 || outcome.violation.is_some() {
                repeatability::check(&run, &outcome).map_err(|violation| fail(seed, &outcome, violation))?;
            }
            if let Some(violation) = outcome.violation.clone() {
                let smallest = shrink(&run, outcome, &violation);
                return Err(fail(seed, &smallest, smallest.violation.clone().unwrap_or(violation)));
            }
            summary.add(&outcome);
        }
        Ok(summary)
    }

    /// Adds what this seed's run without faults ends with.
    fn learn(&self, seed: u64, expected: &mut Option<Expected>) -> Result<(), (Outcome, Violation)> {
        let outcome = self.without_faults(seed, End::AtTimeout).play();
        let violation = outcome.violation.clone().or_else(|| {
            let end_state = outcome.end_state();
            let expected = expected.get_or_insert_with(|| Expected::new(end_state.clone()));
            expected.allow(&end_state).err().map(Violation::EndState)
        });
        violation.map_or(Ok(()), |violation| Err((outcome, violation)))
    }

    fn without_faults<'r>(&'r self, seed: u64, end: End<'r>) -> Run<'r> {
        Run {
            setup: &*self.setup,
            seed,
            faults: &[],
            size: 0,
            only_at: None,
            epoch: EPOCH,
            settle_timeout: self.settle_timeout,
            end,
        }
    }

    fn with_faults<'r>(&'r self, seed: u64, size: u64, expected: Option<&'r Expected>) -> Run<'r> {
        Run { faults: &self.faults, size, ..self.without_faults(seed, expected.map_or(End::AtRest, End::AtRestAs)) }
    }
}

fn parse_seeds(text: &str) -> Option<Range<u64>> {
    match text.trim().split_once("..") {
        Some((from, to)) => Some(from.parse().ok()?..to.parse().ok()?),
        None => text.trim().parse().ok().and_then(|seed: u64| Some(seed..seed.checked_add(1)?)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn seeds_are_one_number_or_a_range() {
        let parsed = ["7", " 3..9 ", "", "3..", "-1", "3..=9", "18446744073709551615"].map(parse_seeds);
        assert_eq!(parsed, [Some(7..8), Some(3..9), None, None, None, None, None]);
    }
}
