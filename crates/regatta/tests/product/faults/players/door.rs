//! A player's packets to a game, at the address that Regatta gave.

use std::{
    io::ErrorKind,
    net::{Ipv4Addr, SocketAddr},
    time::Duration,
};

use tokio::{
    net::UdpSocket,
    time::{Instant, timeout_at},
};

use super::record::{Command, Reply};

const RESEND_INTERVAL: Duration = Duration::from_millis(300);

#[derive(Clone, Debug)]
pub(super) struct Door {
    pub(super) room: String,
    pub(super) address: SocketAddr,
}

impl Door {
    /// Sends the command until it is answered, or the port is dead.
    pub(super) async fn send(&self, command: &Command) -> Reply {
        let id = format!("{:x}", fastrand::u64(..));
        let packet = format!("TO {} {id} {}", self.room, text(command));
        let socket = UdpSocket::bind((Ipv4Addr::UNSPECIFIED, 0)).await.unwrap();
        // As a network does now and then.
        let mut copies = if fastrand::u8(0..10) == 0 { 2 } else { 1 };
        let mut is_dead = false;
        // Any other error is a node that cannot be reached for now.
        let is_refusal = |error: std::io::Error| error.kind() == ErrorKind::ConnectionRefused;
        while !is_dead {
            if socket.connect(self.address).await.is_ok() {
                for _ in 0..copies {
                    is_dead |= socket.send(packet.as_bytes()).await.is_err_and(is_refusal);
                }
            }
            copies = 1;
            let resend_at = Instant::now() + RESEND_INTERVAL;
            let mut buffer = [0; 1024];
            // A game's last reply may be queued behind the refusal of a later copy.
            while let Ok(received) = timeout_at(resend_at, socket.recv(&mut buffer)).await {
                match received.map(|length| self.read(&id, &String::from_utf8_lossy(&buffer[..length]))) {
                    Ok(Some(reply)) => return reply,
                    Ok(None) => {}
                    Err(error) => is_dead |= is_refusal(error),
                }
            }
        }
        Reply::Gone
    }

    /// `None` for a late reply to an earlier user of our port.
    fn read(&self, id: &str, reply: &str) -> Option<Reply> {
        let (server, reply) = reply.strip_prefix(id)?.trim().split_once(' ')?;
        Some(match reply {
            _ if server != self.room => Reply::Gone,
            _ if reply.starts_with("heard:") => Reply::Yes,
            _ if reply.ends_with("(try again)") => Reply::Unavailable,
            _ => Reply::No,
        })
    }
}

fn text(command: &Command) -> String {
    match command {
        Command::Join(ticket) => format!("JOIN {ticket}"),
        Command::Drop(player) => format!("DROP {player}"),
        Command::Leave(player) => format!("LEAVE {player}"),
        Command::Shutdown => "EXIT".into(),
        Command::Ready => "READY".into(),
    }
}

#[cfg(test)]
mod tests {
    use regatta_api::{GameServer, GameServerState};
    use regatta_model::keys;
    use serde_json::json;

    use crate::{
        daemon::Daemon,
        world::{assert_answers, tell},
    };

    #[tokio::test]
    async fn the_game_runs_a_packet_once_and_only_its_own_and_outlives_a_refused_close() {
        let (_daemon, world) = Daemon::started(&[]).await;
        let spec = world.demo_spec(json!({"lists": {"players": {"capacity": 2}}}));
        let metadata = json!({"name": "solo", "annotations": {keys::SEATS: "players"}});
        world.post::<GameServer>("", json!({"metadata": metadata, "spec": spec})).await.unwrap();
        let room = world.reaches("solo", GameServerState::Ready).await;
        tell(&room, "ALLOCATE; ADD players bot").await;

        assert!(tell(&room, "EXIT").await.starts_with("solo was refused"));
        assert_answers(&room).await;
        assert_eq!(tell(&room, "TO other 1 LEAVE bot").await, "1 solo is another server");
        for _ in 0..2 {
            assert_eq!(tell(&room, "TO solo 1 LEAVE bot").await, "1 solo heard: LEAVE bot");
        }
        assert!(tell(&room, "TO solo 2 LEAVE bot").await.starts_with("2 solo was refused"));
        assert_eq!(tell(&room, "EXIT").await, "solo heard: EXIT");
    }
}
