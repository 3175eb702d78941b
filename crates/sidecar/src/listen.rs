//! Accepts connections on the SDK's ports.

use std::{convert::Infallible, time::Duration};

use hyper::{server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use tokio::net::{TcpListener, TcpStream};
use tracing::warn;

use crate::{grpc, rest, sdk::Sdk};

pub(crate) async fn serve_game(sdk: &Sdk, grpc: TcpListener, rest: TcpListener) {
    tokio::join!(
        accept(grpc, |stream| grpc::serve(sdk.clone(), stream)),
        accept(rest, |stream| rest::serve(sdk.clone(), stream))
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
    accept(probes, serve).await;
}

async fn accept<Serve>(listener: TcpListener, serve: impl Fn(TcpStream) -> Serve)
where
    Serve: Future<Output = hyper::Result<()>> + Send + 'static,
{
    loop {
        match listener.accept().await {
            Ok((stream, _)) => {
                _ = stream.set_nodelay(true);
                tokio::spawn(serve(stream));
            }
            Err(error) => {
                // Most likely out of descriptors, which trying again at once would not mend.
                warn!("cannot accept a connection: {error}");
                tokio::time::sleep(Duration::from_millis(100)).await;
            }
        }
    }
}
