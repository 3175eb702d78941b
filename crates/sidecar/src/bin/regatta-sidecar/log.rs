//! Prints the sidecar's own messages, one a line. The container runtime adds the time.

use std::{
    fmt::Debug,
    io::{self, Write},
};

use tracing::{Event, Level, Metadata, Subscriber, field::Field, span};

struct Lines(Level);

/// `level` is the server's `sdkServer.logLevel`.
pub(crate) fn install(level: &str) {
    // It fails only if a subscriber is installed already.
    _ = tracing::subscriber::set_global_default(Lines(level.parse().unwrap_or(Level::INFO)));
}

impl Subscriber for Lines {
    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        metadata.is_event() && *metadata.level() <= self.0 && metadata.target().starts_with("regatta")
    }

    fn event(&self, event: &Event<'_>) {
        event.record(&mut |_: &Field, message: &dyn Debug| {
            // It may quote the game or the API server.
            let line: String = format!("{message:?}").chars().map(|c| if c.is_control() { ' ' } else { c }).collect();
            // There is nowhere left to report a failure to log.
            _ = writeln!(io::stderr(), "{} {line}", event.metadata().level());
        });
    }

    fn new_span(&self, _: &span::Attributes<'_>) -> span::Id {
        span::Id::from_u64(1)
    }

    fn record(&self, _: &span::Id, _: &span::Record<'_>) {}
    fn record_follows_from(&self, _: &span::Id, _: &span::Id) {}
    fn enter(&self, _: &span::Id) {}
    fn exit(&self, _: &span::Id) {}
}
