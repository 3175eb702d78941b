//! The work queue, as a state machine that is told the time.

use std::{
    collections::{BTreeSet, HashMap, HashSet, VecDeque},
    time::Duration,
};

use tokio::time::Instant;

use super::rate_limit::RateLimit;
use crate::Key;

/// What should follow a run.
#[derive(Clone, Copy, Debug)]
pub(super) enum Next {
    Rest,
    RunAt(Instant),
    Retry,
}

impl Next {
    pub(super) fn after(delay: Duration, now: Instant) -> Self {
        now.checked_add(delay).map_or(Self::Rest, Self::RunAt)
    }
}

/// Holds each key at most once, and hands it to one worker at a time.
#[derive(Default)]
pub(super) struct Queue {
    line: VecDeque<Key>,
    /// The keys in line, and the running ones that must run again.
    wanted: HashSet<Key>,
    running: HashSet<Key>,
    timers: BTreeSet<(Instant, Key)>,
    timer_of: HashMap<Key, Instant>,
    rate_limit: RateLimit,
}

impl Queue {
    pub(super) fn add(&mut self, key: Key) {
        if self.wanted.insert(key.clone()) && !self.running.contains(&key) {
            self.line.push_back(key);
        }
    }

    /// The next key to run. It is not handed out again until [`Queue::finish`].
    pub(super) fn start(&mut self, now: Instant) -> Option<Key> {
        while let Some((_, key)) = self.timers.first().filter(|(due, _)| *due <= now).cloned() {
            self.cancel_timer(&key);
            self.add(key);
        }
        let key = self.line.pop_front()?;
        self.wanted.remove(&key);
        // This run decides anew when the next is due.
        self.cancel_timer(&key);
        self.running.insert(key.clone());
        Some(key)
    }

    pub(super) fn finish(&mut self, key: Key, next: Next, now: Instant) {
        self.running.remove(&key);
        if !matches!(next, Next::Retry) {
            self.rate_limit.forget(&key);
        }
        // Before the rate limit, so that routine conflicts do not run up a debt for real failures.
        if self.wanted.contains(&key) {
            return self.line.push_back(key);
        }
        let due = match next {
            Next::Rest => return,
            Next::RunAt(due) => due,
            Next::Retry => now + self.rate_limit.delay_after_failure(&key, now),
        };
        self.timers.insert((due, key.clone()));
        self.timer_of.insert(key, due);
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

    /// A queue in which `a` is running.
    fn running_a() -> (Queue, Instant) {
        let (mut queue, now) = (Queue::default(), Instant::now());
        queue.add(key("a"));
        assert_eq!(queue.start(now), Some(key("a")));
        (queue, now)
    }

    #[test]
    fn a_key_that_is_added_twice_runs_once_and_keeps_its_place() {
        let (mut queue, now) = (Queue::default(), Instant::now());
        ["a", "b", "a"].into_iter().for_each(|name| queue.add(key(name)));
        assert_eq!(std::iter::from_fn(|| queue.start(now)).collect::<Vec<_>>(), [key("a"), key("b")]);
    }

    #[test]
    fn a_key_that_changes_during_its_run_runs_again_afterwards() {
        let (mut queue, now) = running_a();
        queue.add(key("a"));
        assert_eq!(queue.start(now), None);
        queue.finish(key("a"), Next::Rest, now);
        assert_eq!(queue.start(now), Some(key("a")));
    }

    #[test]
    fn a_delayed_key_runs_when_it_is_due() {
        let (mut queue, now) = running_a();
        queue.finish(key("a"), Next::after(SECOND, now), now);
        assert_eq!((queue.start(now), queue.next_timer()), (None, Some(now + SECOND)));
        assert_eq!(queue.start(now + SECOND), Some(key("a")));
    }

    #[test]
    fn a_change_overtakes_a_delay_and_replaces_it() {
        let (mut queue, now) = running_a();
        queue.finish(key("a"), Next::after(SECOND, now), now);
        queue.add(key("a"));
        assert_eq!((queue.start(now), queue.next_timer()), (Some(key("a")), None));
    }

    #[test]
    fn failures_that_a_change_overtook_delay_no_later_retry() {
        let (mut queue, now) = running_a();
        for _ in 0..1000 {
            queue.add(key("a"));
            queue.finish(key("a"), Next::Retry, now);
            queue.start(now);
        }
        queue.finish(key("a"), Next::Retry, now);
        assert_eq!(queue.next_timer(), Some(now + Duration::from_millis(5)));
    }

    #[test]
    fn a_success_ends_the_backoff() {
        let (mut queue, mut now) = running_a();
        let mut delays = Vec::new();
        for next in [Next::Retry, Next::Retry, Next::RunAt(now), Next::Retry] {
            queue.finish(key("a"), next, now);
            delays.push(queue.next_timer().unwrap().saturating_duration_since(now).as_millis());
            now += SECOND;
            assert_eq!(queue.start(now), Some(key("a")));
        }
        assert_eq!(delays, [5, 10, 0, 5]);
    }
}
