use kube::ResourceExt;
use regatta_model::{SDK_GRPC_PORT, SDK_HTTP_PORT};
use serde_json::Value;

use super::{DEFAULT_RANGE, GameServer, GameServerSpec, SafeToEvict};
use crate::keys;

impl GameServer {
    /// Fills in what a new server leaves out, its first status included.
    pub fn apply_defaults(&mut self) {
        self.annotations_mut().insert(keys::SDK_VERSION.into(), keys::AGONES_VERSION.into());
        if !self.finalizers().iter().any(|finalizer| finalizer == keys::FINALIZER) {
            self.finalizers_mut().push(keys::FINALIZER.into());
        }
        self.spec.apply_defaults();

        let state = self.state();
        let spec = &self.spec;
        let status = self.status.get_or_insert_default();
        status.state = Some(state);
        status.counters.extend(spec.counters.clone());
        status.lists.extend(spec.lists.clone());
        let players = status.players.get_or_insert_default();
        if let Some(capacity) = spec.players.as_ref().and_then(|players| players.initial_capacity) {
            players.capacity = capacity;
        }
        let eviction = status.eviction.insert(spec.eviction.clone().unwrap_or_default());
        let pod_metadata = spec.template.as_json().get("metadata").unwrap_or(&Value::Null);
        if pod_metadata["annotations"][keys::AUTOSCALER_SAFE_TO_EVICT] == "true" {
            eviction.safe = Some(SafeToEvict::Always);
        }
    }
}

impl GameServerSpec {
    /// Fills in every setting that the spec leaves out.
    pub fn apply_defaults(&mut self) {
        let containers = self.template.as_json().get("spec").and_then(|spec| spec["containers"].as_array());
        if let Some([only]) = containers.map(Vec::as_slice) {
            self.container = only["name"].as_str().map(str::to_owned);
        }

        for port in &mut self.ports {
            port.port_policy.get_or_insert_default();
            port.protocol.get_or_insert_default();
            port.range = port.range.take().filter(|range| !range.is_empty()).or(Some(DEFAULT_RANGE.into()));
            port.container = port.container.take().filter(|name| !name.is_empty()).or(self.container.clone());
        }

        let health = self.health.get_or_insert_default();
        if health.disabled != Some(true) {
            // A negative number stays, so that validation names it.
            let or_default = |value: Option<i32>, default| value.filter(|value| *value != 0).or(Some(default));
            health.period_seconds = or_default(health.period_seconds, 5);
            health.initial_delay_seconds = or_default(health.initial_delay_seconds, 5);
            health.failure_threshold = or_default(health.failure_threshold, 3);
        }

        let sdk = self.sdk_server.get_or_insert_default();
        sdk.log_level.get_or_insert_default();
        sdk.grpc_port.get_or_insert(SDK_GRPC_PORT);
        sdk.http_port.get_or_insert(SDK_HTTP_PORT);

        self.scheduling.get_or_insert_default();
        self.eviction.get_or_insert_default().safe.get_or_insert_default();
    }
}
