use std::{ops::Range, time::Duration};

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;

use crate::{
    Failure, Fault, Summary, World,
    history::EPOCH,
    report::Length,
    run::{self, End, Run},
    search::Search,
};

const SEEDS_VARIABLE: &str = "REGATTA_SEEDS";

/// A test that plays one [`World`] under many seeds.
///
/// Call it from a plain `#[test]`, since each run has a Tokio runtime of its own.
#[must_use = "nothing runs until `check` or `explore` is called"]
pub struct Simulation<'a> {
    setup: Box<dyn Fn(&mut World) + 'a>,
    definitions: Vec<CustomResourceDefinition>,
    seeds: Range<u64>,
    faults: Vec<Fault>,
    compares_end_state: bool,
    shrinks: bool,
    settle_timeout: Duration,
}

impl<'a> Simulation<'a> {
    /// `setup` is called at the start of each run. Make within it whatever the run changes, such as a fake database.
    pub fn new(setup: impl Fn(&mut World) + 'a) -> Self {
        Self {
            setup: Box::new(setup),
            definitions: Vec::new(),
            seeds: 0..500,
            faults: Fault::ALL.into(),
            compares_end_state: true,
            shrinks: true,
            settle_timeout: Duration::from_mins(5),
        }
    }

    /// Serves a custom resource.
    pub fn crd(self, definition: CustomResourceDefinition) -> Self {
        self.crds([definition])
    }

    /// Like [`crd`](Self::crd), for several.
    pub fn crds(mut self, definitions: impl IntoIterator<Item = CustomResourceDefinition>) -> Self {
        self.definitions.extend(definitions);
        self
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

    /// Reports a failure with all of its seed's faults. Shrinking takes up to 150 more runs, which is slow for a large world.
    pub fn without_shrinking(mut self) -> Self {
        self.shrinks = false;
        self
    }

    /// How long the controllers may take to reach the end state, in simulated time. The default is 5 minutes.
    ///
    /// Timers that are longer go untested. After faults they get 1000 s more, which is the longest default back-off.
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
    /// If `REGATTA_SEEDS` is neither a seed nor a range, there are no seeds, or a definition is not valid.
    pub fn explore(&self) -> Result<Summary, Failure> {
        let seeds = std::env::var(SEEDS_VARIABLE).map_or(self.seeds.clone(), |text| {
            parse_seeds(&text).unwrap_or_else(|| panic!("{SEEDS_VARIABLE} is {text:?}, not a seed or FROM..TO"))
        });
        assert!(!seeds.is_empty(), "there are no seeds in {seeds:?}");
        let start = run::install(&self.definitions).unwrap_or_else(|error| panic!("{error}"));
        let without_faults = Run {
            setup: &*self.setup,
            start: &start,
            seed: 0,
            faults: &[],
            size: 0,
            tail: Duration::ZERO,
            only: None,
            epoch: EPOCH,
            settle_timeout: self.settle_timeout,
            end: End::Rest,
        };
        let length = if seeds.end - seeds.start == 1 { Length::Whole } else { Length::Short };
        Search { without_faults, faults: &self.faults, expected: None, shrinks: self.shrinks, length }
            .run(seeds, self.compares_end_state)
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
