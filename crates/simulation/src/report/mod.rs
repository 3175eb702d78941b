//! What a simulation tells its user.

pub(crate) mod story;

use std::{collections::BTreeMap, fmt};

pub(crate) use self::story::Length;
use crate::{Fault, run::Outcome, schedule::digest, violation::Violation};

/// What the seeds of a simulation that passed came to.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Summary {
    /// How many were played.
    pub seeds: u64,
    /// How often each fault struck.
    pub faults: BTreeMap<Fault, u64>,
    /// The fields that differ among runs without faults, and so were left out of the comparison of end states.
    pub uncompared: Vec<String>,
    /// A hash of every request, write and fault, with its time and its object. One build always gives the same.
    pub digest: u64,
}

impl Summary {
    pub(crate) fn add(&mut self, outcome: &Outcome) {
        self.seeds += 1;
        outcome.struck.iter().for_each(|strike| *self.faults.entry(strike.fault).or_default() += 1);
        self.digest = digest((self.digest, &outcome.steps));
    }
}

/// The first seed that failed. It prints as its cause, its story, and the command that replays it.
#[derive(Clone)]
pub struct Failure {
    seed: u64,
    faults: Vec<Fault>,
    violation: Violation,
    story: String,
}

impl Failure {
    pub(crate) fn new(seed: u64, outcome: &Outcome, violation: Violation, length: Length) -> Self {
        let faults = outcome.struck.iter().map(|strike| strike.fault).collect();
        Self { seed, faults, violation, story: story::tell(&outcome.steps, length) }
    }

    /// The seed.
    pub fn seed(&self) -> u64 {
        self.seed
    }

    /// The faults that are left after shrinking, in the order that they struck.
    pub fn faults(&self) -> &[Fault] {
        &self.faults
    }

    /// What went wrong, without the story.
    pub fn cause(&self) -> String {
        self.violation.to_string()
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { seed, faults, violation, story } = self;
        if matches!(violation, Violation::NotRepeatable(_)) {
            return write!(f, "Seed {seed} fails, since {violation}.");
        }
        let count = match faults.len() {
            0 => "no fault".into(),
            1 => "one fault".into(),
            count => format!("{count} faults"),
        };
        writeln!(f, "Seed {seed} fails with {count}: {violation}\n\n{story}")?;
        if matches!(violation, Violation::EndState(_)) {
            writeln!(f, "If chance or timing may decide the end state, call `without_comparison()`.")?;
        }
        write!(f, "To replay it with the whole story, run this test with REGATTA_SEEDS={seed}")
    }
}

/// As it is displayed, so that `unwrap` and `?` show the story.
impl fmt::Debug for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl std::error::Error for Failure {}
