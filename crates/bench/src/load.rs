//! When requests are due, and how long they take.
//!
//! Each is timed from when it was due, and not from when a client was free to send it. So a stall counts
//! against every request that it holds up: there is no coordinated omission.

use std::time::Duration;

use futures::{StreamExt, stream};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use serde::Serialize;
use tokio::time::{Instant, sleep_until, timeout};

/// A timer wakes up to this late, which is no fault of the product's.
const TIMER_SLACK: Duration = Duration::from_millis(2);
const REQUEST_TIMEOUT: Duration = Duration::from_secs(60);

#[derive(Clone, Copy)]
pub(crate) enum Load {
    /// Requests are about `gap` apart, whether or not the one before has been answered.
    Steady { count: usize, gap: Duration },
    /// All are due at once, and wait for one of the clients.
    Burst { count: usize, clients: usize },
}

/// The times are those of the requests that succeeded.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Timing {
    pub succeeded: usize,
    pub failed: usize,
    pub first_failure: Option<String>,
    pub per_second: f64,
    pub p50_ms: f64,
    pub p99_ms: f64,
    pub max_ms: f64,
}

impl Load {
    pub(crate) fn count(self) -> usize {
        let (Self::Steady { count, .. } | Self::Burst { count, .. }) = self;
        count
    }

    pub(crate) async fn run<T, Request>(self, name: &str, request: impl Fn(usize) -> Request) -> (Timing, Vec<T>)
    where
        Request: Future<Output = anyhow::Result<T>>,
    {
        let start = Instant::now();
        let bar = progress(name, self.count());
        let (gap, clients) = match self {
            Self::Steady { count, gap } => (gap, count),
            Self::Burst { clients, .. } => (Duration::ZERO, clients),
        };
        let timed = async |index: usize| {
            // Jittered, or they could keep step with a product's own batches.
            let due = start + gap.mul_f64(index as f64 + fastrand::f64() / 2.0);
            if due > Instant::now() {
                sleep_until(due).await;
            }
            let since = Instant::now().min(due + TIMER_SLACK);
            let answer = timeout(REQUEST_TIMEOUT, request(index)).await;
            bar.inc(1);
            anyhow::Ok((answer??, since.elapsed()))
        };
        let outcomes: Vec<_> =
            stream::iter(0..self.count()).map(timed).buffer_unordered(clients.max(1)).collect().await;

        let first_failure = outcomes.iter().find_map(|outcome| Some(format!("{:#}", outcome.as_ref().err()?)));
        let (answers, times): (Vec<_>, Vec<_>) = outcomes.into_iter().flatten().unzip();
        (Timing { failed: self.count() - answers.len(), first_failure, ..Timing::of(times, start.elapsed()) }, answers)
    }
}

impl Timing {
    /// Of requests that all succeeded within `span`.
    pub fn of(mut times: Vec<Duration>, span: Duration) -> Self {
        times.sort_unstable();
        let percentile = |percent: usize| {
            let rank = (times.len() * percent).div_ceil(100);
            times.get(rank.saturating_sub(1)).map_or(0.0, |time| time.as_secs_f64() * 1000.0)
        };
        Self {
            succeeded: times.len(),
            per_second: times.len() as f64 / span.as_secs_f64(),
            p50_ms: percentile(50),
            p99_ms: percentile(99),
            max_ms: percentile(100),
            ..Self::default()
        }
    }
}

/// It shows on a terminal only.
pub(crate) fn progress(name: &str, length: usize) -> ProgressBar {
    let style = ProgressStyle::with_template("{msg:16} {wide_bar} {pos}/{len}");
    let bar = ProgressBar::new(length as u64).with_style(style.unwrap_or_else(|_| ProgressStyle::default_bar()));
    bar.with_message(name.to_owned()).with_finish(ProgressFinish::AndClear)
}

#[cfg(test)]
mod tests {
    use anyhow::ensure;
    use tokio::time::sleep;

    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    #[tokio::test(start_paused = true)]
    async fn a_stall_counts_against_every_request_that_was_due_during_it() {
        let thawed_at = Instant::now() + 8 * SECOND;
        let stalled = async |_| {
            sleep_until(thawed_at).await;
            Ok(())
        };

        let (timing, _) = Load::Steady { count: 100, gap: SECOND / 10 }.run("", stalled).await;

        // A client that waited for each answer would have seen one slow request, and a median of nothing.
        assert!((2900.0..=3100.0).contains(&timing.p50_ms), "{timing:?}");
    }

    #[tokio::test(start_paused = true)]
    async fn in_a_burst_the_wait_for_a_client_counts_and_a_failure_is_named() {
        let slow = async |index| {
            sleep(SECOND).await;
            ensure!(index != 9, "no server is free");
            Ok(index)
        };

        let (timing, answers) = Load::Burst { count: 10, clients: 2 }.run("", slow).await;

        assert_eq!((answers.len(), timing.failed, timing.first_failure.unwrap().as_str()), (9, 1, "no server is free"));
        assert_eq!([timing.p50_ms, timing.max_ms].map(|ms| (ms / 1000.0).round()), [3.0, 5.0]);
        assert_eq!((timing.per_second * 10.0).round(), 18.0);
    }
}
