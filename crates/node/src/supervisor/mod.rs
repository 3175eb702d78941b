//! The process that runs one Pod, and outlives the agent.
//!
//! It sets up what the containers share (`pod`), and then starts and stops them as `plan` says. Each `run` of a
//! container is a task, which starts it as a plain `process` or with `runc`, and reports back.

mod children;
mod container;
mod control;
mod netns;
mod network;
mod oci;
mod peers;
mod plan;
mod pod;
mod probe;
mod process;
mod readiness;
mod relay;
mod run;
mod runc;
mod volumes;

use std::{
    io::{
        self,
        ErrorKind::{FileTooLarge, QuotaExceeded, StorageFull},
    },
    path::PathBuf,
    pin::pin,
    sync::Arc,
    time::Duration,
};

use futures::StreamExt;
use jiff::Timestamp;
use regatta_sidecar::Sidecar;
use rustix::process::{Signal as RawSignal, getpid, set_child_subreaper, setsid};
use tokio::{
    signal::unix::{Signal, SignalKind, signal},
    sync::{mpsc, watch},
    time::{Instant, sleep, sleep_until, timeout},
};
use tracing::{debug, warn};

pub(crate) use self::control::{FLUSH, RECONNECT};
use self::{container::Container, control::Control, plan::PodAction, pod::Pod, run::Progress};
use crate::{
    folder::PodFolder,
    launch::Launch,
    logs, procfs,
    report::{Failure, Report, Termination},
};

/// How long a game's last SDK calls may take to be stored before its exit is reported.
const SDK_FLUSH_TIMEOUT: Duration = Duration::from_secs(2);
/// How soon to save a report that could not be saved.
const RECHECK: Duration = Duration::from_millis(100);

/// Runs the Pod whose folder the agent prepared, until its last process is gone. No other thread may run yet.
pub async fn supervise(folder: PathBuf) -> io::Result<()> {
    let agents = control::listener_from_stdin()?;
    // A session of its own keeps the terminal's Ctrl-C away. That is for the daemon to act on.
    setsid()?;
    // A child that detaches from its parent becomes ours, so none is left behind.
    set_child_subreaper(Some(getpid()))?;
    rustix::thread::set_name(c"regatta-pod")?;
    // Once handled, a limit on file size fails a write to a log, instead of ending the match.
    drop(signal(SignalKind::from_raw(RawSignal::XFSZ.as_raw()))?);

    let folder = PodFolder::at(folder);
    tokio::spawn(logs::keep_trimmed(folder.supervisor_log()));
    let launch = folder.load_launch()?;
    let sidecar = launch.sdk.clone().map(Sidecar::new);
    let supervisor = Supervisor {
        containers: launch.processes.iter().enumerate().map(|(at, process)| Container::new(at, process)).collect(),
        grace: launch.grace,
        started_at: Timestamp::now(),
        kill_at: None,
        is_stop_requested: false,
        failure: None,
        notice: None,
        saved: watch::Sender::default(),
        folder,
        control: Control::serve(agents, sidecar.clone()),
        sigterm: signal(SignalKind::terminate())?,
        sidecar,
    };
    supervisor.run(launch).await
}

struct Supervisor {
    folder: PodFolder,
    control: Control,
    sigterm: Signal,
    sidecar: Option<Sidecar>,
    containers: Vec<Container>,
    grace: Duration,
    started_at: Timestamp,
    /// Set once the Pod is ending: all its processes share one grace period.
    kill_at: Option<Instant>,
    is_stop_requested: bool,
    failure: Option<Failure>,
    notice: Option<String>,
    saved: watch::Sender<Report>,
}

impl Supervisor {
    async fn run(mut self, launch: Launch) -> io::Result<()> {
        // Before anything starts, so that a later agent never starts this Pod a second time.
        self.save_despite_full_disk(None).await?;
        let pod = Pod::set_up(self.folder.clone(), launch, self.sidecar.clone()).map(Arc::new);
        match &pod {
            Ok(pod) => self.run_containers(pod).await,
            Err(error) => self.failure = Some(Failure::new("SetUpFailed", error)),
        }

        for container in &mut self.containers {
            container.cleaned_up().await;
        }
        while procfs::kill_children() {
            sleep(Duration::from_millis(5)).await;
        }
        let ending = if self.is_stop_requested { Termination::Stopped } else { Termination::Completed };
        self.save_despite_full_disk(Some(ending)).await?;

        // A game's last writes may hold the result of its match, so they wait for a daemon that is away.
        if let Some(sidecar) = self.sidecar.as_ref().filter(|_| !self.is_stop_requested) {
            tokio::select! {
                () = sidecar.finish() => {}
                Some(_) = self.control.next_stop() => {}
                _ = self.sigterm.recv() => {}
            }
        }
        Ok(())
    }

