//! The part that each container plays in its Pod.

use k8s_openapi::api::core::v1::{Container, PodSpec};
use regatta_model::keys;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) enum Role {
    /// Must succeed before the next starts.
    Init,
    /// Starts among the init containers, and runs until the main ones have ended.
    #[serde(rename = "Companion")] // The name in stored launch files.
    Sidecar,
    #[default]
    Main,
}

/// The containers that run, in their starting order. The SDK's sidecar is not among them.
pub(crate) fn containers(spec: &PodSpec) -> impl Iterator<Item = (Role, &Container)> {
    let init = spec.init_containers.iter().flatten().filter(|init| !is_sdk(init));
    let init = init
        .map(|init| (if init.restart_policy.as_deref() == Some("Always") { Role::Sidecar } else { Role::Init }, init));
    init.chain(spec.containers.iter().map(|main| (Role::Main, main)))
}

pub(crate) fn is_sdk(init_container: &Container) -> bool {
    init_container.name == keys::SIDECAR_CONTAINER
}

pub(crate) fn has_sdk(spec: &PodSpec) -> bool {
    spec.init_containers.iter().flatten().any(is_sdk)
}
