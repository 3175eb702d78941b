//! One run of a container, from its start to its exit: hooks, probes, the memory limit and the stop.

use std::{future::pending, io, path::PathBuf, pin::pin, process::Stdio, sync::Arc, time::Duration};

use futures::{FutureExt, StreamExt, future::FusedFuture, stream};
use jiff::Timestamp;
use rustix::process::{Pid, Signal, kill_process};
use tokio::{
    net::unix::pipe,
    sync::{mpsc, watch},
    task::JoinHandle,
    time::{Instant, sleep, sleep_until, timeout},
};
use tracing::warn;

use super::{
    children::Child,
    pod::{Member, Pod},
    probe, process, runc,
};
use crate::{
    launch::Probes,
    logs,
    procfs::{self, ProcessId},
    report::Exit,
    step::Step,
    usage,
};

/// A child that escaped the process group can hold the output open for good.
const LOG_DRAIN_TIMEOUT: Duration = Duration::from_millis(500);
const START_TIMEOUT: Duration = Duration::from_secs(120);
/// As on Kubernetes, a preStop hook that takes the whole grace period does not cost the game its signal.
const MIN_TIME_AFTER_HOOK: Duration = Duration::from_secs(2);
/// Under cgroup v1 the kernel kills only the largest process, which need not be the first.
const OOM_CHECK_INTERVAL: Duration = Duration::from_secs(1);
/// As container runtimes report a program that could not be started.
const START_ERROR_CODE: i32 = 128;

pub(super) enum Progress {
    Running { process: ProcessId, has_started: bool, is_ready: bool },
    Exited(Exit),
}

/// Takes a container's position, and its progress.
pub(super) type Reporter = mpsc::UnboundedSender<(usize, Progress)>;

pub(super) struct Run {
    pub(super) pod: Arc<Pod>,
    pub(super) position: usize,
    pub(super) log: PathBuf,
    /// Set when the container is to stop.
    pub(super) kill_at: watch::Receiver<Option<Instant>>,
    pub(super) reporter: Reporter,
}

impl Run {
    pub(super) async fn run(self) {
        let started_at = Timestamp::now();
        let started = timeout(START_TIMEOUT, self.start()).await.step("start");
        let exit = match started.flatten() {
            Ok((child, recorder)) => self.supervise(child, recorder).await,
            Err(error) => Exit { code: START_ERROR_CODE, start_error: Some(error.to_string()), ..Default::default() },
        };
        self.report(Progress::Exited(Exit { started_at, finished_at: Timestamp::now(), ..exit }));

        let member = self.member();
        if member.process.rootfs.is_some()
            && let Err(error) = runc::delete(member).await
        {
            warn!("cannot remove the files of container {}: {error}", member.process.name);
        }
        if let Some(cgroup) = &member.process.cgroup {
            cgroup.kill_and_remove();
        }
    }

