//! The Events that wait to be written, as a state machine that is told the time.

use std::{
    collections::{VecDeque, hash_map::Entry},
    sync::Arc,
    time::Duration,
};

use jiff::Timestamp;
use k8s_openapi::api::core::v1::ObjectReference;
use regatta_conventions::flow_control::TokenBucket;
use regatta_determinism::HashMap;
use tokio::time::Instant;

use super::event::{Event, Severity};

/// For each of the warnings, the other Events and the merged ones.
const MAX_QUEUED: usize = 4096;
/// With this many Events in the queue, every routine one is merged.
const MAX_BACKLOG: usize = 256;
/// As in client-go, which applies it to each object. That does nothing for many objects with a few Events each.
const BURST: u32 = 25;
/// How often an owner gets another routine Event, and how long a merged one gathers its like.
pub(super) const INTERVAL: Duration = Duration::from_secs(1);

/// A subject's UID, and what is said of it.
pub(super) type Identity = (Option<String>, Event);

#[derive(Clone)]
pub(super) struct Queued {
    pub(super) component: Arc<str>,
    pub(super) subject: ObjectReference,
    pub(super) event: Event,
    pub(super) at: Timestamp,
    /// How many Events of the subject's dependents it stands for.
    pub(super) merged: Option<u32>,
}

impl Queued {
    pub(super) fn identity(&self) -> Identity {
        (self.subject.uid.clone(), self.event.clone())
    }

    pub(super) fn count(&self) -> u32 {
        self.merged.unwrap_or(1)
    }
}

#[derive(Default)]
pub(super) struct Queue {
    warnings: VecDeque<Queued>,
    /// With the time when each came.
    others: VecDeque<(Instant, Queued)>,
    merged: HashMap<Identity, Queued>,
    /// The keys of `merged`, with the time when each is due.
    due: VecDeque<(Instant, Identity)>,
    buckets: HashMap<Identity, TokenBucket>,
}

impl Queue {
    /// Takes an Event about an object with this controlling owner, and says whether there was room.
    pub(super) fn push(&mut self, queued: Queued, owner: Option<ObjectReference>, now: Instant) -> bool {
        match (queued.event.severity, owner) {
            (Severity::Warning, _) => push_bounded(&mut self.warnings, queued),
            (Severity::Routine, Some(owner)) if !self.take_token(&owner, &queued.event, now) => {
                self.merge(Queued { subject: owner, merged: Some(1), ..queued }, now)
            }
            _ => push_bounded(&mut self.others, (now, queued)),
        }
    }

    fn take_token(&mut self, owner: &ObjectReference, event: &Event, now: Instant) -> bool {
        if self.others.len() >= MAX_BACKLOG {
            return false;
        }
        // Nothing tells when an owner has gone.
        if self.buckets.len() >= MAX_QUEUED {
            self.buckets.clear();
        }
        let bucket = self.buckets.entry((owner.uid.clone(), event.clone())).or_default();
        let has_token = bucket.delay(now.into_std(), INTERVAL, BURST).is_zero();
        if has_token {
            bucket.take(now.into_std(), INTERVAL);
        }
        has_token
    }

    fn merge(&mut self, mut queued: Queued, now: Instant) -> bool {
        // client-go's words, which operators know.
        queued.event.message.insert_str(0, "(combined from similar events): ");
        match self.merged.entry(queued.identity()) {
            Entry::Occupied(mut earlier) => {
                queued.merged = Some(earlier.get().count().saturating_add(1));
                earlier.insert(queued);
            }
            Entry::Vacant(place) => {
                if !push_bounded(&mut self.due, (now + INTERVAL, place.key().clone())) {
                    return false;
                }
                place.insert(queued);
            }
        }
        true
    }

    /// A warning, or else what has been due for longest.
    pub(super) fn pop(&mut self, now: Instant) -> Option<Queued> {
        if let Some(warning) = self.warnings.pop_front() {
            return Some(warning);
        }
        let oldest = self.others.front().map_or(now, |(came_at, _)| *came_at);
        match self.due.pop_front_if(|(due, _)| *due <= oldest) {
            Some((_, identity)) => self.merged.remove(&identity),
            None => self.others.pop_front().map(|(_, queued)| queued),
        }
    }

