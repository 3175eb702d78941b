//! Kubernetes Events: queued without waiting, and counted instead of repeated.

use std::sync::Arc;

use jiff::Timestamp;
use k8s_openapi::{
    api::core::v1::{self, EventSource, ObjectReference},
    apimachinery::pkg::apis::meta::v1::Time,
};
use kube::{
    Api,
    api::{ObjectMeta, Patch, PatchParams, PostParams},
};
use regatta_determinism::HashMap;
use tokio::sync::mpsc;
use tracing::debug;

use crate::{Shutdown, request_timeout::with_request_timeout};

const QUEUE_LENGTH: usize = 4096;
const MAX_REMEMBERED: usize = 1024;

/// Something that `kubectl describe` shows about an object.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Event {
    severity: &'static str,
    reason: String,
    message: String,
}

impl Event {
    /// Something expected. The reason is one word in UpperCamelCase; the message is for people.
    pub fn normal(reason: impl ToString, message: impl Into<String>) -> Self {
        Self { severity: "Normal", reason: reason.to_string(), message: message.into() }
    }

    /// Something that went wrong.
    pub fn warning(reason: impl ToString, message: impl Into<String>) -> Self {
        Self { severity: "Warning", ..Self::normal(reason, message) }
    }

    /// The message for people.
    pub fn message(&self) -> &str {
        &self.message
    }
}

struct QueuedEvent {
    component: Arc<str>,
    subject: ObjectReference,
    event: Event,
    at: Timestamp,
}

#[derive(Clone)]
pub(crate) struct EventQueue(mpsc::Sender<QueuedEvent>);

impl EventQueue {
    pub(super) fn push(&self, component: Arc<str>, subject: ObjectReference, event: Event) {
        if self.0.try_send(QueuedEvent { component, subject, event, at: regatta_determinism::now() }).is_err() {
            debug!("dropping an event: the queue is full or closed");
        }
    }
}

pub(crate) struct EventSender {
    kube: kube::Client,
    receiver: mpsc::Receiver<QueuedEvent>,
    /// By subject's UID and event: the stored Event's name and count.
    sent: HashMap<(Option<String>, Event), (String, i32)>,
}

impl EventSender {
    pub(crate) fn new(kube: kube::Client) -> (EventQueue, Self) {
        let (queue, receiver) = mpsc::channel(QUEUE_LENGTH);
        (EventQueue(queue), Self { kube, receiver, sent: HashMap::default() })
    }

    /// Sends events until the shutdown, and then those that are still queued.
    pub(crate) async fn run(mut self, shutdown: Shutdown) {
        loop {
            let queued = tokio::select! {
                biased;
                Some(queued) = self.receiver.recv() => queued,
                () = shutdown.requested() => return,
            };
            if let Err(error) = with_request_timeout(self.send(queued)).await {
                debug!(%error, "dropping an event that the API server did not take");
            }
        }
    }

    async fn send(&mut self, queued: QueuedEvent) -> Result<(), kube::Error> {
        let namespace = queued.subject.namespace.as_deref().unwrap_or("default");
        let api = Api::<v1::Event>::namespaced(self.kube.clone(), namespace);
        let identity = (queued.subject.uid.clone(), queued.event.clone());

        if let Some((name, count)) = self.sent.get_mut(&identity) {
            *count = count.saturating_add(1);
            let again = Patch::Merge(serde_json::json!({"count": count, "lastTimestamp": Time(queued.at)}));
            match api.patch(name, &PatchParams::default(), &again).await {
                // The stored Event has expired.
                Err(kube::Error::Api(status)) if status.is_not_found() => {}
                other => return other.map(drop),
            }
        }

        let name = format!("{}.{:x}", queued.subject.name.as_deref().unwrap_or("event"), queued.at.as_nanosecond());
        api.create(&PostParams::default(), &queued.into_event(name.clone())).await?;
        if self.sent.len() >= MAX_REMEMBERED {
            self.sent.clear();
        }
        self.sent.insert(identity, (name, 1));
        Ok(())
    }
}

impl QueuedEvent {
    fn into_event(self, name: String) -> v1::Event {
        v1::Event {
            metadata: ObjectMeta { name: Some(name), ..Default::default() },
            involved_object: self.subject,
            type_: Some(self.event.severity.into()),
            reason: Some(self.event.reason),
            message: Some(self.event.message),
            source: Some(EventSource { component: Some(self.component.to_string()), host: None }),
            count: Some(1),
            first_timestamp: Some(Time(self.at)),
            last_timestamp: Some(Time(self.at)),
            ..Default::default()
        }
    }
}
