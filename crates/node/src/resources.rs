//! A container's requests and limits, read by Kubernetes' rules, with no I/O.

use std::collections::BTreeMap;

use k8s_openapi::{
    api::core::v1::{Container, PodSpec, ResourceFieldSelector},
    apimachinery::pkg::api::resource::Quantity,
};
use regatta_conventions::quantity;
use serde::{Deserialize, Serialize};

use crate::roles::{self, Role};

pub(crate) const CPU: &str = "cpu";
pub(crate) const MEMORY: &str = "memory";
const STORAGE: &str = "ephemeral-storage";

/// The most that a container may use.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Limits {
    pub(crate) memory_bytes: Option<u64>,
    pub(crate) cpu_millis: Option<u64>,
}

impl Limits {
    pub(crate) fn of(container: &Container) -> Self {
        Self { memory_bytes: limit(container, MEMORY), cpu_millis: limit(container, CPU) }
    }

    pub(crate) fn get(self, resource: &str) -> Option<u64> {
        match resource {
            CPU => self.cpu_millis,
            MEMORY => self.memory_bytes,
            _ => None,
        }
    }
}

/// The value of a `resourceFieldRef` to `container`. The machine's `capacity` stands in for a missing limit.
pub(crate) fn resource_field(
    container: &Container,
    selector: &ResourceFieldSelector,
    capacity: Limits,
) -> Result<String, String> {
    let field = &selector.resource;
    let is_known = |name: &str| [CPU, MEMORY, STORAGE].contains(&name) || name.starts_with("hugepages-");
    let (resource, value) = match field.split_once('.').filter(|(_, resource)| is_known(resource)) {
        Some(("requests", resource)) => (resource, request(container, resource)),
        Some(("limits", resource)) => {
            let limit = limit(container, resource).or(capacity.get(resource));
            (
                resource,
                limit.ok_or_else(|| format!("resourceFieldRef names {field}, which the container does not set"))?,
            )
        }
        _ => return Err(format!("resourceFieldRef names {field:?}, which is not a field such as limits.memory")),
    };
    // Clients write a divisor that is not set as 0.
    let divisor = selector.divisor.as_ref().map(|divisor| divisor.0.as_str()).filter(|divisor| *divisor != "0");
    let divisor = divisor.unwrap_or("1");
    match amount(resource, divisor) {
        Some(divisor @ 1..) => Ok(value.div_ceil(divisor).to_string()),
        _ => Err(format!("the divisor {divisor:?} of resourceFieldRef {field} is not a positive quantity")),
    }
}

/// The most that the Pod's containers request at any one time. The SDK's sidecar is not run, so it is not counted.
pub(crate) fn pod_request(spec: &PodSpec, resource: &str) -> u64 {
    let (mut running, mut peak) = (0_u64, 0);
    for (role, container) in roles::containers(spec) {
        let with_this = running.saturating_add(request(container, resource));
        peak = peak.max(with_this);
        if role != Role::Init {
            running = with_this;
        }
    }
    peak
}

/// The first resource that the Pod requests and only a device plugin or huge pages could give, such as a GPU.
pub(crate) fn extended_resource(spec: &PodSpec) -> Option<&str> {
    roles::containers(spec).find_map(|(_, container)| {
        let names = [requests(container), limits(container)].into_iter().flatten().flat_map(BTreeMap::keys);
        names.map(String::as_str).find(|name| ![CPU, MEMORY, STORAGE].contains(name) && request(container, name) > 0)
    })
}

/// An amount of CPU or memory as a manifest would give it. Much memory is rounded down to mebibytes.
pub(crate) fn display(resource: &str, amount: u64) -> String {
    let (size, suffix) = match (resource, amount) {
        (_, 0) => (1, ""),
        (CPU, _) if amount.is_multiple_of(1000) => (1000, ""),
        (CPU, _) => (1, "m"),
        _ if amount.is_multiple_of(1 << 30) => (1 << 30, "Gi"),
        _ if amount.is_multiple_of(1 << 20) || amount >= 10 << 20 => (1 << 20, "Mi"),
        _ => (1, ""),
    };
    format!("{}{suffix}", amount / size)
}

