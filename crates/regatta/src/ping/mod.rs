//! `regatta ping`: the service with which a player's client measures its distance to a cluster.

mod limiter;

use std::{convert::Infallible, future::ready, num::NonZeroU32, time::Instant};

use anyhow::Context;
use bytes::Bytes;
use http::{HeaderValue, Response, header};
use http_body_util::Full;
use hyper::{server::conn::http1, service::service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use regatta_http::{Listener, MAX_HEAD_BYTES};
use tokio::net::{TcpListener, UdpSocket};

use self::limiter::RateLimiter;
use crate::{cli, say, signals::Signals};

const MAX_ECHO_BYTES: usize = 1024;

pub(crate) async fn run(options: cli::Ping) -> anyhow::Result<()> {
    let mut signals = Signals::listen()?;
    let address = (options.address, options.port);
    let unusable = |protocol| format!("cannot listen on {protocol} port {}; choose another with --port", options.port);
    let http = TcpListener::bind(address).await.with_context(|| unusable("TCP"))?;
    let udp = UdpSocket::bind(address).await.with_context(|| unusable("UDP"))?;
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
    let mut reply = Response::new(Full::<Bytes>::from(text));
    reply.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static("text/plain; charset=utf-8"));
    let (mut listener, mut http) = (Listener::sharing(listener, 2), http1::Builder::new());
    // With a timer, hyper closes a connection that sends no request for 30 seconds.
    http.timer(TokioTimer::new()).max_buf_size(MAX_HEAD_BYTES as usize);
    loop {
        let ((stream, visit), reply) = (listener.accept().await, reply.clone());
        let service = service_fn(move |_| ready(Ok::<_, Infallible>(reply.clone())));
        tokio::spawn(visit.host(http.serve_connection(TokioIo::new(stream), service)));
    }
}

/// Sends each packet back, up to `per_second` for each source.
async fn serve_udp(socket: UdpSocket, per_second: NonZeroU32) {
    let (mut limiter, mut packet) = (RateLimiter::new(per_second, Instant::now()), [0; MAX_ECHO_BYTES]);
    loop {
        if let Ok((length, source)) = socket.recv_from(&mut packet).await
            && limiter.allows(source, Instant::now())
        {
            let unpadded = packet[..length].iter().rposition(|byte| *byte != 0).map_or(0, |last| last + 1);
            _ = socket.send_to(&packet[..unpadded], source).await;
        }
    }
}
