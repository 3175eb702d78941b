//! The signals that ask the daemon to stop.

use std::{fs, io};

use futures::future::select_all;
use tokio::signal::unix::{Signal, SignalKind, signal};

/// What `regatta down` sends. It has signals of its own, since `--keep-games` must not apply to it, and a repeat must
/// end no match.
pub(crate) const DOWN: rustix::process::Signal = rustix::process::Signal::USR1;
pub(crate) const DOWN_NOW: rustix::process::Signal = rustix::process::Signal::USR2;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Received {
    CtrlC,
    /// SIGTERM, or the terminal has closed.
    Termination,
    Down,
    DownNow,
}

pub(crate) struct Signals(Vec<(Signal, Received)>);

impl Signals {
    pub(crate) fn listen() -> io::Result<Self> {
        let kinds = [
            (SignalKind::interrupt(), Received::CtrlC),
            (SignalKind::terminate(), Received::Termination),
            (SignalKind::from_raw(DOWN.as_raw()), Received::Down),
            (SignalKind::from_raw(DOWN_NOW.as_raw()), Received::DownNow),
        ];
        // Closing the terminal counts as well, unless `nohup` said otherwise.
        let hangup = (!is_ignored(SignalKind::hangup())).then_some((SignalKind::hangup(), Received::Termination));
        let listen = |(kind, meaning)| Ok((signal(kind)?, meaning));
        kinds.into_iter().chain(hangup).map(listen).collect::<io::Result<_>>().map(Self)
    }

    /// For a command to which they all mean the same.
    pub(crate) async fn next(&mut self) {
        self.receive().await;
    }

    pub(crate) async fn receive(&mut self) -> Received {
        let (_, place, _) = select_all(self.0.iter_mut().map(|(signal, _)| Box::pin(signal.recv()))).await;
        self.0[place].1
    }
}

fn is_ignored(kind: SignalKind) -> bool {
    let status = fs::read_to_string("/proc/self/status").unwrap_or_default();
    let mask = status.lines().find_map(|line| u64::from_str_radix(line.strip_prefix("SigIgn:")?.trim(), 16).ok());
    mask.is_some_and(|mask| mask & (1 << (kind.as_raw_value() - 1)) != 0)
}
