//! From a server that has run, back to the manifest that made it.

use kube::{ResourceExt, api::ObjectMeta};
use regatta_api::{
    GameServer, keys,
    server::{Port, PortPolicy, Protocol},
};

pub(crate) fn of(server: &GameServer) -> GameServer {
    // Regatta and the game wrote these, about a life that is over.
    let is_users =
        |key: &String| key == keys::DEV_ADDRESS || !(key.starts_with("agones.dev/") || key.starts_with("regatta.dev/"));
    let mut labels = server.labels().clone();
    let mut annotations = server.annotations().clone();
    labels.retain(|key, _| !key.starts_with(keys::SDK_PREFIX));
    annotations.retain(|key, _| is_users(key));

    let metadata = ObjectMeta {
        name: server.metadata.name.clone(),
        namespace: server.namespace(),
        labels: Some(labels),
        annotations: Some(annotations),
        ..Default::default()
    };
    let mut spec = server.spec.clone();
    spec.ports = rejoined(&spec.ports).into_iter().map(unassigned).collect();
    GameServer { metadata, spec, status: None }
}

/// A TCPUDP port is stored as two, which would be assigned different numbers if they were sent so.
fn rejoined(ports: &[Port]) -> Vec<Port> {
    let whole_of = |half: &Port, suffix| {
        let mut whole = half.clone();
        whole.name = Some(half.name.as_deref()?.strip_suffix(suffix).filter(|_| half.is_assigned())?.into());
        whole.protocol = Some(Protocol::TcpUdp);
        Some(whole)
    };
    let paired = |port, own, other| {
        whole_of(port, own).filter(|whole| ports.iter().any(|half| whole_of(half, other).as_ref() == Some(whole)))
    };
    let without_udp_halves = ports.iter().filter(|port| paired(port, "-udp", "-tcp").is_none());
    without_udp_halves.map(|port| paired(port, "-tcp", "-udp").unwrap_or_else(|| port.clone())).collect()
}

fn unassigned(mut port: Port) -> Port {
    if port.is_assigned() {
        port.host_port = None;
    }
    if port.policy() == PortPolicy::Passthrough {
        port.container_port = None;
    }
    port
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    #[test]
    fn only_what_the_user_wrote_is_left() {
        let metadata = json!({
            "name": "solo",
            "uid": "1",
            "finalizers": ["agones.dev/controller"],
            "labels": {"map": "dust", "agones.dev/sdk-round": "3"},
            "annotations": {"note": "kept", "regatta.dev/cause": "crashed"},
        });
        let ports = json!([
            {"name": "both-tcp", "protocol": "TCP", "containerPort": 1, "hostPort": 7001},
            {"name": "through", "portPolicy": "Passthrough", "containerPort": 7002, "hostPort": 7002},
            {"name": "own-udp", "portPolicy": "Static", "containerPort": 3, "hostPort": 33},
            {"name": "own-tcp", "portPolicy": "Static", "containerPort": 4, "hostPort": 33},
            {"name": "both-udp", "protocol": "UDP", "containerPort": 1, "hostPort": 7001},
        ]);
        let server =
            json!({"metadata": metadata, "spec": {"ports": ports, "template": {}}, "status": {"state": "Unhealthy"}});

        let manifest = json!(super::of(&serde_json::from_value(server).unwrap()));

        assert_eq!(
            manifest["metadata"],
            json!({"name": "solo", "labels": {"map": "dust"}, "annotations": {"note": "kept"}})
        );
        let both = json!({"name": "both", "protocol": "TCPUDP", "containerPort": 1});
        assert_eq!(
            manifest["spec"]["ports"],
            json!([both, {"name": "through", "portPolicy": "Passthrough"}, ports[2], ports[3]])
        );
        assert!(manifest["status"].is_null());
    }
}
