//! One run: from an empty API server, through the workloads and the faults, to rest.

use std::{sync::Arc, time::Duration};

use futures::future::try_join_all;
use jiff::Timestamp;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use parking_lot::Mutex;
use regatta_apiserver::{
    ApiServer, StartError,
    simulated::{Server, Snapshot},
};
use tokio::{
    runtime::{Builder, Runtime},
    time::{Instant, sleep, sleep_until, timeout},
};
use tokio_util::sync::CancellationToken;

use crate::{
    Context, Fault, World,
    end_state::{EndState, Expected},
    history::{EPOCH, History, Step},
    network::Network,
    panics,
    process::{self, Role},
    schedule::{Schedule, Strike},
    violation::Violation,
    watchdog,
    world::Goal,
};

const WORKLOAD_TIMEOUT: Duration = Duration::from_hours(24);
/// Faults go on for this long after the workloads, to strike what the controllers do about their last writes.
const FAULTS_AFTER_WORKLOADS: Duration = Duration::from_secs(5);
/// How long a key may wait after its failures, by default.
const MAX_BACKOFF: Duration = Duration::from_secs(1000);
/// A run is at rest once its faults have ended and nothing has been written for this long.
const REST: Duration = Duration::from_secs(10);

/// Everything that decides a run's history.
#[derive(Clone)]
pub(crate) struct Run<'a> {
    pub(crate) setup: &'a dyn Fn(&mut World),
    pub(crate) start: &'a Snapshot,
    pub(crate) seed: u64,
    pub(crate) faults: &'a [Fault],
    /// [`Outcome::size`] of a run without faults.
    pub(crate) size: u64,
    /// Takes the place of the faults that the seed would draw.
    pub(crate) only: Option<Vec<Strike>>,
    /// [`Outcome::tail`] of a run without faults. Faults go on for that long.
    pub(crate) tail: Duration,
    pub(crate) epoch: Timestamp,
    pub(crate) settle_timeout: Duration,
    pub(crate) end: End<'a>,
}

/// What a run waits for once its faults have stopped, besides its goals.
#[derive(Clone, Copy)]
pub(crate) enum End<'a> {
    Rest,
    RestAs(&'a Expected),
    /// The whole timeout, since nothing yet says what a controller's timers will bring.
    Timeout,
}

pub(crate) struct Outcome {
    pub(crate) steps: Vec<Step>,
    pub(crate) struck: Vec<Strike>,
    /// How many messages were exposed to faults.
    pub(crate) size: u64,
    /// For how long after the workloads there were writes, as from a controller's timers.
    pub(crate) tail: Duration,
    pub(crate) violation: Option<Violation>,
    history: Arc<History>,
}

impl Outcome {
    pub(crate) fn end_state(&self) -> EndState {
        self.history.state.read(EndState::of)
    }
}

impl Run<'_> {
    pub(crate) fn play(&self) -> Outcome {
        let runtime = paused_runtime(self.seed);
        let entered = runtime.enter();
        let simulating = regatta_determinism::simulate(self.seed, self.epoch);
        let history = Arc::new(History::new(CancellationToken::new()));
        let schedule = Arc::new(Mutex::new(Schedule::new(self.seed, self.faults, self.size, self.only.clone())));
        drop(entered);

        let panic = panics::catch(history.failed.clone(), || {
            let drive = history.failed.run_until_cancelled(self.drive(&history, &schedule));
            let played = watchdog::guard(runtime.handle(), &history, || runtime.block_on(drive));
            if let Some(Err(violation)) = played {
                history.fail(violation);
            }
            // Whatever the tasks do as they are dropped is no part of the run.
            history.failed.cancel();
            drop(runtime);
        });
        drop(simulating);
        let (steps, violation) = history.take();
        let Schedule { struck, exposed, .. } = &*schedule.lock();
        Outcome {
            steps,
            struck: struck.clone(),
            size: *exposed,
            tail: history.tail(),
            violation: violation.or(panic.map(Violation::Panic)),
            history,
        }
    }

    async fn drive(&self, history: &Arc<History>, schedule: &Arc<Mutex<Schedule>>) -> Result<(), Violation> {
        let mut world = World::new();
        (self.setup)(&mut world);
        let observer = history.clone();
        let server =
            Server::start(world.api, Some(self.start.clone()), move |written| observer.add_write(&written)).await;
        let server = server.map_err(|error| Violation::Setup(error.to_string()))?;
        history.check_from_now(world.invariants);

        let network = Arc::new(Network::new(self.seed, history.clone(), schedule.clone(), server));
        for (name, program) in world.processes {
            process::start(&network, name, program, Role::Replicated);
        }
        let context = Context::new(network.clone(), "workload");
        let workloads = try_join_all(world.workloads.into_iter().map(|workload| workload(context.clone())));
        let ended =
            timeout(WORKLOAD_TIMEOUT, workloads).await.unwrap_or_else(|_| Err("it did not end in a day".into()));
        ended.map_err(|error| Violation::Workload(error.to_string()))?;

        history.note_end_of_workloads();
        sleep(self.tail + FAULTS_AFTER_WORKLOADS).await;
        schedule.lock().stop_faults();
        let healed_at = schedule.lock().healed_at.max(Instant::now());
        self.settle(history, &world.goals, healed_at).await?;
        // A run without faults that only waits for rest may end before a timer does.
        let is_vacuous = matches!(self.end, End::Timeout) && world.goals.is_empty() && !network.has_process_written();
        if is_vacuous { Err(Violation::Vacuous) } else { Ok(()) }
    }

    async fn settle(&self, history: &History, goals: &[(String, Goal)], healed_at: Instant) -> Result<(), Violation> {
        let backoff = if self.faults.is_empty() { Duration::ZERO } else { MAX_BACKOFF };
        let deadline = healed_at + backoff + self.settle_timeout;
        let mut next_look = if matches!(self.end, End::Timeout) { deadline } else { healed_at + REST };
        while next_look < deadline {
            sleep_until(next_look).await;
            if history.last_write().elapsed() >= REST && self.check(history, goals).is_ok() {
                return Ok(());
            }
            next_look += REST;
        }
        sleep_until(deadline).await;
        self.check(history, goals)
    }

    fn check(&self, history: &History, goals: &[(String, Goal)]) -> Result<(), Violation> {
        if let Some((name, _)) = goals.iter().find(|(_, holds)| !history.state.read(holds)) {
            return Err(Violation::Eventually(name.clone()));
        }
        match self.end {
            End::RestAs(expected) => expected.compare(&history.state.read(EndState::of)).map_err(Violation::EndState),
            End::Rest | End::Timeout => Ok(()),
        }
    }
}

/// An API server that has these definitions, and nothing else, for every run to start from.
pub(crate) fn install(definitions: &[CustomResourceDefinition]) -> Result<Snapshot, StartError> {
    paused_runtime(0).block_on(async {
        let _simulating = regatta_determinism::simulate(u64::MAX, EPOCH);
        Ok(Server::start(ApiServer::builder().crds(definitions.to_vec()), None, drop).await?.snapshot())
    })
}

/// It has no I/O driver, so a real socket is an error and not a hang.
fn paused_runtime(#[cfg_attr(not(tokio_unstable), expect(unused_variables))] seed: u64) -> Runtime {
    let mut builder = Builder::new_current_thread();
    #[cfg(tokio_unstable)]
    builder.rng_seed(tokio::runtime::RngSeed::from_bytes(&seed.to_le_bytes()));
    builder.enable_time().start_paused(true).build().expect("a runtime with no I/O asks nothing of the system")
}
