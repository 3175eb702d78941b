//! The exits of the supervisor's children. It adopts every orphan of its Pod, so one task must wait for them all.

use std::{io, os::unix::process::CommandExt, process::Command, sync::Arc};

use parking_lot::Mutex;
use rustix::process::{Signal, WaitOptions, wait};
use tokio::{
    signal::unix::{SignalKind, signal},
    sync::mpsc,
};

use crate::{huge_pages, procfs};

/// A PID, and its exit code: 128 and the signal's number, if a signal ended it.
type Exit = (i32, i32);

#[derive(Clone, Default)]
pub(super) struct Children(Arc<Mutex<Vec<mpsc::UnboundedSender<Exit>>>>);

impl Children {
    pub(super) fn start_reaping() -> io::Result<Self> {
        let mut exits = signal(SignalKind::child())?;
        let children = Self::default();
        let watchers = children.0.clone();
        tokio::spawn(async move {
            while exits.recv().await.is_some() {
                while let Ok(Some((pid, status))) = wait(WaitOptions::NOHANG) {
                    let code = status.exit_status().unwrap_or_else(|| 128 + status.terminating_signal().unwrap_or(0));
                    watchers.lock().retain(|watcher| watcher.send((pid.as_raw_pid(), code)).is_ok());
                }
            }
        });
        Ok(children)
    }

    /// All exits from now on. A process that another program starts for us may be gone before we learn its PID.
    pub(super) fn watch(&self) -> Exits {
        let (watcher, exits) = mpsc::unbounded_channel();
        self.0.lock().push(watcher);
        Exits(exits)
    }

    /// The child leads a process group of its own.
    pub(super) fn spawn(&self, mut command: Command) -> io::Result<Child> {
        let exits = self.watch();
        let child = huge_pages::allow_for(|| command.process_group(0).spawn())?;
        Ok(exits.of(child.id().cast_signed()))
    }
}

pub(super) struct Exits(mpsc::UnboundedReceiver<Exit>);

impl Exits {
    pub(super) fn of(self, pid: i32) -> Child {
        Child { pid, exits: self, code: None }
    }
}

/// The leader of a process group. Dropping it kills the group, unless the leader has been seen to exit.
pub(super) struct Child {
    pub(super) pid: i32,
    exits: Exits,
    code: Option<i32>,
}

impl Child {
    pub(super) async fn wait(&mut self) -> i32 {
        loop {
            if let Some(code) = self.code {
                return code;
            }
            match self.exits.0.recv().await {
                Some((pid, code)) => self.code = (pid == self.pid).then_some(code),
                None => std::future::pending().await,
            }
        }
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        if self.code.is_none() {
            procfs::signal_group(self.pid, Signal::KILL);
        }
    }
}
