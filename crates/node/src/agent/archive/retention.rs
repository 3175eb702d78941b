//! Decides which kept logs go.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
    time::{Duration, Instant},
};

use jiff::Timestamp;
use regatta_api::{EndReason, GameServerRecord};

const MAX_TOTAL_BYTES: u64 = 512 << 20;
/// Kept logs take at most one part in this many of the space that would be free without them.
const FREE_SPACE_PARTS: u64 = 10;
/// A record is usually stored before its Pod goes, and shows in the cache at once.
const USUAL_RECORD_DELAY: Duration = Duration::from_secs(5);
/// Someone may delete the Pod first, and the API may refuse writes for a while.
const RECORD_TIMEOUT: Duration = Duration::from_mins(5);

/// The logs of one Pod.
pub(super) struct Entry {
    /// Absent if the Pod had no server, or an earlier release started it.
    pub(super) server_uid: Option<String>,
    pub(super) bytes: u64,
    /// Or when this agent started, if that was later.
    pub(super) kept_at: Instant,
    pub(super) had_record: bool,
}

/// The lowest goes first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Priority {
    Expired,
    RecordOverdue,
    Routine,
    Abnormal,
    /// It may turn out to be a first crash.
    AwaitsRecord,
    /// The first of its Fleet, build and reason.
    FirstCrash,
}

/// Takes out the entries whose time is over, and then those that do not fit. Gives their keys.
pub(super) fn take_unwanted(
    entries: &mut HashMap<String, Entry>,
    records: &[Arc<GameServerRecord>],
    free_bytes: u64,
    now: Instant,
) -> Vec<String> {
    let recorded = priorities(records);
    let mut queue = Vec::new();
    for (pod_uid, entry) in entries.iter_mut() {
        let of_record = entry.server_uid.iter().chain([pod_uid]).find_map(|uid| recorded.get(uid.as_str()));
        entry.had_record |= of_record.is_some();
        let (priority, ended_at) = of_record.copied().unwrap_or_else(|| (priority_without_record(entry, now), None));
        queue.push((priority, ended_at, entry.kept_at, pod_uid, entry.bytes));
    }
    queue.sort_unstable();

    let mut total: u64 = queue.iter().map(|(.., bytes)| bytes).sum();
    let share_of_disk = free_bytes.saturating_add(total) / FREE_SPACE_PARTS;
    let mut unwanted = Vec::new();
    for (priority, _, _, pod_uid, bytes) in queue {
        let max_total = match priority {
            Priority::Expired => 0,
            // A disk that something else has filled is a likely cause of crashes, so that must not erase them.
            Priority::AwaitsRecord | Priority::FirstCrash => MAX_TOTAL_BYTES,
            _ => MAX_TOTAL_BYTES.min(share_of_disk),
        };
        if total > max_total {
            total -= bytes;
            unwanted.push(pod_uid.clone());
        }
    }
    unwanted.iter().for_each(|pod_uid| _ = entries.remove(pod_uid));
    unwanted
}

fn priority_without_record(entry: &Entry, now: Instant) -> Priority {
    match now.saturating_duration_since(entry.kept_at) {
        waited if entry.had_record || waited >= RECORD_TIMEOUT => Priority::Expired,
        waited if waited >= USUAL_RECORD_DELAY => Priority::RecordOverdue,
        _ => Priority::AwaitsRecord,
    }
}

/// The priority and the time of each record, by the UID of its server and by that of its Pod.
fn priorities(records: &[Arc<GameServerRecord>]) -> HashMap<&str, (Priority, Option<Timestamp>)> {
    let ended_at = |record: &GameServerRecord| record.spec.ended_at.as_ref().map(|time| time.0);
    let mut oldest_first = Vec::from_iter(records);
    oldest_first.sort_by_key(|record| ended_at(record));
    let mut kinds = HashSet::new();
    let mut priorities = HashMap::new();
    for record in oldest_first {
        let spec = &record.spec;
        let kind = (&record.metadata.namespace, &spec.fleet, spec.revision, &spec.build, spec.reason);
        let priority = match spec.reason {
            EndReason::Normal | EndReason::ScaledDown | EndReason::EmptyRoom => Priority::Routine,
            reason if reason.is_fault_of_build() && kinds.insert(kind) => Priority::FirstCrash,
            _ => Priority::Abnormal,
        };
        let uids = spec.pod_uid.iter().chain([&spec.server_uid]);
        priorities.extend(uids.map(|uid| (uid.as_str(), (priority, ended_at(record)))));
    }
    priorities
}

#[cfg(test)]
mod tests {
    use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
    use regatta_api::EndReason::{ExitCode, Normal, OutOfMemory};

    use super::*;

    const CHATTY: u64 = 8 << 20;

    #[derive(Default)]
    struct Machine {
        entries: HashMap<String, Entry>,
        records: Vec<Arc<GameServerRecord>>,
    }

    impl Machine {
        fn end(&mut self, name: &str, reason: Option<EndReason>) {
            let entry =
                Entry { server_uid: Some(name.into()), bytes: CHATTY, kept_at: Instant::now(), had_record: false };
            self.entries.insert(name.into(), entry);
            let Some(reason) = reason else { return };
            let mut record = GameServerRecord::default();
            record.spec.server_uid = name.into();
            record.spec.reason = reason;
            record.spec.ended_at = Some(MicroTime(Timestamp::from_second(self.records.len() as i64).unwrap()));
            self.records.push(record.into());
        }

        fn sweep(&mut self, free_bytes: u64, later: Duration) -> Vec<String> {
            take_unwanted(&mut self.entries, &self.records, free_bytes, Instant::now() + later)
        }
    }

    #[test]
    fn a_crash_loop_stays_within_the_bound_and_leaves_the_first_of_each_kind() {
        let mut machine = Machine::default();
        machine.end("first", Some(ExitCode));
        machine.end("second", Some(ExitCode));
        machine.end("memory", Some(OutOfMemory));
        machine.end("normal", Some(Normal));
        let mut removed = Vec::new();
        for number in 0..10_000 {
            machine.end(&format!("loop-{number}"), Some(ExitCode));
            if number % 1000 == 999 {
                removed.extend(machine.sweep(u64::MAX, Duration::ZERO));
                assert_eq!(machine.entries.len() as u64 * CHATTY, MAX_TOTAL_BYTES);
            }
        }
        assert_eq!(removed[..3], ["normal", "second", "loop-0"]);
        assert!(["first", "memory", "loop-9999"].iter().all(|name| machine.entries.contains_key(*name)));
    }

    #[test]
    fn a_disk_with_little_space_costs_all_but_first_crashes() {
        let mut machine = Machine::default();
        ["first", "second", "third"].iter().for_each(|name| machine.end(name, Some(ExitCode)));
        assert_eq!(machine.sweep(20 * CHATTY, Duration::ZERO), ["second"]);
        assert_eq!(machine.sweep(0, Duration::ZERO), ["third"]);
    }

    #[test]
    fn a_log_goes_with_its_record_or_when_none_comes() {
        let mut machine = Machine::default();
        machine.end("recorded", Some(ExitCode));
        machine.end("unrecorded", None);
        assert!(machine.sweep(u64::MAX, RECORD_TIMEOUT / 2).is_empty());
        machine.records.clear();
        assert_eq!(machine.sweep(u64::MAX, Duration::ZERO), ["recorded"]);
        assert_eq!(machine.sweep(u64::MAX, RECORD_TIMEOUT), ["unrecorded"]);
    }
}
