//! The `regatta` command.

mod cli;
mod cluster;
mod demo_game;
mod kubeconfig;
mod ping;
mod preflight;
mod sdk;
mod signals;
mod up;

use std::{
    io::{self, IsTerminal, Write},
    process::ExitCode,
};

use clap::Parser;
use tokio::runtime;
use tracing_subscriber::{EnvFilter, filter::LevelFilter};

use crate::cli::{Cli, Command};

fn main() -> ExitCode {
    let command = Cli::parse().command;
    let level = matches!(command, Command::Sdk(_)).then(sdk::log_level).flatten().unwrap_or(LevelFilter::INFO);
    tracing_subscriber::fmt()
        .with_env_filter(EnvFilter::builder().with_default_directive(level.into()).from_env_lossy())
        .with_writer(io::stderr)
        .with_ansi(io::stderr().is_terminal() && std::env::var_os("NO_COLOR").is_none())
        .with_target(false)
        .log_internal_errors(false)
        .init();

    match run(command) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            _ = writeln!(io::stderr(), "error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn run(command: Command) -> anyhow::Result<()> {
    // There is a supervisor and a game for each server, so those keep to one thread.
    let one_thread = || runtime::Builder::new_current_thread().enable_all().build();
    match command {
        Command::Up(options) => runtime::Runtime::new()?.block_on(up::run(options)),
        Command::Cluster(options) => runtime::Runtime::new()?.block_on(cluster::run(*options)),
        Command::Preflight(options) => one_thread()?.block_on(preflight::run(options)),
        Command::Ping(options) => one_thread()?.block_on(ping::run(options)),
        Command::Supervise { folder } => Ok(one_thread()?.block_on(regatta_node::supervise(folder))?),
        Command::Sdk(options) => one_thread()?.block_on(sdk::run(options)),
        Command::DemoGame { idle } => one_thread()?.block_on(demo_game::run(idle)),
    }
}

/// Unlike `println!`, it does not panic when nobody reads any more.
fn say(text: &str) {
    _ = writeln!(io::stdout(), "{text}");
}
