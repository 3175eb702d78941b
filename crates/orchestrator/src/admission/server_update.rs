//! A write to the spec of a server that exists, as when its manifest is applied again.

use regatta_api::{
    GameServer, GameServerState, GameServerTemplate,
    server::{GameServerSpec, Port, PortPolicy},
};

use crate::server::split_protocols;

const NOT_CHANGED: &str = "the running game is not changed, since a GameServer's spec is read only at its start; \
    delete the server and create it again, or use a Fleet, which rolls changes out";

/// Gives back the defaults and the assigned ports. A manifest has neither, and its list replaces the stored one.
pub(super) fn restore(spec: &mut GameServerSpec, stored: &GameServerSpec) {
    spec.apply_defaults();
    let are_split = split_protocols(&stored.ports) == stored.ports;
    if are_split {
        spec.ports = split_protocols(&spec.ports);
    }
    let mut unclaimed: Vec<_> = stored.ports.iter().collect();
    for port in spec.ports.iter_mut().filter(|port| port.is_assigned() && port.host_port.is_none()) {
        let is_same = |old: &&Port| {
            (&old.name, old.policy(), old.protocol, &old.range)
                == (&port.name, port.policy(), port.protocol, &port.range)
        };
        let Some(old) = unclaimed.iter().position(is_same).map(|place| unclaimed.remove(place)) else { continue };
        port.host_port = old.host_port;
        if port.policy() == PortPolicy::Passthrough {
            port.container_port = port.container_port.or(old.container_port);
        }
    }
}

/// For a change that comes too late to reach the Pod.
pub(super) fn warning(spec: &GameServerSpec, stored: &GameServer) -> Option<String> {
    let template = |spec: &GameServerSpec| {
        let mut template = GameServerTemplate::default();
        template.spec = spec.clone();
        template
    };
    let may_have_started = stored.state() != GameServerState::PortAllocation;
    (may_have_started && !template(spec).is_equivalent(&template(&stored.spec))).then(|| NOT_CHANGED.into())
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::fixtures::server;

    fn restored(sent: Value, stored: Value) -> Vec<(Option<String>, Option<u16>, Option<u16>)> {
        let [mut sent, mut stored] = [sent, stored].map(|ports| server(json!({"spec": {"ports": ports}})).spec);
        stored.apply_defaults();
        restore(&mut sent, &stored);
        sent.ports.into_iter().map(|port| (port.name, port.container_port, port.host_port)).collect()
    }

    #[test]
    fn each_port_gets_its_own_number_back() {
        let sent = json!([
            {"containerPort": 1},
            {"containerPort": 2},
            {"name": "both", "portPolicy": "Passthrough", "protocol": "TCPUDP"},
            {"name": "new", "containerPort": 3},
        ]);
        let half = |name, protocol| json!({"name": name, "portPolicy": "Passthrough", "protocol": protocol, "containerPort": 7002, "hostPort": 7002});
        let stored = json!([
            {"containerPort": 1, "hostPort": 7000},
            {"containerPort": 2, "hostPort": 7001},
            half("both-tcp", "TCP"),
            half("both-udp", "UDP"),
        ]);
        let expected = [
            (None, Some(1), Some(7000)),
            (None, Some(2), Some(7001)),
            (Some("both-tcp".into()), Some(7002), Some(7002)),
            (Some("new".into()), Some(3), None),
            (Some("both-udp".into()), Some(7002), Some(7002)),
        ];
        assert_eq!(restored(sent, stored), expected);
    }

    #[test]
    fn a_number_that_the_controller_moves_stays_moved() {
        let ports = |number| json!([{"protocol": "TCPUDP", "containerPort": 1, "hostPort": number}]);
        assert_eq!(restored(ports(7001), ports(7000)), [(None, Some(1), Some(7001))]);
    }

    #[test]
    fn only_a_change_of_meaning_after_the_start_draws_the_warning() {
        let warns = |state, spec| {
            let stored = server(json!({"status": {"state": state}}));
            warning(&server(json!({"spec": spec})).spec, &stored).is_some()
        };
        assert!(warns("Allocated", json!({"health": {"periodSeconds": 9}})));
        assert!(!warns("Allocated", json!({"health": {"disabled": false}})));
        assert!(!warns("PortAllocation", json!({"health": {"periodSeconds": 9}})));
    }
}
