//! `--demo`: does through the API what a studio, a matchmaker and a player would.

use std::{
    net::{IpAddr, Ipv4Addr, Ipv6Addr},
    time::{Duration, Instant},
};

use anyhow::Context;
use kube::{
    Api,
    api::{ListParams, Patch, PatchParams, PostParams},
};
use regatta_api::{
    Fleet, GameServer, GameServerAllocation,
    allocation::{AllocationState, GameServerAllocationStatus},
    keys,
};
use serde_json::json;
use tokio::{
    net::UdpSocket,
    time::{sleep, timeout},
};

use crate::{demo_game, say};

pub(super) const FLEET: &str = "demo";
const NAMESPACE: &str = "default";
const REPLICAS: i32 = 3;
const STEP_TIMEOUT: Duration = Duration::from_secs(30);

/// Plays one match to its end, so that Ctrl-C has none to wait for.
pub(super) async fn show(client: kube::Client) -> anyhow::Result<()> {
    let replicas = ensure_fleet(&client).await?;
    say(&format!("\nFleet {FLEET:?} keeps {replicas} servers of the demo game."));

    let (server, took) = timeout(STEP_TIMEOUT, allocate(Api::namespaced(client.clone(), NAMESPACE)))
        .await
        .context("no server turned Ready; `regatta doctor` says why")??;
    let port = server.ports.first().context("the server has no port")?.port;
    let game = regatta_ctl::endpoint(&server.address, &server.ports);
    say(&format!("Allocated {} at {game} in {took:.1?}.", server.game_server_name));

    let socket = connect(&server.address, port).await?;
    let reply = timeout(STEP_TIMEOUT, greet(&socket)).await.context("the game did not answer")??;
    say(&format!("Sent \"hello\" over UDP, and the game replied: {reply}"));

    socket.send(b"EXIT").await?;
    let over = until_over(Api::namespaced(client, NAMESPACE), &server.game_server_name);
    timeout(STEP_TIMEOUT, over).await.context("the game did not end its match")??;
    say("Sent \"EXIT\", which ends the match. The Fleet replaces its server.");
    Ok(())
}

async fn ensure_fleet(client: &kube::Client) -> anyhow::Result<i32> {
    let fleets = Api::<Fleet>::namespaced(client.clone(), NAMESPACE);
    let Some(fleet) = fleets.get_opt(FLEET).await? else {
        let game = json!({"name": "game", "image": demo_game::IMAGE});
        let port = json!({"name": "default", "containerPort": demo_game::DEFAULT_PORT});
        let server = json!({"ports": [port], "template": {"spec": {"containers": [game]}}});
        let fleet = json!({"metadata": {"name": FLEET}, "spec": {"replicas": REPLICAS, "template": {"spec": server}}});
        fleets.create(&PostParams::default(), &serde_json::from_value(fleet)?).await?;
        return Ok(REPLICAS);
    };
    // The matches of earlier runs may still hold every server.
    let of_fleet = ListParams::default().labels(&format!("{}={FLEET}", keys::FLEET));
    let servers = Api::<GameServer>::namespaced(client.clone(), NAMESPACE).list(&of_fleet).await?;
    let in_use = i32::try_from(servers.iter().filter(|server| server.state().is_in_use()).count())?;
    let replicas = fleet.spec.replicas.unwrap_or(0).max(in_use + 1).max(REPLICAS);
    let wanted =
        json!({"metadata": {"annotations": {keys::DELETE_WHEN_DRAINED: null}}, "spec": {"replicas": replicas}});
    fleets.patch(FLEET, &PatchParams::default(), &Patch::Merge(wanted)).await?;
    Ok(replicas)
}

/// Asks until a server is Ready, and times the request that gets it.
async fn allocate(allocations: Api<GameServerAllocation>) -> anyhow::Result<(GameServerAllocationStatus, Duration)> {
    let request = json!({"metadata": {}, "spec": {"selectors": [{"matchLabels": {keys::FLEET: FLEET}}]}});
    let request = serde_json::from_value(request)?;
    loop {
        let asked_at = Instant::now();
        match allocations.create(&PostParams::default(), &request).await?.status {
            Some(status) if status.state == AllocationState::Allocated => return Ok((status, asked_at.elapsed())),
            _ => sleep(Duration::from_millis(100)).await,
        }
    }
}

async fn until_over(servers: Api<GameServer>, name: &str) -> anyhow::Result<()> {
    while servers.get_opt(name).await?.is_some_and(|server| server.state().is_in_use()) {
        sleep(Duration::from_millis(20)).await;
    }
    Ok(())
}

/// Over loopback, since a machine behind NAT cannot reach its own public address.
async fn connect(address: &str, port: u16) -> anyhow::Result<UdpSocket> {
    let local = match address.parse::<IpAddr>() {
        Ok(ip) if ip.is_loopback() => ip,
        Ok(IpAddr::V6(_)) => Ipv6Addr::LOCALHOST.into(),
        Ok(IpAddr::V4(_)) | Err(_) => Ipv4Addr::LOCALHOST.into(),
    };
    let socket = UdpSocket::bind((local, 0)).await?;
    socket.connect((local, port)).await?;
    Ok(socket)
}

async fn greet(socket: &UdpSocket) -> anyhow::Result<String> {
    socket.send(b"hello").await?;
    let mut reply = [0; 512];
    let length = socket.recv(&mut reply).await?;
    Ok(String::from_utf8_lossy(&reply[..length]).trim().to_owned())
}
