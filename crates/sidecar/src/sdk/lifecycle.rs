//! The calls about the server's state and health.

use futures::{Stream, StreamExt};
use jiff::Timestamp;
use regatta_model::GameServerState;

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
        let mut reserved_until = None::<Timestamp>;
        loop {
            let left = reserved_until.and_then(|until| until.duration_since(Timestamp::now()).try_into().ok());
            tokio::select! {
                Some(server) = changes.next() => {
                    let is_reserved = server.status.state == Some(GameServerState::Reserved);
                    reserved_until = server.status.reserved_until.filter(|_| is_reserved);
                }
                () = tokio::time::sleep(left.unwrap_or_default()), if reserved_until.is_some() => {
                    if let Some(until) = reserved_until.take() {
                        _ = self.enter(Transition::ReservationEnded { until });
                    }
                }
            }
        }
    }
}
