//! Readiness for a game with no SDK: it is Ready once its first port is bound.

use std::{fs, time::Duration};

use regatta_model::{GameServerState, SDK_PROBE_PORT, keys};

use crate::{changes::Transition, sdk::Sdk, server::GameServer};

const POLL: Duration = Duration::from_millis(200);

/// The kernel's tables of sockets, each with the code of the state that a listening socket has.
const TABLES: [(&str, &str); 4] =
    [("/proc/net/udp", "07"), ("/proc/net/udp6", "07"), ("/proc/net/tcp", "0A"), ("/proc/net/tcp6", "0A")];

type Tables = &'static [(&'static str, &'static str)];

/// The network that a game and its sidecar are in.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Network {
    /// The Pod's own, where the game listens on `containerPort`.
    Pod,
    /// The machine's, where it listens on the public port.
    Machine,
}

pub(crate) fn is_requested(server: &GameServer) -> bool {
    server.metadata.annotations.get(keys::READY_WHEN_BOUND).is_some_and(|value| value == "true")
}

pub(crate) async fn ready_when_bound(sdk: &Sdk, network: Network) {
    loop {
        let server = sdk.loaded().await;
        // A sidecar that restarts in a match must not offer the server again.
        let Some((port, tables)) = awaited_port(&server, network) else { return };
        let is_bound =
            |&(path, state): &(&str, &str)| fs::read_to_string(path).is_ok_and(|table| lists(&table, port, state));
        if tables.iter().any(is_bound) {
            return sdk.enter(Transition::Ready);
        }
        tokio::time::sleep(POLL).await;
    }
}

fn awaited_port(server: &GameServer, network: Network) -> Option<(u16, Tables)> {
    let has_asked = |state: GameServerState| !state.is_before_ready() || state == GameServerState::RequestReady;
    let port = server.spec.ports.first().filter(|_| !server.status.state.is_some_and(has_asked))?;
    let (udp, tcp) = TABLES.split_at(2);
    match (network, port.protocol.as_deref()) {
        // Nothing is forwarded there, so either protocol reaches the game.
        (Network::Machine, _) => Some((port.host_port.or(port.container_port)?, &TABLES)),
        // The sidecar itself listens on that one.
        (Network::Pod, Some("TCP")) => Some((port.container_port.filter(|port| *port != SDK_PROBE_PORT)?, tcp)),
        (Network::Pod, _) => Some((port.container_port?, udp)),
    }
}

fn lists(table: &str, port: u16, state: &str) -> bool {
    let ending = format!(":{port:04X}");
    table.lines().any(|row| {
        let mut columns = row.split_ascii_whitespace();
        columns.nth(1).is_some_and(|local| local.ends_with(&ending)) && columns.nth(1) == Some(state)
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_a_socket_that_listens_on_the_port_counts() {
        let table =
            "sl local_address rem_address st\n0: 00000000:1B58 00000000:0000 0A\n1: 0100007F:1B59 0100007F:1B5A 01";
        assert_eq!([7000, 7001, 7002].map(|port| lists(table, port, "0A")), [true, false, false]);
    }

    #[test]
    fn the_port_depends_on_the_network_and_is_awaited_only_before_ready() {
        let awaited = |state: &str, network| {
            let server = json!({"spec": {"ports": [{"containerPort": 1, "hostPort": 2}]}, "status": {"state": state}});
            awaited_port(&serde_json::from_value(server).unwrap(), network).map(|(port, tables)| (port, tables.len()))
        };
        assert_eq!(
            [Network::Pod, Network::Machine].map(|network| awaited("Scheduled", network)),
            [Some((1, 2)), Some((2, 4))]
        );
        assert_eq!(["RequestReady", "Ready", "Allocated"].map(|state| awaited(state, Network::Pod)), [None; 3]);
    }
}
