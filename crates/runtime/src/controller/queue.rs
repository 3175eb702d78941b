//! The work queue, as a state machine that is told the time.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use regatta_determinism::HashMap;
use tokio::time::Instant;

use super::rate_limiter::RateLimiter;
use crate::Key;

/// What should follow a run.
#[derive(Clone, Copy, Debug)]
pub(super) enum Requeue {
    No,
    At(Instant),
    WithBackoff,
}

impl Requeue {
    pub(super) fn after(delay: Duration, now: Instant) -> Self {
        now.checked_add(delay).map_or(Self::No, Self::At)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Priority {
    Fresh,
    /// From the first list or a resync. Nothing is known to have changed.
    Backlog,
}

/// After so many fresh keys in a row, one from the backlog runs. Otherwise requeues could starve it.
const MAX_BACKLOG_SKIPS: u32 = 7;

/// A key's place in the queue: the lowest runs first.
type Position = (Priority, u64);

/// Holds each key at most once, and hands it to one worker at a time.
#[derive(Default)]
pub(super) struct Queue {
    ready: BTreeMap<Position, Key>,
    /// The ready keys, and the ones in process that must run again, each with the time when it was added.
    dirty: HashMap<Key, (Position, Instant)>,
    adds: u64,
    /// How many fresh keys in a row have gone ahead of the backlog.
    backlog_skips: u32,
    /// With the start of each run.
    processing: HashMap<Key, Instant>,
    timers: BTreeSet<(Instant, Key)>,
    timer_of: HashMap<Key, Instant>,
    rate_limiter: RateLimiter,
}

impl Queue {
    pub(super) fn new(rate_limiter: RateLimiter) -> Self {
        Self { rate_limiter, ..Self::default() }
    }

    pub(super) fn add(&mut self, key: Key, priority: Priority, now: Instant) {
        let since = match self.dirty.get(&key) {
            Some(((earlier, _), _)) if *earlier <= priority => return,
            Some((position, since)) => {
                self.ready.remove(position);
                *since
            }
            None => now,
        };
        self.adds += 1;
        let position = (priority, self.adds);
        if !self.processing.contains_key(&key) {
            self.ready.insert(position, key.clone());
        }
        self.dirty.insert(key, (position, since));
    }

    /// The next key to run, and how long it has waited. It is not handed out again until [`Queue::finish`].
    pub(super) fn start(&mut self, now: Instant) -> Option<(Key, Duration)> {
        while let Some((due, key)) = self.timers.first().filter(|(due, _)| *due <= now).cloned() {
            self.cancel_timer(&key);
            self.add(key, Priority::Fresh, due);
        }
        let backlog = self.ready.range((Priority::Backlog, 0)..).next().map(|(position, _)| *position);
        let position =
            backlog.filter(|_| self.backlog_skips >= MAX_BACKLOG_SKIPS).or(self.ready.keys().next().copied())?;
        self.backlog_skips =
            if backlog.is_some_and(|backlog| backlog != position) { self.backlog_skips + 1 } else { 0 };
        let key = self.ready.remove(&position)?;
        let (_, since) = self.dirty.remove(&key)?;
        // This run decides anew when the next is due.
        self.cancel_timer(&key);
        self.processing.insert(key.clone(), now);
        Some((key, now - since))
    }

    pub(super) fn finish(&mut self, key: Key, next: Requeue, now: Instant) {
        self.processing.remove(&key);
        if !matches!(next, Requeue::WithBackoff) {
            self.rate_limiter.forget(&key);
        }
        // This comes before the rate limiter, so that routine conflicts do not use up the tokens of real failures.
        if let Some((position, _)) = self.dirty.get(&key) {
            self.ready.insert(*position, key);
            return;
        }
        let due = match next {
            Requeue::No => return,
            Requeue::At(due) => due,
            Requeue::WithBackoff => now + self.rate_limiter.delay_after_failure(&key, now),
        };
        self.timers.insert((due, key.clone()));
        self.timer_of.insert(key, due);
    }

    pub(super) fn depth(&self) -> usize {
        self.dirty.len()
    }

    /// How many times a key has been queued.
    pub(super) fn adds(&self) -> u64 {
        self.adds
    }

    pub(super) fn running_times(&self, now: Instant) -> impl Iterator<Item = Duration> {
        self.processing.values().map(move |started| now - *started)
    }

    pub(super) fn next_timer(&self) -> Option<Instant> {
        self.timers.first().map(|(due, _)| *due)
    }

    fn cancel_timer(&mut self, key: &Key) {
        if let Some(due) = self.timer_of.remove(key) {
            self.timers.remove(&(due, key.clone()));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    fn key(name: &str) -> Key {
        Key::cluster(name)
    }

    fn start(queue: &mut Queue, now: Instant) -> Option<Key> {
        queue.start(now).map(|(key, _)| key)
    }

    /// A queue in which `a` is running.
    fn running_a() -> (Queue, Instant) {
        let (mut queue, now) = (Queue::default(), Instant::now());
        queue.add(key("a"), Priority::Fresh, now);
        assert_eq!(start(&mut queue, now), Some(key("a")));
        (queue, now)
    }

    #[test]
    fn a_key_that_is_added_twice_runs_once_and_keeps_its_place() {
        let (mut queue, now) = (Queue::default(), Instant::now());
        ["a", "b", "a"].into_iter().for_each(|name| queue.add(key(name), Priority::Fresh, now));
        assert_eq!(std::iter::from_fn(|| start(&mut queue, now)).collect::<Vec<_>>(), [key("a"), key("b")]);
    }

    #[test]
    fn fresh_keys_go_ahead_of_the_backlog_and_a_change_takes_a_key_out_of_it() {
        let (mut queue, now) = (Queue::default(), Instant::now());
        ["a", "b", "c"].into_iter().for_each(|name| queue.add(key(name), Priority::Backlog, now));
        ["d", "c"].into_iter().for_each(|name| queue.add(key(name), Priority::Fresh, now));
        queue.add(key("d"), Priority::Backlog, now);
        assert_eq!(std::iter::from_fn(|| start(&mut queue, now)).collect::<Vec<_>>(), ["d", "c", "a", "b"].map(key));
    }

    #[test]
    fn a_key_that_is_always_due_again_does_not_starve_the_backlog() {
        let (mut queue, now) = running_a();
        queue.add(key("listed"), Priority::Backlog, now);
        let backlog_skips = (0..99).take_while(|_| {
            queue.finish(key("a"), Requeue::At(now), now);
            start(&mut queue, now) == Some(key("a"))
        });
        assert_eq!(backlog_skips.count(), 7);
    }

    #[test]
    fn a_key_that_changes_during_its_run_runs_again_afterwards() {
        let (mut queue, now) = running_a();
        queue.add(key("a"), Priority::Fresh, now);
        assert_eq!(start(&mut queue, now), None);
        queue.finish(key("a"), Requeue::No, now);
        assert_eq!(start(&mut queue, now), Some(key("a")));
    }

    #[test]
    fn a_delayed_key_runs_when_it_is_due() {
        let (mut queue, now) = running_a();
        queue.finish(key("a"), Requeue::after(SECOND, now), now);
        assert_eq!((start(&mut queue, now), queue.next_timer()), (None, Some(now + SECOND)));
        assert_eq!(start(&mut queue, now + SECOND), Some(key("a")));
    }

    #[test]
    fn a_change_overtakes_a_delay_and_replaces_it() {
        let (mut queue, now) = running_a();
        queue.finish(key("a"), Requeue::after(SECOND, now), now);
        queue.add(key("a"), Priority::Fresh, now);
        assert_eq!((start(&mut queue, now), queue.next_timer()), (Some(key("a")), None));
    }

    #[test]
    fn failures_that_a_change_overtook_delay_no_later_retry() {
        let (mut queue, now) = running_a();
        for _ in 0..1000 {
            queue.add(key("a"), Priority::Fresh, now);
            queue.finish(key("a"), Requeue::WithBackoff, now);
            start(&mut queue, now);
        }
        queue.finish(key("a"), Requeue::WithBackoff, now);
        assert_eq!(queue.next_timer(), Some(now + Duration::from_millis(5)));
    }

    #[test]
    fn a_success_ends_the_backoff() {
        let (mut queue, mut now) = running_a();
        let mut delays = Vec::new();
        for next in [Requeue::WithBackoff, Requeue::WithBackoff, Requeue::At(now), Requeue::WithBackoff] {
            queue.finish(key("a"), next, now);
            delays.push(queue.next_timer().unwrap().saturating_duration_since(now).as_millis());
            now += SECOND;
            assert_eq!(start(&mut queue, now), Some(key("a")));
        }
        assert_eq!(delays, [5, 10, 0, 5]);
    }
}
