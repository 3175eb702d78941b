//! Enters one request's wait for a server into its Fleet's metrics, also if its caller leaves.

use std::time::Duration;

use regatta_runtime::{Key, Leadership};
use tokio::time::Instant;

use super::request::AllocationRequest;
use crate::{meter::Meter, metrics::recorder::SharedRecorder};

pub(super) struct Wait<'a> {
    request: &'a AllocationRequest,
    meter: &'a Meter,
    recorder: &'a SharedRecorder,
    leadership: &'a Leadership,
    began: Instant,
    /// The Fleets that had no server for it, until its wait has been entered.
    missed: Option<Vec<Key>>,
}

impl<'a> Wait<'a> {
    pub(super) fn begin(
        request: &'a AllocationRequest,
        meter: &'a Meter,
        recorder: &'a SharedRecorder,
        leadership: &'a Leadership,
    ) -> Self {
        Self { request, meter, recorder, leadership, began: Instant::now(), missed: None }
    }

    /// No server suits it now.
    pub(super) fn miss(&mut self) {
        // A standby looks again and again for a request that is to wait, and then passes it to the leader.
        if self.missed.is_some() || !self.leadership.is_leader() {
            return;
        }
        let fleets = Vec::from_iter(self.meter.fleets_for(self.request).iter().map(|fleet| Key::of(&**fleet)));
        let pools = &mut self.recorder.lock().pools;
        fleets.iter().for_each(|fleet| pools.count_miss(fleet));
        self.missed = Some(fleets);
    }

    /// It has got a server, of this Fleet or of none.
    pub(super) fn succeed(mut self, fleet: Option<&String>) {
        self.missed = None;
        if let Some(fleet) = fleet.map(|name| Key::new(self.request.namespace(), name)) {
            self.recorder.lock().pools.count_wait(&fleet, true, self.length());
        }
    }

    /// The time that the answer itself takes must not push the longest wait past the last bucket.
    fn length(&self) -> Duration {
        self.began.elapsed().min(self.request.wait())
    }
}

impl Drop for Wait<'_> {
    fn drop(&mut self) {
        for fleet in self.missed.iter().flatten() {
            self.recorder.lock().pools.count_wait(fleet, false, self.length());
        }
    }
}
