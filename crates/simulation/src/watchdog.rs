//! Ends a run in which a task spins. The paused clock moves only when every task waits, so that run would never end.

use std::{
    sync::mpsc::{RecvTimeoutError, channel},
    thread,
    time::Duration,
};

use tokio::{runtime::Handle, time::Instant};

use crate::{history::History, violation::Violation};

/// In real time. It is generous, so that a busy machine fails no test.
const STANDSTILL_TIMEOUT: Duration = Duration::from_secs(15);

/// It cannot end a task that never yields.
pub(crate) fn guard<T>(runtime: &Handle, history: &History, run: impl FnOnce() -> T) -> T {
    thread::scope(|scope| {
        let (_running, ended) = channel::<()>();
        scope.spawn(move || {
            let _entered = runtime.enter();
            let mut last_seen = None;
            while ended.recv_timeout(STANDSTILL_TIMEOUT) == Err(RecvTimeoutError::Timeout) {
                let now = Instant::now();
                if last_seen.replace(now) == Some(now) {
                    history.fail(Violation::Spin);
                }
            }
        });
        run()
    })
}
