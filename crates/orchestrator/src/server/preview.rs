//! The Pod that a server would get, for those who judge a template before anything runs.

use k8s_openapi::api::core::v1::Pod;
use regatta_api::{
    GameServer,
    server::{GameServerSpec, PortPolicy},
};

use super::pod;
use crate::Settings;

/// The ports that Regatta would assign have stand-in numbers. `None` if the spec makes no Pod.
pub fn preview_pod(spec: GameServerSpec) -> Option<Pod> {
    let mut server = GameServer { spec, ..Default::default() };
    for (port, number) in server.spec.ports.iter_mut().filter(|port| port.is_assigned()).zip((1..=u16::MAX).rev()) {
        port.host_port = Some(number);
        if port.policy() == PortPolicy::Passthrough {
            port.container_port = Some(number);
        }
    }
    pod::build(&server, &Settings::default()).ok()
}
