//! A player's client, measuring its distance to a ping service.

use std::time::Duration;

use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpStream, UdpSocket},
    time::timeout,
};

/// The body of a reply with the status 200.
pub(crate) async fn http_ping(address: &str) -> Option<String> {
    let mut stream = TcpStream::connect(address).await.ok()?;
    let mut reply = String::new();
    stream.write_all(b"GET /any/path HTTP/1.1\r\nHost: ping\r\nConnection: close\r\n\r\n").await.ok()?;
    stream.read_to_string(&mut reply).await.ok()?;
    Some(reply.strip_prefix("HTTP/1.1 200")?.split_once("\r\n\r\n")?.1.into())
}

pub(crate) async fn udp_ping(address: &str, packet: &[u8]) -> Option<Vec<u8>> {
    let socket = UdpSocket::bind("0.0.0.0:0").await.unwrap();
    let mut echo = [0; 2048];
    socket.send_to(packet, address).await.ok()?;
    let length = timeout(Duration::from_secs(10), socket.recv(&mut echo)).await.ok()?.ok()?;
    Some(echo[..length].into())
}
