//! Accepts connections on the SDK's ports.

use std::{convert::Infallible, time::Duration};

use hyper::{server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use tokio::{
    net::{TcpListener, TcpStream},
    task::AbortHandle,
};
use tracing::warn;

use crate::{grpc, rest, sdk::Sdk};

// All ports together, with the WebSockets, stay within the usual 1,024 descriptors.
const MOST_CONNECTIONS: usize = 256;
const MOST_PROBES: usize = 64;

#[derive(Clone, Copy)]
enum WhenFull {
    /// A game's oldest connections carry its health pings and its watch.
    Refuse,
    /// Other Pods can reach the probes, and must not be able to keep the kubelet out.
    CloseOldest,
}

pub(crate) async fn serve_game(sdk: &Sdk, grpc: TcpListener, rest: TcpListener) {
    tokio::join!(
        accept(grpc, WhenFull::Refuse, |stream| grpc::serve(sdk.clone(), stream)),
        accept(rest, WhenFull::Refuse, |stream| rest::serve(sdk.clone(), stream))
    );
}

pub(crate) async fn serve_probes(sdk: &Sdk, probes: TcpListener) {
    let serve = |stream| {
        let sdk = sdk.clone();
        let service = service_fn(move |request: http::Request<_>| {
            std::future::ready(Ok::<_, Infallible>(rest::answer_probe(sdk.pulse(), request.uri().path())))
        });
        http1::Builder::new().serve_connection(TokioIo::new(stream), service)
    };
    accept(probes, WhenFull::CloseOldest, serve).await;
}

async fn accept<Serve>(listener: TcpListener, when_full: WhenFull, serve: impl Fn(TcpStream) -> Serve)
where
    Serve: Future<Output = hyper::Result<()>> + Send + 'static,
{
    let mut open = Vec::<AbortHandle>::new();
    loop {
        match listener.accept().await {
            Ok((stream, _)) => {
                open.retain(|connection| !connection.is_finished());
                match when_full {
                    WhenFull::Refuse if open.len() == MOST_CONNECTIONS => continue,
                    WhenFull::CloseOldest if open.len() == MOST_PROBES => open.remove(0).abort(),
                    _ => {}
                }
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
        tokio::spawn(accept(listener, WhenFull::CloseOldest, |mut stream| async move {
            stream.write_u8(1).await.unwrap();
            std::future::pending().await
        }));
        let mut probes = Vec::new();
        for _ in 0..=MOST_PROBES {
            let mut probe = TcpStream::connect(address).await.unwrap();
            probe.read_u8().await.unwrap();
            probes.push(probe);
        }
        assert!(probes[0].read_u8().await.is_err());
    }
}
