//! The process that runs one Pod, and outlives the agent.

mod container;
mod control;
mod plan;
mod probe;

use std::{
    io::{
        self,
        ErrorKind::{FileTooLarge, QuotaExceeded, StorageFull},
    },
    net::Ipv4Addr,
    path::PathBuf,
    time::Duration,
};

use futures::{StreamExt, stream::FuturesUnordered};
use jiff::Timestamp;
use regatta_model::keys;
use regatta_sidecar::{Access, Listeners, Network, Sidecar};
use rustix::process::{self, WaitOptions};
use tokio::{
    net::TcpListener,
    signal::unix::{Signal, SignalKind, signal},
    time::{Instant, sleep, sleep_until, timeout},
};
use tracing::{debug, info, warn};

pub(crate) use self::control::FLUSH;
use self::{
    container::{Container, SdkPorts},
    control::Control,
    plan::PodAction,
};
use crate::{
    folder::PodFolder,
    logs, procfs,
    report::{Report, Termination},
};

/// How long a game's last SDK calls may take to be stored before its exit is reported.
const SDK_FLUSH_TIMEOUT: Duration = Duration::from_secs(2);
/// How soon to look again at a deadline that has passed, or to save a report that could not be saved.
const RECHECK: Duration = Duration::from_millis(100);

/// Runs the Pod whose folder the agent prepared, until its last process is gone.
pub async fn supervise(folder: PathBuf) -> io::Result<()> {
    let agents = control::listener_from_stdin()?;
    // A session of its own keeps the terminal's Ctrl-C away. That is for the daemon to act on.
    process::setsid()?;
    // A child that detaches from its parent becomes ours, so none is left behind.
    process::set_child_subreaper(Some(process::getpid()))?;
    rustix::thread::set_name(c"regatta-pod")?;
    // Once handled, a limit on file size fails a write to a log, instead of ending the match.
    drop(signal(SignalKind::from_raw(process::Signal::XFSZ.as_raw()))?);

    let folder = PodFolder::at(folder);
    tokio::spawn(logs::keep_trimmed(folder.supervisor_log()));
    let launch = folder.load_launch()?;
    let (sidecar, sdk) = match launch.sdk {
        Some(access) => serve_sdk(access).await.map(|(sidecar, ports)| (Some(sidecar), ports))?,
        None => (None, SdkPorts::default()),
    };
    let supervisor = Supervisor {
        containers: launch.processes.into_iter().enumerate().map(|(at, process)| Container::new(at, process)).collect(),
        grace: launch.grace,
        started_at: Timestamp::now(),
        kill_at: None,
        is_stop_requested: false,
        saved: None,
        folder,
        control: Control::serve(agents, sidecar.clone()),
        sidecar,
        sdk,
    };
    supervisor.run().await
}

/// Pods share the machine's network, so each gets ports of its own.
async fn serve_sdk(access: Access) -> io::Result<(Sidecar, SdkPorts)> {
    let listen = async || {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
        io::Result::Ok((listener.local_addr()?.port(), listener))
    };
    let (grpc_port, grpc) = listen().await?;
    let (rest_port, rest) = listen().await?;
    let (probe_port, probes) = listen().await?;
    info!("serving the SDK on 127.0.0.1: gRPC on port {grpc_port}, REST on port {rest_port}");
    let sidecar = Sidecar::new(access);
    tokio::spawn(sidecar.clone().run(Listeners { grpc, rest, probes }, Network::Machine));
    let variables = [(keys::GRPC_PORT_VARIABLE, grpc_port), (keys::HTTP_PORT_VARIABLE, rest_port)];
    let variables = variables.map(|(name, port)| (name.into(), port.to_string())).into();
    Ok((sidecar, SdkPorts { variables, probes: probe_port }))
}

struct Supervisor {
    folder: PodFolder,
    control: Control,
    sidecar: Option<Sidecar>,
    sdk: SdkPorts,
    containers: Vec<Container>,
    grace: Duration,
    started_at: Timestamp,
    /// Set once the Pod is ending: all its processes share one grace period.
    kill_at: Option<Instant>,
    is_stop_requested: bool,
    saved: Option<Report>,
}

