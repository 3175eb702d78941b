//! Notices outages of the API, so that the writes which games made during one land before anything rests on
//! their absence.

use std::{sync::Arc, time::Duration};

use futures::{StreamExt, stream};
use parking_lot::Mutex;
use regatta_api::GameServer;
use regatta_model::outage::{OUTAGE_THRESHOLD, RECOVERY_DELAY, SDK_TIMEOUT};
use regatta_runtime::{Client, Key, Leadership};
use tokio::time::{Instant, sleep, timeout};

const PROBE_INTERVAL: Duration = Duration::from_millis(500);
const PROBE_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Availability {
    /// What is stored includes all that games have been told.
    Available,
    /// The API is silent, or has only just come back.
    Paused,
    /// The API answers, but its last commit has failed or is stalled.
    ReadOnly,
}

/// Clones share what they know.
#[derive(Clone)]
pub(crate) struct OutageDetector(Arc<Mutex<History>>);

struct History {
    answered_at: Option<Instant>,
    /// When the API last showed that it stores writes.
    stored_at: Instant,
    paused_until: Instant,
    is_read_only: bool,
    /// The end of the pause with which this process began, once that is known.
    started_at: Option<Instant>,
}

impl History {
    fn note_answer(&mut self, now: Instant) {
        if self.is_silent(now) {
            self.paused_until = now + RECOVERY_DELAY;
        }
        self.answered_at = Some(now);
        self.started_at.get_or_insert(self.paused_until);
    }

    fn note_storage(&mut self, is_failing: bool, now: Instant) {
        if self.is_read_only && !is_failing {
            self.paused_until = now + RECOVERY_DELAY;
        }
        self.is_read_only = is_failing;
    }

    /// A leader renews its Lease about every 2 s, which makes that the probe of writes.
    fn note_lease_age(&mut self, age: Duration, now: Instant) {
        if age > SDK_TIMEOUT && now > self.stored_at + OUTAGE_THRESHOLD {
            self.paused_until = now + RECOVERY_DELAY;
        }
    }

    fn is_silent(&self, now: Instant) -> bool {
        self.answered_at.is_none_or(|at| now > at + OUTAGE_THRESHOLD)
    }

    fn availability(&self, now: Instant) -> Availability {
        if self.is_read_only {
            Availability::ReadOnly
        } else if self.is_silent(now) || now < self.paused_until {
            Availability::Paused
        } else {
            Availability::Available
        }
    }
}

impl OutageDetector {
    pub(crate) fn new(may_follow_outage: bool) -> Self {
        let now = Instant::now();
        let history = History {
            answered_at: (!may_follow_outage).then_some(now),
            stored_at: now,
            paused_until: now,
            is_read_only: false,
            started_at: (!may_follow_outage).then_some(now),
        };
        Self(Arc::new(Mutex::new(history)))
    }

    pub(crate) fn availability(&self) -> Availability {
        self.0.lock().availability(Instant::now())
    }

    pub(crate) fn is_starting(&self) -> bool {
        self.0.lock().started_at.is_none_or(|at| Instant::now() < at)
    }

    /// The API has stored a write, whoever made it.
    pub(crate) fn note_write(&self) {
        self.0.lock().stored_at = Instant::now();
    }

    /// The API has served a request.
    pub(crate) fn note_answer(&self) {
        self.0.lock().note_answer(Instant::now());
    }

    pub(crate) fn note_storage(&self, is_failing: bool) {
        self.0.lock().note_storage(is_failing, Instant::now());
    }

    /// Probes the API for ever, and calls `after_each`. Probes overlap, so that a slow API is not taken for a silent one.
    pub(crate) async fn probe(&self, client: &Client, leadership: &Leadership, after_each: impl Fn()) {
        // Its absence is an answer too, and one that only the storage can give.
        let nothing = Key::new("default", "regatta-probe");
        let ticks = stream::once(async {}).chain(stream::repeat(PROBE_INTERVAL).then(sleep));
        let probes = ticks.for_each_concurrent(None, async |()| {
            if let Some(age) = leadership.lease_age() {
                self.0.lock().note_lease_age(age, Instant::now());
            }
            if let Ok(Ok(_)) = timeout(PROBE_TIMEOUT, client.get_live::<GameServer>(&nothing)).await {
                self.note_answer();
            }
            after_each();
        });
        probes.await;
    }
}

#[cfg(test)]
mod tests {
    use super::{Availability::*, *};

    /// The API answers at these seconds, and each time the detector is asked just before and just after.
    async fn around(detector: &OutageDetector, seconds: &[u64]) -> Vec<[Availability; 2]> {
        let (start, mut found) = (Instant::now(), Vec::new());
        for second in seconds {
            tokio::time::sleep_until(start + Duration::from_secs(*second)).await;
            let before = detector.availability();
            detector.note_answer();
            found.push([before, detector.availability()]);
        }
        found
    }

    #[tokio::test(start_paused = true)]
    async fn a_silence_pauses_from_its_third_second_until_six_seconds_after_its_end() {
        let found = around(&OutageDetector::new(false), &[0, 2, 5, 7, 9, 11]).await;
        assert_eq!(found, [Available, Available, Paused, Paused, Paused, Available].map(|both| [both; 2]));
    }

    #[tokio::test(start_paused = true)]
    async fn a_start_counts_as_the_end_of_an_outage_unless_the_writes_are_known_to_be_stored() {
        let detector = OutageDetector::new(true);
        assert_eq!(around(&detector, &[0, 2, 4]).await, [[Paused; 2]; 3]);
        assert!(detector.is_starting());
        assert_eq!(around(&detector, &[2]).await, [[Available; 2]]);
        assert!(!detector.is_starting());
    }

    #[tokio::test(start_paused = true)]
    async fn a_late_renewal_pauses_unless_other_writes_are_being_stored() {
        for (age, is_storing, expected) in [(2, false, Available), (4, true, Available), (4, false, Paused)] {
            let detector = OutageDetector::new(false);
            around(&detector, &[2, 4]).await;
            if is_storing {
                detector.note_write();
            }
            detector.0.lock().note_lease_age(Duration::from_secs(age), Instant::now());
            assert_eq!(detector.availability(), expected);
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_full_disk_is_an_outage_although_reads_are_answered() {
        let detector = OutageDetector::new(false);
        detector.note_storage(true);
        assert_eq!(around(&detector, &[1]).await, [[ReadOnly; 2]]);
        detector.note_storage(false);
        assert_eq!(around(&detector, &[2, 4, 6]).await, [[Paused; 2], [Paused; 2], [Available; 2]]);
    }
}