    async fn run_containers(&mut self, pod: &Arc<Pod>) {
        let (reporter, mut progress) = mpsc::unbounded_channel();
        let (notifier, mut notices) = watch::channel(None);
        let readiness = tokio::spawn(readiness::monitor(pod.clone(), self.saved.subscribe(), notifier));
        let mut failures = pin!(pod.failures());
        while self.advance(pod, &reporter) {
            let is_saved = self.save(None).inspect_err(|error| debug!("cannot save the report: {error}")).is_ok();
            let restarts = self.containers.iter().filter_map(Container::restart_at);
            let upcoming = restarts.filter(|due| self.kill_at.is_none() || *due > Instant::now());
            let wake_at = upcoming.chain((!is_saved).then(|| Instant::now() + RECHECK)).min();
            tokio::select! {
                Some((position, progress)) = progress.recv() => self.note(position, progress).await,
                () = sleep_until(wake_at.unwrap_or_else(Instant::now)), if wake_at.is_some() => {}
                Ok(()) = notices.changed() => self.notice = notices.borrow_and_update().clone(),
                Some(failure) = failures.next() => {
                    warn!("stopping the Pod: {}", failure.message);
                    self.failure.get_or_insert(failure);
                }
                Some(grace) = self.control.next_stop() => self.request_stop(grace),
                _ = self.sigterm.recv() => self.request_stop(self.grace),
            }
        }
        readiness.abort();
        // Removing a container takes a while, and its dead game must not be handed out meanwhile.
        if pod.launch.parts.is_some() && !self.is_stop_requested && self.failure.is_none() {
            // The last report repeats it, and waits for disk space.
            _ = self.save(None);
        }
    }

    async fn note(&mut self, position: usize, progress: Progress) {
        // A game that calls Shutdown and exits at once must be seen in that order.
        if let (Progress::Exited(_), Some(sidecar)) = (&progress, &self.sidecar) {
            // After the timeout the writes stay queued, and the exit is reported anyway.
            _ = timeout(SDK_FLUSH_TIMEOUT, sidecar.flush()).await;
        }
        self.containers[position].note(progress, self.kill_at.is_none());
    }

    /// Starts and stops what is due, and returns whether the Pod goes on.
    fn advance(&mut self, pod: &Arc<Pod>, reporter: &run::Reporter) -> bool {
        let states: Vec<_> = self.containers.iter().map(|container| (container.role, &container.report)).collect();
        match plan::next_action(&states, self.is_stop_requested || self.failure.is_some()) {
            PodAction::Finish => return false,
            PodAction::Run(due) => due.into_iter().for_each(|at| self.containers[at].start_if_due(pod, reporter)),
            PodAction::Stop(due) => {
                let kill_at = self.kill_at.unwrap_or_else(|| self.end_within(self.grace));
                due.into_iter().for_each(|at| self.containers[at].stop(kill_at));
            }
        }
        true
    }

    fn request_stop(&mut self, grace: Duration) {
        self.is_stop_requested = true;
        self.end_within(grace);
    }

    fn end_within(&mut self, grace: Duration) -> Instant {
        let kill_at = Instant::now() + grace;
        *self.kill_at.insert(self.kill_at.map_or(kill_at, |earlier| earlier.min(kill_at)))
    }

    /// Waits for disk space. An exit without a report would look like a kill, and lose the games' exit codes.
    async fn save_despite_full_disk(&mut self, ending: Option<Termination>) -> io::Result<()> {
        let is_disk_full = |error: &io::Error| matches!(error.kind(), StorageFull | QuotaExceeded | FileTooLarge);
        loop {
            match self.save(ending) {
                Err(error) if is_disk_full(&error) && !self.is_stop_requested => {}
                outcome => return outcome,
            }
            self.is_stop_requested = tokio::select! {
                () = sleep(RECHECK) => false,
                Some(_) = self.control.next_stop() => true,
                _ = self.sigterm.recv() => true,
            };
        }
    }

    fn save(&mut self, ending: Option<Termination>) -> io::Result<()> {
        let report = Report {
            started_at: self.started_at,
            containers: self.containers.iter().map(|container| container.report.clone()).collect(),
            ending,
            failure: self.failure.clone(),
            notice: self.notice.clone(),
        };
        if *self.saved.borrow() != report {
            self.folder.save_report(&report)?;
            if report.has_begun() {
                self.control.announce_report();
            }
            self.saved.send_replace(report);
        }
        Ok(())
    }
}
