//! Makes any panic in a run fail it, even one that the framework or Tokio catches.

use std::{cell::RefCell, panic, sync::Once};

use tokio_util::sync::CancellationToken;

thread_local! {
    /// Present while this thread runs a simulation.
    static CAUGHT: RefCell<Option<Caught>> = const { RefCell::new(None) };
}

struct Caught {
    failed: CancellationToken,
    first: Option<String>,
}

/// Calls `run`, and gives the first panic on this thread meanwhile, unless `failed` was cancelled before that. The panic
/// cancels it, and is not printed, since shrinking repeats it many times.
pub(crate) fn catch(failed: CancellationToken, run: impl FnOnce()) -> Option<String> {
    static INSTALL: Once = Once::new();
    INSTALL.call_once(|| {
        let previous = panic::take_hook();
        panic::set_hook(Box::new(move |info| {
            // A thread may panic while its locals are being destroyed.
            if CAUGHT.try_with(|caught| caught.borrow_mut().as_mut().map(|caught| caught.note(info))) != Ok(Some(())) {
                previous(info);
            }
        }));
    });
    CAUGHT.set(Some(Caught { failed, first: None }));
    // The hook has noted it.
    _ = panic::catch_unwind(panic::AssertUnwindSafe(run));
    CAUGHT.take().and_then(|caught| caught.first)
}

impl Caught {
    fn note(&mut self, info: &panic::PanicHookInfo<'_>) {
        if !self.failed.is_cancelled() {
            self.first = Some(info.to_string());
            self.failed.cancel();
        }
    }
}
