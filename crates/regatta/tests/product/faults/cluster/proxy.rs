//! The way from one replica to the API server, on which things can go wrong.

use std::{
    io,
    net::{IpAddr, SocketAddr},
    sync::Arc,
};

use bytes::{Bytes, BytesMut};
use fastrand::Rng;
use futures::{Stream, stream};
use http::{Method, Request, Response, StatusCode, header};
use http_body_util::{BodyExt, Full, StreamBody, combinators::UnsyncBoxBody};
use hyper::{
    body::{Frame, Incoming},
    server::conn::http1,
    service::service_fn,
};
use hyper_util::rt::TokioIo;
use kube::client::Body;
use parking_lot::Mutex;
use regatta_api::keys;
use serde_json::{Value, json};
use tokio::{net::TcpListener, sync::watch, task::JoinSet};

use super::FaultCounts;

type ProxiedResponse = Response<UnsyncBoxBody<Bytes, io::Error>>;

/// What is held is delivered once the fault is over, even if its sender has given up or died.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) enum NetworkFault {
    #[default]
    None,
    /// Holds every request, reply and event.
    CutOff,
    HoldsWrites,
    /// Holds the requests and the events of the Lease.
    HidesLease,
    /// Holds the events of these resources.
    DelaysWatches(Vec<&'static str>),
    // Each of the others strikes every second time, by chance.
    Refuses(StatusCode),
    LosesReplies,
    DropsWatches,
    ExpiresWatches,
}

pub(super) struct Proxy {
    pub(super) address: SocketAddr,
    link: Arc<Link>,
    _task: JoinSet<()>,
}

struct Link {
    upstream: kube::Client,
    fault: watch::Sender<NetworkFault>,
    dice: Mutex<Rng>,
    /// Since the fault began.
    effect: watch::Sender<Effect>,
    counts: FaultCounts,
}

#[derive(Clone, Copy, Default)]
pub(super) struct Effect {
    pub(super) has_struck: bool,
    pub(super) holds_an_allocation: bool,
}

impl Proxy {
    /// It takes plain HTTP, and adds the credential of `upstream`.
    pub(super) async fn start(host: IpAddr, upstream: kube::Client, counts: FaultCounts) -> Self {
        let listener = TcpListener::bind((host, 0)).await.unwrap();
        let (fault, dice, effect) = Default::default();
        let link = Arc::new(Link { upstream, fault, dice, effect, counts });
        let address = listener.local_addr().unwrap();
        Self { address, link: link.clone(), _task: JoinSet::from_iter([serve(listener, link)]) }
    }

    pub(super) fn begin(&self, fault: NetworkFault, dice: &mut Rng) {
        *self.link.dice.lock() = dice.fork();
        self.link.effect.send_replace(Effect::default());
        self.link.fault.send_replace(fault);
    }

    pub(super) fn end(&self) {
        self.link.fault.send_replace(NetworkFault::None);
    }

    pub(super) async fn until(&self, holds: impl FnMut(&Effect) -> bool) {
        self.link.effect.subscribe().wait_for(holds).await.unwrap();
    }
}

async fn serve(listener: TcpListener, link: Arc<Link>) {
    let mut connections = JoinSet::new();
    while let Ok((stream, _)) = listener.accept().await {
        let link = link.clone();
        // On a task of its own, so that a request arrives even if its sender leaves. An error breaks the connection.
        let service = service_fn(move |request| {
            let relayed = tokio::spawn(link.clone().relay(request));
            async { relayed.await? }
        });
        // It fails only on a broken connection, which the first read reports.
        _ = stream.set_nodelay(true);
        connections.spawn(http1::Builder::new().serve_connection(TokioIo::new(stream), service));
        while connections.try_join_next().is_some() {}
    }
}

