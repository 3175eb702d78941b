//! The SDK server as a container beside the game.

mod log;
mod options;

use std::{
    env,
    error::Error,
    net::{IpAddr, Ipv4Addr, Ipv6Addr},
    process::ExitCode,
};

use regatta_model::SDK_PROBE_PORT;
use regatta_sidecar::{Listeners, Sidecar};
use tokio::{
    net::TcpListener,
    signal::unix::{SignalKind, signal},
};
use tracing::{error, info};

use crate::options::Options;

fn main() -> ExitCode {
    log::install(&env::var("LOG_LEVEL").unwrap_or_default());
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    match runtime.map_err(Box::from).and_then(|runtime| runtime.block_on(serve())) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            error!("{error}");
            ExitCode::FAILURE
        }
    }
}

async fn serve() -> Result<(), Box<dyn Error>> {
    let Options { grpc_port, http_port, access } = Options::parse(env::args().skip(1), |name| env::var(name).ok())?;
    let mut termination = signal(SignalKind::terminate())?;
    let listeners = Listeners {
        grpc: listen(Ipv4Addr::LOCALHOST.into(), grpc_port).await?,
        rest: listen(Ipv4Addr::LOCALHOST.into(), http_port).await?,
        // The kubelet asks at the Pod's address. `::` takes both families, where IPv6 exists.
        probes: match listen(Ipv6Addr::UNSPECIFIED.into(), SDK_PROBE_PORT).await {
            Ok(listener) => listener,
            Err(_) => listen(Ipv4Addr::UNSPECIFIED.into(), SDK_PROBE_PORT).await?,
        },
        admits: |_| true,
    };
    info!("serving the SDK on 127.0.0.1: gRPC on port {grpc_port}, REST on port {http_port}");

    let sidecar = Sidecar::new(access);
    tokio::spawn(sidecar.clone().run(listeners));
    let for_readiness = sidecar.clone();
    tokio::spawn(async move {
        if let Some(game) = for_readiness.game_without_sdk().await {
            game.offer_when_bound().await;
        }
    });
    termination.recv().await;
    // The game has ended by now. Its last writes get the rest of the Pod's grace period.
    sidecar.finish().await;
    Ok(())
}

async fn listen(address: IpAddr, port: u16) -> Result<TcpListener, String> {
    TcpListener::bind((address, port)).await.map_err(|error| format!("cannot listen on port {port}: {error}"))
}
