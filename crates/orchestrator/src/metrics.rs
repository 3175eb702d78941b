//! What Prometheus can scrape.

use std::sync::Arc;

use bytes::Bytes;
use http::{HeaderValue, Response, header::CONTENT_TYPE};
use http_body_util::Full;
use prometheus_client::{
    encoding::text::encode,
    metrics::{counter::Counter, family::Family},
    registry::Registry,
};

type Labels = [(&'static str, String); 3];

/// The orchestrator's metrics. Clones share them.
#[derive(Clone)]
pub struct Metrics {
    registry: Arc<Registry>,
    leak_limit_endings: Family<Labels, Counter>,
}

impl Metrics {
    pub(crate) fn new() -> Self {
        let (mut registry, leak_limit_endings) = (Registry::with_prefix("regatta"), Family::default());
        registry.register(
            "leak_limit_endings",
            "Allocated servers that a leak limit ended",
            leak_limit_endings.clone(),
        );
        Self { registry: registry.into(), leak_limit_endings }
    }

    pub(crate) fn count_leak(&self, namespace: &str, fleet: &str, limit: &str) {
        let labels = [("namespace", namespace.into()), ("fleet_name", fleet.into()), ("limit", limit.into())];
        self.leak_limit_endings.get_or_create(&labels).inc();
    }

    /// The answer to a scrape.
    pub fn reply(&self) -> Response<Full<Bytes>> {
        let mut text = String::new();
        // Writing to a string cannot fail.
        _ = encode(&mut text, &self.registry);
        let mut reply = Response::new(text.into());
        let kind = HeaderValue::from_static("application/openmetrics-text; version=1.0.0; charset=utf-8");
        reply.headers_mut().insert(CONTENT_TYPE, kind);
        reply
    }
}
