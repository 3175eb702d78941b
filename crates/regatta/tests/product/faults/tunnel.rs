//! A way to the SDK server of a game that has a network of its own.

use std::net::{Ipv4Addr, TcpListener as StdListener};

use tokio::{
    io::copy_bidirectional,
    net::{TcpListener, TcpSocket, TcpStream},
    task::JoinHandle,
};

use super::process::Process;

pub(super) struct Tunnel {
    /// Its end on our loopback.
    pub(super) port: u16,
    accepting: JoinHandle<()>,
}

impl Tunnel {
    /// Leads to `far_port` on the game's loopback.
    pub(super) fn to(game: Process, far_port: u16) -> Self {
        let listener = StdListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
        listener.set_nonblocking(true).unwrap();
        let port = listener.local_addr().unwrap().port();
        let listener = TcpListener::from_std(listener).unwrap();
        let accepting = tokio::spawn(async move {
            loop {
                let (near, _) = listener.accept().await.unwrap();
                tokio::spawn(relay(near, game.clone(), far_port));
            }
        });
        Self { port, accepting }
    }
}

impl Drop for Tunnel {
    fn drop(&mut self) {
        self.accepting.abort();
    }
}

/// If the game is gone, the caller sees its connection close.
async fn relay(mut near: TcpStream, game: Process, far_port: u16) -> Option<()> {
    let socket = game.in_its_network(TcpSocket::new_v4)?;
    let mut far = socket.connect((Ipv4Addr::LOCALHOST, far_port).into()).await.ok()?;
    // Or a request's body would wait 40 ms behind its head, and miss the race.
    near.set_nodelay(true).and(far.set_nodelay(true)).ok()?;
    copy_bidirectional(&mut near, &mut far).await.ok().map(drop)
}
