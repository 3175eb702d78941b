//! Where an installation runs, and the words for that. Whoever has one machine knows of games and ports, and not of
//! Pods and nodes.

use regatta_api::{GameServer, GameServerState, keys};

use crate::{session::Session, summary};

/// How the orchestrator and the node agent word an obstacle, and the same for one machine.
const MACHINE_WORDS: [(&str, &str); 8] = [
    ("A Pod fits no node: ", "A game cannot start on this machine: "),
    ("belongs to Pod ", "belongs to the server "),
    ("the Pod requests", "the game requests"),
    ("The Pod requests", "The game requests"),
    ("The Pod can never fit", "The game can never fit"),
    ("other Pods leave", "other games leave"),
    ("the Pod runs without", "the game runs without"),
    ("The node is cordoned", "It is cordoned"),
];

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Platform {
    Machine,
    Cluster,
}

impl Platform {
    pub(crate) async fn of(session: &Session) -> anyhow::Result<Self> {
        Ok(if session.is_standalone().await? { Self::Machine } else { Self::Cluster })
    }

    pub(crate) fn pick<T>(self, on_machine: T, on_cluster: T) -> T {
        if self == Self::Machine { on_machine } else { on_cluster }
    }

    pub(crate) fn reword(self, message: &str) -> String {
        let words = self.pick(&MACHINE_WORDS[..], &[]);
        words.iter().fold(message.into(), |message, (of_cluster, of_machine)| message.replace(of_cluster, of_machine))
    }

    /// What a server waits for, if it has yet to turn Ready.
    pub(crate) fn awaited_by(self, server: &GameServer) -> Option<&'static str> {
        Some(match server.state() {
            state if !state.is_before_ready() || server.is_leaving() => return None,
            GameServerState::PortAllocation => "a free port",
            GameServerState::Starting => self.pick("a free port or room on this machine", "a node with room"),
            GameServerState::Scheduled if has_no_sdk(server) => "the game to bind its port",
            GameServerState::Scheduled => "the game to call the SDK's Ready",
            _ => "Regatta to start it",
        })
    }
}

pub(crate) fn has_no_sdk(server: &GameServer) -> bool {
    summary::has_option(server, keys::READY_WHEN_BOUND)
}