    pub(super) fn next_timer(&self) -> Option<Instant> {
        self.due.front().map(|(due, _)| *due)
    }
}

fn push_bounded<T>(queue: &mut VecDeque<T>, item: T) -> bool {
    let has_room = queue.len() < MAX_QUEUED;
    queue.extend(has_room.then_some(item));
    has_room
}

#[cfg(test)]
mod tests {
    use std::iter;

    use super::*;

    fn reference(name: impl ToString) -> ObjectReference {
        ObjectReference { uid: Some(name.to_string()), ..Default::default() }
    }

    fn about_server(event: Event) -> Queued {
        Queued { component: "test".into(), subject: reference("server"), event, at: Timestamp::MIN, merged: None }
    }

    /// 10,000 servers of so many sets start, one every 20 ms. The API takes one Event for every `slowness` servers.
    fn start(sets: usize, slowness: usize) -> Vec<Queued> {
        let (mut queue, mut now, mut written) = (Queue::default(), Instant::now(), Vec::new());
        for server in 0..10_000 {
            now += Duration::from_millis(20);
            let failure = (server % 100 == 0).then(|| Event::warning("Unhealthy", ""));
            for event in ["Scheduled", "Ready"].map(|reason| Event::routine(reason, "")).into_iter().chain(failure) {
                assert!(queue.push(about_server(event), Some(reference(server % sets)), now));
            }
            written.extend((server % slowness == 0).then(|| queue.pop(now)).flatten());
        }
        written.extend(iter::from_fn(|| queue.pop(now + INTERVAL)));
        written
    }

    #[test]
    fn ten_thousand_servers_start_with_few_writes_and_every_event_is_counted() {
        for (sets, slowness, max_writes) in [(1, 1, 1000), (1, 50, 500), (1000, 10, 3500)] {
            let written = start(sets, slowness);
            let count = |reason| written.iter().filter(|it| it.event.reason == reason).map(Queued::count).sum::<u32>();

            assert_eq!(["Scheduled", "Ready", "Unhealthy"].map(count), [10_000, 10_000, 100]);
            assert!(written.len() <= max_writes, "{sets} sets took {} writes", written.len());
        }
    }

    #[test]
    fn past_its_burst_an_owner_gets_one_count_a_second_and_other_owners_are_not_touched() {
        let (mut queue, now) = (Queue::default(), Instant::now());
        for owner in iter::repeat_n(Some("busy"), 40).chain([Some("quiet")]).chain([None; 30]) {
            queue.push(about_server(Event::routine("Ready", "It is ready")), owner.map(reference), now);
        }

        let at_once = Vec::from_iter(iter::from_fn(|| queue.pop(now)).map(|it| it.subject));
        assert_eq!(at_once, vec![reference("server"); 25 + 1 + 30]);
        assert_eq!(queue.next_timer(), Some(now + INTERVAL));
        let merged = queue.pop(now + INTERVAL).unwrap();
        assert_eq!((merged.count(), &merged.subject), (15, &reference("busy")));
        assert_eq!(merged.event.message, "(combined from similar events): It is ready");
        assert!(queue.pop(now + INTERVAL).is_none());
    }

    #[test]
    fn a_warning_finds_room_and_goes_first_when_all_else_is_full() {
        let (mut queue, now) = (Queue::default(), Instant::now());
        for event in [Event::normal("Pulled", ""), Event::routine("Ready", "")] {
            let mut push = |owner| queue.push(about_server(event.clone()), Some(reference(owner)), now);
            assert_eq!((0..5000).filter(|owner| push(*owner)).count(), MAX_QUEUED);
        }

        assert!(queue.push(about_server(Event::warning("Unhealthy", "")), Some(reference(0)), now));
        assert_eq!(queue.pop(now + INTERVAL).unwrap().event.reason, "Unhealthy");
    }
}
