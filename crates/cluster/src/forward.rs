//! Passes a request on to the leader.

use std::{net::SocketAddr, time::Duration};

use bytes::Bytes;
use http::{Response, StatusCode, header};
use http_body_util::{BodyExt, Full};
use hyper::client::conn::http2::{self, SendRequest};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use regatta_api::GameServerAllocation;
use regatta_http::warnings_in;
use regatta_orchestrator::{AllocationRequest, AllocationResponse, AllocationResult};
use tokio::{
    sync::Mutex,
    time::{Instant, timeout},
};
use tracing::{info, warn};

use crate::{
    discovery::{GROUP, RESOURCE},
    tls::Credentials,
};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(1);
/// After a failure to connect, requests do not wait for the leader for this long.
const RETRY_AFTER: Duration = Duration::from_secs(2);
/// Pings find a leader that is frozen or cut off, whose connection never closes.
const PING_INTERVAL: Duration = Duration::from_secs(1);
const PING_TIMEOUT: Duration = Duration::from_secs(3);
/// The service's callers may write anything for a namespace.
const NOT_IN_A_NAME: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-');

pub(crate) enum Forwarded {
    Answered(Box<AllocationResult>),
    /// The leader has not seen the request.
    NotSent,
    /// The leader may have acted on it.
    Unanswered(String),
}

#[derive(Default)]
pub(crate) struct Forwarder(Mutex<Option<(SocketAddr, Connection)>>);

enum Connection {
    Open(SendRequest<Full<Bytes>>),
    DownUntil(Instant),
}

impl Forwarder {
    pub(crate) async fn send(
        &self,
        leader: SocketAddr,
        credentials: &Credentials,
        request: &AllocationRequest,
    ) -> Forwarded {
        let Ok(request) = encode(leader, credentials, request) else { return Forwarded::NotSent };
        let Some(mut sender) = self.sender(leader, credentials).await else { return Forwarded::NotSent };
        let (head, body) = match sender.try_send_request(request).await {
            Ok(response) => response.into_parts(),
            Err(error) if error.message().is_some() => return Forwarded::NotSent,
            Err(error) => return Forwarded::Unanswered(error.into_error().to_string()),
        };
        match body.collect().await {
            Ok(body) => decode(&Response::from_parts(head, body.to_bytes())),
            Err(error) => Forwarded::Unanswered(error.to_string()),
        }
    }

    async fn sender(&self, leader: SocketAddr, credentials: &Credentials) -> Option<SendRequest<Full<Bytes>>> {
        let mut known = self.0.lock().await;
        match known.as_ref().filter(|(address, _)| *address == leader).map(|(_, connection)| connection) {
            Some(Connection::Open(sender)) if !sender.is_closed() => return Some(sender.clone()),
            Some(Connection::DownUntil(until)) if Instant::now() < *until => return None,
            _ => {}
        }
        let connected = timeout(CONNECT_TIMEOUT, connect(leader, credentials)).await;
        match connected.unwrap_or_else(|elapsed| Err(elapsed.into())) {
            Ok(sender) => {
                info!("forwarding allocations to the leader at {leader}");
                *known = Some((leader, Connection::Open(sender.clone())));
                Some(sender)
            }
            Err(error) => {
                warn!("the leader at {leader} does not answer: {error}");
                *known = Some((leader, Connection::DownUntil(Instant::now() + RETRY_AFTER)));
                None
            }
        }
    }
}

fn encode(
    leader: SocketAddr,
    credentials: &Credentials,
    request: &AllocationRequest,
) -> anyhow::Result<http::Request<Full<Bytes>>> {
    let namespace = utf8_percent_encode(request.namespace(), NOT_IN_A_NAME);
    let query = if request.dry_run { "?dryRun=All" } else { "" };
    Ok(http::Request::post(format!("https://{leader}/apis/{GROUP}/v1/namespaces/{namespace}/{RESOURCE}{query}"))
        .header(header::AUTHORIZATION, &credentials.peer_authorization)
        .header(header::CONTENT_TYPE, "application/json")
        .body(serde_json::to_vec(request.as_allocation())?.into())?)
}

fn decode(response: &Response<Bytes>) -> Forwarded {
    let result = match response.status() {
        // The token was replaced, and one of the two has yet to hear of it.
        StatusCode::UNAUTHORIZED => return Forwarded::NotSent,
        StatusCode::CREATED => {
            serde_json::from_slice(response.body()).map(|GameServerAllocation { status, .. }| {
                Ok(AllocationResponse { status: status.unwrap_or_default(), warnings: warnings_in(response.headers()) })
            })
        }
        _ => serde_json::from_slice(response.body()).map(Err),
    };
    result.map_or_else(|error| Forwarded::Unanswered(error.to_string()), |result| Forwarded::Answered(result.into()))
}

async fn connect(leader: SocketAddr, credentials: &Credentials) -> anyhow::Result<SendRequest<Full<Bytes>>> {
    let (sender, connection) = http2::Builder::new(TokioExecutor::new())
        .timer(TokioTimer::new())
        .keep_alive_interval(PING_INTERVAL)
        .keep_alive_timeout(PING_TIMEOUT)
        .keep_alive_while_idle(true)
        .handshake(TokioIo::new(credentials.connect_to_peer(leader).await?))
        .await?;
    tokio::spawn(connection);
    Ok(sender)
}

#[cfg(test)]
mod tests {
    use regatta_api::GameServerAllocation;
    use regatta_http::add_warnings;
    use serde_json::json;

    use super::*;
    use crate::response::{self, JsonResponse, status_error};

    async fn heard(response: JsonResponse) -> AllocationResult {
        let (head, body) = response.into_parts();
        match decode(&Response::from_parts(head, body.collect().await.unwrap().to_bytes())) {
            Forwarded::Answered(result) => *result,
            _ => panic!("it was not understood"),
        }
    }

    #[tokio::test]
    async fn the_leaders_answers_warnings_and_refusals_arrive_as_they_were() {
        let answer =
            json!({"metadata": {"name": "a"}, "spec": {}, "status": {"state": "Allocated", "source": "local"}});
        let answer: GameServerAllocation = serde_json::from_value(answer).unwrap();
        let (mut response, warnings) =
            (response::json(StatusCode::CREATED, &json!(answer)), vec!["mind this".to_owned()]);
        add_warnings(response.headers_mut(), &warnings);
        assert_eq!(heard(response).await, Ok(AllocationResponse { status: answer.status.unwrap(), warnings }));

        let full = status_error(StatusCode::TOO_MANY_REQUESTS, "TooManyRequests", "the queue is full");
        assert_eq!(heard(response::from_error(&full)).await, Err(full));
    }
}
