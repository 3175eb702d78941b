//! The server, as its clients and its embedder see it.

#![allow(clippy::unwrap_used, reason = "a test's helpers fail the test by panicking")]

mod applying;
mod backups;
mod conformance;
mod credentials;
mod damage;
mod faults;
mod hooks;
mod inert;
mod limits;
mod migration;
mod rbac;
mod refusals;
mod serving;
mod shapes;
mod storage;
mod support;
mod text;
mod versions;
mod webhooks;
