//! The demand that an installation has recorded of a Fleet.

use std::time::Duration;

use anyhow::{Context, ensure};
use jiff::Timestamp;
use kube::ResourceExt;
use regatta_api::{
    DemandRecord, Fleet,
    demand::{Matches, SLOT_SECONDS},
};
use regatta_orchestrator::replay::{Request, Trace};

use crate::{kinds::DEMAND, session::Session};

/// A trace of so many takes 320 MB.
const MAX_REQUESTS: u64 = 20_000_000;
/// Any will do, as long as the same records always give the same trace.
const SEED: u64 = 1;

pub(crate) struct Recorded {
    pub(crate) trace: Trace,
    /// The latest. `None` if no server has turned Ready yet.
    pub(crate) load_time: Option<Duration>,
    /// Whether most servers went back to Ready after a match.
    pub(crate) is_reused: bool,
}

pub(crate) async fn recorded(session: &Session, fleet: &str) -> anyhow::Result<Recorded> {
    let history = History::read(session, &session.fleet(fleet).await?).await?;
    let total = history.requests();
    ensure!(
        total > 0,
        "no demand is recorded for the Fleet {fleet:?} yet. Requests are recorded about a minute after they come, and \
         kept for 7 days"
    );
    ensure!(total <= MAX_REQUESTS, "the Fleet {fleet:?} has {total} recorded requests, and at most {MAX_REQUESTS} fit");
    let is_reused = history.matches.reused > history.matches.ended / 2;
    Ok(Recorded { trace: history.trace(Spread::Random), load_time: history.load_time, is_reused })
}

/// All of a Fleet's records together.
#[derive(Default)]
pub(crate) struct History {
    /// Those that had requests, oldest first.
    pub(crate) slots: Vec<Slot>,
    pub(crate) matches: Matches,
    pub(crate) load_time: Option<Duration>,
}

#[derive(Clone, Copy)]
pub(crate) struct Slot {
    /// When it began, in Unix time.
    pub(crate) second: i64,
    pub(crate) requests: u32,
}

/// How requests are placed within their slot, which no record tells.
#[derive(Clone, Copy)]
pub(crate) enum Spread {
    Random,
    Even,
}

impl History {
    pub(crate) async fn read(session: &Session, fleet: &Fleet) -> anyhow::Result<Self> {
        let records = session.of_fleet(&DEMAND, &fleet.name_any()).await;
        Ok(Self::of(fleet, records.context("cannot read the recorded demand")?))
    }

    pub(crate) fn of(fleet: &Fleet, mut records: Vec<DemandRecord>) -> Self {
        // The records of a deleted namesake may not have gone yet.
        records.retain(|record| record.owner_references().iter().any(|owner| fleet.uid().as_ref() == Some(&owner.uid)));
        records.sort_by_key(|record| record.spec.start.clone());
        let mut history = Self::default();
        for DemandRecord { spec, .. } in records {
            let Some(start) = spec.start else { continue };
            let slots = (0..).zip(spec.requests).filter(|(_, count)| *count > 0);
            history.slots.extend(slots.map(|(place, count)| Slot {
                second: start.0.as_second() + place * SLOT_SECONDS,
                requests: count.unsigned_abs(),
            }));
            history.matches += spec.matches;
            let load_millis = spec.load_millis.and_then(|millis| millis.try_into().ok());
            history.load_time = load_millis.map(Duration::from_millis).or(history.load_time);
        }
        history
    }

    pub(crate) fn requests(&self) -> u64 {
        self.slots.iter().map(|slot| u64::from(slot.requests)).sum()
    }

    /// From the start of the first slot to the end of the last.
    pub(crate) fn seconds(&self) -> i64 {
        self.slots.first().zip(self.slots.last()).map_or(0, |(first, last)| last.second - first.second + SLOT_SECONDS)
    }

    /// Every match has the mean length. If none has ended, none ends in the trace either.
    pub(crate) fn trace(&self, spread: Spread) -> Trace {
        let first = self.slots.first().map_or(0, |slot| slot.second);
        let match_length = match self.matches.ended {
            ..=0 => self.seconds() as f64,
            ended => self.matches.total_millis as f64 / 1000.0 / ended as f64,
        };
        let mut random = fastrand::Rng::with_seed(SEED);
        let mut requests = Vec::with_capacity(self.requests() as usize);
        for slot in &self.slots {
            requests.extend((0..slot.requests).map(|place| {
                let share = match spread {
                    Spread::Random => random.f64(),
                    Spread::Even => (f64::from(place) + 0.5) / f64::from(slot.requests),
                };
                Request { at: (slot.second - first) as f64 + share * SLOT_SECONDS as f64, match_length }
            }));
        }
        requests.sort_unstable_by(|one, other| one.at.total_cmp(&other.at));
        Trace { start: Timestamp::from_second(first).unwrap_or_default(), requests }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::fixtures::{fleet, merged};

    fn history(records: &[(&str, u8, Value)]) -> History {
        let record = |(uid, hour, spec): &(&str, u8, Value)| {
            let owner = json!({"apiVersion": "agones.dev/v1", "kind": "Fleet", "name": "arena", "uid": uid});
            let start = format!("2030-01-01T{hour:02}:00:00Z");
            merged(json!({"metadata": {"ownerReferences": [owner]}, "spec": {"start": start}}), json!({"spec": spec}))
        };
        History::of(&fleet("", json!({"metadata": {"uid": "own"}})), records.iter().map(record).collect())
    }

    #[test]
    fn a_trace_has_each_request_in_its_slot_and_the_mean_match() {
        let history = history(&[
            ("own", 4, json!({"matches": {"ended": 1, "totalMillis": 50_000}})),
            ("own", 3, json!({"requests": [1], "matches": {"ended": 2, "totalMillis": 40_000}, "loadMillis": 2500})),
            ("own", 1, json!({"requests": [0, 2, 0, 1], "loadMillis": 9000})),
            ("namesake", 0, json!({"requests": [50]})),
        ]);
        let trace = history.trace(Spread::Random);
        assert_eq!(trace.start.to_string(), "2030-01-01T01:00:10Z");
        assert_eq!(Vec::from_iter(trace.requests.iter().map(|request| request.at as i64 / 10)), [0, 0, 2, 719]);
        assert!(trace.requests[0].at < trace.requests[1].at);
        assert_eq!(trace.requests, history.trace(Spread::Random).requests);
        assert_eq!((trace.requests[0].match_length, history.load_time), (30.0, Some(Duration::from_millis(2500))));
    }

    #[test]
    fn matches_that_never_ended_outlast_the_trace() {
        let requests = history(&[("own", 0, json!({"requests": [2, 1]}))]).trace(Spread::Even).requests;
        assert_eq!(requests, [2.5, 7.5, 15.0].map(|at| Request { at, match_length: 20.0 }));
    }
}
