//! The server, as its clients and its embedder see it.

#![allow(clippy::unwrap_used, reason = "a test's helpers fail the test by panicking")]

mod conformance;
mod credentials;
mod hooks;
mod refusals;
mod serving;
mod storage;
mod support;
