//! The two ends of a client's connection.

use std::{
    io,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicUsize, Ordering},
    },
    time::Duration,
};

use parking_lot::Mutex;
use regatta_apiserver::simulated::Server;
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use super::leases::PrivateLeases;
use crate::{
    Fault,
    history::{Action, History},
    schedule::{Channel, Delivery, Schedule},
};

/// The number that all workloads share.
const WORKLOAD: usize = 0;

/// What all clients of a run share.
pub(crate) struct Network {
    pub(crate) seed: u64,
    pub(crate) history: Arc<History>,
    pub(crate) schedule: Arc<Mutex<Schedule>>,
    pub(super) server: Server,
    /// The server's version once it had started.
    pub(super) first_version: u64,
    processes: AtomicUsize,
    pub(super) has_process_written: AtomicBool,
}

/// A process from one start to its end.
pub(crate) struct Instance {
    pub(crate) process: usize,
    pub(crate) may_have_rival: bool,
    /// Only a rival has them.
    pub(crate) private_leases: Option<PrivateLeases>,
    pub(crate) dead: CancellationToken,
    pub(crate) signals: mpsc::UnboundedSender<Signal>,
}

/// What a fault asks of a process's supervisor.
pub(crate) enum Signal {
    Crash { downtime: Duration },
    StartRival { lifetime: Duration },
}

pub(super) struct Connection {
    pub(super) network: Arc<Network>,
    pub(super) actor: Arc<str>,
    /// `None` for a workload.
    pub(super) instance: Option<Instance>,
}

impl Network {
    pub(crate) fn new(seed: u64, history: Arc<History>, schedule: Arc<Mutex<Schedule>>, server: Server) -> Self {
        let processes = AtomicUsize::new(WORKLOAD + 1);
        Self {
            seed,
            history,
            schedule,
            first_version: server.version(),
            server,
            processes,
            has_process_written: false.into(),
        }
    }

    pub(crate) fn has_process_written(&self) -> bool {
        self.has_process_written.load(Ordering::Relaxed)
    }

    pub(crate) fn next_process(&self) -> usize {
        self.processes.fetch_add(1, Ordering::Relaxed)
    }
}

impl Connection {
    pub(super) fn next(&self, verb: &'static str, resource: &Arc<str>, possible: &[Fault]) -> Delivery {
        let (process, possible) = self.instance.as_ref().map_or((WORKLOAD, &[][..]), |it| (it.process, possible));
        self.network.schedule.lock().next(Channel { process, verb, resource: resource.clone() }, possible)
    }

    pub(super) fn add(&self, action: Action) {
        self.network.history.add(&self.actor, action);
    }

    pub(super) fn signal(&self, signal: Signal) {
        let Some(instance) = &self.instance else { return };
        if matches!(signal, Signal::Crash { .. }) {
            instance.dead.cancel();
        }
        // It may have died already.
        _ = instance.signals.send(signal);
    }

    /// What a dead process has spawned must not act any more, so it waits here for good.
    pub(super) async fn halt_if_dead(&self) {
        if self.instance.as_ref().is_some_and(|instance| instance.dead.is_cancelled()) {
            std::future::pending::<()>().await;
        }
    }
}

pub(super) fn reset() -> io::Error {
    io::Error::new(io::ErrorKind::ConnectionReset, "the simulation broke the connection")
}
