//! Runs a program under test, and starts it again after a crash or an error.

use std::{sync::Arc, time::Duration};

use futures::{FutureExt, TryFutureExt, future::BoxFuture};
use tokio::{
    sync::mpsc,
    time::{sleep, timeout},
};
use tokio_util::sync::CancellationToken;

use crate::{
    BoxError,
    history::Action,
    network::{Instance, Network, PrivateLeases, Signal},
    violation::Violation,
};

const RESTART_DELAY: Duration = Duration::from_secs(1);

pub(crate) type Program = Arc<dyn Fn(kube::Client) -> BoxFuture<'static, Result<(), BoxError>> + Send + Sync>;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Role {
    /// A second copy of it may be started.
    Replicated,
    Single,
}

#[derive(Clone)]
struct Supervisor {
    network: Arc<Network>,
    name: Arc<str>,
    number: usize,
    program: Program,
    role: Role,
}

pub(crate) fn program<Run, E>(run: impl Fn(kube::Client) -> Run + Send + Sync + 'static) -> Program
where
    Run: Future<Output = Result<(), E>> + Send + 'static,
    E: Into<BoxError> + 'static,
{
    Arc::new(move |client| run(client).map_err(Into::into).boxed())
}

/// It runs until the token is cancelled, or the program ends without an error.
pub(crate) fn start(network: &Arc<Network>, name: Arc<str>, program: Program, role: Role) -> CancellationToken {
    let supervisor = Supervisor { network: network.clone(), name, number: network.next_process(), program, role };
    let killed = CancellationToken::new();
    tokio::spawn(killed.clone().run_until_cancelled_owned(async move {
        while let Some(downtime) = supervisor.run_once(None).await {
            sleep(downtime).await;
        }
    }));
    killed
}

impl Supervisor {
    /// Runs one instance, and gives the time until the next, if there is one.
    async fn run_once(&self, private_leases: Option<PrivateLeases>) -> Option<Duration> {
        let (signals, mut received) = mpsc::unbounded_channel();
        let dead = CancellationToken::new();
        let _die_on_drop = dead.clone().drop_guard();
        let may_have_rival = self.role == Role::Replicated;
        let instance = Instance { process: self.number, may_have_rival, private_leases, dead, signals };
        let mut running = (self.program)(self.network.connect(self.name.clone(), Some(instance)));
        loop {
            tokio::select! {
                biased;
                Some(signal) = received.recv() => match signal {
                    Signal::Crash { downtime } => return Some(downtime),
                    Signal::StartRival { lifetime } => self.start_rival(lifetime),
                },
                ended = &mut running => return ended.err().map(|error| self.note_exit(&error)),
            }
        }
    }

    fn start_rival(&self, lifetime: Duration) {
        let (name, number) = (format!("second {}", self.name).into(), self.network.next_process());
        let rival = Self { name, number, role: Role::Single, ..self.clone() };
        tokio::spawn(async move {
            // However it ends, it stays down.
            _ = timeout(lifetime, rival.run_once(Some(PrivateLeases::start().await))).await;
        });
    }

    fn note_exit(&self, error: &BoxError) -> Duration {
        let history = &self.network.history;
        history.add(&self.name, Action::Note(format!("exits: {error}")));
        if self.network.schedule.lock().struck.is_empty() {
            history.fail(Violation::Exit(format!("{} exits: {error}", self.name)));
        }
        RESTART_DELAY
    }
}
