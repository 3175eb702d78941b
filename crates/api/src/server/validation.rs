//! The rules that a schema cannot state. Clients compare the order and wording of these errors.

use std::net::IpAddr;

use k8s_openapi::{
    api::core::v1::{PodSpec, ResourceRequirements},
    apimachinery::pkg::api::resource::Quantity,
};
use kube::core::ObjectMeta;
use regatta_conventions::quantity;
use serde::Deserialize;

use super::{GameServer, GameServerSpec, Port, PortPolicy};
use crate::{
    FieldError,
    field::{Errors, NEGATIVE},
    keys,
};

impl GameServer {
    /// Checks a new server, after [`GameServer::apply_defaults`].
    pub fn validate(&self) -> Vec<FieldError> {
        Errors::collect(|errors| {
            errors.check_name(self.metadata.name.as_deref());
            match self.dev_address() {
                Some(address) => self.spec.check_for_dev_address(address, errors),
                None => self.spec.check("spec", errors),
            }
        })
    }
}

impl GameServerSpec {
    pub(crate) fn check(&self, path: &str, errors: &mut Errors) {
        let pod = match self.template.parse_at(&format!("{path}.template.")) {
            Ok(template) => template.spec.unwrap_or_default(),
            Err(error) => return errors.push(error),
        };
        let game = self.container.as_deref().unwrap_or_default();
        if game.is_empty() && pod.containers.len() > 1 {
            let detail = "Container is required when using multiple containers in the pod template";
            errors.required(format!("{path}.container"), detail);
        }
        if !pod.containers.iter().any(|container| container.name == game) {
            errors.invalid(format!("{path}.container"), game, format!("Could not find a container named {game}"));
        }

        for (index, port) in self.ports.iter().enumerate() {
            let path = format!("{path}.ports[{index}]");
            port.check_numbers(&path, errors);
            if let Some(name) = port.container.as_deref().filter(|name| !game.is_empty() && !can_listen(&pod, name)) {
                let detail = "Container must be empty or the name of a container in the pod template";
                errors.invalid(format!("{path}.container"), name, detail);
            }
        }

        let init_containers = pod.init_containers.as_deref().unwrap_or_default();
        for (field, containers) in [("initContainers", init_containers), ("containers", &pod.containers)] {
            for (index, container) in containers.iter().enumerate() {
                if let Some(resources) = &container.resources {
                    check_resources(resources, &format!("{path}.template.spec.{field}[{index}].resources"), errors);
                }
            }
        }
        self.check_pod_metadata(path, errors);
    }

    fn check_for_dev_address(&self, address: &str, errors: &mut Errors) {
        if address.parse::<IpAddr>().is_err() {
            let field = format!("metadata.annotations.{}", keys::DEV_ADDRESS);
            errors.invalid(field, address, "must be a valid IP address");
        }
        for (index, port) in self.ports.iter().enumerate() {
            if port.host_port.is_none() {
                errors.required(format!("spec.ports[{index}].hostPort"), keys::DEV_ADDRESS);
            }
            if port.policy() != PortPolicy::Static {
                errors.required(format!("spec.ports[{index}].portPolicy"), "PortPolicy must be Static");
            }
        }
        self.check_pod_metadata("spec", errors);
    }

    fn check_pod_metadata(&self, path: &str, errors: &mut Errors) {
        if let Some(Ok(metadata)) = self.template.as_json().get("metadata").map(ObjectMeta::deserialize) {
            let path = format!("{path}.template.metadata");
            errors.check_metadata(&path, metadata.labels.as_ref(), metadata.annotations.as_ref());
        }
    }
}

impl Port {
    fn check_numbers(&self, path: &str, errors: &mut Errors) {
        let broken_rule = match (self.policy(), self.container_port) {
            (PortPolicy::Dynamic | PortPolicy::Static, None) => {
                Some("ContainerPort must be defined for Dynamic and Static PortPolicies")
            }
            (PortPolicy::Passthrough, Some(_)) => Some("ContainerPort cannot be specified with Passthrough PortPolicy"),
            _ => None,
        };
        if let Some(detail) = broken_rule {
            errors.required(format!("{path}.containerPort"), detail);
        }
        if self.is_assigned() && self.host_port.is_some() {
            let detail = "HostPort cannot be specified with a Dynamic or Passthrough PortPolicy";
            errors.push(FieldError::forbidden(format!("{path}.hostPort"), detail));
        }
    }
}

/// Whether the Pod has a container of this name that runs beside the game.
fn can_listen(pod: &PodSpec, name: &str) -> bool {
    let sidecars = pod.init_containers.iter().flatten().filter(|init| init.restart_policy.as_deref() == Some("Always"));
    pod.containers.iter().chain(sidecars).any(|container| container.name == name)
}

fn check_resources(resources: &ResourceRequirements, path: &str, errors: &mut Errors) {
    for (name, limit) in resources.limits.iter().flatten() {
        check_quantity(limit, format!("{path}.limits[{name}]"), errors);
    }
    for (name, request) in resources.requests.iter().flatten() {
        check_quantity(request, format!("{path}.requests[{name}]"), errors);
        let Some(Quantity(limit)) = resources.limits.as_ref().and_then(|limits| limits.get(name)) else { continue };
        if quantity::nanos(&request.0).zip(quantity::nanos(limit)).is_some_and(|(request, limit)| request > limit) {
            let detail = format!("must be less than or equal to {name} limit of {limit}");
            errors.invalid(format!("{path}.requests"), request, detail);
        }
    }
}

fn check_quantity(amount: &Quantity, field: String, errors: &mut Errors) {
    match quantity::nanos(&amount.0) {
        None => errors.invalid(field, amount, "must be a quantity, such as 500m or 2Gi"),
        Some(..0) => errors.invalid(field, amount, NEGATIVE),
        Some(_) => {}
    }
}
