//! What the orchestrator asks of the heap. It is a binary of its own, since it replaces the heap allocator with one that counts.
#![allow(clippy::unwrap_used)]

mod caches;
mod requests;
