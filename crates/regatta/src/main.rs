//! The `regatta` command: its flags, and the wiring of the other crates.
//!
//! `cli` declares the commands, and `run` below starts each. `up` joins the API, the orchestrator and the node agent
//! on one machine, and `cluster` starts a replica on Kubernetes. The commands that are only clients of the API, such
//! as `get` and `rollout`, are in `regatta-ctl`.

mod bench;
mod cli;
mod cluster;
mod demo_game;
mod log;
mod ping;
mod preflight;
mod replay;
mod sdk;
mod signals;
mod up;
mod validate;

use std::{
    io::{self, Write},
    process::ExitCode,
};

use clap::{CommandFactory, Parser};
use regatta_manifest::Printable;
use tokio::runtime;

use crate::cli::{Cli, Command};

/// A request builds and frees JSON trees, which takes the C library's allocator a quarter of the daemon's time.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    // Every plain process starts this way, so it does not wait for the command line's parser.
    if std::env::args_os().nth(1).is_some_and(|word| word == regatta_node::SANDBOX_COMMAND) {
        return regatta_node::sandbox();
    }
    match cli::parse().and_then(run) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            report(&error);
            match error {
                error if error.is::<regatta_ctl::UsageError>() => ExitCode::from(2),
                error if error.is::<regatta_ctl::NegativeAnswer>() => ExitCode::from(3),
                _ => ExitCode::FAILURE,
            }
        }
    }
}

fn run(command: Command) -> anyhow::Result<()> {
    log::install(&command);
    if let Command::Up(_) | Command::Down(_) | Command::Run(_) | Command::Cluster(_) | Command::Ping(_) = command {
        regatta_http::allow_many_connections();
    }
    // There is a supervisor and a game for each server, so those keep to one thread.
    let one_thread = || runtime::Builder::new_current_thread().enable_all().build();
    match command {
        Command::Up(options) => runtime::Runtime::new()?.block_on(up::run(options, None)),
        Command::Run(game) => runtime::Runtime::new()?.block_on(async {
            if game.needs_daemon()? {
                up::run(cli::Up::try_parse_from(["up"])?, Some(game)).await
            } else {
                game.run().await
            }
        }),
        Command::Down(options) => runtime::Runtime::new()?.block_on(up::down::run(options)),
        Command::Status(options) => one_thread()?.block_on(options.run(up::remains)),
        Command::Ctl(command) => one_thread()?.block_on(command.run()),
        Command::Validate(options) => one_thread()?.block_on(validate::run(options)),
        Command::Replay(options) => one_thread()?.block_on(replay::run(options)),
        Command::Completion { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "regatta", &mut script);
            Ok(io::stdout().write_all(&script)?)
        }
        Command::Backup(options) => up::backup::take(options),
        Command::Restore(options) => one_thread()?.block_on(up::backup::restore(options)),
        Command::Cluster(options) => runtime::Runtime::new()?.block_on(cluster::run(*options)),
        Command::Preflight(options) => one_thread()?.block_on(preflight::run(options)),
        Command::Bench(options) => one_thread()?.block_on(bench::run(options)),
        Command::Ping(options) => one_thread()?.block_on(ping::run(options)),
        Command::Supervise { folder } => Ok(one_thread()?.block_on(regatta_node::supervise(folder))?),
        Command::ImageHelper => Ok(regatta_node::run_image_helper()?),
        Command::Sdk(options) => one_thread()?.block_on(sdk::run(options)),
        Command::DemoGame(options) => one_thread()?.block_on(demo_game::run(options)),
    }
}

fn say(text: &str) {
    // Unlike `println!`, this must not panic when nobody reads any more.
    _ = writeln!(io::stdout(), "{text}");
}

fn report(error: &anyhow::Error) {
    // There is nowhere left to report a failure to write here.
    _ = writeln!(io::stderr(), "error: {}", Printable(format_args!("{error:#}")));
}
