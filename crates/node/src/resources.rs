//! A container's requests and limits, read by Kubernetes' rules, with no I/O.

use std::collections::BTreeMap;

use k8s_openapi::{
    api::core::v1::{Container, ResourceFieldSelector},
    apimachinery::pkg::api::resource::Quantity,
};
use regatta_conventions::quantity;
use serde::{Deserialize, Serialize};

pub(crate) const CPU: &str = "cpu";
pub(crate) const MEMORY: &str = "memory";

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
    let is_known = |name: &str| [CPU, MEMORY, "ephemeral-storage"].contains(&name) || name.starts_with("hugepages-");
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