/// A limit of zero is none.
fn limit(container: &Container, resource: &str) -> Option<u64> {
    let limit = limits(container)?.get(resource)?;
    amount(resource, &limit.0).filter(|amount| *amount > 0)
}

/// A limit stands in for a missing request.
fn request(container: &Container, resource: &str) -> u64 {
    let request = [requests(container), limits(container)].into_iter().flatten().find_map(|list| list.get(resource));
    request.and_then(|request| amount(resource, &request.0)).unwrap_or(0)
}

fn limits(container: &Container) -> Option<&BTreeMap<String, Quantity>> {
    container.resources.as_ref()?.limits.as_ref()
}

fn requests(container: &Container) -> Option<&BTreeMap<String, Quantity>> {
    container.resources.as_ref()?.requests.as_ref()
}

/// CPU counts in thousandths of a core and all else in whole units, rounded up.
fn amount(resource: &str, quantity: &str) -> Option<u64> {
    let nanos = u128::try_from(quantity::nanos(quantity)?).ok()?;
    let unit = if resource == CPU { 1_000_000 } else { 1_000_000_000 };
    Some(u64::try_from(nanos.div_ceil(unit)).unwrap_or(u64::MAX))
}

#[cfg(test)]
mod tests {
    use regatta_model::keys;
    use serde_json::{Value, from_value, json};

    use super::*;

    fn container(resources: Value) -> Container {
        from_value(json!({"name": "game", "resources": resources})).unwrap()
    }

    #[test]
    fn limits_round_up_and_zero_is_none() {
        let of = |cpu, memory| Limits::of(&container(json!({"limits": {"cpu": cpu, "memory": memory}})));
        assert_eq!(of("0.0001", "64Mi"), Limits { memory_bytes: Some(64 << 20), cpu_millis: Some(1) });
        assert_eq!(of("0", "0"), Limits::default());
    }

    #[test]
    fn a_resource_field_is_divided_and_rounded_up() {
        let game = container(json!({"requests": {"cpu": "250m"}, "limits": {"memory": "1500Ki"}}));
        let machine = Limits { memory_bytes: Some(1 << 30), cpu_millis: Some(8000) };
        let field = |resource: &str, divisor: Option<&str>| {
            resource_field(&game, &from_value(json!({"resource": resource, "divisor": divisor})).unwrap(), machine)
        };
        for (resource, divisor, expected) in [
            ("requests.cpu", None, "1"),
            ("requests.cpu", Some("1m"), "250"),
            ("limits.cpu", Some("0"), "8"),
            ("limits.memory", Some("1Mi"), "2"),
            ("requests.memory", None, "1536000"),
            ("requests.ephemeral-storage", None, "0"),
        ] {
            assert_eq!(field(resource, divisor).as_deref(), Ok(expected), "{resource} by {divisor:?}");
        }
        assert!(field("limits.gpu", None).unwrap_err().contains("\"limits.gpu\""));
        assert!(field("limits.cpu", Some("-1")).unwrap_err().contains("divisor"));
    }

    #[test]
    fn an_init_container_counts_beside_the_sidecars_before_it() {
        let init = |name, cpu| json!({"name": name, "resources": {"limits": {"cpu": cpu}}});
        let sidecar =
            |name, cpu| json!({"name": name, "restartPolicy": "Always", "resources": {"requests": {"cpu": cpu}}});
        let request = |init_containers: Value| {
            let spec = json!({"initContainers": init_containers, "containers": [init("a", "1"), init("b", "1")]});
            pod_request(&from_value(spec).unwrap(), CPU)
        };
        assert_eq!(request(json!([init("setup", "1"), sidecar(keys::SIDECAR_CONTAINER, "9")])), 2000);
        assert_eq!(request(json!([init("setup", "1"), sidecar("logs", "1")])), 3000);
        assert_eq!(request(json!([init("setup", "4"), sidecar("logs", "1")])), 4000);
        assert_eq!(request(json!([sidecar("logs", "1"), init("setup", "4")])), 5000);
    }
}
