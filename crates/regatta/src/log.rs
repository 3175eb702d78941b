//! The program's log, on standard error.

use std::{
    env,
    fmt::{self, Debug},
    io::{self, IsTerminal},
};

use regatta_input::Printable;
use tracing::field::Field;
use tracing_subscriber::{
    EnvFilter,
    field::MakeExt,
    filter::LevelFilter,
    fmt::format::{Writer, debug_fn},
};

/// `RUST_LOG` overrides `level`.
pub(crate) fn install(level: LevelFilter) {
    tracing_subscriber::fmt()
        .with_env_filter(EnvFilter::builder().with_default_directive(level.into()).from_env_lossy())
        .with_writer(io::stderr)
        .with_ansi(io::stderr().is_terminal() && env::var_os("NO_COLOR").is_none())
        .with_target(false)
        .log_internal_errors(false)
        .fmt_fields(debug_fn(write_field).delimited(" "))
        .init();
}

/// Messages quote manifests, games and other servers. None of those may forge a line or steer the terminal.
fn write_field(line: &mut Writer<'_>, field: &Field, value: &dyn Debug) -> fmt::Result {
    if field.name() != "message" {
        write!(line, "{field}=")?;
    }
    write!(line, "{}", Printable(format_args!("{value:?}")))
}
