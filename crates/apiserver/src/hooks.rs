//! The functions that an embedding program plugs in.

use std::{collections::BTreeMap, io, sync::Arc};

use bytes::Bytes;
use futures::{FutureExt, future::BoxFuture, stream::BoxStream};
use jiff::Timestamp;
use regatta_determinism::HashMap;
use serde::Serialize;
use serde_json::Value;

use crate::status_error::{self, ApiResult};

/// A write, as a hook sees it. The hook hands it back to let the write go on.
///
/// The objects are shared with the server, so that a hook which changes nothing costs no copy.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Review {
    /// The namespace of the request, or `None` for a cluster-scoped kind.
    pub namespace: Option<String>,
    /// The object to be written. With `generateName`, a mutating hook sees no name yet.
    pub object: Arc<Value>,
    /// The stored object, or `None` on create.
    pub old_object: Option<Arc<Value>>,
    /// Whether the caller asked for nothing to be changed.
    pub dry_run: bool,
    /// Sent to the caller as `Warning` headers. Empty when the hook is called.
    pub warnings: Vec<String>,
}

/// What an action answers.
pub struct ActionReply {
    pub(crate) json: Vec<u8>,
    pub(crate) warnings: Vec<String>,
}

impl ActionReply {
    /// The warnings are sent as `Warning` headers.
    pub fn new(object: &impl Serialize, warnings: Vec<String>) -> ApiResult<Self> {
        Ok(Self { json: serde_json::to_vec(object).map_err(status_error::internal)?, warnings })
    }
}

/// A request for the log of one container.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct LogRequest {
    /// The stored Pod.
    pub pod: Value,
    /// The name of one of the Pod's containers.
    pub container: String,
    /// Keep the stream open for lines yet to come.
    pub follow: bool,
    /// Read the log of the container's previous run.
    pub previous: bool,
    /// Begin each line with its RFC 3339 time and a space.
    pub timestamps: bool,
    /// Begin this many lines before the end.
    pub tail_lines: Option<u64>,
    /// Leave out lines older than this.
    pub since: Option<Timestamp>,
    /// Names a log that the embedding program has kept. The Pod may be gone, so `pod` is only its namespace and name.
    #[doc(hidden)]
    pub kept: Option<String>,
}

pub(crate) type Hook<In = Review, Out = Review> = Arc<dyn Fn(In) -> BoxFuture<'static, ApiResult<Out>> + Send + Sync>;

pub(crate) type Action = Hook<Review, ActionReply>;

/// Takes an `AdmissionReview` or a `ConversionReview`, and answers with one.
pub(crate) type Webhook = Box<dyn Fn(Value) -> BoxFuture<'static, Value> + Send + Sync>;

pub(crate) type LogStream = BoxStream<'static, io::Result<Bytes>>;

pub(crate) fn boxed<In, Out, F>(hook: impl Fn(In) -> F + Send + Sync + 'static) -> Hook<In, Out>
where
    F: Future<Output = ApiResult<Out>> + Send + 'static,
{
    Arc::new(move |input| hook(input).boxed())
}

/// Admission hooks by resource id, in the order that they were added.
#[derive(Default)]
pub(crate) struct Hooks {
    pub(crate) mutating: HashMap<Arc<str>, Vec<Hook>>,
    pub(crate) validating: HashMap<Arc<str>, Vec<Hook>>,
    pub(crate) mutating_webhooks: HashMap<Arc<str>, Vec<Webhook>>,
    pub(crate) validating_webhooks: HashMap<Arc<str>, Vec<Webhook>>,
    pub(crate) conversion_webhooks: BTreeMap<Arc<str>, Webhook>,
}
