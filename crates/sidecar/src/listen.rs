//! Accepts connections on the SDK's ports.

use std::{convert::Infallible, time::Duration};

use hyper::{server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use tokio::{
    net::{TcpListener, TcpStream},
    task::AbortHandle,
};
use tracing::{debug, warn};

use crate::{grpc, rest, sdk::Sdk};

type Admits = fn(&TcpStream) -> bool;

/// A full port closes a connection for each new one, so that a client that leaks them is never locked out.
#[derive(Clone, Copy)]
struct ConnectionLimit {
    connections: usize,
    /// So many of the oldest stay.
    protected: usize,
}

// All ports together, with the WebSockets, stay within the usual 1,024 descriptors.
/// A game's oldest connections carry its health pings and its watch.
const FOR_GAME: ConnectionLimit = ConnectionLimit { connections: 256, protected: 128 };
/// Other Pods can reach the probes, and must not be able to keep the kubelet out.
const FOR_PROBES: ConnectionLimit = ConnectionLimit { connections: 64, protected: 0 };

pub(crate) async fn serve_game(sdk: &Sdk, grpc: TcpListener, rest: TcpListener, admits: Admits) {
    tokio::join!(
        accept(grpc, FOR_GAME, admits, |stream| grpc::serve(sdk.clone(), stream)),
        accept(rest, FOR_GAME, admits, |stream| rest::serve(sdk.clone(), stream))
    );
}

pub(crate) async fn serve_probes(sdk: &Sdk, probes: TcpListener, admits: Admits) {
    let serve = |stream| {
        let sdk = sdk.clone();
        let service = service_fn(move |request: http::Request<_>| {
            std::future::ready(Ok::<_, Infallible>(rest::answer_probe(sdk.health_monitor(), request.uri().path())))
        });
        http1::Builder::new().serve_connection(TokioIo::new(stream), service)
    };
    accept(probes, FOR_PROBES, admits, serve).await;
}

async fn accept<Serve>(
    listener: TcpListener,
    limit: ConnectionLimit,
    admits: Admits,
    serve: impl Fn(TcpStream) -> Serve,
) where
    Serve: Future<Output = hyper::Result<()>> + Send + 'static,
{
    let mut open = Vec::<AbortHandle>::new();
    let mut has_warned = false;
    loop {
        match listener.accept().await {
            Ok((stream, peer)) if !admits(&stream) => debug!("closing the connection of {peer}, who is not the game"),
            Ok((stream, _)) => {
                open.retain(|connection| !connection.is_finished());
                if open.len() == limit.connections {
                    open.remove(limit.protected).abort();
                    if !std::mem::replace(&mut has_warned, true) {
                        warn!("{} connections are open on one port, so old ones are being closed", limit.connections);
                    }
                }
                // A connection works without it, only more slowly.
                _ = stream.set_nodelay(true);
                open.push(tokio::spawn(serve(stream)).abort_handle());
            }
            Err(error) => {
                // Most likely out of descriptors, which trying again at once would not mend.
                warn!("cannot accept a connection: {error}");
                tokio::time::sleep(Duration::from_millis(100)).await;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use tokio::io::{AsyncReadExt, AsyncWriteExt};

    use super::*;

    #[tokio::test]
    async fn the_oldest_probe_makes_way_for_a_new_one() {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap();
        tokio::spawn(accept(
            listener,
            FOR_PROBES,
            |_| true,
            |mut stream| async move {
                stream.write_u8(1).await.unwrap();
                std::future::pending().await
            },
        ));
        let mut probes = Vec::new();
        for _ in 0..=FOR_PROBES.connections {
            let mut probe = TcpStream::connect(address).await.unwrap();
            probe.read_u8().await.unwrap();
            probes.push(probe);
        }
        assert!(probes[0].read_u8().await.is_err());
    }
}
