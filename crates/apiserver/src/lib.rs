//! An embedded Kubernetes API server on SQLite, for one machine and for tests.
//!
//! ```
//! use k8s_openapi::api::core::v1::Namespace;
//! use regatta_apiserver::ApiServer;
//!
//! # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let server = ApiServer::builder().start().await?;
//! kube::Api::<Namespace>::all(server.client()).get("default").await?;
//! server.shutdown().await;
//! # Ok(()) }
//! ```
//!
//! A request passes through three layers:
//!
//! 1. `rest` speaks HTTP: credentials, routes, bodies, tables, watches, discovery.
//! 2. `registry` holds the meaning of create, update and delete. It works out the next state of an
//!    object from the current one, with the rules in `catalog`, `kinds`, `schema` and the hooks.
//! 3. `store` swaps that state in if the object is still as it was read, makes it durable, and
//!    only then shows it to readers and watchers. It knows no rules.
//!
//! The `collector` follows the store and deletes what has lost its owner, namespace or definition.

#![warn(missing_docs)]

mod auth;
mod catalog;
mod collector;
mod data_dir;
mod error;
mod failure;
mod fault;
mod hooks;
mod injection;
mod json;
mod jsonpath;
mod kinds;
mod metadata;
mod names;
mod patch;
mod registry;
mod rest;
mod schema;
mod selector;
mod server;
mod store;

pub use auth::{Grant, Tokens};
pub use error::StartError;
pub use hooks::{LogRequest, Review};
pub use injection::{Faults, Requests, Watches};
pub use rest::Verb;
pub use server::{ApiServer, Builder};
