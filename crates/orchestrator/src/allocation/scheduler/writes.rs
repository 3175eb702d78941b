//! Turns assumed requests into writes, and the results of the writes into answers.

use std::sync::Arc;

use jiff::Timestamp;
use regatta_api::GameServer;
use regatta_runtime::{Key, version_of};
use tokio::time::Instant;

use super::{Batch, RequestNumber, ScheduleResult, Scheduler};
use crate::allocation::{
    pool::Eligibility,
    write::{self, Write, WriteResult},
};

const PARALLEL_WRITES: usize = 64;
/// A lost race usually rules one server out, and a scale-down can rule out dozens at once.
const MAX_CONFLICTS: u32 = 100;
const MAX_ERRORS: u32 = 3;
const MAX_REFUSALS: usize = 3;

impl Scheduler {
    /// A write to send. Each must be followed by [`Scheduler::finish`].
    pub(crate) fn next_write(&mut self, now: Timestamp) -> Option<Write> {
        while self.writes_in_flight < PARALLEL_WRITES {
            let key = self.due.pop_front()?;
            match self.queues.get(&key).filter(|queue| queue.in_flight.is_none()).zip(self.stored.get(&key)) {
                // The version condition does not cover the server's Pod and node, which may have gone while the queue waited.
                Some((queue, seen)) if queue.is_stale || (self.eligibility)(seen) == Eligibility::Ineligible => {
                    self.refresh(&key, Vec::new());
                }
                Some((_, seen)) => return self.begin_write(&key, seen.clone(), now),
                None => {}
            }
        }
        None
    }

    fn begin_write(&mut self, key: &Key, seen: Arc<GameServer>, now: Timestamp) -> Option<Write> {
        let queue = self.queues.get_mut(key)?;
        let queued = queue.queued.iter().map(|number| &self.pending[number]);
        let may_share = queued.take_while(|pending| !pending.must_write_alone);
        let count = write::mergeable(may_share.map(|pending| &*pending.request)).max(1);
        let numbers: Vec<_> = queue.queued.drain(..count).collect();
        let requests: Vec<_> = numbers.iter().map(|number| &*self.pending[number].request).collect();

        let write_id = self.next_write_id;
        self.next_write_id.sequence += 2;
        let (write, responses) = write::build(seen.clone(), &requests, write_id, now, self.is_clock_steady);
        queue.in_flight = Some(Batch { seen, write_id, responses: numbers.into_iter().zip(responses).collect() });
        self.writes_in_flight += 1;
        Some(write)
    }

    /// Takes the outcome of the write to a server, and says whether it landed.
    pub(crate) fn finish(&mut self, key: &Key, outcome: WriteResult, now: Instant) -> bool {
        let Some(batch) = self.queues.get_mut(key).and_then(|queue| queue.in_flight.take()) else { return false };
        self.writes_in_flight -= 1;
        let found = outcome.server().filter(|found| found.metadata.uid == batch.seen.metadata.uid);
        // The cache reports a deletion once, so a late reply must not bring the server back.
        if self.stored.has(key, &batch.seen) && !matches!(outcome, WriteResult::Refused(_)) {
            match found {
                Some(server) => self.stored.insert_written(key, &batch.seen, server.clone(), now),
                None => self.stored.forget(key),
            }
        }

        // A server that has ended meanwhile is of no use to the callers, so they get another.
        let has_landed =
            found.is_some_and(|found| batch.write_id.is_on(found) && found.state().is_in_use() && !found.is_leaving());
        let was_alone = batch.responses.len() == 1;
        let mut displaced = Vec::new();
        for (number, response) in batch.responses {
            let answer = match has_landed {
                true => Some(ScheduleResult::Allocated(response.into())),
                false => self.result_of_failed_write(number, key, &outcome, was_alone),
            };
            match answer {
                Some(answer) => self.answer(number, answer),
                None => displaced.push(number),
            }
        }
        if has_landed && self.assumptions_hold(key, &outcome) {
            self.due.push_back(key.clone());
            self.queue_advanced(key, displaced);
        } else {
            self.refresh(key, displaced);
        }
        has_landed
    }

    /// Whether the server is just as its queue assumed. Then a long queue need not be placed again.
    fn assumptions_hold(&self, key: &Key, outcome: &WriteResult) -> bool {
        let (WriteResult::Written(written), Some(stored)) = (outcome, self.stored.get(key)) else { return false };
        self.queues.get(key).is_some_and(|queue| !queue.is_stale && !queue.queued.is_empty())
            && version_of(&**stored) == version_of(&**written)
            && (self.eligibility)(stored).takes_newcomers()
    }

    /// The answer to a request whose write did not land, unless it should be tried again.
    fn result_of_failed_write(
        &mut self,
        number: RequestNumber,
        key: &Key,
        outcome: &WriteResult,
        was_alone: bool,
    ) -> Option<ScheduleResult> {
        let pending = self.pending.get_mut(&number)?;
        match outcome {
            _ if pending.is_cancelled => Some(ScheduleResult::NoMatch),
            WriteResult::Refused(why) => {
                pending.must_write_alone = true;
                pending.refusals.extend(was_alone.then(|| (key.clone(), why.clone())));
                (pending.refusals.len() >= MAX_REFUSALS).then(|| ScheduleResult::Failed(why.clone()))
            }
            WriteResult::Settled { error: Some(why), .. } => {
                pending.errors += 1;
                (pending.errors >= MAX_ERRORS).then(|| ScheduleResult::Failed(why.clone()))
            }
            _ => {
                pending.conflicts += 1;
                (pending.conflicts >= MAX_CONFLICTS).then_some(ScheduleResult::Contention)
            }
        }
    }

    pub(crate) fn is_writing(&self) -> bool {
        self.writes_in_flight > 0
    }
}
