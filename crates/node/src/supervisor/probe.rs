//! Liveness probes.

use std::net::Ipv4Addr;

use tokio::{
    io::{self, AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
    time::{sleep, timeout},
};

use crate::launch::Liveness;

/// Probes `port` until it has failed too often in a row.
pub(super) async fn until_failed(liveness: Liveness, port: u16) {
    sleep(liveness.delay).await;
    let mut failures = 0;
    loop {
        let answer = timeout(liveness.timeout, ask(port, liveness.http_path.as_deref())).await;
        failures = if matches!(answer, Ok(Ok(true))) { 0 } else { failures + 1 };
        if failures >= liveness.failure_threshold {
            return;
        }
        sleep(liveness.period).await;
    }
}

async fn ask(port: u16, http_path: Option<&str>) -> io::Result<bool> {
    let mut stream = TcpStream::connect((Ipv4Addr::LOCALHOST, port)).await?;
    let Some(path) = http_path else { return Ok(true) };
    let request = format!("GET {path} HTTP/1.1\r\nHost: 127.0.0.1:{port}\r\nConnection: close\r\n\r\n");
    stream.write_all(request.as_bytes()).await?;
    // Up to the first digit of the status: `HTTP/1.1 2`.
    let mut start = [0; 10];
    stream.read_exact(&mut start).await?;
    Ok(start.starts_with(b"HTTP/") && matches!(start[9], b'2' | b'3'))
}
