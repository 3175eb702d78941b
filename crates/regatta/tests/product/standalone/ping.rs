use std::process::Stdio;

use regatta_apiserver::wait::until;
use tokio::{
    io::{AsyncBufReadExt, BufReader},
    net::UdpSocket,
    process::Command,
};

use crate::{
    daemon::BINARY,
    player::{http_ping, udp_ping},
};

#[tokio::test]
async fn it_listens_on_every_address_even_in_a_pod() {
    let mut ping = Command::new(BINARY);
    ping.args(["ping", "--port=0"]).env("POD_IP", "127.0.0.2").stdout(Stdio::piped()).kill_on_drop(true);
    let mut ping = ping.spawn().unwrap();
    let line = BufReader::new(ping.stdout.take().unwrap()).lines().next_line().await.unwrap().unwrap();
    let port = |scheme| line.split(' ').find(|word| word.starts_with(scheme)).unwrap().rsplit(':').next().unwrap();

    assert_eq!(http_ping(&format!("127.0.0.1:{}", port("http"))).await.unwrap(), "ok");
    assert_eq!(udp_ping(&format!("127.0.0.1:{}", port("udp")), b"a").await.unwrap(), b"a");
    if UdpSocket::bind("[::1]:0").await.is_ok() {
        assert_eq!(http_ping(&format!("[::1]:{}", port("http"))).await.unwrap(), "ok");
    }
}

#[tokio::test]
async fn it_answers_http_and_echoes_udp_up_to_each_sources_rate() {
    let flags = ["ping", "--address=127.0.0.1", "--port=0", "--http-response=eu-west", "--udp-rate-limit=2"];
    let mut ping = Command::new(BINARY).args(flags).stdout(Stdio::piped()).kill_on_drop(true).spawn().unwrap();
    let line = BufReader::new(ping.stdout.take().unwrap()).lines().next_line().await.unwrap().unwrap();
    let address = |scheme| line.split(' ').find_map(|word| word.strip_prefix(scheme)).unwrap();
    let http = address("http://");
    let udp = address("udp://");

    assert_eq!(http_ping(http).await.unwrap(), "eu-west");
    assert_eq!(udp_ping(udp, b"a\0b\0\0").await.unwrap(), b"a\0b");
    assert_eq!(udp_ping(udp, &[7; 1400]).await.unwrap(), [7; 1024]);

    let flooder = UdpSocket::bind("127.0.0.1:0").await.unwrap();
    for _ in 0..50 {
        flooder.send_to(b"flood", udp).await.unwrap();
    }
    // Packets are handled in order, so this answer comes after all of the flood's.
    until("another source is answered", async || udp_ping(udp, b"last").await.is_some()).await;
    let flooder = flooder.into_std().unwrap();
    let echoes = std::iter::from_fn(|| flooder.recv(&mut [0; 8]).ok()).count();
    assert!((2..10).contains(&echoes), "{echoes}");
}
