//! One container's state, from run to run.

use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use tokio::{sync::watch, task::JoinHandle, time::Instant};

use super::{
    plan,
    pod::Pod,
    run::{Progress, Reporter, Run},
};
use crate::{
    launch::{Process, Restart, Role},
    logs,
    report::{ContainerReport, Exit, State},
};

/// After a run of this length, the restart back-off starts over.
const BACKOFF_RESET: SignedDuration = SignedDuration::from_mins(10);

pub(super) struct Container {
    pub(super) role: Role,
    pub(super) report: ContainerReport,
    position: usize,
    restart: Restart,
    restart_at: Option<Instant>,
    recent_exits: u32,
    /// Tells the current run to stop, and when SIGKILL follows.
    kill_at: watch::Sender<Option<Instant>>,
    run: Option<JoinHandle<()>>,
}

impl Container {
    pub(super) fn new(position: usize, process: &Process) -> Self {
        Self {
            role: process.role,
            report: ContainerReport { name: process.name.clone(), ..Default::default() },
            position,
            restart: process.restart,
            restart_at: None,
            recent_exits: 0,
            kill_at: watch::Sender::default(),
            run: None,
        }
    }

    pub(super) fn restart_at(&self) -> Option<Instant> {
        self.restart_at
    }

    pub(super) fn start_if_due(&mut self, pod: &Arc<Pod>, reporter: &Reporter) {
        if self.restart_at.is_some_and(|due| due > Instant::now()) {
            return;
        }
        if self.restart_at.take().is_some() {
            self.report.restarts += 1;
        }
        if let Some(stale) = self.report.restarts.checked_sub(2) {
            logs::remove(&pod.folder.container_log(self.position, stale));
        }
        self.report.state = State::Starting;
        let run = Run {
            pod: pod.clone(),
            position: self.position,
            log: pod.folder.container_log(self.position, self.report.restarts),
            kill_at: self.kill_at.subscribe(),
            reporter: reporter.clone(),
        };
        let previous = self.run.take();
        self.run = Some(tokio::spawn(async move {
            join(previous).await;
            run.run().await;
        }));
    }

    /// A later call can only bring the SIGKILL forward.
    pub(super) fn stop(&self, kill_at: Instant) {
        self.kill_at.send_modify(|earlier| *earlier = Some(earlier.map_or(kill_at, |earlier| earlier.min(kill_at))));
    }

    pub(super) fn note(&mut self, progress: Progress, may_restart: bool) {
        match progress {
            Progress::Running { process, has_started, is_ready } => {
                if self.report.state == State::Starting {
                    self.report.state = State::Running { process, since: Timestamp::now() };
                }
                self.report.is_starting_up = !has_started;
                self.report.is_unready = !is_ready;
            }
            Progress::Exited(exit) => self.record_exit(exit, may_restart),
        }
    }

    /// A run reports its exit first, and tidies up afterwards.
    pub(super) async fn cleaned_up(&mut self) {
        join(self.run.take()).await;
    }

    fn record_exit(&mut self, exit: Exit, may_restart: bool) {
        if exit.finished_at.duration_since(exit.started_at) >= BACKOFF_RESET {
            self.recent_exits = 0;
        }
        let delay = plan::restart_delay(self.restart, exit.code, self.recent_exits).filter(|_| may_restart);
        self.restart_at = delay.map(|delay| Instant::now() + delay);
        self.recent_exits += 1;
        if delay.is_some() {
            self.report.state = State::BackingOff;
            self.report.previous_exit = Some(exit);
        } else {
            self.report.state = State::Exited(exit);
        }
    }
}

async fn join(run: Option<JoinHandle<()>>) {
    if let Some(run) = run {
        // A panic has been printed already, and the Pod must end all the same.
        _ = run.await;
    }
}
