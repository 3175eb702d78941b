//! The records that the leader is filling, with no I/O.
//!
//! An hour takes in what is stored of it once, and is then written whole. So a write that is repeated adds nothing twice.

use std::{mem, sync::Arc};

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::{Resource, ResourceExt, api::ObjectMeta};
use regatta_api::{
    DemandRecord, Fleet,
    demand::{DemandRecordSpec, Matches, SLOT_SECONDS},
    keys, record,
};
use regatta_determinism::{HashMap, HashSet};
use regatta_runtime::Key;

use super::retention;

const HOUR: SignedDuration = SignedDuration::from_hours(1);
/// An hour that began so long ago is dropped unwritten. That bounds the memory while the API takes no records.
const MAX_UNWRITTEN: SignedDuration = SignedDuration::from_hours(6);
/// Parts of a server, such as thirds, may add up to a hair less than a whole one.
const ROUNDING: f64 = 1e-6;

/// What is known of one Fleet now.
pub(super) struct Sample {
    pub(super) fleet: Arc<Fleet>,
    /// The meter's running total.
    pub(super) asked: f64,
    pub(super) load_seconds: Option<f64>,
    /// Since the last sample.
    pub(super) matches: Matches,
}

pub(super) struct Hours {
    sampled_at: Timestamp,
    /// Each Fleet's running total as of then, in whole servers.
    asked: HashMap<Key, u64>,
    /// By the key of the record.
    open: HashMap<Key, Hour>,
}

struct Hour {
    start: Timestamp,
    record: DemandRecord,
    includes_stored: bool,
    is_written: bool,
}

impl Hours {
    /// What was asked until now is the last leader's to record.
    pub(super) fn starting_with(samples: &[Sample], now: Timestamp) -> Self {
        Self { sampled_at: now, asked: totals(samples), open: HashMap::default() }
    }

    /// All that is new goes into the slot of the last samples, so there must be samples at the start of each slot.
    pub(super) fn add(&mut self, samples: &[Sample], now: Timestamp) {
        let then = mem::replace(&mut self.sampled_at, now);
        let into_hour = then.as_second().rem_euclid(HOUR.as_secs());
        let start = Timestamp::from_second(then.as_second() - into_hour).unwrap_or(then);
        let before = mem::replace(&mut self.asked, totals(samples));
        for sample in samples {
            let total = whole(sample.asked);
            // The total starts again for a new Fleet of the same name.
            let new = before.get(&Key::of(&*sample.fleet)).and_then(|old| total.checked_sub(*old)).unwrap_or(total);
            let key = key_of(&sample.fleet, start);
            let load_millis = sample.load_seconds.map(|seconds| (seconds * 1000.0).round() as i64);
            let lacks_load = self.open.get(&key).is_some_and(|hour| hour.record.spec.load_millis.is_none());
            if new > 0 || sample.matches != Matches::default() || (lacks_load && load_millis.is_some()) {
                let hour = self.open.entry(key).or_insert_with(|| Hour::new(&sample.fleet, start));
                hour.is_written = false;
                let spec = &mut hour.record.spec;
                add_requests(spec, (into_hour / SLOT_SECONDS) as usize, new.try_into().unwrap_or(i32::MAX));
                spec.matches += sample.matches;
                spec.load_millis = load_millis.or(spec.load_millis);
            }
        }
        let fleets = HashSet::<_>::from_iter(samples.iter().filter_map(|sample| sample.fleet.uid()));
        self.open.retain(|_, hour| {
            let kept_for = if hour.is_written { HOUR } else { MAX_UNWRITTEN };
            let has_fleet = hour.record.owner_references().iter().any(|owner| fleets.contains(&owner.uid));
            has_fleet && now.duration_since(hour.start) < kept_for
        });
    }

    pub(super) fn unwritten(&self) -> Vec<Key> {
        self.open.iter().filter(|(_, hour)| !hour.is_written).map(|(key, _)| key.clone()).collect()
    }

    /// What should be stored in the place of `stored`.
    pub(super) fn merge(&mut self, key: &Key, stored: Option<&DemandRecordSpec>) -> Option<DemandRecord> {
        let hour = self.open.get_mut(key)?;
        if !mem::replace(&mut hour.includes_stored, true)
            && let Some(stored) = stored
        {
            let spec = &mut hour.record.spec;
            stored.requests.iter().enumerate().for_each(|(slot, count)| add_requests(spec, slot, *count));
            spec.matches += stored.matches;
            spec.load_millis = spec.load_millis.or(stored.load_millis);
        }
        Some(hour.record.clone())
    }

    pub(super) fn note_written(&mut self, key: &Key, written: &DemandRecordSpec) {
        if let Some(hour) = self.open.get_mut(key) {
            hour.is_written = hour.record.spec == *written;
        }
    }
}

