//! A framework for Kubernetes controllers, in the vocabulary of Go's controller-runtime.
//!
//! A [`Manager`] owns one [`Cache`] per kind. A [`Controller`] turns the caches' changes into
//! [`Key`]s, and calls its [`Reconciler`] for each, never twice at once for one key. The reconciler
//! reads from the caches and writes through its [`Client`]; a key's next run waits until the caches
//! show those writes.
//!
//! ```no_run
//! use k8s_openapi::api::core::v1::ConfigMap;
//! use regatta_runtime::{Client, Controller, Key, Manager, Outcome};
//!
//! # async fn run(kube: kube::Client) -> Result<(), regatta_runtime::ManagerError> {
//! let mut manager = Manager::new(kube);
//! let maps = manager.cache::<ConfigMap>();
//! manager.add(Controller::new("freezer", &maps), move |key: Key, client: Client| {
//!     let map = maps.get(&key);
//!     async move {
//!         if let Some(map) = map {
//!             client.edit(&*map, |map| map.immutable = Some(true)).await?;
//!         }
//!         Ok(Outcome::Done)
//!     }
//! });
//! manager.run_until_signal().await
//! # }
//! ```
//!
//! # Where things are
//!
//! | Module | Holds |
//! |---|---|
//! | `manager` | What a program adds, and the order in which it starts and stops |
//! | `cache` | Reflectors, stores, indexes and scopes |
//! | `controller` | Sources, the work queue, its rate limiter and its workers |
//! | `client` | Live reads, conditional writes and Events |
//! | `election` | Leader election on a Lease |
//! | `serve`, `metrics` | Probes, metrics, and admission and conversion webhooks |
#![warn(missing_docs)]
#![cfg_attr(not(test), warn(clippy::disallowed_methods, clippy::disallowed_types))]

mod cache;
mod client;
mod conditions;
mod controller;
mod election;
mod key;
mod manager;
mod metrics;
mod owners;
mod predicate;
mod request_timeout;
mod retry_after;
mod serve;
mod shutdown;

use std::fmt::Debug;

pub use cache::{Cache, Change, Index, Scope};
pub use client::{Apply, Client, Error, Event, IgnoreNotFound};
pub use conditions::Conditions;
pub use controller::{Controller, Outcome, ReconcileError, Reconciler, Source};
pub use election::{Election, Leadership};
pub use key::Key;
pub use manager::{Manager, ManagerError};
pub use metrics::Metrics;
pub use owners::{add_owner, set_controller};
pub use predicate::Predicate;
/// The version that [`Metrics::register`] takes.
pub use prometheus_client;
pub use regatta_determinism::now;
pub use retry_after::with_retry_after;
use serde::{Serialize, de::DeserializeOwned};
pub use serve::{Admission, Conversion, Denial, Endpoints, Operation, Webhook, Webhooks};
pub use shutdown::Shutdown;

/// A typed Kubernetes object: any type of `k8s-openapi`, or one that derives `CustomResource`.
pub trait Object:
    kube::Resource<DynamicType = ()> + Clone + Debug + Serialize + DeserializeOwned + Send + Sync + 'static
{
}

impl<K> Object for K where
    K: kube::Resource<DynamicType = ()> + Clone + Debug + Serialize + DeserializeOwned + Send + Sync + 'static
{
}

/// An object's `resourceVersion` as a number. Of two versions of one kind, the later is the larger,
/// unless the API was restored from a backup in between.
pub fn version_of(object: &impl kube::Resource) -> Option<u64> {
    object.meta().resource_version.as_deref()?.parse().ok()
}

/// Compiles the guide's examples.
#[cfg(doctest)]
#[doc = include_str!("../../../docs/controllers.md")]
struct Guide;

#[cfg(doctest)]
#[doc = include_str!("../../../docs/controller-rules.md")]
struct Rules;

#[cfg(doctest)]
#[doc = include_str!("../../../docs/rbac.md")]
struct Roles;

#[cfg(doctest)]
#[doc = include_str!("../../../docs/crds.md")]
struct Definitions;

type BoxError = Box<dyn std::error::Error + Send + Sync>;
