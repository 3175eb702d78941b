//! The program's log, on standard error.

use std::{
    env,
    fmt::{self, Debug},
    io::{self, IsTerminal},
};

use regatta_manifest::Printable;
use tracing::field::Field;
use tracing_subscriber::{
    EnvFilter,
    field::MakeExt,
    filter::LevelFilter,
    fmt::format::{Writer, debug_fn},
};

use crate::cli::Command;

/// `RUST_LOG` overrides the level.
pub(crate) fn install(command: &Command) {
    // Agones' SDK server takes its level from this variable.
    let sdk_level = env::var("LOG_LEVEL").ok().filter(|level| !level.is_empty()).and_then(|level| level.parse().ok());
    let level = match command {
        Command::Sdk(_) => sdk_level.unwrap_or(LevelFilter::INFO),
        // These word their own errors.
        Command::Ctl(_) | Command::Status(_) | Command::Validate(_) | Command::Replay(_) => LevelFilter::OFF,
        _ => LevelFilter::INFO,
    };
    let is_terminal = io::stderr().is_terminal();
    let log = tracing_subscriber::fmt()
        .with_env_filter(EnvFilter::builder().with_default_directive(level.into()).from_env_lossy())
        .with_writer(io::stderr)
        .with_target(false)
        .log_internal_errors(false);
    if matches!(command, Command::Cluster(_) | Command::Ping(_)) && !is_terminal {
        log.json().flatten_event(true).with_span_list(false).init();
    } else {
        let has_colour = is_terminal && env::var_os("NO_COLOR").is_none_or(|value| value.is_empty());
        log.with_ansi(has_colour).fmt_fields(debug_fn(write_field).delimited(" ")).init();
    }
}

/// Messages quote manifests, games and other servers. None of those may forge a line or steer the terminal.
fn write_field(line: &mut Writer<'_>, field: &Field, value: &dyn Debug) -> fmt::Result {
    if field.name() != "message" {
        write!(line, "{field}=")?;
    }
    write!(line, "{}", Printable(format_args!("{value:?}")))
}
