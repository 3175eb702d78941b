//! Passes a request on to the leader.

use std::{net::SocketAddr, time::Duration};

use bytes::Bytes;
use http::{Request, Response};
use http_body_util::{BodyExt, Full};
use hyper::client::conn::http2::{self, SendRequest};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use tokio::{
    sync::Mutex,
    time::{Instant, timeout},
};
use tracing::{info, warn};

use crate::{reply::Reply, tls::Credentials};

const LONGEST_CONNECT: Duration = Duration::from_secs(1);
/// After a failure to connect, requests do not wait for the leader for this long.
const RETRY_AFTER: Duration = Duration::from_secs(2);
/// Pings find a leader that is frozen or cut off, whose connection never closes.
const PING_INTERVAL: Duration = Duration::from_secs(1);
const LONGEST_PING: Duration = Duration::from_secs(3);

pub(crate) enum Forwarded {
    Answered(Reply),
    /// The leader has not seen the request.
    NotSent,
    /// The leader may have acted on it.
    Unanswered(hyper::Error),
}

#[derive(Default)]
pub(crate) struct Forwarder(Mutex<Option<(SocketAddr, Link)>>);

enum Link {
    Open(SendRequest<Full<Bytes>>),
    DownUntil(Instant),
}

impl Forwarder {
    pub(crate) async fn send(
        &self,
        leader: SocketAddr,
        credentials: &Credentials,
        request: Request<Full<Bytes>>,
    ) -> Forwarded {
        let Some(mut sender) = self.sender(leader, credentials).await else { return Forwarded::NotSent };
        let (head, body) = match sender.try_send_request(request).await {
            Ok(response) => response.into_parts(),
            Err(error) if error.message().is_some() => return Forwarded::NotSent,
            Err(error) => return Forwarded::Unanswered(error.into_error()),
        };
        match body.collect().await {
            Ok(body) => Forwarded::Answered(Response::from_parts(head, body.to_bytes().into())),
            Err(error) => Forwarded::Unanswered(error),
        }
    }

    async fn sender(&self, leader: SocketAddr, credentials: &Credentials) -> Option<SendRequest<Full<Bytes>>> {
        let mut known = self.0.lock().await;
        match known.as_ref().filter(|(address, _)| *address == leader).map(|(_, link)| link) {
            Some(Link::Open(sender)) if !sender.is_closed() => return Some(sender.clone()),
            Some(Link::DownUntil(until)) if Instant::now() < *until => return None,
            _ => {}
        }
        match timeout(LONGEST_CONNECT, connect(leader, credentials)).await.unwrap_or_else(|elapsed| Err(elapsed.into()))
        {
            Ok(sender) => {
                info!("forwarding allocations to the leader at {leader}");
                *known = Some((leader, Link::Open(sender.clone())));
                Some(sender)
            }
            Err(error) => {
                warn!("allocating here, since the leader at {leader} does not answer: {error}");
                *known = Some((leader, Link::DownUntil(Instant::now() + RETRY_AFTER)));
                None
            }
        }
    }
}

async fn connect(leader: SocketAddr, credentials: &Credentials) -> anyhow::Result<SendRequest<Full<Bytes>>> {
    let (sender, connection) = http2::Builder::new(TokioExecutor::new())
        .timer(TokioTimer::new())
        .keep_alive_interval(PING_INTERVAL)
        .keep_alive_timeout(LONGEST_PING)
        .keep_alive_while_idle(true)
        .handshake(TokioIo::new(credentials.connect_to_peer(leader).await?))
        .await?;
    tokio::spawn(connection);
    Ok(sender)
}
