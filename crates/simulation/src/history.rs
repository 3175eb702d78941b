//! What has happened in a run. Each write is checked as it is added.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use jiff::Timestamp;
use parking_lot::Mutex;
use regatta_apiserver::simulated::Written;
use regatta_determinism::Watched;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use crate::{State, state::Stored, violation::Violation};

/// The date at which every run starts: 1 January 2001.
pub(crate) const EPOCH: Timestamp = Timestamp::constant(978_307_200, 0);
/// Far more than a test's workload needs. Two controllers that undo each other's writes get here in seconds.
const MAX_STEPS: usize = 100_000;
/// It causes conflicts. Its writes change only the version, which no real write does, so no check sees them.
pub(crate) const OTHER_WRITER: &str = "another writer";
pub(crate) const EVENTS: &str = "events";
pub(crate) const LEASES: &str = "leases.coordination.k8s.io";
const CRDS: &str = "customresourcedefinitions.apiextensions.k8s.io";

tokio::task_local! {
    /// Whose request the API server is handling.
    pub(crate) static ACTOR: Arc<str>;
}

#[derive(Clone, Debug, PartialEq, Hash)]
pub(crate) struct Step {
    /// Since the run's start.
    pub(crate) at: Duration,
    pub(crate) actor: Arc<str>,
    pub(crate) action: Action,
}

#[derive(Clone, Debug, PartialEq, Hash)]
pub(crate) enum Action {
    Write {
        resource: Arc<str>,
        before: Option<Bytes>,
        after: Option<Bytes>,
    },
    /// The API server's answer to a request, such as `patch of pods a`.
    Reply {
        request: String,
        code: u16,
        /// It is a write, and not of an Event.
        matters: bool,
    },
    Fault(String),
    Note(String),
}

/// Gets the state after a write, the write, and the object's version before it.
pub(crate) type Invariant = Box<dyn Fn(&State, &Written, Option<&Stored>) -> bool + Send>;

pub(crate) struct History {
    start: Instant,
    invariants: Mutex<Vec<(String, Invariant)>>,
    pub(crate) state: Watched<State>,
    log: Mutex<Log>,
    /// Cancelled once the run has failed. Nothing is added after that.
    pub(crate) failed: CancellationToken,
}

struct Log {
    steps: Vec<Step>,
    violation: Option<Violation>,
    last_write: Instant,
    workloads_ended: Option<Instant>,
}

/// Whether a resource's objects are left out of stories and comparisons, and their writes do not keep a run from rest.
pub(crate) fn is_background(resource: &str) -> bool {
    [EVENTS, LEASES, CRDS].contains(&resource)
}

impl History {
    pub(crate) fn new(failed: CancellationToken) -> Self {
        let start = Instant::now();
        let log = Mutex::new(Log { steps: Vec::new(), violation: None, last_write: start, workloads_ended: None });
        Self { start, invariants: Mutex::default(), state: Watched::default(), log, failed }
    }

    pub(crate) fn check_from_now(&self, invariants: Vec<(String, Invariant)>) {
        *self.invariants.lock() = invariants;
    }

    pub(crate) fn add(&self, actor: &Arc<str>, action: Action) {
        if self.failed.is_cancelled() {
            return;
        }
        let mut log = self.log.lock();
        log.steps.push(Step { at: self.start.elapsed(), actor: actor.clone(), action });
        if log.steps.len() == MAX_STEPS {
            drop(log);
            self.fail(Violation::NoRest(MAX_STEPS));
        }
    }

    pub(crate) fn add_write(&self, written: &Written) {
        let before = self.state.modify(|state| state.apply(written));
        let actor = ACTOR.try_with(Arc::clone).unwrap_or_else(|_| "API server".into());
        if *actor == *OTHER_WRITER {
            return;
        }
        let action = Action::Write {
            resource: written.resource.clone(),
            before: before.as_ref().map(|stored| stored.json.clone()),
            after: (!written.is_removed).then(|| written.json.clone()),
        };
        self.add(&actor, action);
        if !is_background(&written.resource) {
            self.log.lock().last_write = Instant::now();
        }
        let holds = |invariant: &Invariant| self.state.read(|state| invariant(state, written, before.as_ref()));
        if let Some((name, _)) = self.invariants.lock().iter().find(|(_, invariant)| !holds(invariant)) {
            self.fail(Violation::Always(name.clone()));
        }
    }

    /// Only the first failure counts.
    pub(crate) fn fail(&self, violation: Violation) {
        if !self.failed.is_cancelled() {
            self.log.lock().violation = Some(violation);
            self.failed.cancel();
        }
    }

    pub(crate) fn last_write(&self) -> Instant {
        self.log.lock().last_write
    }

    pub(crate) fn note_end_of_workloads(&self) {
        self.log.lock().workloads_ended = Some(Instant::now());
    }

    /// From the end of the workloads to the last write.
    pub(crate) fn tail(&self) -> Duration {
        let log = self.log.lock();
        log.workloads_ended.map(|ended| log.last_write.saturating_duration_since(ended)).unwrap_or_default()
    }

    pub(crate) fn take(&self) -> (Vec<Step>, Option<Violation>) {
        let mut log = self.log.lock();
        (std::mem::take(&mut log.steps), log.violation.take())
    }
}
