//! The `regatta` command.

mod bench;
mod cli;
mod cluster;
mod demo_game;
mod kubeconfig;
mod log;
mod ping;
mod preflight;
mod sdk;
mod signals;
mod up;

use std::{
    io::{self, Write},
    process::ExitCode,
};

use clap::Parser;
use regatta_input::Printable;
use tokio::runtime;
use tracing_subscriber::filter::LevelFilter;

use crate::cli::{Cli, Command};

fn main() -> ExitCode {
    let command = Cli::parse().command;
    let level = matches!(command, Command::Sdk(_)).then(sdk::log_level).flatten().unwrap_or(LevelFilter::INFO);
    log::install(level);
    if let Command::Up(_) | Command::Cluster(_) | Command::Ping(_) = command {
        regatta_input::allow_many_connections();
    }

    match run(command) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            _ = writeln!(io::stderr(), "error: {}", Printable(format_args!("{error:#}")));
            ExitCode::FAILURE
        }
    }
}

fn run(command: Command) -> anyhow::Result<()> {
    // There is a supervisor and a game for each server, so those keep to one thread.
    let one_thread = || runtime::Builder::new_current_thread().enable_all().build();
    match command {
        Command::Up(options) => runtime::Runtime::new()?.block_on(up::run(options)),
        Command::Backup(options) => up::backup::take(options),
        Command::Restore(options) => one_thread()?.block_on(up::backup::restore(options)),
        Command::Cluster(options) => runtime::Runtime::new()?.block_on(cluster::run(*options)),
        Command::Preflight(options) => one_thread()?.block_on(preflight::run(options)),
        Command::Bench(options) => one_thread()?.block_on(bench::run(options)),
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