    fn member(&self) -> Member<'_> {
        self.pod.member(self.position)
    }

    fn report(&self, progress: Progress) {
        // The supervisor listens until every run has reported its exit.
        _ = self.reporter.send((self.position, progress));
    }

    /// Gives the first process, and the task that writes its log.
    async fn start(&self) -> io::Result<(Child, JoinHandle<()>)> {
        let member = self.member();
        let command = member.settings.expand(&member.process.command)?;
        if let Some(cgroup) = &member.process.cgroup {
            cgroup.create(member.process.limits).step("make its cgroup")?;
        }
        let (reader, writer) = io::pipe()?;
        let recorder = tokio::spawn(logs::record(pipe::Receiver::from_owned_fd(reader.into())?, self.log.clone()));
        let output = [Stdio::from(writer.try_clone()?), writer.into()];
        let child = match &member.process.rootfs {
            Some(image) => runc::run(member, image, command, output).await?,
            None => Some(process::spawn(member, command, output).await?),
        };
        match child {
            Some(child) => Ok((child, recorder)),
            None => Err(io::Error::other(self.last_output(recorder).await.unwrap_or_else(|| "runc failed".into()))),
        }
    }

    async fn supervise(&self, mut child: Child, recorder: JoinHandle<()>) -> Exit {
        let pid = child.pid;
        let process = self.member().process;
        let mut stop_cause = None;
        let mut is_out_of_memory = false;
        tokio::select! {
            // First, so that no signal goes to a PID that has been freed.
            biased;
            _ = child.wait() => {}
            () = self.until_out_of_memory(pid) => is_out_of_memory = true,
            () = self.until_grace_is_over(pid, &mut stop_cause) => {}
        }
        // As in a real container, all of its processes end when the first one does.
        procfs::signal_group(pid, Signal::KILL);
        let mut code = child.wait().await;

        if is_out_of_memory || process.cgroup.as_ref().is_some_and(|cgroup| cgroup.was_oom_killed()) {
            is_out_of_memory = true;
            // A script may well exit with 0 when the game that it started is killed.
            code = 128 + Signal::KILL.as_raw();
            stop_cause = Some(match process.limits.memory_bytes {
                Some(limit) => format!("OOMKilled: it went past its memory limit of {} MiB", limit.div_ceil(1 << 20)),
                None => "OOMKilled: the machine ran out of memory".into(),
            });
        }
        let last_output = self.last_output(recorder).await;
        Exit { code, stop_cause, is_out_of_memory, last_output, ..Default::default() }
    }

    async fn last_output(&self, recorder: JoinHandle<()>) -> Option<String> {
        // After the timeout, the exit is reported without the last lines.
        _ = timeout(LOG_DRAIN_TIMEOUT, recorder).await;
        logs::excerpt(&self.log)
    }

    async fn until_out_of_memory(&self, pid: i32) {
        let process = self.member().process;
        match (process.limits.memory_bytes, &process.cgroup) {
            (None, _) => pending().await,
            (Some(limit), None) => usage::until_over_memory(pid, limit).await,
            (Some(_), Some(cgroup)) => {
                while !cgroup.was_oom_killed() {
                    sleep(OOM_CHECK_INTERVAL).await;
                }
            }
        }
    }

    /// Looks after the container until it must stop, asks it to, and returns when its time is up.
    async fn until_grace_is_over(&self, pid: i32, stop_cause: &mut Option<String>) {
        let mut kill_at = self.kill_at.clone();
        let mut deadline = tokio::select! {
            // First, so that the process is reported even if it must stop at once.
            biased;
            failure = self.until_failed(pid) => {
                warn!("stopping container {}: {failure}", self.member().process.name);
                *stop_cause = Some(failure);
                Instant::now() + self.pod.launch.grace
            }
            Ok(requested) = kill_at.wait_for(Option::is_some) => requested.unwrap_or_else(Instant::now),
        };
        let time_is_up = async {
            loop {
                deadline = kill_at.borrow_and_update().map_or(deadline, |requested| requested.min(deadline));
                tokio::select! {
                    () = sleep_until(deadline) => return,
                    Ok(()) = kill_at.changed() => {}
                }
            }
        };
        let mut time_is_up = pin!(time_is_up.fuse());
        let member = self.member();
        let mut least_time = Duration::ZERO;
        if let Some(hook) = &member.process.pre_stop {
            tokio::select! {
                verdict = probe::perform(member, hook) => if let Err(why) = verdict {
                    warn!("the preStop hook of container {} failed: {why}", member.process.name);
                },
                () = &mut time_is_up => {}
            }
            least_time = MIN_TIME_AFTER_HOOK;
        }
        self.send_stop_signal(pid);
        sleep(least_time).await;
        if !time_is_up.is_terminated() {
            time_is_up.await;
        }
    }

    fn send_stop_signal(&self, pid: i32) {
        let member = self.member();
        let signal = member.process.stop_signal.and_then(Signal::from_named_raw).unwrap_or(Signal::TERM);
        match Pid::from_raw(pid).filter(|_| member.process.rootfs.is_some()) {
            // An image's first process decides how its children stop. This fails if it has just exited.
            Some(first) => _ = kill_process(first, signal),
            None => procfs::signal_group(pid, signal),
        }
        // A frozen game would not act on the signal.
        procfs::signal_group(pid, Signal::CONT);
    }

    /// Runs the postStart hook and the probes, until one says that the container must stop. Gives the reason.
    async fn until_failed(&self, pid: i32) -> String {
        let member = self.member();
        let Probes { startup, liveness, readiness } = &member.process.probes;
        let process = ProcessId::of(pid);
        let report = |has_started, is_ready| {
            self.report(Progress::Running { process: process.clone(), has_started, is_ready });
        };
        let started_at = Instant::now();
        if member.process.post_start.is_some() || startup.is_some() {
            report(false, false);
        }
        if let Some(hook) = &member.process.post_start
            && let Err(why) = probe::perform(member, hook).await
        {
            return format!("its postStart hook failed: {why}");
        }
        if let Some(startup) = startup
            && let Some(Err(why)) = probe::verdicts(member, startup, started_at).next().await
        {
            return format!("its startup probe failed: {why}");
        }
        report(true, readiness.is_empty());

        let is_not_alive = async {
            let Some(liveness) = liveness else { return pending().await };
            let mut verdicts = probe::verdicts(member, liveness, started_at);
            loop {
                if let Some(Err(why)) = verdicts.next().await {
                    // It may take its grace period to exit, and must not be handed out meanwhile.
                    report(true, false);
                    return format!("its liveness probe failed: {why}");
                }
            }
        };
        let follow_readiness = async {
            let mut passes = vec![false; readiness.len()];
            let numbered = |(number, probe)| probe::verdicts(member, probe, started_at).map(move |it| (number, it));
            let mut verdicts = stream::select_all(readiness.iter().enumerate().map(numbered));
            while let Some((number, verdict)) = verdicts.next().await {
                if let Err(why) = &verdict {
                    warn!("container {} is not ready: {why}", member.process.name);
                }
                passes[number] = verdict.is_ok();
                report(true, passes.iter().all(|passes| *passes));
            }
            pending().await
        };
        tokio::select! {
            failure = is_not_alive => failure,
            never = follow_readiness => never,
        }
    }
}
