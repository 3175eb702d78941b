//! The signals that ask the daemon to stop.

use std::{fs, io};

use futures::future::select_all;
use tokio::signal::unix::{Signal, SignalKind, signal};

pub(crate) struct Signals(Vec<Signal>);

impl Signals {
    pub(crate) fn listen() -> io::Result<Self> {
        // Closing the terminal counts as well, unless `nohup` said otherwise.
        let hangup = Some(SignalKind::hangup()).filter(|hangup| !is_ignored(*hangup));
        let kinds = [SignalKind::interrupt(), SignalKind::terminate()].into_iter().chain(hangup);
        kinds.map(signal).collect::<io::Result<_>>().map(Self)
    }

    pub(crate) async fn next(&mut self) {
        select_all(self.0.iter_mut().map(|signal| Box::pin(signal.recv()))).await;
    }
}

fn is_ignored(kind: SignalKind) -> bool {
    let status = fs::read_to_string("/proc/self/status").unwrap_or_default();
    let mask = status.lines().find_map(|line| u64::from_str_radix(line.strip_prefix("SigIgn:")?.trim(), 16).ok());
    mask.is_some_and(|mask| mask & (1 << (kind.as_raw_value() - 1)) != 0)
}
