//! One container's process, from each start to each exit.

use std::{
    collections::BTreeMap,
    io,
    os::unix::process::CommandExt,
    path::{Path, PathBuf},
    process::{Command, Stdio},
    time::Duration,
};

use jiff::{SignedDuration, Timestamp};
use rustix::process::Signal;
use tokio::{net::unix::pipe, task::JoinHandle, time::Instant};

use super::{plan, probe};
use crate::{
    folder::PodFolder,
    launch::{MAX_EXPANDED_BYTES, Process, Variable, expand},
    logs,
    procfs::{self, ProcessId},
    report::{ContainerReport, Exit, State},
};

/// After a run of this length, the restart back-off starts over.
const BACKOFF_RESET: SignedDuration = SignedDuration::from_mins(10);
/// A child that escaped the process group can hold the output open for good.
const LOG_DRAIN_TIMEOUT: Duration = Duration::from_millis(500);
/// As container runtimes report a program that could not be started.
const START_ERROR_CODE: i32 = 128;

/// What the supervisor's SDK server adds to each process.
#[derive(Default)]
pub(super) struct SdkPorts {
    pub(super) variables: BTreeMap<String, String>,
    pub(super) probes: u16,
}

pub(super) struct Container {
    pub(super) process: Process,
    pub(super) report: ContainerReport,
    position: usize,
    /// While it backs off, when it may start. While it runs, when SIGKILL follows the SIGTERM.
    pub(super) deadline: Option<Instant>,
    recent_exits: u32,
    recorder: Option<JoinHandle<()>>,
    prober: Option<JoinHandle<()>>,
}

impl Container {
    pub(super) fn new(position: usize, process: Process) -> Self {
        let report = ContainerReport { name: process.name.clone(), ..Default::default() };
        Self { process, report, position, deadline: None, recent_exits: 0, recorder: None, prober: None }
    }

    pub(super) fn pid(&self) -> Option<i32> {
        match &self.report.state {
            State::Running { process, .. } => Some(process.pid),
            _ => None,
        }
    }

    pub(super) fn start_if_due(&mut self, folder: &PodFolder, sdk: &SdkPorts) {
        if self.deadline.is_some_and(|due| due > Instant::now()) {
            return;
        }
        self.deadline = None;
        if self.report.state == State::BackingOff {
            self.report.restarts += 1;
        }
        if let Some(stale) = self.report.restarts.checked_sub(2) {
            logs::remove(&folder.container_log(self.position, stale));
        }

        let now = Timestamp::now();
        match self.spawn(folder.container_log(self.position, self.report.restarts), sdk) {
            Ok(pid) => {
                self.report.state = State::Running { process: ProcessId::of(pid), since: now };
                self.prober = self.process.liveness.clone().map(|liveness| {
                    let port = liveness.port.unwrap_or(sdk.probes);
                    tokio::spawn(probe::until_failed(liveness, port))
                });
            }
            Err(error) => {
                let start_error = Some(error.to_string());
                let exit =
                    Exit { code: START_ERROR_CODE, start_error, last_output: None, started_at: now, finished_at: now };
                self.record_exit(exit, true);
            }
        }
    }

    fn spawn(&mut self, log: PathBuf, sdk: &SdkPorts) -> io::Result<i32> {
        let mut variables = sdk.variables.clone();
        let mut budget = MAX_EXPANDED_BYTES;
        for Variable { name, value, expands } in &self.process.variables {
            let value = if *expands { expand(value, &variables, &mut budget)? } else { value.clone() };
            variables.insert(name.clone(), value);
        }
        let words = self.process.command.iter().map(|word| expand(word, &variables, &mut budget));
        let mut words = words.collect::<io::Result<Vec<_>>>()?.into_iter();
        let program = words.next().unwrap_or_default();

        let (output, input) = io::pipe()?;
        let output = pipe::Receiver::from_owned_fd(output.into())?;
        let mut command = Command::new(&program);
        command.args(words).env_clear().envs(&variables).process_group(0);
        command.stdin(Stdio::null()).stdout(input.try_clone()?).stderr(input);
        if let Some(dir) = &self.process.working_dir {
            // Otherwise the error would read as if the program were missing.
            if !Path::new(dir).is_dir() {
                return Err(io::Error::other(format!("the workingDir {dir:?} is no folder on this machine")));
            }
            command.current_dir(dir);
        }
        let child = command.spawn().map_err(|error| {
            let file = Path::new(self.process.working_dir.as_deref().unwrap_or_default()).join(&program);
            let lacks_interpreter = error.kind() == io::ErrorKind::NotFound && program.contains('/') && file.is_file();
            io::Error::other(match lacks_interpreter {
                true => format!("cannot run {program:?}: the program in its #! line, or its loader, is missing"),
                false => format!("cannot run {program:?}: {error}"),
            })
        })?;
        self.recorder = Some(tokio::spawn(logs::record(output, log)));
        Ok(child.id().cast_signed())
    }

    /// Completes when the liveness probe gives up on the process.
    pub(super) async fn liveness_failed(&mut self) {
        match &mut self.prober {
            // It is aborted only after it has been taken from here, so any end means that the probe failed.
            Some(prober) => _ = prober.await,
            None => std::future::pending().await,
        }
        self.prober = None;
    }

    /// Sends SIGTERM the first time. A later call can only bring the SIGKILL forward.
    pub(super) fn stop(&mut self, kill_at: Instant) {
        let Some(pid) = self.pid() else { return };
        if self.deadline.is_none() {
            procfs::signal_group(pid, Signal::TERM);
        }
        self.deadline = Some(self.deadline.map_or(kill_at, |earlier| earlier.min(kill_at)));
    }

    pub(super) fn kill_if_due(&mut self) {
        if let Some(pid) = self.pid().filter(|_| self.deadline.is_some_and(|due| due <= Instant::now())) {
            procfs::signal_group(pid, Signal::KILL);
        }
    }

    pub(super) async fn exited(&mut self, code: i32, may_restart: bool, folder: &PodFolder) {
        let State::Running { process, since } = self.report.state.clone() else { return };
        // As in a real container, all of its processes end when the first one does.
        procfs::signal_group(process.pid, Signal::KILL);
        self.prober.take().inspect(|prober| prober.abort());
        if let Some(recorder) = self.recorder.take() {
            // After the timeout, the exit is reported without the last lines.
            _ = tokio::time::timeout(LOG_DRAIN_TIMEOUT, recorder).await;
        }
        let last_output = logs::termination_message(&folder.container_log(self.position, self.report.restarts));
        let exit = Exit { code, start_error: None, last_output, started_at: since, finished_at: Timestamp::now() };
        self.record_exit(exit, may_restart);
    }

    fn record_exit(&mut self, exit: Exit, may_restart: bool) {
        if exit.finished_at.duration_since(exit.started_at) >= BACKOFF_RESET {
            self.recent_exits = 0;
        }
        let delay = plan::restart_delay(self.process.restart, exit.code, self.recent_exits).filter(|_| may_restart);
        self.deadline = delay.map(|delay| Instant::now() + delay);
        self.recent_exits += 1;
        if delay.is_some() {
            self.report.state = State::BackingOff;
            self.report.previous_exit = Some(exit);
        } else {
            self.report.state = State::Exited(exit);
        }
    }
}
