//! From promises to writes, and from their outcomes to answers.

use std::{sync::Arc, time::Instant};

use jiff::Timestamp;
use regatta_api::GameServer;
use regatta_runtime::{Key, version_of};

use super::{Answer, Batch, Desk, Ticket};
use crate::allocation::{
    pool::Standing,
    write::{self, Outcome, Write},
};

const PARALLEL_WRITES: usize = 64;
/// A lost race usually rules one server out, and a scale-down can rule out dozens at once.
const MOST_CONFLICTS: u32 = 100;
const MOST_ERRORS: u32 = 3;
const MOST_REFUSALS: usize = 3;

impl Desk {
    /// A write to send. Each must be followed by [`Desk::finish`].
    pub(crate) fn next_write(&mut self, now: Timestamp) -> Option<Write> {
        while self.writes_in_flight < PARALLEL_WRITES {
            let key = self.due.pop_front()?;
            match self.lines.get(&key).filter(|line| line.in_flight.is_none()).zip(self.known.get(&key)) {
                Some((line, _)) if line.is_stale => self.refresh(&key, Vec::new()),
                Some((_, seen)) => return self.begin_write(&key, seen.clone(), now),
                None => {}
            }
        }
        None
    }

    fn begin_write(&mut self, key: &Key, seen: Arc<GameServer>, now: Timestamp) -> Option<Write> {
        let line = self.lines.get_mut(key)?;
        let queued = line.queued.iter().map(|ticket| &self.open[ticket]);
        let count = write::mergeable(queued.take_while(|open| !open.goes_alone).map(|open| &*open.request)).max(1);
        let tickets: Vec<_> = line.queued.drain(..count).collect();
        let requests: Vec<_> = tickets.iter().map(|ticket| &*self.open[ticket].request).collect();

        let mark = self.next_mark;
        self.next_mark.number += 2;
        let (write, grants) = write::draft(seen.clone(), &requests, mark, now, self.is_clock_steady);
        line.in_flight = Some(Batch { seen, mark, grants: tickets.into_iter().zip(grants).collect() });
        self.writes_in_flight += 1;
        Some(write)
    }

    /// Takes the outcome of the write to a server, and says whether it landed.
    pub(crate) fn finish(&mut self, key: &Key, outcome: Outcome, now: Instant) -> bool {
        let Some(batch) = self.lines.get_mut(key).and_then(|line| line.in_flight.take()) else { return false };
        self.writes_in_flight -= 1;
        let found = outcome.server().filter(|found| found.metadata.uid == batch.seen.metadata.uid);
        // The cache reports a deletion once, so a late reply must not bring the server back.
        if self.known.has(key, &batch.seen) && !matches!(outcome, Outcome::Refused(_)) {
            match found {
                Some(server) => self.known.learn_reply(key, &batch.seen, server.clone(), now),
                None => self.known.forget(key),
            }
        }

        // A server that has ended meanwhile is of no use to the callers, so they get another.
        let has_landed =
            found.is_some_and(|found| batch.mark.is_on(found) && found.state().is_in_use() && !found.is_leaving());
        let (was_alone, mut displaced) = (batch.grants.len() == 1, Vec::new());
        for (ticket, grant) in batch.grants {
            match if has_landed {
                Some(Answer::Granted(grant.into()))
            } else {
                self.miss(ticket, key, &outcome, was_alone)
            } {
                Some(answer) => self.answer(ticket, answer),
                None => displaced.push(ticket),
            }
        }
        if has_landed && self.promises_stand(key, &outcome) {
            self.due.push_back(key.clone());
            self.line_moved(key, displaced);
        } else {
            self.refresh(key, displaced);
        }
        has_landed
    }

    /// Whether the server is just as its queue was promised it. That spares a long one being placed anew.
    fn promises_stand(&self, key: &Key, outcome: &Outcome) -> bool {
        let (Outcome::Written(written), Some(known)) = (outcome, self.known.get(key)) else { return false };
        self.lines.get(key).is_some_and(|line| !line.is_stale && !line.queued.is_empty())
            && version_of(&**known) == version_of(&**written)
            && (self.standing)(known) != Standing::Doomed
    }

    /// The answer to a request whose write did not land, unless it should be tried again.
    fn miss(&mut self, ticket: Ticket, key: &Key, outcome: &Outcome, was_alone: bool) -> Option<Answer> {
        let open = self.open.get_mut(&ticket)?;
        match outcome {
            _ if open.has_left => Some(Answer::NoMatch),
            Outcome::Refused(why) => {
                open.goes_alone = true;
                open.refusals.extend(was_alone.then(|| (key.clone(), why.clone())));
                (open.refusals.len() >= MOST_REFUSALS).then(|| Answer::Failed(why.clone()))
            }
            Outcome::Settled { error: Some(why), .. } => {
                open.errors += 1;
                (open.errors >= MOST_ERRORS).then(|| Answer::Failed(why.clone()))
            }
            _ => {
                open.conflicts += 1;
                (open.conflicts >= MOST_CONFLICTS).then_some(Answer::Contention)
            }
        }
    }

    pub(crate) fn is_writing(&self) -> bool {
        self.writes_in_flight > 0
    }
}