impl Supervisor {
    async fn run(mut self) -> io::Result<()> {
        let mut exits = signal(SignalKind::child())?;
        let mut sigterm = signal(SignalKind::terminate())?;
        // Before anything starts, so that a later agent never starts this Pod a second time.
        self.save_despite_full_disk(None, &mut sigterm).await?;
        while self.advance() {
            let is_saved = self.save(None).inspect_err(|error| debug!("cannot save the report: {error}")).is_ok();
            let soon = Instant::now() + RECHECK;
            let deadlines = self.containers.iter().filter_map(|container| container.deadline);
            let wake_at = deadlines.chain((!is_saved).then_some(soon)).min().map(|due| due.max(soon));
            let grace = self.grace;
            let failed_probes = self.containers.iter_mut().map(async |container| {
                container.liveness_failed().await;
                container
            });
            let mut failed_probes: FuturesUnordered<_> = failed_probes.collect();
            let stop_within = tokio::select! {
                _ = exits.recv() => None,
                () = sleep_until(wake_at.unwrap_or(soon)), if wake_at.is_some() => None,
                Some(container) = failed_probes.next() => {
                    warn!("stopping container {}, which failed its liveness probe", container.process.name);
                    container.stop(Instant::now() + grace);
                    None
                }
                Some(grace) = self.control.next_stop() => Some(grace),
                _ = sigterm.recv() => Some(grace),
            };
            drop(failed_probes);
            if let Some(grace) = stop_within {
                self.is_stop_requested = true;
                self.end_within(grace);
            }
            self.reap().await;
        }

        while procfs::kill_children() {
            sleep(Duration::from_millis(5)).await;
            self.reap().await;
        }
        let ending = if self.is_stop_requested { Termination::Stopped } else { Termination::Completed };
        self.save_despite_full_disk(Some(ending), &mut sigterm).await?;

        // A game's last writes may hold the result of its match, so they wait for a daemon that is away.
        if let Some(sidecar) = self.sidecar.as_ref().filter(|_| !self.is_stop_requested) {
            tokio::select! {
                () = sidecar.finish() => {}
                Some(_) = self.control.next_stop() => {}
                _ = sigterm.recv() => {}
            }
        }
        Ok(())
    }

    /// Waits for disk space. An exit without a report would look like a kill, and lose the games' exit codes.
    async fn save_despite_full_disk(&mut self, ending: Option<Termination>, sigterm: &mut Signal) -> io::Result<()> {
        let is_disk_full = |error: &io::Error| matches!(error.kind(), StorageFull | QuotaExceeded | FileTooLarge);
        loop {
            match self.save(ending) {
                Err(error) if is_disk_full(&error) && !self.is_stop_requested => {}
                outcome => return outcome,
            }
            self.is_stop_requested = tokio::select! {
                () = sleep(RECHECK) => false,
                Some(_) = self.control.next_stop() => true,
                _ = sigterm.recv() => true,
            };
        }
    }

    /// Starts and stops what is due, and returns whether the Pod goes on.
    fn advance(&mut self) -> bool {
        loop {
            let before = self.report(None);
            let states: Vec<_> =
                self.containers.iter().map(|container| (container.process.role, &container.report.state)).collect();
            match plan::next_action(&states, self.is_stop_requested) {
                PodAction::Finish => return false,
                PodAction::Run(due) => {
                    due.into_iter().for_each(|at| self.containers[at].start_if_due(&self.folder, &self.sdk))
                }
                PodAction::Stop(due) => {
                    let kill_at = self.kill_at.unwrap_or_else(|| self.end_within(self.grace));
                    due.into_iter().for_each(|at| self.containers[at].stop(kill_at));
                }
            }
            self.containers.iter_mut().for_each(Container::kill_if_due);
            // A program that cannot be started has exited already, which calls for another step.
            if self.report(None) == before {
                return true;
            }
        }
    }

    fn end_within(&mut self, grace: Duration) -> Instant {
        let kill_at = Instant::now() + grace;
        *self.kill_at.insert(self.kill_at.map_or(kill_at, |earlier| earlier.min(kill_at)))
    }

    async fn reap(&mut self) {
        while let Ok(Some((pid, status))) = process::wait(WaitOptions::NOHANG) {
            let exited = self.containers.iter_mut().find(|container| container.pid() == Some(pid.as_raw_pid()));
            let Some(container) = exited else { continue };
            let code = status.exit_status().unwrap_or_else(|| 128 + status.terminating_signal().unwrap_or(0));
            container.exited(code, self.kill_at.is_none(), &self.folder).await;
            // A game that calls Shutdown and exits at once must be seen in that order.
            if let Some(sidecar) = &self.sidecar {
                // After the timeout the writes stay queued, and the exit is reported anyway.
                _ = timeout(SDK_FLUSH_TIMEOUT, sidecar.flush()).await;
            }
        }
    }

    fn report(&self, ending: Option<Termination>) -> Report {
        let containers = self.containers.iter().map(|container| container.report.clone()).collect();
        Report { started_at: self.started_at, containers, ending }
    }

    fn save(&mut self, ending: Option<Termination>) -> io::Result<()> {
        let report = self.report(ending);
        if self.saved.as_ref() != Some(&report) {
            self.folder.save_report(&report)?;
            self.saved = Some(report);
            self.control.announce_report();
        }
        Ok(())
    }
}
