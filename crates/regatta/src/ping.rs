//! `regatta ping`: from flags to the ping service.

use anyhow::Context;
use regatta_allocator_service::ping;
use tokio::net::{TcpListener, UdpSocket};

use crate::{cli, say, signals::Signals};

pub(crate) async fn run(options: cli::Ping) -> anyhow::Result<()> {
    let mut signals = Signals::listen()?;
    let address = (options.address, options.port);
    let unusable = |protocol| format!("cannot listen on {protocol} port {}; choose another with --port", options.port);
    let http = TcpListener::bind(address).await.with_context(|| unusable("TCP"))?;
    let udp = UdpSocket::bind(address).await.with_context(|| unusable("UDP"))?;
    say(&format!("Answering pings at http://{} and udp://{}", http.local_addr()?, udp.local_addr()?));
    tokio::select! {
        () = ping::serve_http(http, options.http_response) => {}
        () = ping::serve_udp(udp, options.udp_rate_limit) => {}
        () = signals.next() => {}
    }
    Ok(())
}
