//! What reaches the terminal. Results go to standard output, and all else to standard error.

use std::{
    env,
    fmt::Display,
    io::{self, IsTerminal, Write},
    process,
};

use clap::builder::styling::{AnsiColor, Style};
use regatta_manifest::{Printable, quote};
use serde::Serialize;

/// How good or bad a status is, which decides its colour.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Tone {
    #[default]
    Plain,
    Good,
    Busy,
    Bad,
}

impl Tone {
    /// In colour, if standard output is a terminal that wants it.
    pub(crate) fn paint(self, text: &str) -> String {
        let is_wanted = io::stdout().is_terminal() && env::var_os("NO_COLOR").is_none_or(|value| value.is_empty());
        let style = match self {
            Self::Good if is_wanted => AnsiColor::Green.on_default(),
            Self::Busy if is_wanted => AnsiColor::Yellow.on_default(),
            Self::Bad if is_wanted => AnsiColor::Red.on_default(),
            _ => Style::new(),
        };
        format!("{style}{text}{style:#}")
    }
}

/// Writes bytes as they are. Once nobody reads, as after `| head`, the command is over.
pub(crate) fn emit(bytes: impl AsRef<[u8]>) {
    let mut stdout = io::stdout();
    match stdout.write_all(bytes.as_ref()).and_then(|()| stdout.flush()) {
        Ok(()) => {}
        // As a shell reports SIGPIPE.
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => process::exit(141),
        Err(error) => {
            note(format_args!("error: cannot write the output: {error}"));
            process::exit(1);
        }
    }
}

pub(crate) fn say(line: impl Display) {
    emit(format!("{}\n", Printable(line)));
}

pub(crate) fn note(line: impl Display) {
    // There is nowhere left to report a failure to write here.
    _ = writeln!(io::stderr(), "{}", Printable(quote::abridge(&line.to_string(), quote::MAX_MESSAGE_BYTES)));
}

pub(crate) fn warn(line: impl Display) {
    note(format_args!("warning: {line}"));
}

/// As in `1 server` and `2 servers`.
pub(crate) fn counted(count: impl Into<i64>, noun: &str) -> String {
    let count = count.into();
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}
