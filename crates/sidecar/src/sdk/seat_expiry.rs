//! Frees the seats of players who do not come, or do not come back.
//!
//! It is done here, and not by a controller, because an expiry then queues with the game's admissions. Even an SDK server that is cut
//! off from the API never admits a player whose seat has been freed.

use std::{collections::BTreeMap, time::Duration};

use futures::StreamExt;
use regatta_model::seats::{Seat, Timeouts};
use tokio::time::{Instant, sleep_until};
use tracing::warn;

use super::Sdk;
use crate::{
    changes::{Change, SeatEdit},
    pending::PendingWrites,
    server::GameServer,
};

/// For an expiry that could not be queued, or that the API has refused.
const RETRY_DELAY: Duration = Duration::from_secs(5);

impl Sdk {
    pub(crate) async fn expire_seats(&self) {
        let mut versions = self.broadcaster().watch();
        let mut timers = SeatTimers::default();
        loop {
            let next = timers.next();
            tokio::select! {
                biased;
                Some(server) = versions.next() => timers.follow(&server, Instant::now()),
                () = sleep_until(next.unwrap_or_else(Instant::now)), if next.is_some() => self.expire(timers.due(Instant::now())),
            }
        }
    }

    fn expire(&self, due: Vec<SeatEdit>) {
        let expected = self.read_pending(PendingWrites::expected);
        for edit in due.into_iter().filter(|edit| edit.seat_in(&expected).is_some()) {
            if let Err(refusal) = self.with_pending(|pending| pending.accept(Change::Seat(edit))) {
                warn!("a seat expires late: {}", refusal.message());
            }
        }
        self.0.mode.on_write_queued(self);
    }
}

/// When each seat expires, by its player and its stored deadline.
///
/// That deadline is by another machine's clock, so it only tells one hold from the next. The time runs from when the seat is first seen.
#[derive(Default)]
struct SeatTimers(BTreeMap<(String, i64), Instant>);

impl SeatTimers {
    fn follow(&mut self, server: &GameServer, now: Instant) {
        let annotations = &server.metadata.annotations;
        let timeouts = Timeouts::of(annotations);
        let timer = |seat: Seat| {
            let timeout = timeouts.in_state(seat.state)?;
            let key = (seat.player.to_owned(), seat.deadline);
            let ends = self.0.get(&key).copied().unwrap_or(now + timeout);
            Some((key, ends))
        };
        let mut running = BTreeMap::new();
        running.extend(Seat::all(annotations).filter_map(timer));
        self.0 = running;
    }

    fn next(&self) -> Option<Instant> {
        self.0.values().min().copied()
    }

    /// A seat is due again and again, until a version without it is seen.
    fn due(&mut self, now: Instant) -> Vec<SeatEdit> {
        let mut due = Vec::new();
        for ((player, deadline), ends) in self.0.iter_mut().filter(|(_, ends)| **ends <= now) {
            *ends = now + RETRY_DELAY;
            due.push(SeatEdit::Expire { player: player.clone(), deadline: *deadline });
        }
        due
    }
}

#[cfg(test)]
mod tests {
    use regatta_model::keys;
    use serde_json::json;

    use super::*;

    /// Sees each version of the annotation at its second, and gives the second at which the next seat expires.
    fn next_after(versions: &[(u64, &str)]) -> Option<u64> {
        let (start, mut timers) = (Instant::now(), SeatTimers::default());
        for (second, holders) in versions {
            let server = serde_json::from_value(json!({"metadata": {"annotations": {keys::SEAT_HOLDERS: holders}}}));
            timers.follow(&server.unwrap(), start + Duration::from_secs(*second));
        }
        timers.next().map(|ends| (ends - start).as_secs())
    }

    #[test]
    fn the_time_runs_from_when_a_hold_is_seen_whatever_the_writers_clock_says() {
        assert_eq!(next_after(&[(5, "h 0 s:ann")]), Some(65));
        assert_eq!(next_after(&[(5, "h 9999999999999 s:ann")]), Some(65));
        assert_eq!(next_after(&[(5, "h 1 s:ann"), (20, "h 1 s:ann\nh 2 s:bob")]), Some(65));
    }

    #[test]
    fn asking_again_admission_and_a_drop_each_end_the_earlier_time() {
        let after = |next| next_after(&[(0, "h 1 s:ann"), (50, next)]);
        assert_eq!(["h 2 s:ann", "a 2 s:ann", "d 2 s:ann", ""].map(after), [Some(110), None, Some(80), None]);
    }
}
