//! The command line.

mod address;
mod config;
mod services;
mod up;
mod values;

use std::{env, ffi::OsString, path::PathBuf};

use clap::{CommandFactory, Parser, Subcommand};

pub(crate) use self::{
    address::PublicAddress,
    services::{ARCHITECTURES, AllocatorService, Cluster, Ping},
    up::{Backup, Down, Up},
};

pub(crate) const SUPERVISE: &str = "supervise";
pub(crate) const DEMO_GAME: &str = "demo-game";

const EXIT_CODES: &str = "Exit codes: 0 is success, 1 an error, 2 a wrong command line, and 3 the answer no: no server, \
    a failed rollout, a problem, an invalid manifest, a difference.";

/// A game-server orchestrator that speaks Agones' API.
#[derive(Parser)]
#[command(name = "regatta", version, after_help = EXIT_CODES)]
pub(crate) struct Cli {
    #[command(subcommand)]
    pub(crate) command: Command,
}

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Run Fleets on this machine, as containers or plain processes, with no Kubernetes
    Up(Up),
    /// Stop `regatta up` and its games, also those whose daemon is gone. It waits for the matches
    Down(Down),
    /// Say whether Regatta runs, where its data is, and what it holds. The exit code is 3 if it cannot serve
    Status(regatta_ctl::Status),
    /// Run a game as a Fleet, with no manifest. If no `regatta up` runs here, it becomes one
    Run(regatta_ctl::Run),
    #[command(flatten)]
    Ctl(regatta_ctl::Command),
    /// Check manifests, with no cluster and no `regatta up`
    Validate(regatta_ctl::Validate),
    /// Compare the waits and the idle servers that autoscalers would give for recorded demand. It changes nothing
    Replay(regatta_ctl::Replay),
    /// Copy the objects of `regatta up` to a new file. It may be running meanwhile
    Backup(Backup),
    /// Make a data folder's database from a backup
    ///
    /// Everything comes back but GameServers and Pods, which may have been allocated since; Fleets start new
    /// ones. The folder must have no database and no running games. To let matches play on, leave them in their
    /// folder and restore to another.
    Restore(Backup),
    /// Run as one replica on Kubernetes. The Helm chart starts this
    Cluster(Box<Cluster>),
    /// Check whether a cluster can move from Agones to Regatta, or back, and say how. It changes nothing
    Preflight(crate::preflight::Options),
    /// Measure Regatta or Agones: how fast servers start, and how fast they and their seats are handed out
    ///
    /// It works in a Fleet of its own, and deletes that afterwards. A matchmaker whose selector accepts any server
    /// could take one of those.
    Bench(crate::bench::Options),
    /// Answer pings over HTTP and UDP, so that players can find their nearest cluster
    Ping(Ping),
    /// Serve the SDK to a game under development, with no orchestrator
    ///
    /// Agones' --feature-gates, --health-port, --graceful-termination, --request-rate-limit, --gameserver-name and
    /// --pod-namespace are accepted, and have no effect.
    Sdk(crate::sdk::Options),
    /// Print the script that lets a shell complete these commands
    #[command(alias = "completions")]
    Completion { shell: clap_complete::Shell },
    /// Run the demo game, which answers over UDP. A Fleet starts it as the image `regatta-demo`
    #[command(name = DEMO_GAME)]
    DemoGame(crate::demo_game::Options),
    #[command(name = SUPERVISE, hide = true)]
    Supervise { folder: PathBuf },
    #[command(name = regatta_node::IMAGE_HELPER, hide = true)]
    ImageHelper,
}

/// Exits by itself for `--help` and for a wrong command line.
pub(crate) fn parse() -> anyhow::Result<Command> {
    let words = Vec::from_iter(env::args_os());
    // Every Pod starts this way, so it does not wait for the parser of all commands to be built.
    if let [_, command, folder] = &words[..]
        && command == SUPERVISE
    {
        return Ok(Command::Supervise { folder: folder.into() });
    }
    let words = config::merge(&Cli::command(), with_command_first(words))?;
    Ok(Cli::parse_from(words).command)
}

/// kubectl's users write `-n games get fleets`, but only some of these commands have a target.
fn with_command_first(mut words: Vec<OsString>) -> Vec<OsString> {
    const FLAGS: [&str; 4] = ["-n", "--namespace", "--context", "--kubeconfig"];
    let mut place = 1;
    while let Some(word) = words.get(place).and_then(|word| word.to_str()) {
        match FLAGS.iter().find(|flag| word.starts_with(*flag)) {
            Some(flag) => place += if word == *flag { 2 } else { 1 },
            None => break,
        }
    }
    if let Some(leading) = words.get_mut(1..=place) {
        leading.rotate_right(1);
    }
    words
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_commands_are_well_formed() {
        Cli::command().debug_assert();
    }

    #[test]
    fn the_target_may_come_before_the_command() {
        let moved = |line: &str| with_command_first(line.split(' ').map(Into::into).collect()).join(" ".as_ref());
        assert_eq!(moved("regatta -n a --context=b -nc get fleets"), "regatta get -n a --context=b -nc fleets");
        for line in ["regatta", "regatta -n", "regatta -n a", "regatta get -n a", "regatta --help"] {
            assert_eq!(moved(line), line);
        }
    }
}
