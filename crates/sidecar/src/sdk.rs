//! What each SDK call means, whichever protocol carried it.

use std::sync::Arc;

use futures::{Stream, StreamExt};
use jiff::{SignedDuration, Timestamp};
use regatta_model::{GameServerState, keys, names};
use tonic::Status;

use crate::{
    Access, Listeners,
    api::Api,
    changes::Change,
    health::Pulse,
    mirror::Mirror,
    proto::{self, KeyValue},
    writer::Outbox,
};

/// The SDK server of one game. Clones share it.
#[derive(Clone)]
pub struct Sidecar(Arc<Parts>);

struct Parts {
    api: Arc<Api>,
    mirror: Mirror,
    outbox: Outbox,
    pulse: Pulse,
}

impl Sidecar {
    pub fn new(access: Access) -> Self {
        let api = Arc::new(Api::new(access));
        Self(Arc::new(Parts { api, mirror: Mirror::new(), outbox: Outbox::default(), pulse: Pulse::new() }))
    }

    /// Serves the game until the future is dropped. While the API is away, writes wait for it.
    pub async fn run(self, listeners: Listeners) {
        let Parts { api, mirror, outbox, pulse } = &*self.0;
        let monitor_health = async {
            let health = mirror.get().await.spec.health.unwrap_or_default();
            pulse.monitor(health, || _ = outbox.push(Change::Unhealthy)).await;
        };
        tokio::join!(
            listeners.serve(&self),
            mirror.follow(api),
            outbox.deliver(api, mirror),
            monitor_health,
            self.end_reservations()
        );
    }

    /// Tries the API again at once, and waits until every accepted write is stored.
    pub async fn flush(&self) {
        self.0.api.hurry();
        self.0.outbox.emptied().await;
    }

    pub(crate) fn pulse(&self) -> &Pulse {
        &self.0.pulse
    }

    pub(crate) fn submit(&self, change: Change) -> Result<(), Status> {
        let full = || Status::resource_exhausted("too many writes are waiting for the API server");
        self.0.outbox.push(change).then_some(()).ok_or_else(full)
    }

    pub(crate) async fn server(&self) -> proto::GameServer {
        self.0.mirror.get().await.to_message()
    }

    pub(crate) fn changes(&self) -> impl Stream<Item = proto::GameServer> + Send + use<> {
        self.0.mirror.watch().map(|server| server.to_message())
    }

    /// The end is read from the object, so it outlasts a restart of the sidecar.
    async fn end_reservations(&self) {
        let mut changes = self.0.mirror.watch();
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
                        self.0.outbox.push(Change::ReservationEnded { until });
                    }
                }
            }
        }
    }
}

impl Change {
    /// A reservation of no seconds, or of more than a timestamp holds, has no end.
    pub(crate) fn reserve(seconds: i64, now: Timestamp) -> Self {
        // The API keeps whole seconds, and a reservation must never be cut short.
        let start = now.as_second() + i64::from(now.subsec_nanosecond() > 0);
        let until = Timestamp::UNIX_EPOCH.checked_add(SignedDuration::from_secs(start.saturating_add(seconds)));
        Self::Reserve { until: until.ok().filter(|_| seconds > 0) }
    }

    pub(crate) fn label(KeyValue { key, value }: KeyValue) -> Result<Self, Status> {
        names::check_label_value(&value)
            .map_err(|detail| Status::invalid_argument(format!("invalid label value {value:?}: {detail}")))?;
        Ok(Self::Label { key: prefixed(&key)?, value })
    }

    pub(crate) fn annotation(KeyValue { key, value }: KeyValue) -> Result<Self, Status> {
        let key = prefixed(&key)?;
        if key.len() + value.len() > names::MAX_ANNOTATIONS_SIZE {
            return Err(Status::invalid_argument("the annotation is larger than 256 KiB"));
        }
        Ok(Self::Annotation { key, value })
    }
}

/// The key is checked as it will be stored, so that a write that was accepted can apply.
fn prefixed(key: &str) -> Result<String, Status> {
    let prefixed = format!("{}{key}", keys::SDK_PREFIX);
    names::check_label_key(key)
        .and(names::check_label_key(&prefixed))
        .map_err(|detail| Status::invalid_argument(format!("invalid key {prefixed:?}: {detail}")))?;
    Ok(prefixed)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reservation_lasts_at_least_as_long_as_was_asked() {
        let now = "2030-01-01T12:00:00.3Z".parse().unwrap();
        assert_eq!(Change::reserve(5, now), Change::Reserve { until: "2030-01-01T12:00:06Z".parse().ok() });
        for seconds in [0, -1, i64::MAX] {
            assert_eq!(Change::reserve(seconds, now), Change::Reserve { until: None });
        }
    }

    #[test]
    fn a_key_that_is_only_valid_without_its_prefix_is_refused() {
        let label =
            |key: &str| Change::label(KeyValue { key: key.into(), value: "v".into() }).map_err(|error| error.code());
        assert_eq!(label("map"), Ok(Change::Label { key: "agones.dev/sdk-map".into(), value: "v".into() }));
        for key in ["", "example.com/map", &"k".repeat(60)] {
            assert_eq!(label(key), Err(tonic::Code::InvalidArgument), "{key}");
        }
    }
}
