//! The calls about the server's state and health.

use std::{future::ready, sync::Arc, time::Duration};

use futures::{Stream, StreamExt, stream};
use jiff::Timestamp;
use regatta_model::GameServerState;
use tokio::time::{Instant, sleep_until};
use tracing::warn;

use super::Sdk;
use crate::{
    call::{Call, SdkResult},
    changes::{Change, Claim, Transition},
    proto,
    server::GameServer,
};

impl Sdk {
    pub(crate) async fn ready(&self) -> SdkResult {
        self.log_call("ready", &[]);
        self.store(Call::Enter(Transition::Ready)).await
    }

    pub(crate) async fn allocate(&self) -> SdkResult {
        self.log_call("allocate", &[]);
        self.store(Call::Enter(Transition::Claim(Claim::Allocate { at: regatta_determinism::now() }))).await
    }

    pub(crate) async fn shutdown(&self) -> SdkResult {
        self.log_call("shutdown", &[]);
        self.store(Call::Enter(Transition::Shutdown)).await
    }

    pub(crate) async fn reserve(&self, seconds: i64) -> SdkResult {
        self.log_call("reserve", &[]);
        self.store(Call::Enter(Transition::Claim(Claim::reserve(seconds, regatta_determinism::now())))).await
    }

    pub(crate) fn health(&self) {
        self.log_call("health", &[]);
        self.health_monitor().ping();
    }

    pub(crate) async fn game_server(&self) -> proto::GameServer {
        self.log_call("gameserver", &[]);
        self.loaded().await.to_message()
    }

    pub(crate) fn watch(&self) -> impl Stream<Item = proto::GameServer> + Send + Unpin + use<> {
        self.log_call("watch", &[]);
        let versions = self.broadcaster().watch();
        // A reply may have brought a version that the watch has yet to reach, and the game must not see time go back.
        let stored_version = |sdk: &Self| sdk.read_pending(|pending| pending.stored().version());
        let present = self.read_pending(|pending| Some(pending.stored().clone())).filter(|server| server.version() > 0);
        let sdk = self.clone();
        let first = present.clone();
        let is_past = move |server: &Arc<GameServer>| {
            // After a restore of etcd, lower versions are later ones.
            let first = first.as_ref().filter(|first| first.version() <= stored_version(&sdk));
            ready(first.is_some_and(|first| server == first || server.version() < first.version()))
        };
        stream::iter(present).chain(versions.skip_while(is_past)).map(|server| server.to_message())
    }

    /// A change of state that the SDK server makes by itself.
    pub(crate) fn enter(&self, transition: Transition) {
        if let Err(refusal) = self.accept(Change::State(transition)) {
            warn!("dropping a change of state: {}", refusal.message());
        }
    }

    /// The end is read from the object, so it outlasts a restart of the sidecar.
    pub(crate) async fn end_reservations(&self) {
        let mut changes = self.broadcaster().watch();
        let mut reservation = None::<Reservation>;
        loop {
            let ends = reservation.map_or_else(Instant::now, |reservation| reservation.ends);
            tokio::select! {
                biased;
                Some(server) = changes.next() => {
                    let is_reserved = server.status.state == Some(GameServerState::Reserved);
                    let until = server.status.reserved_until.filter(|_| is_reserved);
                    reservation = until.map(|until| Reservation::after(reservation, until, regatta_determinism::now()));
                }
                () = sleep_until(ends), if reservation.is_some() => {
                    if let Some(Reservation { until, .. }) = reservation.take() {
                        let claim = Claim::Reserve { until: Some(until) };
                        self.enter(Transition::Release { claim, to: GameServerState::RequestReady });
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
    use futures::FutureExt;

    use super::*;
    use crate::sidecar::Connected;

    #[tokio::test]
    async fn a_new_watch_starts_from_the_newest_version_and_follows_a_restore() {
        let version = |number: u64| -> Arc<GameServer> {
            serde_json::from_value(serde_json::json!({"metadata": {"resourceVersion": number.to_string()}})).unwrap()
        };
        let sdk = Sdk::new(Connected);
        sdk.broadcaster().publish(version(3));
        sdk.with_pending(|pending| pending.observe(version(5)));
        let mut watch = sdk.watch().map(|server| server.object_meta.unwrap().resource_version);

        [4, 5].into_iter().for_each(|number| sdk.broadcaster().publish(version(number)));
        assert_eq!(watch.next().await.unwrap(), "5");
        assert_eq!(watch.next().now_or_never(), None);

        sdk.with_pending(|pending| pending.replace(version(2)));
        sdk.broadcaster().publish(version(2));
        assert_eq!(watch.next().await.unwrap(), "2");
    }

    #[tokio::test(start_paused = true)]
    async fn only_a_new_reservation_moves_the_end_and_no_jump_of_the_clock_does() {
        let at = |second| Timestamp::from_second(second).unwrap();
        let first = Reservation::after(None, at(30), at(0));
        let ends_in =
            |until, wall| (Reservation::after(Some(first), at(until), at(wall)).ends - Instant::now()).as_secs();
        assert_eq!([ends_in(30, 3600), ends_in(30, -3600), ends_in(60, 0), ends_in(60, 3600)], [30, 30, 60, 0]);
    }
}
