//! The `regatta` command, as someone types it.

use std::{
    ffi::OsString,
    fs::{self, File, Permissions},
    io::Write,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    process::{Child, Stdio},
};

use regatta_apiserver::wait::{self, eventually};
use rustix::process::{Pid, Signal, kill_process};
use tempfile::{NamedTempFile, TempDir};
use tokio::time::timeout;

use crate::daemon::BINARY;

pub(crate) const ROOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../..");

/// Has a home of its own, so that it finds neither the developer's kubeconfig nor their `regatta up`.
pub(crate) struct Terminal {
    home: TempDir,
    kubeconfig: Option<OsString>,
    namespace: Option<String>,
}

#[derive(Debug)]
pub(crate) struct Ran {
    pub(crate) code: i32,
    pub(crate) out: String,
    pub(crate) err: String,
}

impl Terminal {
    pub(crate) fn new() -> Self {
        Self { home: TempDir::new().unwrap(), kubeconfig: None, namespace: None }
    }

    pub(crate) fn of(kubeconfig: impl Into<OsString>, namespace: &str) -> Self {
        Self { home: TempDir::new().unwrap(), kubeconfig: Some(kubeconfig.into()), namespace: Some(namespace.into()) }
    }

    /// Someone who has only a token that this administrator makes, in the file `kubeconfig` of their home.
    pub(crate) async fn with_new_token(&self, name: &str, flags: &str) -> Self {
        let kubeconfig = self.ok(&format!("token create {name} {flags} -o kubeconfig")).await;
        let mut holder = Self::new();
        holder.kubeconfig = Some(holder.write("kubeconfig", kubeconfig).into());
        holder
    }

    pub(crate) fn home(&self) -> &Path {
        self.home.path()
    }

    pub(crate) fn write(&self, name: &str, content: impl AsRef<[u8]>) -> PathBuf {
        let path = self.home().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        File::create(&path).unwrap().write_all(content.as_ref()).unwrap();
        path
    }

    pub(crate) fn write_script(&self, name: &str, body: &str) {
        fs::set_permissions(self.write(name, format!("#!/bin/sh\n{body}\n")), Permissions::from_mode(0o755)).unwrap();
    }

    pub(crate) fn program(&self, program: &str) -> std::process::Command {
        let path = format!("{}:{}", Path::new(BINARY).parent().unwrap().display(), std::env::var("PATH").unwrap());
        let mut command = std::process::Command::new(program);
        command.current_dir(self.home()).env_clear().env("HOME", self.home()).env("PATH", path).stdin(Stdio::null());
        command.envs(self.kubeconfig.iter().map(|file| ("KUBECONFIG", file)));
        command
    }

    fn regatta(&self, line: &str) -> std::process::Command {
        let mut command = self.program(BINARY);
        command.args(self.namespace.iter().flat_map(|name| ["-n", name])).args(shlex::split(line).unwrap());
        command
    }

    pub(crate) async fn run(&self, line: &str) -> Ran {
        Ran::of(self.regatta(line)).await
    }

    /// Gives the standard output of a command that must succeed.
    pub(crate) async fn ok(&self, line: &str) -> String {
        let ran = self.run(line).await;
        assert_eq!(ran.code, 0, "regatta {line}: {ran:#?}");
        ran.out
    }

    pub(crate) fn start(&self, line: &str) -> Running {
        Running::start(self.regatta(line))
    }
}

impl Ran {
    pub(crate) async fn of(command: std::process::Command) -> Self {
        let what = format!("{command:?} did not end");
        let mut command = tokio::process::Command::from(command);
        let output = timeout(wait::TIMEOUT, command.kill_on_drop(true).output()).await.expect(&what).unwrap();
        let [out, err] = [output.stdout, output.stderr].map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
        Self { code: output.status.code().unwrap(), out, err }
    }

    #[track_caller]
    pub(crate) fn assert(&self, code: i32, parts: &[&str]) {
        let has = |part: &&str| self.out.contains(part) || self.err.contains(part);
        assert!(self.code == code && parts.iter().all(has), "expected {code} and {parts:?}, but got {self:#?}");
    }
}

impl Drop for Terminal {
    /// Games outlive a daemon that was started here.
    fn drop(&mut self) {
        if self.home().join(".local/share/regatta").symlink_metadata().is_ok_and(|folder| folder.is_dir()) {
            _ = self.program(BINARY).args(["down", "--now"]).output();
        }
        let others = fs::read_dir(self.home().join(".local/state/regatta/data-dirs"));
        for link in others.into_iter().flatten().flatten() {
            _ = self.program(BINARY).args(["down", "--now", "--data-dir"]).arg(link.path()).output();
        }
    }
}

/// A command that goes on until it is dropped.
pub(crate) struct Running {
    process: Child,
    output: NamedTempFile,
}

impl Running {
    pub(crate) fn start(mut command: std::process::Command) -> Self {
        let output = NamedTempFile::new().unwrap();
        let log = output.as_file();
        Self {
            process: command.stdout(log.try_clone().unwrap()).stderr(log.try_clone().unwrap()).spawn().unwrap(),
            output,
        }
    }

    pub(crate) fn output(&self) -> String {
        fs::read_to_string(self.output.path()).unwrap()
    }

    pub(crate) fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.process), signal).unwrap();
    }

    /// Waits for its exit code.
    pub(crate) async fn ended(&mut self) -> i32 {
        eventually("it ends", async || self.process.try_wait().unwrap()).await.code().unwrap()
    }

    /// Waits for a line that holds all these parts.
    pub(crate) async fn printed(&mut self, parts: &[&str]) -> String {
        eventually(&format!("it prints {parts:?}"), async || {
            let has_ended = self.process.try_wait().unwrap().is_some();
            let output = self.output();
            let line = output.lines().find(|line| parts.iter().all(|part| line.contains(part)));
            assert!(line.is_some() || !has_ended, "it ended without {parts:?}:\n{output}");
            line.map(str::to_owned)
        })
        .await
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        if self.process.try_wait().unwrap().is_none() {
            // A failed cleanup must not hide the test's own result.
            _ = kill_process(Pid::from_child(&self.process), Signal::TERM);
            _ = self.process.wait();
        }
    }
}
