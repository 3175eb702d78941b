//! Readiness for a game with no SDK: it is Ready once its first port is bound.

use std::{fs, time::Duration};

use regatta_model::{GameServerState, SDK_PROBE_PORT, keys};

use crate::{
    changes::{Transition, is_on_offer},
    sdk::Sdk,
    server::GameServer,
};

const POLL: Duration = Duration::from_millis(200);

/// The kernel's tables of sockets, with the code of the state that a listening socket has.
const UDP_TABLES: ([&str; 2], &str) = (["/proc/net/udp", "/proc/net/udp6"], "07");
const TCP_TABLES: ([&str; 2], &str) = (["/proc/net/tcp", "/proc/net/tcp6"], "0A");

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

/// Speaks for a game that cannot.
pub struct GameWithoutSdk(pub(crate) Sdk);

impl GameWithoutSdk {
    /// The number of the first port, as the game sees it, and whether that is only for TCP.
    pub async fn port(&self, network: Network) -> Option<(u16, bool)> {
        first_port(&*self.0.loaded().await, network)
    }

    /// Makes the server Ready, unless it has been before. A sidecar that restarts in a match must not offer it again.
    pub async fn offer(&self) {
        if !has_been_offered(&*self.0.loaded().await) {
            self.0.enter(Transition::Ready);
        }
    }

    /// Makes the server Unhealthy, unless it is in use by the time that this is stored.
    pub async fn withdraw(&self, cause: &'static str) {
        if is_on_offer(&*self.0.loaded().await) {
            self.0.enter(Transition::Withdraw { cause });
        }
    }

    /// For a sidecar in the game's own network.
    pub async fn offer_when_bound(&self) {
        // The sidecar itself listens on that one.
        let port = self.port(Network::Pod).await.filter(|port| *port != (SDK_PROBE_PORT, true));
        let Some((port, is_tcp)) = port else { return };
        let (tables, state) = if is_tcp { TCP_TABLES } else { UDP_TABLES };
        while !tables.iter().any(|path| fs::read_to_string(path).is_ok_and(|table| lists(&table, port, state))) {
            tokio::time::sleep(POLL).await;
        }
        self.offer().await;
    }
}

fn has_been_offered(server: &GameServer) -> bool {
    server.status.state.is_some_and(|state| !state.is_before_ready() || state == GameServerState::RequestReady)
}

fn first_port(server: &GameServer, network: Network) -> Option<(u16, bool)> {
    let port = server.spec.ports.first()?;
    let number = port.host_port.filter(|_| network == Network::Machine).or(port.container_port)?;
    Some((number, port.protocol.as_deref() == Some("TCP")))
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
    fn the_port_depends_on_the_network() {
        let server = serde_json::from_value(json!({"spec": {"ports": [{"containerPort": 1, "hostPort": 2}]}})).unwrap();
        let ports = [Network::Pod, Network::Machine].map(|network| first_port(&server, network));
        assert_eq!(ports, [Some((1, false)), Some((2, false))]);
    }

    #[test]
    fn a_server_is_offered_only_once() {
        let offered = |state| has_been_offered(&serde_json::from_value(json!({"status": {"state": state}})).unwrap());
        assert_eq!(["Scheduled", "RequestReady", "Ready", "Allocated"].map(offered), [false, true, true, true]);
    }
}
