//! A stream of texts over a WebSocket, for engines that cannot read a chunked reply as it comes.

use base64::{Engine, prelude::BASE64_STANDARD};
use futures::{SinkExt, Stream, StreamExt};
use http::{Request, Response, StatusCode, header};
use hyper::{body::Incoming, upgrade::Upgraded};
use hyper_util::rt::TokioIo;
use ring::digest::{SHA1_FOR_LEGACY_USE_ONLY, digest};
use tokio_websockets::{Limits, Message, ServerBuilder};
use tonic::Status;

use super::response::HttpResponse;
use crate::call::SdkResult;

/// From RFC 6455, section 1.3.
const KEY_SUFFIX: &[u8] = b"258EAFA5-E914-47DA-95CA-C5AB0DC85B11";
/// What the game sends is thrown away, so the limit is low.
const MAX_MESSAGE_BYTES: usize = 4096;

pub(super) fn is_requested(request: &Request<Incoming>) -> bool {
    request.headers().get(header::UPGRADE).is_some_and(|to| to.as_bytes().eq_ignore_ascii_case(b"websocket"))
}

pub(super) fn stream(
    request: Request<Incoming>,
    texts: impl Stream<Item = String> + Send + Unpin + 'static,
) -> SdkResult<HttpResponse> {
    let headers = request.headers();
    let is_version_13 = headers.get(header::SEC_WEBSOCKET_VERSION).is_some_and(|version| version == "13");
    // Any key will do: the Unreal SDK's is not the Base64 that the RFC asks for.
    let key = headers.get(header::SEC_WEBSOCKET_KEY).filter(|_| is_version_13).ok_or_else(|| {
        Status::invalid_argument("a WebSocket needs the headers Sec-WebSocket-Key and Sec-WebSocket-Version: 13")
    })?;
    let proof = BASE64_STANDARD.encode(digest(&SHA1_FOR_LEGACY_USE_ONLY, &[key.as_bytes(), KEY_SUFFIX].concat()));
    tokio::spawn(async {
        if let Ok(connection) = hyper::upgrade::on(request).await {
            send_all(connection, texts).await;
        }
    });
    Response::builder()
        .status(StatusCode::SWITCHING_PROTOCOLS)
        .header(header::CONNECTION, "Upgrade")
        .header(header::UPGRADE, "websocket")
        .header(header::SEC_WEBSOCKET_ACCEPT, proof)
        .body(Default::default())
        .map_err(|error| Status::internal(error.to_string()))
}

async fn send_all(connection: Upgraded, mut texts: impl Stream<Item = String> + Unpin) {
    let limits = Limits::default().max_payload_len(Some(MAX_MESSAGE_BYTES));
    let mut socket = ServerBuilder::new().limits(limits).serve(TokioIo::new(connection));
    let mut is_open = true;
    while is_open {
        is_open = tokio::select! {
            Some(text) = texts.next() => socket.send(Message::text(text)).await.is_ok(),
            // Reading is what answers the game's pings, and its close frame.
            received = socket.next() => matches!(received, Some(Ok(_))),
        };
    }
}
