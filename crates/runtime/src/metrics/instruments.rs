//! The framework's own metrics. Names and labels are controller-runtime's, so that its dashboards work.

use std::{
    sync::atomic::{AtomicU64, Ordering},
    time::Duration,
};

use prometheus_client::{
    metrics::{
        counter::Counter,
        family::Family,
        gauge::Gauge,
        histogram::{Histogram, exponential_buckets},
    },
    registry::{Metric, Registry},
};

type Labels<const N: usize> = [(&'static str, String); N];
type Seconds = Gauge<f64, AtomicU64>;
type Durations<const N: usize> = Family<Labels<N>, Histogram>;
pub(crate) type EventCounts = Family<Labels<2>, Counter>;

pub(crate) struct Instruments {
    reconciles: Family<Labels<2>, Counter>,
    errors: Family<Labels<1>, Counter>,
    terminal_errors: Family<Labels<1>, Counter>,
    panics: Family<Labels<1>, Counter>,
    timeouts: Family<Labels<1>, Counter>,
    reconcile_time: Durations<1>,
    max_workers: Family<Labels<1>, Gauge>,
    active_workers: Family<Labels<1>, Gauge>,
    depth: Family<Labels<2>, Gauge>,
    adds: Family<Labels<2>, Counter>,
    retries: Family<Labels<2>, Counter>,
    queue_time: Durations<2>,
    work_time: Durations<2>,
    unfinished_work: Family<Labels<2>, Seconds>,
    longest_running: Family<Labels<2>, Seconds>,
    pub(crate) webhook_requests: Family<Labels<2>, Counter>,
    pub(crate) webhook_latency: Durations<1>,
    pub(crate) leads: Family<Labels<1>, Gauge>,
    pub(crate) undecodable: Family<Labels<1>, Counter>,
    pub(crate) events: EventCounts,
}

/// How a run ended.
#[derive(Clone, Copy)]
pub(crate) enum ReconcileResult {
    Success,
    RequeueAfter,
    /// Routine, so it counts as a requeue and sets off no alert on errors.
    Conflict,
    Error,
    TerminalError,
    Panic,
    Timeout,
}

const RESULTS: [&str; 4] = ["success", "requeue_after", "requeue", "error"];

pub(crate) struct ControllerMetrics {
    /// In the order of [`RESULTS`].
    reconciles: [Counter; 4],
    errors: Counter,
    terminal_errors: Counter,
    panics: Counter,
    timeouts: Counter,
    reconcile_time: Histogram,
    active_workers: Gauge,
    depth: Gauge,
    adds: Counter,
    retries: Counter,
    queue_time: Histogram,
    work_time: Histogram,
    unfinished_work: Seconds,
    longest_running: Seconds,
}

fn plain<M: Metric + Clone + Default>(registry: &mut Registry, name: &str, help: &str) -> M {
    let metric = M::default();
    registry.register(name, help, metric.clone());
    metric
}

/// From 0.1 ms to about 100 s.
fn durations<const N: usize>(registry: &mut Registry, name: &str, help: &str) -> Durations<N> {
    let family = Durations::new_with_constructor(|| Histogram::new(exponential_buckets(0.0001, 2.0, 21)));
    registry.register(name, help, family.clone());
    family
}

impl Instruments {
    pub(super) fn register(it: &mut Registry) -> Self {
        Self {
            reconciles: plain(it, "controller_runtime_reconcile", "Runs, by result"),
            errors: plain(it, "controller_runtime_reconcile_errors", "Runs that failed"),
            terminal_errors: plain(it, "controller_runtime_terminal_reconcile_errors", "Runs that failed for good"),
            panics: plain(it, "controller_runtime_reconcile_panics", "Runs that panicked"),
            timeouts: plain(it, "controller_runtime_reconcile_timeouts", "Runs that took too long"),
            reconcile_time: durations(it, "controller_runtime_reconcile_time_seconds", "How long a run takes"),
            max_workers: plain(it, "controller_runtime_max_concurrent_reconciles", "Workers"),
            active_workers: plain(it, "controller_runtime_active_workers", "Workers in a run"),
            depth: plain(it, "workqueue_depth", "Keys that wait for a run"),
            adds: plain(it, "workqueue_adds", "Keys that were queued"),
            retries: plain(it, "workqueue_retries", "Runs that asked for another"),
            queue_time: durations(it, "workqueue_queue_duration_seconds", "How long a key waits for its run"),
            work_time: durations(it, "workqueue_work_duration_seconds", "How long a run takes"),
            unfinished_work: plain(it, "workqueue_unfinished_work_seconds", "The summed age of unfinished runs"),
            longest_running: plain(it, "workqueue_longest_running_processor_seconds", "The age of the oldest one"),
            webhook_requests: plain(it, "controller_runtime_webhook_requests", "Admission requests, by HTTP status"),
            webhook_latency: durations(it, "controller_runtime_webhook_latency_seconds", "How long one takes"),
            leads: plain(it, "leader_election_master_status", "1 while this process holds the Lease"),
            undecodable: plain(it, "regatta_cache_undecodable_objects", "Versions of objects that a cache skipped"),
            events: plain(it, "regatta_events", "Events that were recorded, by what became of them"),
        }
    }

    pub(crate) fn of_controller(&self, name: &str, workers: usize) -> ControllerMetrics {
        let label = ("controller", name.to_owned());
        let controller = [label.clone()];
        let queue = [("name", name.to_owned()), label.clone()];
        self.max_workers.get_or_create(&controller).set(workers.try_into().unwrap_or(i64::MAX));
        ControllerMetrics {
            reconciles: RESULTS
                .map(|result| self.reconciles.get_or_create_owned(&[label.clone(), ("result", result.into())])),
            errors: self.errors.get_or_create_owned(&controller),
            terminal_errors: self.terminal_errors.get_or_create_owned(&controller),
            panics: self.panics.get_or_create_owned(&controller),
            timeouts: self.timeouts.get_or_create_owned(&controller),
            reconcile_time: self.reconcile_time.get_or_create_owned(&controller),
            active_workers: self.active_workers.get_or_create_owned(&controller),
            depth: self.depth.get_or_create_owned(&queue),
            adds: self.adds.get_or_create_owned(&queue),
            retries: self.retries.get_or_create_owned(&queue),
            queue_time: self.queue_time.get_or_create_owned(&queue),
            work_time: self.work_time.get_or_create_owned(&queue),
            unfinished_work: self.unfinished_work.get_or_create_owned(&queue),
            longest_running: self.longest_running.get_or_create_owned(&queue),
        }
    }
}

impl ControllerMetrics {
    pub(crate) fn run_starts(&self, waited: Duration) {
        self.active_workers.inc();
        self.queue_time.observe(waited.as_secs_f64());
    }

    pub(crate) fn run_ends(&self, result: ReconcileResult, took: Duration) {
        let [success, requeue_after, requeue, error] = &self.reconciles;
        let counters: &[&Counter] = match result {
            ReconcileResult::Success => &[success],
            ReconcileResult::RequeueAfter => &[requeue_after, &self.retries],
            ReconcileResult::Conflict => &[requeue, &self.retries],
            ReconcileResult::Error => &[error, &self.errors, &self.retries],
            ReconcileResult::TerminalError => &[error, &self.errors, &self.terminal_errors],
            ReconcileResult::Panic => &[error, &self.errors, &self.panics, &self.retries],
            ReconcileResult::Timeout => &[error, &self.errors, &self.timeouts, &self.retries],
        };
        for counter in counters {
            counter.inc();
        }
        self.reconcile_time.observe(took.as_secs_f64());
        self.work_time.observe(took.as_secs_f64());
        self.active_workers.dec();
    }

    pub(crate) fn show_queue(&self, depth: usize, adds: u64, running: Vec<Duration>) {
        self.depth.set(depth.try_into().unwrap_or(i64::MAX));
        self.adds.inner().store(adds, Ordering::Relaxed);
        self.unfinished_work.set(running.iter().sum::<Duration>().as_secs_f64());
        self.longest_running.set(running.into_iter().max().unwrap_or_default().as_secs_f64());
    }
}
