//! `regatta ping`: the service with which a player's client measures its distance to a cluster.

mod limiter;

use std::{
    future::{pending, ready},
    num::NonZeroU32,
    time::Instant,
};

use anyhow::Context;
use bytes::Bytes;
use http::{Response, StatusCode};
use http_body_util::Full;
use regatta_http::{Limits, Server, bind_tcp, bind_udp, response};
use tokio::net::{TcpListener, UdpSocket};

use self::limiter::RateLimiter;
use crate::{cli, say, signals::Signals};

const MAX_ECHO_BYTES: usize = 1024;

pub(crate) async fn run(options: cli::Ping) -> anyhow::Result<()> {
    let mut signals = Signals::listen()?;
    let unusable = |protocol| format!("cannot listen on {protocol} port {}; choose another with --port", options.port);
    let http = bind_tcp(options.address, options.port).with_context(|| unusable("TCP"))?;
    let udp = bind_udp(options.address, options.port).with_context(|| unusable("UDP"))?;
    say(&format!("Answering pings at http://{} and udp://{}", http.local_addr()?, udp.local_addr()?));
    tokio::select! {
        () = serve_http(http, options.http_response) => {}
        () = serve_udp(udp, options.udp_rate_limit) => {}
        () = signals.next() => {}
    }
    Ok(())
}

/// Answers every request with `text`.
async fn serve_http(listener: TcpListener, text: String) {
    let answer: Response<Full<Bytes>> = response(StatusCode::OK, "text/plain; charset=utf-8", text);
    Server::new(listener, None, Limits::HTTP1_ONLY).serve(pending(), move |_, _| ready(answer.clone())).await;
}

/// Sends each packet back, up to `per_second` for each source.
async fn serve_udp(socket: UdpSocket, per_second: NonZeroU32) {
    let mut limiter = RateLimiter::new(per_second);
    let mut packet = [0; MAX_ECHO_BYTES];
    loop {
        if let Ok((length, source)) = socket.recv_from(&mut packet).await
            && limiter.allows(source, Instant::now())
        {
            let unpadded = packet[..length].iter().rposition(|byte| *byte != 0).map_or(0, |last| last + 1);
            // To the client, an echo that cannot be sent is one more lost packet.
            _ = socket.send_to(&packet[..unpadded], source).await;
        }
    }
}