impl Hour {
    fn new(fleet: &Fleet, start: Timestamp) -> Self {
        let labels = [(keys::FLEET.into(), fleet.name_any()), (retention::DAY.into(), retention::day_of(start))];
        let metadata = ObjectMeta {
            name: Some(key_of(fleet, start).name().into()),
            namespace: fleet.namespace(),
            labels: Some(labels.into()),
            owner_references: Some(Vec::from_iter(fleet.owner_ref(&()))),
            ..Default::default()
        };
        let mut spec = DemandRecordSpec::default();
        spec.fleet = fleet.name_any();
        spec.start = Some(Time(start));
        Self { start, record: DemandRecord { metadata, spec }, includes_stored: false, is_written: false }
    }
}

/// Every leader gives an hour the same name, and a namesake of the Fleet gets another.
fn key_of(fleet: &Fleet, start: Timestamp) -> Key {
    let hour = format!("{}-{}", fleet.name_any(), start.strftime("%Y%m%d-%H"));
    Key::of(fleet).sibling(&record::name_of(&hour, &fleet.uid().unwrap_or_default()))
}

fn totals(samples: &[Sample]) -> HashMap<Key, u64> {
    samples.iter().map(|sample| (Key::of(&*sample.fleet), whole(sample.asked))).collect()
}

fn whole(servers: f64) -> u64 {
    (servers + ROUNDING) as u64
}

fn add_requests(spec: &mut DemandRecordSpec, slot: usize, count: i32) {
    if count > 0 {
        spec.requests.resize(spec.requests.len().max(slot + 1), 0);
        spec.requests[slot] = spec.requests[slot].saturating_add(count);
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::fixtures::{at, fleet};

    fn asked(total: f64) -> [Sample; 1] {
        [Sample { fleet: fleet("game:1", 0).into(), asked: total, load_seconds: None, matches: Matches::default() }]
    }

    /// Writes what is unwritten to an empty API, and returns it by name.
    fn write(hours: &mut Hours) -> Vec<DemandRecord> {
        let mut keys = hours.unwritten();
        keys.sort();
        let write_one = |key: &Key| {
            let record = hours.merge(key, None).unwrap();
            hours.note_written(key, &record.spec);
            record
        };
        keys.iter().map(write_one).collect()
    }

    #[test]
    fn requests_go_into_the_slot_and_the_hour_in_which_they_came() {
        let mut hours = Hours::starting_with(&asked(100.0), at(3583));
        for (second, total) in [(3590, 102.0), (3600, 105.0), (3610, 105.0), (3615, 106.0), (3620, 108.0)] {
            hours.add(&asked(total), at(second));
        }
        let [first, second] = write(&mut hours).try_into().unwrap();
        assert_eq!([first.name_any(), second.name_any()], ["fleet-20300101-00-uidfleet", "fleet-20300101-01-uidfleet"]);
        assert_eq!(first.spec.requests, [vec![0; 358], vec![2, 3]].concat());
        assert_eq!((second.spec.start, second.spec.requests), (Some(Time(at(3600))), vec![0, 3]));
    }

    #[test]
    fn parts_of_a_server_add_up_and_a_total_may_start_again() {
        let mut hours = Hours::starting_with(&[], at(0));
        for (slot, total) in (1..).zip([0.5, 0.999_999_999_9, 7.25, 2.0]) {
            hours.add(&asked(total), at(slot * 10));
        }
        assert_eq!(write(&mut hours)[0].spec.requests, [0, 1, 6, 2]);
    }

    #[test]
    fn only_news_is_written() {
        let loaded = |total| asked(total).map(|sample| Sample { load_seconds: Some(1.5), ..sample });
        let mut hours = Hours::starting_with(&[], at(0));
        let loads = [loaded(0.0), asked(1.0), asked(1.0), loaded(1.0), loaded(1.0)].map(|samples| {
            hours.add(&samples, at(1));
            write(&mut hours).pop().map(|record| record.spec.load_millis)
        });
        assert_eq!(loads, [None, Some(None), None, Some(Some(1500)), None]);
    }

    #[test]
    fn what_is_stored_is_added_once_and_what_comes_during_a_write_is_written_next() {
        let stored = json!({"requests": [4, 0, 1], "matches": {"ended": 2}, "loadMillis": 9});
        let stored: DemandRecordSpec = serde_json::from_value(stored).unwrap();
        let mut hours = Hours::starting_with(&[], at(0));
        hours.add(&asked(1.0), at(1));
        let [key] = hours.unwritten().try_into().unwrap();
        let sent = hours.merge(&key, Some(&stored)).unwrap().spec;
        hours.add(&asked(2.0), at(2));
        hours.note_written(&key, &sent);

        assert_eq!(hours.unwritten().len(), 1);
        let next = hours.merge(&key, Some(&sent)).unwrap().spec;
        assert_eq!((next.requests, next.matches.ended, next.load_millis), (vec![6, 0, 1], 2, Some(9)));
    }

    #[test]
    fn memory_is_bounded_whether_or_not_records_can_be_written() {
        for (is_writable, most) in [(true, 1), (false, 5)] {
            let mut hours = Hours::starting_with(&[], at(0));
            for hour in 1..48 {
                hours.add(&asked(hour as f64), at(hour * 3600));
                if is_writable {
                    write(&mut hours);
                }
            }
            assert_eq!(hours.open.len(), most);
            hours.add(&[], at(47 * 3600));
            assert!(hours.open.is_empty() && hours.asked.is_empty());
        }
    }
}
