//! The calls about the server's state and health.

use std::time::Duration;

use futures::{Stream, StreamExt};
use jiff::Timestamp;
use regatta_model::GameServerState;
use tokio::time::{Instant, sleep_until};

use super::{Answer, Sdk};
use crate::{
    changes::{Change, Transition},
    proto::{self, Empty},
};

impl Sdk {
    pub(crate) fn ready(&self) -> Answer {
        self.note("ready", &[]);
        self.enter(Transition::Ready)
    }

    pub(crate) fn allocate(&self) -> Answer {
        self.note("allocate", &[]);
        self.enter(Transition::Allocate { at: Timestamp::now() })
    }

    pub(crate) fn shutdown(&self) -> Answer {
        self.note("shutdown", &[]);
        self.enter(Transition::Shutdown)
    }

    pub(crate) fn reserve(&self, seconds: i64) -> Answer {
        self.note("reserve", &[]);
        self.enter(Transition::reserve(seconds, Timestamp::now()))
    }

    pub(crate) fn health(&self) {
        self.note("health", &[]);
        self.pulse().ping();
    }

    pub(crate) async fn game_server(&self) -> proto::GameServer {
        self.note("gameserver", &[]);
        self.loaded().await.to_message()
    }

    pub(crate) fn watch(&self) -> impl Stream<Item = proto::GameServer> + Send + Unpin + use<> {
        self.note("watch", &[]);
        self.mirror().watch().map(|server| server.to_message())
    }

    pub(crate) fn enter(&self, transition: Transition) -> Answer {
        self.submit(|_| Ok(Change::State(transition))).map(|()| Empty {})
    }

    /// The end is read from the object, so it outlasts a restart of the sidecar.
    pub(crate) async fn end_reservations(&self) {
        let mut changes = self.mirror().watch();
        let mut reservation = None::<Reservation>;
        loop {
            let ends = reservation.map_or_else(Instant::now, |reservation| reservation.ends);
            tokio::select! {
                Some(server) = changes.next() => {
                    let is_reserved = server.status.state == Some(GameServerState::Reserved);
                    let until = server.status.reserved_until.filter(|_| is_reserved);
                    reservation = until.map(|until| Reservation::after(reservation, until, Timestamp::now()));
                }
                () = sleep_until(ends), if reservation.is_some() => {
                    if let Some(Reservation { until, .. }) = reservation.take() {
                        _ = self.enter(Transition::ReservationEnded { until });
                    }
                }
            }
        }
    }
}

#[derive(Clone, Copy)]
struct Reservation {
    until: Timestamp,
    ends: Instant,
}

impl Reservation {
    /// The wall clock is asked once for each reservation, so that a later jump does not move its end.
    fn after(earlier: Option<Self>, until: Timestamp, wall: Timestamp) -> Self {
        let left = Duration::try_from(until.duration_since(wall)).unwrap_or_default();
        earlier.filter(|earlier| earlier.until == until).unwrap_or(Self { until, ends: Instant::now() + left })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn only_a_new_reservation_moves_the_end_and_no_jump_of_the_clock_does() {
        let at = |second| Timestamp::from_second(second).unwrap();
        let first = Reservation::after(None, at(30), at(0));
        let ends_in =
            |until, wall| (Reservation::after(Some(first), at(until), at(wall)).ends - Instant::now()).as_secs();
        assert_eq!([ends_in(30, 3600), ends_in(30, -3600), ends_in(60, 0), ends_in(60, 3600)], [30, 30, 60, 0]);
    }
}