impl Link {
    async fn relay(self: Arc<Self>, request: Request<Incoming>) -> io::Result<ProxiedResponse> {
        let (mut head, body) = request.into_parts();
        let body = body.collect().await.map_err(io::Error::other)?.to_bytes();
        head.headers.remove(header::HOST);
        let is_watch = head.uri.query().is_some_and(|query| query.contains("watch=true"));
        let is_write = head.method != Method::GET && !head.uri.path().ends_with("/subjectaccessreviews");
        let resource = head.uri.path().rsplit('/').next().unwrap_or_default().to_owned();
        let is_allocation = serde_json::from_slice::<Value>(&body)
            .is_ok_and(|patch| patch["metadata"]["annotations"][keys::RECEIPTS].is_string());

        let what = if is_allocation { "allocations" } else { "other requests" };
        let fault = self.fault.borrow().clone();
        match fault {
            NetworkFault::Refuses(code) if self.strikes(&format!("{what} refused with {}", code.as_u16())) => {
                return Ok(refusal(code));
            }
            NetworkFault::ExpiresWatches if is_watch && self.strikes("watches expired") => {
                return Ok(refusal(StatusCode::GONE));
            }
            _ => {}
        }
        let is_of_lease = head.uri.path().contains("/leases");
        let is_held = |fault: &NetworkFault| match fault {
            NetworkFault::HoldsWrites => is_write,
            NetworkFault::HidesLease => is_of_lease,
            other => *other == NetworkFault::CutOff,
        };
        if is_allocation && fault == NetworkFault::HidesLease {
            self.counts.count("allocations by a replica that no longer held the Lease");
        }
        if is_allocation && is_held(&fault) {
            self.effect.send_modify(|effect| effect.holds_an_allocation = true);
        }
        let is_late = self.hold("requests held", is_held).await;

        let reply = self.upstream.send(Request::from_parts(head, body.into())).await.map_err(io::Error::other)?;
        if is_late && is_write {
            self.counts.count(&format!("{what} that came late"));
        }
        self.hold("replies held", |fault| *fault == NetworkFault::CutOff).await;
        if !is_watch && fault == NetworkFault::LosesReplies && self.strikes(&format!("{what} whose reply was lost")) {
            return Err(io::ErrorKind::ConnectionReset.into());
        }
        Ok(match is_watch && reply.status().is_success() {
            true => reply.map(|events| StreamBody::new(self.carry(resource, events)).boxed_unsync()),
            false => reply.map(|body| body.map_err(io::Error::other).boxed_unsync()),
        })
    }

    fn carry(self: Arc<Self>, resource: String, events: Body) -> impl Stream<Item = io::Result<Frame<Bytes>>> {
        stream::unfold(Some((self, resource, events, BytesMut::new())), |open| async {
            let (link, resource, mut events, mut unsent) = open?;
            let event = next_event(&mut events, &mut unsent).await;
            let is_delayed = |fault: &NetworkFault| match fault {
                NetworkFault::DelaysWatches(resources) => resources.contains(&resource.as_str()),
                NetworkFault::HidesLease => resource == "leases",
                other => *other == NetworkFault::CutOff,
            };
            link.hold("watches delayed", is_delayed).await;

            let event = event?;
            let fault = link.fault.borrow().clone();
            let last = match (event, fault) {
                (_, NetworkFault::DropsWatches) if link.strikes("watches dropped") => {
                    Err(io::ErrorKind::ConnectionReset.into())
                }
                (_, NetworkFault::ExpiresWatches) if link.strikes("watches expired") => {
                    Ok(format!("{}\n", json!({"type": "ERROR", "object": status(StatusCode::GONE)})).into())
                }
                (Ok(event), _) => return Some((Ok(Frame::data(event)), Some((link, resource, events, unsent)))),
                (broken, _) => broken,
            };
            Some((last.map(Frame::data), None))
        })
    }

    /// Waits while `is_held`, and says whether it had to.
    async fn hold(&self, what: &str, is_held: impl Fn(&NetworkFault) -> bool) -> bool {
        let waits = is_held(&self.fault.borrow());
        if waits {
            self.note(what);
            self.fault.subscribe().wait_for(|fault| !is_held(fault)).await.unwrap();
        }
        waits
    }

    fn strikes(&self, what: &str) -> bool {
        let strikes = self.dice.lock().bool();
        if strikes {
            self.note(what);
        }
        strikes
    }

    fn note(&self, what: &str) {
        self.counts.count(what);
        self.effect.send_modify(|effect| effect.has_struck = true);
    }
}

/// One whole line of a watch.
async fn next_event(events: &mut Body, unsent: &mut BytesMut) -> Option<io::Result<Bytes>> {
    loop {
        if let Some(end) = unsent.iter().position(|byte| *byte == b'\n') {
            return Some(Ok(unsent.split_to(end + 1).freeze()));
        }
        match events.frame().await? {
            Ok(frame) => unsent.extend_from_slice(&frame.into_data().unwrap_or_default()),
            Err(error) => return Some(Err(io::Error::other(error))),
        }
    }
}

fn status(code: StatusCode) -> Value {
    let reason = match code {
        StatusCode::GONE => "Expired",
        StatusCode::TOO_MANY_REQUESTS => "TooManyRequests",
        _ => "InternalError",
    };
    let message = "the test made this request fail";
    json!({"apiVersion": "v1", "kind": "Status", "status": "Failure", "code": code.as_u16(), "reason": reason, "message": message})
}

fn refusal(code: StatusCode) -> ProxiedResponse {
    let body = Full::from(status(code).to_string()).map_err(|never| match never {}).boxed_unsync();
    Response::builder().status(code).header(header::CONTENT_TYPE, "application/json").body(body).unwrap()
}
