//! From a seed to what is done, and when.

use std::time::Duration;

use fastrand::Rng;

use super::{
    race::{MAX_ROOMS, Race},
    request::{MatchRequest, Wants},
    stage::Fault,
};

/// A round begins with at most this many matches, and the Fleet is always larger.
pub(super) const MATCHES_KEPT: usize = 3;
pub(super) const MAX_REPLICAS: usize = 7;
pub(super) const FIRST_REPLICAS: usize = 5;
/// A build that loses every match has failed after so many.
pub(super) const LOSSES_TO_FAIL: usize = 3;

/// Work that runs into one fault. Its times count from the round's start.
#[derive(Debug, PartialEq)]
pub(super) struct Round<F> {
    pub(super) fault: F,
    pub(super) strikes_at: Duration,
    pub(super) lasts: Duration,
    /// Seeds the stage's own choices.
    pub(super) dice: u64,
    /// The number of a bad build that is rolled out just before.
    pub(super) bad_build: Option<usize>,
    pub(super) steps: Vec<(Duration, Step)>,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Step {
    Ask(MatchRequest),
    Scale {
        replicas: usize,
    },
    RollOut {
        build: usize,
    },
    /// `pick` chooses among the matches that run by then.
    EndMatch {
        pick: usize,
    },
    /// Of a bad build.
    CrashMatch,
    Race(Race),
    ScaleRooms {
        replicas: usize,
    },
}

pub(super) fn rounds<F: Fault>(seed: u64) -> Vec<Round<F>> {
    let mut rng = Rng::with_seed(seed);
    let first = (seed % F::ALL.len() as u64) as usize * F::PER_SEED;
    let mut faults: Vec<F> = F::ALL.iter().cycle().skip(first).take(F::PER_SEED).copied().collect();
    faults.extend(rng.choice(F::ALL));
    rng.shuffle(&mut faults);
    // The first round always has a good build.
    let bad_round = rng.choice(2..faults.len() + 1);
    (1..).zip(faults).map(|(number, fault)| round(number, fault, bad_round == Some(number), &mut rng)).collect()
}

fn round<F: Fault>(number: usize, fault: F, has_bad_build: bool, rng: &mut Rng) -> Round<F> {
    let strike = rng.u64(100..400);
    let lasts = rng.u64(fault.lasts_ms());
    // Half of the work comes just before the fault, so that the fault finds writes on their way.
    let moment = |rng: &mut Rng| {
        Duration::from_millis(if rng.bool() { strike - rng.u64(0..60) } else { rng.u64(0..strike + lasts + 200) })
    };

    let mut steps = Vec::new();
    for index in 0..rng.usize(12..20) {
        let wants = if rng.usize(0..5) == 0 { Wants::Server } else { Wants::Seat };
        let waits = rng.usize(0..4) == 0;
        let request = MatchRequest { id: format!("r{number}-{index}"), wants, waits, build: None };
        // An impatient matchmaker asks again before it has an answer.
        let copies = if rng.usize(0..5) == 0 { 2 } else { 1 };
        steps.extend(vec![Step::Ask(request); copies]);
    }
    steps.extend((0..rng.usize(1..=2)).map(|_| Step::EndMatch { pick: rng.usize(0..1000) }));
    steps.push(Step::Scale { replicas: rng.usize(MATCHES_KEPT + 1..=MAX_REPLICAS) });
    if has_bad_build {
        steps.extend(vec![Step::CrashMatch; LOSSES_TO_FAIL]);
    } else if number == 1 || rng.bool() {
        steps.push(Step::RollOut { build: number });
    }
    let mut steps = Vec::from_iter(steps.into_iter().map(|step| (moment(rng), step)));
    for index in 0..rng.usize(10..16) {
        steps.push((moment(rng), Step::Race(Race::random(format!("race{number}-{index}"), rng))));
    }
    // Beside a race, so that it finds a room that is being claimed.
    let last_race = steps[steps.len() - 1].0;
    steps.push((last_race, Step::ScaleRooms { replicas: rng.usize(0..MAX_ROOMS) }));
    Round {
        fault,
        strikes_at: Duration::from_millis(strike),
        lasts: Duration::from_millis(lasts),
        dice: rng.u64(..),
        bad_build: has_bad_build.then_some(number),
        steps,
    }
}

#[cfg(test)]
mod tests {
    use std::{collections::BTreeSet, ops::Range};

    use super::*;

    impl Fault for u8 {
        const ALL: &[Self] = &[0, 1, 2, 3, 4, 5, 6];
        const PER_SEED: usize = 2;

        fn lasts_ms(self) -> Range<u64> {
            0..100
        }
    }

    #[test]
    fn a_seed_always_gives_the_same_rounds_and_the_next_gives_others() {
        assert_eq!(rounds::<u8>(7), rounds(7));
        assert_ne!(rounds::<u8>(7), rounds(8));
    }

    #[test]
    fn each_seed_has_one_bad_build_and_any_fault_may_meet_it() {
        let mut faults = BTreeSet::new();
        for seed in 0..50 {
            let bad_rounds = Vec::from_iter(rounds::<u8>(seed).into_iter().filter(|round| round.bad_build.is_some()));
            assert_eq!(bad_rounds.len(), 1);
            faults.insert(bad_rounds[0].fault);
        }
        assert_eq!(faults.len(), u8::ALL.len());
    }

    #[test]
    fn consecutive_seeds_cover_every_fault() {
        for first in 0..50 {
            let faults = (first..first + 4).flat_map(rounds::<u8>).map(|round| round.fault);
            assert_eq!(BTreeSet::from_iter(faults).len(), u8::ALL.len());
        }
    }
}
