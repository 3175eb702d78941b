//! The commands and the dashboard with which people operate Regatta, on one machine or on a cluster.
//!
//! All of them are clients of the Kubernetes API. A [`Target`] picks one, and a `Session` talks to it.
//!
//! - Each command has a module of its name, with its `Options` and their `run`, and an entry in [`Command`].
//! - What a command concludes is a pure function of the objects that it read: see `summary`, `progress` and
//!   `doctor::findings`.
//! - All output goes through `output`, `table`, `sheet` and `formats`, which keep control codes off the terminal.

mod allocate;
mod apply;
mod builds;
mod dashboard;
mod delete;
mod demand;
mod describe;
mod diff;
mod doctor;
mod event_order;
mod events;
mod files;
#[cfg(test)]
mod fixtures;
mod formats;
mod get;
mod kinds;
pub mod kubeconfig;
pub mod local;
mod logs;
mod output;
mod platform;
mod pods;
mod progress;
mod records;
mod redact;
mod replay;
mod rollout;
mod run;
mod scale;
mod session;
mod sheet;
mod status;
mod storage;
mod subject;
mod summary;
mod table;
mod target;
mod token;
mod validate;
mod watch;

use std::time::Duration;

use clap::Subcommand;

pub use self::{
    kinds::suggestion,
    replay::Replay,
    run::{Run, utf8_path},
    status::{Remains, Status},
    summary::endpoint,
    target::Target,
    validate::Validate,
};

/// The commands that need nothing but a kubeconfig.
#[derive(Subcommand)]
pub enum Command {
    /// Show Fleets, servers, sets, autoscalers, nodes or players
    Get(get::Options),
    /// Show all that is known of a Fleet, a server or an autoscaler. The server may have ended
    Describe(describe::Options),
    /// List what has happened lately: to a Fleet and its servers, to one server or autoscaler, or in the namespace
    Events(events::Options),
    /// Create or update the objects in manifests
    Apply(apply::Options),
    /// Show what `apply` would change, and whether that would roll a Fleet. The exit code is 3 if anything differs
    Diff(diff::Options),
    /// Delete objects, by name or by manifest. Fleets, sets and servers go when their matches are over
    Delete(delete::Options),
    /// Set how many servers a Fleet keeps
    Scale(scale::Options),
    /// Take a server from a Fleet, and print its address and port
    Allocate(allocate::Options),
    /// Follow, hold or undo a Fleet's change of build, or restart its servers
    Rollout(rollout::Options),
    /// Print the output of a server's game, or of a Fleet's newest ones
    Logs(logs::Options),
    /// Say why servers are not Ready or cannot be allocated, and what to do
    Doctor(doctor::Options),
    /// Serve a live page of the Fleets and their servers, and print its address
    Dashboard(dashboard::Options),
    /// Make, list or revoke tokens with a role and a lifetime, for the API of `regatta up`
    Token(token::Options),
}

impl Command {
    pub async fn run(self) -> anyhow::Result<()> {
        match self {
            Self::Get(options) => options.run().await,
            Self::Describe(options) => options.run().await,
            Self::Events(options) => options.run().await,
            Self::Apply(options) => options.run().await,
            Self::Diff(options) => options.run().await,
            Self::Delete(options) => options.run().await,
            Self::Scale(options) => options.run().await,
            Self::Allocate(options) => options.run().await,
            Self::Rollout(options) => options.run().await,
            Self::Logs(options) => options.run().await,
            Self::Doctor(options) => options.run().await,
            Self::Dashboard(options) => options.run().await,
            Self::Token(options) => options.run().await,
        }
    }
}

/// The command worked, and its answer is no: there is no server, a rollout failed, a manifest is invalid.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct NegativeAnswer(String);

/// The command line is wrong, in a way that its parser cannot see.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct UsageError(String);

impl UsageError {
    fn new(message: impl Into<String>) -> Self {
        Self(message.into())
    }
}

/// Reads a flag's duration as kubectl does.
pub fn duration(text: &str) -> Result<Duration, &'static str> {
    let parsed = text.parse::<kube::core::Duration>().ok().filter(|duration| !duration.is_negative());
    parsed.map(Duration::from).ok_or("expected a duration, such as 90s or 15m")
}
