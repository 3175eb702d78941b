//! The SDK over gRPC.
//!
//! Every call is served as a stream of bytes each way, since on the wire a unary call is one too. A generated
//! server would instantiate tonic once for each of the 22 methods, in a binary that must stay small.

use std::convert::Infallible;

use bytes::{Buf, BufMut, Bytes};
use futures::{
    FutureExt, StreamExt, TryFutureExt,
    stream::{self, BoxStream},
};
use hyper::{server::conn::http2, service::service_fn};
use hyper_util::rt::{TokioExecutor, TokioIo};
use prost::Message;
use tokio::io::{AsyncRead, AsyncWrite};
use tonic::{
    Request, Response, Status, Streaming,
    codec::{Codec, DecodeBuf, Decoder, EncodeBuf, Encoder},
    server::Grpc,
};

use crate::{
    api::transport::BoxError,
    call::{SdkResult, truncated},
    changes::CounterEdit,
    proto::{Duration, Empty, KeyValue, alpha, beta},
    sdk::Sdk,
};

type ResponseStream = BoxStream<'static, SdkResult<Vec<u8>>>;

/// No timer runs here: a game may keep a stream open, and silent, for as long as it likes.
pub(crate) async fn serve(sdk: Sdk, stream: impl AsyncRead + AsyncWrite + Unpin) -> hyper::Result<()> {
    let service = service_fn(|request| answer(sdk.clone(), request).map(Ok::<_, Infallible>));
    http2::Builder::new(TokioExecutor::new()).serve_connection(TokioIo::new(stream), service).await
}

pub(crate) async fn answer<B>(sdk: Sdk, request: http::Request<B>) -> http::Response<tonic::body::Body>
where
    B: hyper::body::Body<Error: Into<BoxError> + Send> + Send + 'static,
{
    let path = request.uri().path().to_owned();
    let call = tower::service_fn(|request| call(&sdk, &path, request).map_err(truncated));
    Grpc::new(Raw).streaming(call, request).await
}

async fn call(sdk: &Sdk, path: &str, request: Request<Streaming<Bytes>>) -> SdkResult<Response<ResponseStream>> {
    let method = path.strip_prefix("/agones.dev.sdk.").ok_or_else(|| unknown_method(path))?;
    let mut messages = request.into_inner();
    let mut last = None;
    while let Some(message) = messages.message().await? {
        last = Some(message);
        if method == "SDK/Health" {
            sdk.health();
        }
    }
    let reply = match (method, last) {
        ("SDK/Health", _) => Empty {}.encode_to_vec(),
        (_, None) => return Err(Status::invalid_argument("the request holds no message")),
        ("SDK/WatchGameServer", _) => return Ok(Response::new(sdk.watch().map(|it| Ok(it.encode_to_vec())).boxed())),
        (_, Some(message)) => call_unary(sdk, method, &message).await?,
    };
    Ok(Response::new(stream::iter([Ok(reply)]).boxed()))
}

