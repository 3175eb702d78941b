//! Regatta's heap allocator turns transparent huge pages off for its process, since one such page would double a
//! supervisor's memory. A child inherits that, but a game should have what the machine gives every program.

use rustix::thread::{disable_transparent_huge_pages, transparent_huge_pages_are_disabled};

/// Lifts the ban while `start` starts a program. A kernel that refuses these calls has refused the allocator's too.
pub(crate) fn allow_for<T>(start: impl FnOnce() -> T) -> T {
    let were_disabled = transparent_huge_pages_are_disabled().unwrap_or(false);
    _ = disable_transparent_huge_pages(false);
    let started = start();
    _ = disable_transparent_huge_pages(were_disabled);
    started
}
