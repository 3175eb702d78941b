//! `regatta sdk --local`, as a game developer runs it.

mod flags;
mod input;
mod serving;

use std::{fs, process::Stdio};

use regatta_apiserver::wait::eventually;
use rustix::process::{Pid, Signal, kill_process};
use tempfile::NamedTempFile;
use tokio::process::{Child, Command};

use crate::{daemon::BINARY, game::Game};

pub(crate) struct LocalSdk {
    process: Child,
    output: NamedTempFile,
}

impl LocalSdk {
    /// On free ports, unless the flags name others.
    pub(crate) fn start(flags: &[&str], variables: &[(&str, &str)]) -> Self {
        let output = NamedTempFile::new().unwrap();
        let mut command = Command::new(BINARY);
        command.arg("sdk").args(flags).env_clear().envs([("GRPC_PORT", "0"), ("HTTP_PORT", "0")]);
        command.envs(variables.iter().copied()).stdout(Stdio::null()).stderr(output.reopen().unwrap());
        Self { process: command.kill_on_drop(true).spawn().unwrap(), output }
    }

    pub(crate) async fn game(&self) -> Game {
        let line = self.printed("serving the SDK").await;
        let mut ports = line.split("127.0.0.1:").skip(1).map(|rest| rest.split(',').next().unwrap().parse().unwrap());
        Game { grpc_port: ports.next().unwrap(), rest_port: ports.next().unwrap() }
    }

    /// Waits for a whole line of output that holds `text`.
    pub(crate) async fn printed(&self, text: &str) -> String {
        let is_it = |line: &&str| line.contains(text) && line.ends_with('\n');
        let line = async || {
            let output = self.output();
            assert!(!output.starts_with("error:"), "{output}");
            output.split_inclusive('\n').find(is_it).map(|line| line.trim().to_owned())
        };
        eventually(&format!("the SDK server prints {text:?}"), line).await
    }

    /// Sends SIGTERM, and gives the exit code and all the output.
    pub(crate) async fn stop(self) -> (i32, String) {
        kill_process(Pid::from_raw(self.process.id().unwrap() as i32).unwrap(), Signal::TERM).unwrap();
        self.exit().await
    }

    async fn exit(mut self) -> (i32, String) {
        let status = eventually("the SDK server exits", async || self.process.try_wait().unwrap()).await;
        (status.code().unwrap(), self.output())
    }

    fn output(&self) -> String {
        fs::read_to_string(&self.output).unwrap()
    }
}
