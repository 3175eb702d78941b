//! A Fleet and its queue of requests, as a discrete-event simulation.

use std::{
    cmp::Reverse,
    collections::{BinaryHeap, VecDeque},
};

use super::{Game, Outcome, Request, outcome::Recorder};
use crate::autoscaler::buffer::Counts;

/// What the autoscaler must know of a step.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Event {
    Arrival,
    /// A server has gone back to Ready.
    Return,
    Tick,
    Other,
}

/// Of steps at the same time, the first here comes first.
#[derive(Clone, Copy)]
enum Step {
    Loaded,
    MatchEnd,
    Arrival,
    Timeout,
    Tick,
}

pub(super) struct Pool<'a> {
    to_come: &'a [Request],
    game: Game,
    now: f64,
    last_tick: f64,
    replicas: i32,
    ready: usize,
    /// When how many servers turn Ready, soonest first.
    loading: VecDeque<(f64, usize)>,
    loading_count: usize,
    /// When each match ends. The bits of a time that is not negative sort as it does.
    matches: BinaryHeap<Reverse<u64>>,
    waiting: VecDeque<Request>,
    recorder: Recorder,
}

impl<'a> Pool<'a> {
    pub(super) fn new(requests: &'a [Request], game: Game) -> Self {
        let [first, last] =
            [requests.first(), requests.last()].map(|request| request.map_or(0.0, |request| request.at));
        Self {
            to_come: requests,
            game,
            now: first,
            last_tick: first,
            replicas: 0,
            ready: 0,
            loading: VecDeque::new(),
            loading_count: 0,
            matches: BinaryHeap::new(),
            waiting: VecDeque::new(),
            recorder: Recorder::new(first, last, requests.len()),
        }
    }

    pub(super) fn now(&self) -> f64 {
        self.now
    }

    pub(super) fn replicas(&self) -> i32 {
        self.replicas
    }

    pub(super) fn counts(&self) -> Counts {
        // A request that does not wait is refused before any autoscaler sees it.
        let wanted = if self.game.max_wait.is_zero() { 0 } else { self.waiting.len() };
        Counts { allocated: self.matches.len(), ready: self.ready, reserved: 0, wanted }
    }

    /// As a set does, it removes the servers that would be Ready last, and no match.
    pub(super) fn scale_to(&mut self, replicas: i32) {
        self.replicas = replicas;
        let unused = usize::try_from(replicas).unwrap_or(0).saturating_sub(self.matches.len());
        if let Some(missing @ 1..) = unused.checked_sub(self.ready + self.loading_count) {
            self.loading.push_back((self.now + self.game.load_time.as_secs_f64(), missing));
            self.loading_count += missing;
        }
        while self.ready + self.loading_count > unused
            && let Some((_, count)) = self.loading.back_mut()
        {
            let removed = (self.ready + self.loading_count - unused).min(*count);
            *count -= removed;
            self.loading_count -= removed;
            self.loading.pop_back_if(|(_, count)| *count == 0);
        }
        self.ready = self.ready.min(unused);
    }

    pub(super) fn finish_loading(&mut self) {
        self.loading.clear();
        self.ready += std::mem::take(&mut self.loading_count);
    }

    /// `None` once every request has its answer.
    pub(super) fn step(&mut self, tick_seconds: f64) -> Option<Event> {
        self.to_come.first().or(self.waiting.front())?;
        let next = [
            self.loading.front().map(|(time, _)| (*time, Step::Loaded)),
            self.matches.peek().map(|Reverse(bits)| (f64::from_bits(*bits), Step::MatchEnd)),
            self.to_come.first().map(|request| (request.at, Step::Arrival)),
            self.waiting.front().map(|request| (request.at + self.game.max_wait.as_secs_f64(), Step::Timeout)),
            Some((self.last_tick + tick_seconds, Step::Tick)),
        ];
        let (time, step) = next.into_iter().flatten().min_by(|left, right| left.0.total_cmp(&right.0))?;
        self.recorder.pass(self.now, time, self.ready, self.loading_count);
        self.now = time;
        let event = self.take(step);
        self.serve_waiting();
        // A set replaces what has ended, even while no Schedule is active.
        if event == Event::Other
            && self.ready + self.loading_count + self.matches.len() < usize::try_from(self.replicas).unwrap_or(0)
        {
            self.scale_to(self.replicas);
        }
        Some(event)
    }

    fn take(&mut self, step: Step) -> Event {
        match step {
            Step::Loaded => {
                let count = self.loading.pop_front().map_or(0, |(_, count)| count);
                self.loading_count -= count;
                self.ready += count;
            }
            Step::MatchEnd => {
                self.matches.pop();
                if self.game.is_reused {
                    self.ready += 1;
                    return Event::Return;
                }
            }
            Step::Arrival => {
                self.waiting.extend(self.to_come.split_off_first());
                return Event::Arrival;
            }
            Step::Timeout => {
                self.waiting.pop_front().into_iter().for_each(|request| self.recorder.answer(request, None))
            }
            Step::Tick => {
                self.last_tick = self.now;
                return Event::Tick;
            }
        }
        Event::Other
    }

    fn serve_waiting(&mut self) {
        while self.ready > 0
            && let Some(request) = self.waiting.pop_front()
        {
            self.ready -= 1;
            self.matches.push(Reverse((self.now + request.match_length).abs().to_bits()));
            self.recorder.answer(request, Some(self.now - request.at));
        }
    }

    pub(super) fn into_outcome(self) -> Outcome {
        self.recorder.finish()
    }
}
