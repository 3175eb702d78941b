//! An embedded Kubernetes API server on SQLite, for one machine and for tests.
//!
//! One call starts it inside a test. There is nothing to download, and the client is a real
//! [`kube::Client`] with real versions, watches, garbage collection and server-side apply.
//!
//! ```
//! use k8s_openapi::api::core::v1::ConfigMap;
//! use kube::api::{Api, Patch, PatchParams};
//! use regatta_apiserver::ApiServer;
//!
//! # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let server = ApiServer::builder().start().await?; // It stops when it is dropped.
//!
//! let maps = Api::<ConfigMap>::default_namespaced(server.client());
//! let settings = |map| {
//!     Patch::Apply(serde_json::json!({
//!         "apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "settings"}, "data": {"map": map},
//!     }))
//! };
//! maps.patch("settings", &PatchParams::apply("alice"), &settings("harbour")).await?;
//! let clash = maps.patch("settings", &PatchParams::apply("bob"), &settings("reef")).await;
//! assert!(matches!(clash, Err(kube::Error::Api(status)) if status.is_conflict()));
//! # Ok(()) }
//! ```
//!
//! | A test needs | It calls |
//! |---|---|
//! | Its custom resources | [`Builder::crd`] |
//! | Deployments, Services, or another built-in kind | [`Builder::inert`] |
//! | Its admission handlers | [`Builder::mutating_webhook`], [`Builder::validating_webhook`] |
//! | Its conversion handler | [`Builder::conversion_webhook`] |
//! | The CEL rules of its CRDs | Nothing, with the cargo feature `cel` |
//! | Conflicts, errors, lost replies, stale or broken watches | [`ApiServer::faulty_client`] |
//! | The Role that a client needs, or to hold it to one | [`rbac::Rbac`] |
//! | kubectl, or a program of its own | [`ApiServer::kubeconfig`] |
//!
//! # How it works
//!
//! A request passes through three layers:
//!
//! 1. `rest` speaks HTTP: credentials, routes, bodies, tables, watches and discovery.
//! 2. `registry` holds the meaning of create, update and delete. It works out the next state of an
//!    object from the current one, and calls the admission hooks.
//! 3. `store` swaps that state in if the object is still as it was read, makes it durable, and
//!    only then shows it to readers and watchers. It knows no rules.
//!
//! | Module | Holds |
//! |---|---|
//! | `catalog` | The resources that are served, each with its `Strategy` of defaults and validation |
//! | `kinds` | The built-in resources. Add one to `kinds::built_in` |
//! | `schema` | The pruning, defaulting and validation of custom resources |
//! | `conversion` | The calls to a custom resource's conversion webhook |
//! | `fieldmanager`, `patch` | Server-side apply, and the other three types of patch |
//! | `garbage_collector` | The task that deletes what has lost its owner, namespace or CRD |
//! | `status_error`, `field_error` | Errors, in the words that clients compare |
//! | `server`, `injection` | The builder, and the faults that tests inject |

#![warn(missing_docs)]
#![cfg_attr(not(test), warn(clippy::disallowed_methods, clippy::disallowed_types))]

#[cfg(test)]
mod arbitrary;
mod auth;
mod catalog;
mod conversion;
mod data_dir;
mod error;
mod field_error;
mod fieldmanager;
mod garbage_collector;
mod hooks;
mod injection;
mod json;
mod jsonpath;
mod kinds;
mod kubeconfig;
mod metadata;
mod patch;
pub mod rbac;
mod registry;
mod resource_ids;
mod rest;
mod schema;
mod selector;
mod server;
#[doc(hidden)]
pub mod simulated;
mod status_error;
mod store;
mod typed;
pub mod wait;

pub use error::StartError;
pub use injection::{Faults, Requests, Watches};
pub use rest::Verb;
pub use server::{ApiServer, Builder};

// What is hidden in this crate serves `regatta up` and `regatta-simulation` alone, and may change in any release.
#[doc(hidden)]
pub use self::{
    auth::{Grant, Role, Tokens},
    hooks::{ActionReply, LogRequest, Review},
    store::{Storage, StorageHealth},
};