async fn call_unary(sdk: &Sdk, method: &str, message: &[u8]) -> SdkResult<Vec<u8>> {
    let player = || decode(message).map(|alpha::PlayerId { player_id }| player_id);
    Ok(match method {
        "SDK/Ready" => sdk.ready().await?.encode_to_vec(),
        "SDK/Allocate" => sdk.allocate().await?.encode_to_vec(),
        "SDK/Shutdown" => sdk.shutdown().await?.encode_to_vec(),
        "SDK/Reserve" => sdk.reserve(decode::<Duration>(message)?.seconds).await?.encode_to_vec(),
        "SDK/GetGameServer" => sdk.game_server().await.encode_to_vec(),
        "SDK/SetLabel" => {
            let KeyValue { key, value } = decode(message)?;
            sdk.set_label(&key, &value)?.encode_to_vec()
        }
        "SDK/SetAnnotation" => {
            let KeyValue { key, value } = decode(message)?;
            sdk.set_annotation(&key, &value)?.encode_to_vec()
        }

        "alpha.SDK/PlayerConnect" => sdk.player_connect(&player()?).await?.encode_to_vec(),
        "alpha.SDK/PlayerDisconnect" => sdk.player_disconnect(&player()?).await?.encode_to_vec(),
        "alpha.SDK/IsPlayerConnected" => sdk.is_player_connected(&player()?).await.encode_to_vec(),
        "alpha.SDK/GetConnectedPlayers" => sdk.connected_players().await.encode_to_vec(),
        "alpha.SDK/GetPlayerCount" => sdk.player_count().await.encode_to_vec(),
        "alpha.SDK/GetPlayerCapacity" => sdk.player_capacity().await.encode_to_vec(),
        "alpha.SDK/SetPlayerCapacity" => {
            let alpha::Count { count } = decode(message)?;
            sdk.set_player_capacity(count).await?.encode_to_vec()
        }

        "beta.SDK/GetCounter" => sdk.counter(&decode::<beta::GetCounterRequest>(message)?.name).await?.encode_to_vec(),
        "beta.SDK/UpdateCounter" => {
            let update = decode::<beta::UpdateCounterRequest>(message)?.counter_update_request;
            let update = update.ok_or_else(|| missing("CounterUpdateRequest"))?;
            let edit = CounterEdit { capacity: update.capacity, count: update.count, diff: update.count_diff };
            sdk.update_counter(&update.name, edit).await?.encode_to_vec()
        }
        "beta.SDK/GetList" => sdk.list(&decode::<beta::GetListRequest>(message)?.name).await?.encode_to_vec(),
        "beta.SDK/UpdateList" => {
            let beta::UpdateListRequest { list, update_mask } = decode(message)?;
            let (list, mask) = list.zip(update_mask).ok_or_else(|| missing("List and UpdateMask"))?;
            sdk.update_list(list, &mask.paths).await?.encode_to_vec()
        }
        "beta.SDK/AddListValue" => {
            let beta::AddListValueRequest { name, value } = decode(message)?;
            sdk.add_list_value(&name, &value).await?.encode_to_vec()
        }
        "beta.SDK/RemoveListValue" => {
            let beta::RemoveListValueRequest { name, value } = decode(message)?;
            sdk.remove_list_value(&name, &value).await?.encode_to_vec()
        }
        _ => return Err(unknown_method(method)),
    })
}

fn decode<T: Message + Default>(message: &[u8]) -> SdkResult<T> {
    T::decode(message).map_err(|error| Status::invalid_argument(error.to_string()))
}

fn missing(fields: &str) -> Status {
    Status::unknown(format!("invalid argument. {fields} cannot be nil"))
}

fn unknown_method(name: &str) -> Status {
    Status::unimplemented(format!("the SDK has no method {name}"))
}

/// Leaves messages as they are on the wire.
struct Raw;

impl Codec for Raw {
    type Encode = Vec<u8>;
    type Decode = Bytes;
    type Encoder = Self;
    type Decoder = Self;

    fn encoder(&mut self) -> Self {
        Self
    }

    fn decoder(&mut self) -> Self {
        Self
    }
}

impl Encoder for Raw {
    type Item = Vec<u8>;
    type Error = Status;

    fn encode(&mut self, message: Vec<u8>, buffer: &mut EncodeBuf<'_>) -> SdkResult<()> {
        buffer.put_slice(&message);
        Ok(())
    }
}

impl Decoder for Raw {
    type Item = Bytes;
    type Error = Status;

    fn decode(&mut self, buffer: &mut DecodeBuf<'_>) -> SdkResult<Option<Bytes>> {
        Ok(Some(buffer.copy_to_bytes(buffer.remaining())))
    }
}

#[cfg(test)]
mod tests {
    use tokio::{sync::mpsc, time::Instant};

    use super::*;
    use crate::{proto::sdk_client::SdkClient, sdk::Mode};

    struct Timing(mpsc::UnboundedSender<Instant>);

    impl Mode for Timing {
        fn on_call_received(&self, _: &str, _: &[&str]) {
            self.0.send(Instant::now()).unwrap();
        }

        fn on_write_queued(&self, _: &Sdk) {}
    }

    #[tokio::test(start_paused = true)]
    async fn a_health_stream_that_pings_every_70_seconds_stays_open() {
        let ((near, far), (timing, mut calls)) = (tokio::io::duplex(4096), mpsc::unbounded_channel());
        tokio::spawn(serve(Sdk::new(Timing(timing)), far));
        let (sender, connection) =
            hyper::client::conn::http2::handshake(TokioExecutor::new(), TokioIo::new(near)).await.unwrap();
        tokio::spawn(connection);
        let transport = tower::service_fn(|request| sender.clone().send_request(request));
        let start = Instant::now();

        let pings = stream::repeat(Empty {}).take(100).then(async |ping| {
            tokio::time::sleep(std::time::Duration::from_secs(70)).await;
            ping
        });
        SdkClient::with_origin(transport, "http://sdk".parse().unwrap()).health(pings).await.unwrap();

        let heard = std::iter::from_fn(|| calls.try_recv().ok()).map(|at| (at - start).as_secs());
        assert!(heard.eq((1..=100).map(|ping| ping * 70)));
    }
}
