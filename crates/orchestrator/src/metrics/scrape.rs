//! Writes families of series to a scrape.

use std::fmt;

use prometheus_client::{
    encoding::{DescriptorEncoder, EncodeMetric},
    metrics::{TypedMetric, counter::ConstCounter, gauge::ConstGauge},
};
use regatta_api::GameServerState::{self, *};
use regatta_runtime::Key;

pub(super) type Labels = Vec<(&'static str, String)>;

/// The `fleet_name` of whatever belongs to no Fleet.
pub(super) const NO_FLEET: &str = "none";

pub(super) const STATES: [GameServerState; 11] = [
    PortAllocation,
    Creating,
    Starting,
    Scheduled,
    RequestReady,
    Ready,
    Reserved,
    Allocated,
    Unhealthy,
    Error,
    Shutdown,
];

pub(super) fn labels<const N: usize>(pairs: [(&'static str, &dyn ToString); N]) -> Labels {
    pairs.into_iter().map(|(name, value)| (name, value.to_string())).collect()
}

pub(super) fn fleet_labels(fleet: &Key) -> Labels {
    labels([("namespace", &fleet.namespace().unwrap_or_default()), ("fleet_name", &fleet.name())])
}

pub(super) fn with(base: &Labels, name: &'static str, value: impl ToString) -> Labels {
    base.iter().cloned().chain([(name, value.to_string())]).collect()
}

pub(super) struct Scrape<'a>(pub(super) DescriptorEncoder<'a>);

impl Scrape<'_> {
    pub(super) fn gauges(&mut self, name: &str, help: &str, series: Vec<(Labels, i64)>) -> fmt::Result {
        self.family(name, help, series.into_iter().map(|(labels, value)| (labels, ConstGauge::new(value))).collect())
    }

    /// The series get `_total` after `name`.
    pub(super) fn counters(&mut self, name: &str, help: &str, series: Vec<(Labels, u64)>) -> fmt::Result {
        self.family(name, help, series.into_iter().map(|(labels, value)| (labels, ConstCounter::new(value))).collect())
    }

    pub(super) fn family<M>(&mut self, name: &str, help: &str, mut series: Vec<(Labels, M)>) -> fmt::Result
    where
        M: EncodeMetric + TypedMetric,
    {
        if series.is_empty() {
            return Ok(());
        }
        series.sort_by(|(one, _), (other, _)| one.cmp(other));
        let mut family = self.0.encode_descriptor(name, help, None, M::TYPE)?;
        series.iter().try_for_each(|(labels, metric)| metric.encode(family.encode_family(labels)?))
    }
}
