//! Passes what a plug-in prints to the log, up to an allowance.

use tracing::Level;

use crate::error::excerpt;

const LINES_PER_CALL: usize = 100;

#[derive(Default)]
pub(crate) struct Log {
    lines: usize,
}

impl Log {
    pub(crate) fn write(&mut self, level: Level, text: &[u8]) {
        if !is_enabled(level) || self.lines > LINES_PER_CALL {
            return;
        }
        self.lines += 1;
        if self.lines > LINES_PER_CALL {
            tracing::debug!("dropping the rest of the plug-in's log for this call");
            return;
        }
        // Quoted, so that a plug-in cannot forge lines.
        let text = excerpt(text);
        match level {
            Level::TRACE => tracing::trace!(?text, "plug-in log"),
            Level::DEBUG => tracing::debug!(?text, "plug-in log"),
            Level::INFO => tracing::info!(?text, "plug-in log"),
            Level::WARN => tracing::warn!(?text, "plug-in log"),
            Level::ERROR => tracing::error!(?text, "plug-in log"),
        }
    }
}

pub(crate) fn is_enabled(level: Level) -> bool {
    match level {
        Level::TRACE => tracing::enabled!(Level::TRACE),
        Level::DEBUG => tracing::enabled!(Level::DEBUG),
        Level::INFO => tracing::enabled!(Level::INFO),
        Level::WARN => tracing::enabled!(Level::WARN),
        Level::ERROR => tracing::enabled!(Level::ERROR),
    }
}
