//! Forwards a UDP port of the machine's loopback into the Pod's network.
//!
//! pasta forwards every other port. On loopback, its releases before 2024 lose the game's replies whenever the public
//! port is the higher number, and open the port on every address.

use std::{
    collections::HashMap,
    fs::File,
    io,
    net::{self, IpAddr, Ipv4Addr, SocketAddr},
    sync::Arc,
};

use tokio::{net::UdpSocket, task::AbortHandle, time::Instant};
use tracing::warn;

use super::netns;
use crate::launch::POD_ADDRESS;

/// Each has a socket. Beyond this, the one that has been silent for longest makes way.
const MAX_PLAYERS: usize = 256;
const MAX_PACKET_BYTES: usize = 65_535;

struct Player {
    /// Stands for the player within the Pod.
    socket: Arc<UdpSocket>,
    heard_at: Instant,
    replies: AbortHandle,
}

/// Opens the public port, and serves it for as long as the supervisor runs.
pub(super) fn start(public: SocketAddr, container_port: u16, namespace: File) -> io::Result<()> {
    let public = Arc::new(into_async(net::UdpSocket::bind(public)?)?);
    tokio::spawn(async move {
        let mut relay = Relay { public, container_port, namespace, players: HashMap::new() };
        loop {
            if let Err(error) = relay.forward_one().await {
                warn!("a player's packet is lost: {error}");
            }
        }
    });
    Ok(())
}

struct Relay {
    public: Arc<UdpSocket>,
    container_port: u16,
    namespace: File,
    players: HashMap<SocketAddr, Player>,
}

impl Relay {
    async fn forward_one(&mut self) -> io::Result<()> {
        let (packet, address) = receive(&self.public).await?;
        let mut player = match self.players.remove(&address) {
            Some(known) => known,
            None => self.admit(address)?,
        };
        player.heard_at = Instant::now();
        let sent = player.socket.send_to(&packet, (POD_ADDRESS, self.container_port)).await;
        self.players.insert(address, player);
        sent.map(drop)
    }

    fn admit(&mut self, address: SocketAddr) -> io::Result<Player> {
        if self.players.len() >= MAX_PLAYERS {
            let quietest = self.players.iter().min_by_key(|(_, player)| player.heard_at).map(|(address, _)| *address);
            quietest.and_then(|quietest| self.players.remove(&quietest)).inspect(|player| player.replies.abort());
        }
        // The game sees the player's own address, unless the Pod uses that itself.
        let loopback = IpAddr::from(Ipv4Addr::LOCALHOST);
        let own = Some(address).filter(|own| own.is_ipv4() && own.port() != self.container_port);
        let choices = Vec::from_iter(own.into_iter().chain([SocketAddr::new(loopback, 0)]));
        let socket = Arc::new(into_async(netns::within(&self.namespace, || net::UdpSocket::bind(&choices[..]))?)?);

        let from_game = socket.clone();
        let public = self.public.clone();
        let replies = tokio::spawn(async move {
            while let Ok((packet, _)) = receive(&from_game).await {
                // As on any network, a packet for a player who has gone is lost.
                _ = public.send_to(&packet, address).await;
            }
        });
        Ok(Player { socket, heard_at: Instant::now(), replies: replies.abort_handle() })
    }
}

async fn receive(socket: &UdpSocket) -> io::Result<(Vec<u8>, SocketAddr)> {
    // Only the pages that a packet fills take memory.
    let mut packet = Vec::with_capacity(MAX_PACKET_BYTES);
    let (_, sender) = socket.recv_buf_from(&mut packet).await?;
    Ok((packet, sender))
}

pub(super) fn into_async(socket: net::UdpSocket) -> io::Result<UdpSocket> {
    socket.set_nonblocking(true)?;
    UdpSocket::from_std(socket)
}
