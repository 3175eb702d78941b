//! What players and the bill would have seen.

use super::Request;

const SAMPLES: usize = 120;

/// Times are in seconds. Servers count from the first request until the last.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Outcome {
    /// Of each request, in order of arrival. `None` if it was refused.
    pub waits: Vec<Option<f32>>,
    /// Spent Ready, and so unused.
    pub idle_server_seconds: f64,
    pub loading_server_seconds: f64,
    /// Equal stretches of the trace.
    pub samples: Vec<Sample>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Sample {
    pub at: f64,
    pub seconds: f64,
    pub requests: usize,
    /// The requests that found no Ready server.
    pub missed: usize,
    pub idle_server_seconds: f64,
}

impl Outcome {
    /// The share of requests that found a Ready server.
    pub fn found_ready(&self) -> f64 {
        self.waits.iter().filter(|wait| **wait == Some(0.0)).count() as f64 / self.waits.len().max(1) as f64
    }

    pub fn refused(&self) -> usize {
        self.waits.iter().filter(|wait| wait.is_none()).count()
    }

    /// Not counting those that were refused.
    pub fn waited_over(&self, seconds: f32) -> usize {
        self.waits.iter().flatten().filter(|wait| **wait > seconds).count()
    }

    /// The wait that this share of the served requests did not exceed.
    pub fn wait_at(&self, share: f64) -> Option<f32> {
        let mut waits: Vec<_> = self.waits.iter().flatten().copied().collect();
        let rank = ((waits.len() as f64 * share).ceil() as usize).saturating_sub(1).min(waits.len().checked_sub(1)?);
        Some(*waits.select_nth_unstable_by(rank, f32::total_cmp).1)
    }
}

pub(super) struct Recorder {
    first: f64,
    last: f64,
    outcome: Outcome,
}

impl Recorder {
    pub(super) fn new(first: f64, last: f64, requests: usize) -> Self {
        let seconds = (last - first) / SAMPLES as f64;
        let samples =
            (0..SAMPLES).map(|place| Sample { at: first + place as f64 * seconds, seconds, ..Sample::default() });
        let outcome = Outcome { waits: Vec::with_capacity(requests), samples: samples.collect(), ..Outcome::default() };
        Self { first, last, outcome }
    }

    /// Time passes with so many servers.
    pub(super) fn pass(&mut self, from: f64, until: f64, ready: usize, loading: usize) {
        let until = until.min(self.last);
        let seconds = (until - from).max(0.0);
        self.outcome.idle_server_seconds += seconds * ready as f64;
        self.outcome.loading_server_seconds += seconds * loading as f64;
        for place in self.place_of(from)..=self.place_of(until) {
            let sample = &mut self.outcome.samples[place];
            let overlap = until.min(sample.at + sample.seconds) - from.max(sample.at);
            sample.idle_server_seconds += overlap.max(0.0) * ready as f64;
        }
    }

    /// Requests are answered in their order of arrival.
    pub(super) fn answer(&mut self, request: Request, wait: Option<f64>) {
        self.outcome.waits.push(wait.map(|wait| wait as f32));
        let place = self.place_of(request.at);
        self.outcome.samples[place].requests += 1;
        self.outcome.samples[place].missed += usize::from(wait != Some(0.0));
    }

    pub(super) fn finish(self) -> Outcome {
        self.outcome
    }

    fn place_of(&self, time: f64) -> usize {
        (((time - self.first) / (self.last - self.first) * SAMPLES as f64) as usize).min(SAMPLES - 1)
    }
}
