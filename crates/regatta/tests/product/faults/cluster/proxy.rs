//! The way from one replica to the API server, on which things can go wrong.

use std::{io, net::SocketAddr, sync::Arc};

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

use super::Tally;

type Reply = Response<UnsyncBoxBody<Bytes, io::Error>>;

/// What is held is delivered once the trouble is over, even if its sender has given up or died.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) enum Trouble {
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
    line: Arc<Line>,
    _task: JoinSet<()>,
}

struct Line {
    upstream: kube::Client,
    trouble: watch::Sender<Trouble>,
    dice: Mutex<Rng>,
    /// Since the trouble began.
    effect: watch::Sender<Effect>,
    tally: Tally,
}

#[derive(Clone, Copy, Default)]
pub(super) struct Effect {
    pub(super) has_struck: bool,
    pub(super) holds_an_allocation: bool,
}

impl Proxy {
    /// It takes plain HTTP, and adds the credential of `upstream`.
    pub(super) async fn start(upstream: kube::Client, tally: Tally) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let (trouble, dice, effect) = Default::default();
        let line = Arc::new(Line { upstream, trouble, dice, effect, tally });
        let address = listener.local_addr().unwrap();
        Self { address, line: line.clone(), _task: JoinSet::from_iter([serve(listener, line)]) }
    }

    pub(super) fn begin(&self, trouble: Trouble, dice: &mut Rng) {
        *self.line.dice.lock() = dice.fork();
        self.line.effect.send_replace(Effect::default());
        self.line.trouble.send_replace(trouble);
    }

    pub(super) fn end(&self) {
        self.line.trouble.send_replace(Trouble::None);
    }

    pub(super) async fn until(&self, holds: impl FnMut(&Effect) -> bool) {
        self.line.effect.subscribe().wait_for(holds).await.unwrap();
    }
}

async fn serve(listener: TcpListener, line: Arc<Line>) {
    let mut connections = JoinSet::new();
    while let Ok((stream, _)) = listener.accept().await {
        let line = line.clone();
        // On a task of its own, so that a request arrives even if its sender leaves. An error breaks the connection.
        let service = service_fn(move |request| {
            let relayed = tokio::spawn(line.clone().relay(request));
            async { relayed.await? }
        });
        _ = stream.set_nodelay(true);
        connections.spawn(http1::Builder::new().serve_connection(TokioIo::new(stream), service));
        while connections.try_join_next().is_some() {}
    }
}

impl Line {
    async fn relay(self: Arc<Self>, request: Request<Incoming>) -> io::Result<Reply> {
        let (mut head, body) = request.into_parts();
        let body = body.collect().await.map_err(io::Error::other)?.to_bytes();
        head.headers.remove(header::HOST);
        let is_watch = head.uri.query().is_some_and(|query| query.contains("watch=true"));
        let is_write = head.method != Method::GET && !head.uri.path().ends_with("/subjectaccessreviews");
        let resource = head.uri.path().rsplit('/').next().unwrap_or_default().to_owned();
        let is_allocation = serde_json::from_slice::<Value>(&body)
            .is_ok_and(|patch| patch["metadata"]["annotations"][keys::RECEIPTS].is_string());

        let what = if is_allocation { "allocations" } else { "other requests" };
        let trouble = self.trouble.borrow().clone();
        match trouble {
            Trouble::Refuses(code) if self.strikes(&format!("{what} refused with {}", code.as_u16())) => {
                return Ok(refusal(code));
            }
            Trouble::ExpiresWatches if is_watch && self.strikes("watches expired") => {
                return Ok(refusal(StatusCode::GONE));
            }
            _ => {}
        }
        let is_of_lease = head.uri.path().contains("/leases");
        let is_held = |trouble: &Trouble| match trouble {
            Trouble::HoldsWrites => is_write,
            Trouble::HidesLease => is_of_lease,
            other => *other == Trouble::CutOff,
        };
        if is_allocation && trouble == Trouble::HidesLease {
            self.tally.count("allocations by a replica that no longer held the Lease");
        }
        if is_allocation && is_held(&trouble) {
            self.effect.send_modify(|effect| effect.holds_an_allocation = true);
        }
        let is_late = self.hold("requests held", is_held).await;

        let reply = self.upstream.send(Request::from_parts(head, body.into())).await.map_err(io::Error::other)?;
        if is_late && is_write {
            self.tally.count(&format!("{what} that came late"));
        }
        self.hold("replies held", |trouble| *trouble == Trouble::CutOff).await;
        if !is_watch && trouble == Trouble::LosesReplies && self.strikes(&format!("{what} whose reply was lost")) {
            return Err(io::ErrorKind::ConnectionReset.into());
        }
        Ok(match is_watch && reply.status().is_success() {
            true => reply.map(|events| StreamBody::new(self.carry(resource, events)).boxed_unsync()),
            false => reply.map(|body| body.map_err(io::Error::other).boxed_unsync()),
        })
    }

    fn carry(self: Arc<Self>, resource: String, events: Body) -> impl Stream<Item = io::Result<Frame<Bytes>>> {
        stream::unfold(Some((self, resource, events, BytesMut::new())), |open| async {
            let (line, resource, mut events, mut unsent) = open?;
            let event = next_event(&mut events, &mut unsent).await;
            let is_delayed = |trouble: &Trouble| match trouble {
                Trouble::DelaysWatches(resources) => resources.contains(&resource.as_str()),
                Trouble::HidesLease => resource == "leases",
                other => *other == Trouble::CutOff,
            };
            line.hold("watches delayed", is_delayed).await;

            let (event, trouble) = (event?, line.trouble.borrow().clone());
            let last = match (event, trouble) {
                (_, Trouble::DropsWatches) if line.strikes("watches dropped") => {
                    Err(io::ErrorKind::ConnectionReset.into())
                }
                (_, Trouble::ExpiresWatches) if line.strikes("watches expired") => {
                    Ok(format!("{}\n", json!({"type": "ERROR", "object": status(StatusCode::GONE)})).into())
                }
                (Ok(event), _) => return Some((Ok(Frame::data(event)), Some((line, resource, events, unsent)))),
                (broken, _) => broken,
            };
            Some((last.map(Frame::data), None))
        })
    }

    /// Waits while `is_held`, and says whether it had to.
    async fn hold(&self, what: &str, is_held: impl Fn(&Trouble) -> bool) -> bool {
        let waits = is_held(&self.trouble.borrow());
        if waits {
            self.note(what);
            self.trouble.subscribe().wait_for(|trouble| !is_held(trouble)).await.unwrap();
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
        self.tally.count(what);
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

fn refusal(code: StatusCode) -> Reply {
    let body = Full::from(status(code).to_string()).map_err(|never| match never {}).boxed_unsync();
    Response::builder().status(code).header(header::CONTENT_TYPE, "application/json").body(body).unwrap()
}
