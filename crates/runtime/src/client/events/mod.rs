//! Kubernetes Events: queued without waiting, and counted instead of repeated.

mod event;
mod queue;

use std::sync::Arc;

use k8s_openapi::{
    api::core::v1::{self, EventSource, ObjectReference},
    apimachinery::pkg::apis::meta::v1::Time,
};
use kube::{
    Api, ResourceExt,
    api::{ObjectMeta, Patch, PatchParams, PostParams},
};
use parking_lot::Mutex;
use regatta_determinism::HashMap;
use tokio::{
    sync::Notify,
    time::{Instant, sleep_until},
};
use tracing::debug;

pub use self::event::Event;
use self::queue::{INTERVAL, Identity, Queue, Queued};
use crate::{Object, Shutdown, metrics::EventCounts, request_timeout::with_request_timeout};

const MAX_REMEMBERED: usize = 1024;

#[derive(Clone)]
pub(crate) struct EventQueue(Arc<Shared>);

struct Shared {
    queue: Mutex<Queue>,
    pushed: Notify,
    counts: EventCounts,
}

impl EventQueue {
    pub(super) fn push(&self, component: Arc<str>, object: &impl Object, event: Event) {
        let type_ = event.type_();
        let at = regatta_determinism::now();
        let queued = Queued { component, subject: object.object_ref(&()), event, at, merged: None };
        if self.0.queue.lock().push(queued, controller_of(object), Instant::now()) {
            self.0.pushed.notify_one();
        } else {
            debug!("dropping an event: the queue is full");
            self.count(type_, "dropped", 1);
        }
    }

    fn count(&self, type_: &str, outcome: &str, events: u32) {
        self.0.counts.get_or_create(&[("type", type_.into()), ("outcome", outcome.into())]).inc_by(events.into());
    }
}

fn controller_of(object: &impl Object) -> Option<ObjectReference> {
    let owner = object.owner_references().iter().find(|owner| owner.controller == Some(true))?.clone();
    Some(ObjectReference {
        api_version: Some(owner.api_version),
        kind: Some(owner.kind),
        namespace: object.namespace(),
        name: Some(owner.name),
        uid: Some(owner.uid),
        ..Default::default()
    })
}

pub(crate) struct EventSender {
    kube: kube::Client,
    events: EventQueue,
    /// The stored Event's name and count.
    sent: HashMap<Identity, (String, i32)>,
}

impl EventSender {
    pub(crate) fn new(kube: kube::Client, counts: EventCounts) -> (EventQueue, Self) {
        let events = EventQueue(Arc::new(Shared { queue: Mutex::default(), pushed: Notify::new(), counts }));
        (events.clone(), Self { kube, events, sent: HashMap::default() })
    }

    /// Sends events until the shutdown, and then those that are still queued.
    pub(crate) async fn run(mut self, shutdown: Shutdown) {
        while !shutdown.is_requested() {
            if self.send_next(Instant::now()).await {
                continue;
            }
            let timer = self.events.0.queue.lock().next_timer();
            tokio::select! {
                biased;
                () = shutdown.requested() => {}
                () = self.events.0.pushed.notified() => {}
                () = sleep_until(timer.unwrap_or_else(Instant::now)), if timer.is_some() => {}
            }
        }
        while self.send_next(Instant::now() + INTERVAL).await {}
    }

    /// Says whether an Event was due by `deadline`.
    async fn send_next(&mut self, deadline: Instant) -> bool {
        let Some(queued) = self.events.0.queue.lock().pop(deadline) else { return false };
        let outcome = match with_request_timeout(self.send(&queued)).await {
            Ok(()) if queued.merged.is_some() => "merged",
            Ok(()) => "sent",
            Err(error) => {
                debug!(%error, "dropping an event that the API server did not take");
                "dropped"
            }
        };
        self.events.count(queued.event.type_(), outcome, queued.count());
        true
    }

    async fn send(&mut self, queued: &Queued) -> Result<(), kube::Error> {
        let namespace = queued.subject.namespace.as_deref().unwrap_or("default");
        let api = Api::<v1::Event>::namespaced(self.kube.clone(), namespace);
        let identity = queued.identity();
        let more = i32::try_from(queued.count()).unwrap_or(i32::MAX);

        if let Some((name, count)) = self.sent.get_mut(&identity) {
            *count = count.saturating_add(more);
            let again = Patch::Merge(serde_json::json!({"count": count, "lastTimestamp": Time(queued.at)}));
            match api.patch(name, &PatchParams::default(), &again).await {
                // The stored Event has expired.
                Err(kube::Error::Api(status)) if status.is_not_found() => {}
                other => return other.map(drop),
            }
        }

        let name = format!("{}.{:x}", queued.subject.name.as_deref().unwrap_or("event"), queued.at.as_nanosecond());
        api.create(&PostParams::default(), &stored(queued.clone(), name.clone(), more)).await?;
        if self.sent.len() >= MAX_REMEMBERED {
            // Those that have come more than once are likely to come again.
            self.sent.retain(|_, (_, count)| *count > 1);
            if self.sent.len() > MAX_REMEMBERED / 2 {
                self.sent.clear();
            }
        }
        self.sent.insert(identity, (name, more));
        Ok(())
    }
}

fn stored(Queued { component, subject, event, at, .. }: Queued, name: String, count: i32) -> v1::Event {
    v1::Event {
        metadata: ObjectMeta { name: Some(name), ..Default::default() },
        involved_object: subject,
        type_: Some(event.type_().into()),
        reason: Some(event.reason),
        message: Some(event.message),
        source: Some(EventSource { component: Some(component.to_string()), host: None }),
        count: Some(count),
        first_timestamp: Some(Time(at)),
        last_timestamp: Some(Time(at)),
        ..Default::default()
    }
}
