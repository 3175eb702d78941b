//! The cluster under test, and how a program reaches it.

use std::ffi::OsStr;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use crate::{command, workspace};

const SCRIPT: &str = "xtask/cluster";

pub struct Cluster {
    kubeconfig: PathBuf,
    /// Started by the script, so only programs in its network namespace reach it.
    is_own: bool,
}

impl Cluster {
    pub fn named(kubeconfig: &Path) -> Result<Self> {
        // Tests run in their crates' folders, where a relative path would mislead.
        let absolute = fs::canonicalize(kubeconfig).with_context(|| format!("cannot find {}", kubeconfig.display()))?;
        Ok(Self { kubeconfig: absolute, is_own: false })
    }

    /// Starts a cluster of one node with these images, in place of any that an earlier run left.
    pub fn start(archives: &[PathBuf]) -> Result<Self> {
        Self::start_nodes(1, archives)
    }

    pub fn start_nodes(count: usize, archives: &[PathBuf]) -> Result<Self> {
        println!("Starting the cluster");
        let cluster = Self::up(count)?;
        for archive in archives {
            command::run(script("load").arg(archive))?;
        }
        Ok(cluster)
    }

    pub fn start_without_node() -> Result<Self> {
        println!("Starting a control plane");
        Self::up(0)
    }

    fn up(nodes: usize) -> Result<Self> {
        stop()?;
        command::run(script("up").arg(nodes.to_string()))?;
        let kubeconfig = command::read(script("run").args(["printenv", "KUBECONFIG"]))?;
        Ok(Self { kubeconfig: kubeconfig.trim_end().into(), is_own: true })
    }

    /// A command that can reach the cluster, with the variables that tell the tests about it.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command;
        if self.is_own {
            command = script("run");
            command.arg(program).env("REGATTA_TEST_CLUSTER", workspace::path(SCRIPT));
        } else {
            command = workspace::command(program);
            command.env_remove("REGATTA_TEST_CLUSTER");
        }
        command.env("KUBECONFIG", &self.kubeconfig).env("REGATTA_TEST_KUBECONFIG", &self.kubeconfig);
        command
    }
}

pub fn install_tools() -> Result<()> {
    command::run(&mut script("install"))
}

/// Ends the script's cluster, however far it got in starting.
pub fn stop() -> Result<()> {
    command::run(&mut script("down"))
}

fn script(verb: &str) -> Command {
    let mut command = workspace::command(workspace::path(SCRIPT));
    command.arg(verb);
    command
}
