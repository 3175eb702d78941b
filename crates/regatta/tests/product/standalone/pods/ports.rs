use regatta_api::{GameServer, GameServerState, keys};
use serde_json::json;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};

use super::Machine;
use crate::world::tell;

/// The public port is the higher number, which some releases of pasta get wrong.
pub(super) async fn forwards_both_protocols(machine: &Machine) {
    let image = machine.daemon.demo_image();
    let game =
        json!({"name": "game", "image": image, "args": ["ping", "--port=80"], "securityContext": {"runAsUser": 1000}});
    let ports = json!([{"name": "game", "containerPort": 80, "protocol": "TCPUDP"}]);
    let template = json!({"metadata": {"annotations": {keys::UDP_PROBE: "00"}}, "spec": {"containers": [game]}});
    let metadata = json!({"name": "forwarded", "annotations": {keys::READY_WHEN_BOUND: "true"}});
    let server = json!({"metadata": metadata, "spec": {"ports": ports, "template": template}});
    machine.world.post::<GameServer>("", server).await.unwrap();
    let server = machine.world.reaches("forwarded", GameServerState::Ready).await;

    for player in ["one", "two"] {
        assert_eq!(tell(&server, player).await, player);
    }
    let mut stream = TcpStream::connect(("127.0.0.1", server.status.unwrap().ports[0].port)).await.unwrap();
    stream.write_all(b"GET / HTTP/1.0\r\n\r\n").await.unwrap();
    let mut status = [0; 12];
    stream.read_exact(&mut status).await.unwrap();
    assert_eq!(&status, b"HTTP/1.0 200");
}
