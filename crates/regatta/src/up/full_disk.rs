//! A start on a full disk waits for space. If it gave up, the running games would have no API to write to.

use std::{io, time::Duration};

use anyhow::bail;
use http::StatusCode;
use regatta_apiserver::StartError;
use tokio::signal::unix::{SignalKind, signal};
use tracing::warn;

use super::api::Backends;
use crate::signals::Signals;

const RETRY_INTERVAL: Duration = Duration::from_millis(500);

pub(super) struct FullDiskRetry<'a> {
    signals: &'a mut Signals,
    backends: &'a Backends,
}

impl<'a> FullDiskRetry<'a> {
    pub(super) fn new(signals: &'a mut Signals, backends: &'a Backends) -> io::Result<Self> {
        // Once handled, a limit on file size fails the write instead of ending the process.
        drop(signal(SignalKind::from_raw(rustix::process::Signal::XFSZ.as_raw()))?);
        Ok(Self { signals, backends })
    }

    /// Repeats a step of the start for as long as it fails on a full disk.
    pub(super) async fn retry<T>(&mut self, mut step: impl AsyncFnMut() -> anyhow::Result<T>) -> anyhow::Result<T> {
        let mut has_warned = false;
        loop {
            match step().await {
                Err(error) if is_disk_full(&error) => {
                    let reason = format!("the disk is full, and the start waits for room: {error:#}");
                    if !std::mem::replace(&mut has_warned, true) {
                        warn!("{reason}");
                    }
                    self.backends.wait_for_disk(reason);
                }
                outcome => return outcome,
            }
            if tokio::time::timeout(RETRY_INTERVAL, self.signals.next()).await.is_ok() {
                bail!("stopped while the disk was full; any games were left running");
            }
        }
    }
}

fn is_disk_full(error: &anyhow::Error) -> bool {
    use io::ErrorKind::{FileTooLarge, QuotaExceeded, StorageFull};
    error.chain().any(|cause| {
        let status = cause.downcast_ref().and_then(regatta_runtime::Error::status);
        matches!(cause.downcast_ref().map(io::Error::kind), Some(StorageFull | QuotaExceeded | FileTooLarge))
            || matches!(cause.downcast_ref(), Some(StartError::NoRoom { .. }))
            || status.is_some_and(|status| status.code == StatusCode::INSUFFICIENT_STORAGE)
    })
}
