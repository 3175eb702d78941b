//! Real Pods of the demo game, and a player who talks to them.

use anyhow::Context;
use regatta_api::GameServer;
use regatta_bench::Bench;
use serde_json::json;
use tokio::net::UdpSocket;

const COUNTER: &str = "seats";

/// Returns once all of the servers are Ready.
pub(crate) async fn start(client: &kube::Client, image: &str, servers: usize) -> anyhow::Result<Bench> {
    let spec = json!({
        "ports": [{"containerPort": 7654}],
        "counters": {COUNTER: {}},
        "template": {"spec": {"containers": [{"name": "game", "image": image, "args": ["demo-game"]}]}},
    });
    let model = serde_json::from_value(json!({"metadata": {}, "spec": {"template": {"spec": spec}}}))?;
    let mut bench = Bench::new(client.clone(), "default", model, servers);
    bench.start().await?;
    Ok(bench)
}

pub(crate) fn seats_taken(server: &GameServer) -> i64 {
    let counter = server.status.as_ref().and_then(|status| status.counters.get(COUNTER));
    counter.map_or(0, |counter| counter.count)
}

pub(crate) struct Player(UdpSocket);

impl Player {
    pub(crate) async fn new() -> anyhow::Result<Self> {
        Ok(Self(UdpSocket::bind("0.0.0.0:0").await?))
    }

    /// Has the game take a seat through its SDK.
    pub(crate) async fn ask_for_seat(&self, server: &GameServer) -> anyhow::Result<()> {
        let status = server.status.as_ref().context("a server has no status")?;
        let port = status.ports.first().context("a server has no port")?.port;
        self.0.send_to(format!("COUNT {COUNTER} 1").as_bytes(), (status.address.as_str(), port)).await?;
        Ok(())
    }

    /// A game replies once its SDK call has returned.
    pub(crate) async fn wait_for_reply(&self) -> anyhow::Result<()> {
        self.0.recv(&mut [0; 512]).await?;
        Ok(())
    }
}
