//! What Prometheus can scrape.

mod instruments;

use std::sync::Arc;

use parking_lot::Mutex;
use prometheus_client::{
    collector::Collector,
    encoding::text::encode,
    registry::{Metric, Registry},
};

pub(crate) use self::instruments::{ControllerMetrics, EventCounts, Instruments, ReconcileResult};

/// A manager's metrics: those of its controllers, under controller-runtime's names, and yours.
///
/// ```
/// use regatta_runtime::prometheus_client::metrics::counter::Counter;
///
/// # fn count(manager: &regatta_runtime::Manager) {
/// let greetings = Counter::<u64>::default();
/// manager.metrics().register("greetings", "Greetings sent", greetings.clone());
/// greetings.inc();
/// assert!(manager.metrics().encode().contains("greetings_total 1"));
/// # }
/// ```
#[derive(Clone)]
pub struct Metrics(Arc<Shared>);

struct Shared {
    registry: Mutex<Registry>,
    instruments: Instruments,
    refreshers: Mutex<Vec<Box<dyn Fn() + Send>>>,
}

impl Metrics {
    pub(crate) fn new() -> Self {
        let mut registry = Registry::default();
        let instruments = Instruments::register(&mut registry);
        Self(Arc::new(Shared { registry: registry.into(), instruments, refreshers: Mutex::default() }))
    }

    /// Adds a metric. A counter's name gets `_total` appended, so leave that out.
    pub fn register(&self, name: &str, help: &str, metric: impl Metric) {
        self.0.registry.lock().register(name, help, metric);
    }

    /// Adds metrics that are worked out at each scrape, such as counts of a cache's objects.
    pub fn register_collector(&self, collector: impl Collector) {
        self.0.registry.lock().register_collector(Box::new(collector));
    }

    /// All metrics, as OpenMetrics text.
    pub fn encode(&self) -> String {
        self.0.refreshers.lock().iter().for_each(|refresh| refresh());
        let mut text = String::new();
        // Writing to a string cannot fail.
        _ = encode(&mut text, &self.0.registry.lock());
        // A label may hold a game's text. The format has no escape for control codes, so they are spelled out.
        regatta_manifest::escape_controls(&text, |c| c.escape_default().to_string().replace('\\', r"\\")).into_owned()
    }

    pub(crate) fn before_scrape(&self, refresh: impl Fn() + Send + 'static) {
        self.0.refreshers.lock().push(Box::new(refresh));
    }

    pub(crate) fn instruments(&self) -> &Instruments {
        &self.0.instruments
    }
}
