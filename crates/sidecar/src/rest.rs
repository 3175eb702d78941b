//! The SDK over REST, and the probes.

use std::convert::Infallible;

use bytes::Bytes;
use futures::StreamExt;
use http::{HeaderValue, Method, Request, Response, StatusCode, header};
use http_body_util::{BodyExt, Full, Limited, StreamBody, combinators::UnsyncBoxBody};
use hyper::body::{Frame, Incoming};
use jiff::Timestamp;
use regatta_model::keys;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tonic::{Code, Status};

use crate::{
    Sidecar,
    changes::Change,
    proto::{Duration, Empty},
};

const LARGEST_BODY: usize = 1 << 20;

pub(crate) type Reply = Response<UnsyncBoxBody<Bytes, Infallible>>;

pub(crate) async fn answer(sidecar: &Sidecar, request: Request<Incoming>) -> Reply {
    route(sidecar, request).await.unwrap_or_else(|error| {
        let code = match error.code() {
            Code::InvalidArgument => StatusCode::BAD_REQUEST,
            Code::NotFound => StatusCode::NOT_FOUND,
            Code::ResourceExhausted => StatusCode::TOO_MANY_REQUESTS,
            Code::Unimplemented => StatusCode::NOT_IMPLEMENTED,
            _ => StatusCode::INTERNAL_SERVER_ERROR,
        };
        json_reply(code, &json!({"code": error.code() as i32, "message": error.message(), "details": []}))
    })
}

pub(crate) fn answer_probe(sidecar: &Sidecar, path: &str) -> Reply {
    let (code, text) = match path {
        keys::GAME_HEALTH_PATH if !sidecar.pulse().probe() => (StatusCode::INTERNAL_SERVER_ERROR, "no health ping"),
        keys::GAME_HEALTH_PATH | keys::SIDECAR_HEALTH_PATH => (StatusCode::OK, "ok"),
        _ => (StatusCode::NOT_FOUND, "not found"),
    };
    reply(code, "text/plain", Full::from(text).boxed_unsync())
}

async fn route(sidecar: &Sidecar, request: Request<Incoming>) -> Result<Reply, Status> {
    let (head, body) = request.into_parts();
    let only = |method: Method| {
        let wrong_method = || Status::unimplemented(format!("{} takes {method}", head.uri.path()));
        (head.method == method).then_some(()).ok_or_else(wrong_method)
    };
    match head.uri.path() {
        "/gameserver" => {
            only(Method::GET)?;
            return Ok(json_reply(StatusCode::OK, &json!(sidecar.server().await)));
        }
        "/watch/gameserver" => {
            only(Method::GET)?;
            if head.headers.get(header::UPGRADE).is_some_and(|to| to.as_bytes().eq_ignore_ascii_case(b"websocket")) {
                return Err(Status::unimplemented("this version of Regatta does not serve the watch over WebSocket"));
            }
            let lines =
                sidecar.changes().map(|server| Ok(Frame::data(format!("{}\n", json!({"result": server})).into())));
            return Ok(reply(StatusCode::OK, "application/json", StreamBody::new(lines).boxed_unsync()));
        }
        "/health" => {
            only(Method::POST)?;
            count_pings(sidecar, body).await?;
        }
        path @ ("/ready" | "/allocate" | "/shutdown") => {
            only(Method::POST)?;
            let Empty {} = read(body).await?;
            sidecar.submit(match path {
                "/ready" => Change::Ready,
                "/allocate" => Change::Allocate { at: Timestamp::now() },
                _ => Change::Shutdown,
            })?;
        }
        "/reserve" => {
            only(Method::POST)?;
            let Duration { seconds } = read(body).await?;
            sidecar.submit(Change::reserve(seconds, Timestamp::now()))?;
        }
        "/metadata/label" => {
            only(Method::PUT)?;
            sidecar.submit(Change::label(read(body).await?)?)?;
        }
        "/metadata/annotation" => {
            only(Method::PUT)?;
            sidecar.submit(Change::annotation(read(body).await?)?)?;
        }
        path => return Err(Status::not_found(format!("this version of Regatta has no SDK route {path}"))),
    }
    Ok(json_reply(StatusCode::OK, &json!({})))
}

async fn read<T: DeserializeOwned + Default>(body: Incoming) -> Result<T, Status> {
    let bytes = Limited::new(body, LARGEST_BODY).collect().await.map_err(bad_body)?.to_bytes();
    if bytes.trim_ascii().is_empty() { Ok(T::default()) } else { serde_json::from_slice(&bytes).map_err(bad_body) }
}

/// Each JSON object is one ping, and counts as it arrives: a game may keep one request open for life.
async fn count_pings(sidecar: &Sidecar, mut body: Incoming) -> Result<(), Status> {
    let (mut unread, mut has_pinged) = (Vec::new(), false);
    while let Some(frame) = body.frame().await {
        unread.extend_from_slice(&frame.map_err(bad_body)?.into_data().unwrap_or_default());
        let mut pings = serde_json::Deserializer::from_slice(&unread).into_iter::<Empty>();
        for ping in pings.by_ref() {
            match ping {
                Ok(Empty {}) => sidecar.pulse().ping(),
                Err(error) if error.is_eof() && unread.len() <= LARGEST_BODY => break,
                Err(error) => return Err(bad_body(error)),
            }
            has_pinged = true;
        }
        unread.drain(..pings.byte_offset());
    }
    if has_pinged && unread.trim_ascii().is_empty() {
        Ok(())
    } else {
        Err(bad_body("a health ping is the JSON object {}"))
    }
}

fn bad_body(cause: impl std::fmt::Display) -> Status {
    Status::invalid_argument(format!("cannot read the request's body: {cause}"))
}

fn json_reply(code: StatusCode, body: &Value) -> Reply {
    reply(code, "application/json", Full::from(body.to_string()).boxed_unsync())
}

fn reply(code: StatusCode, content_type: &'static str, body: UnsyncBoxBody<Bytes, Infallible>) -> Reply {
    let mut reply = Response::new(body);
    *reply.status_mut() = code;
    reply.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static(content_type));
    reply
}
