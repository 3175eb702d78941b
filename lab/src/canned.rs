//! An API that makes its objects up as they are asked for, and so costs next to no time or memory.

use std::{convert::Infallible, sync::Arc};

use bytes::Bytes;
use futures::{StreamExt, stream};
use http::{Method, Request, Response, StatusCode};
use http_body_util::StreamBody;
use hyper::body::Frame;
use kube::client::Body;
use serde_json::{Value, json};

const PAGE: usize = 500;

/// So many objects, in the namespace `default` if they have one. Each is named after its number.
pub(crate) struct Kind {
    pub(crate) plural: &'static str,
    pub(crate) count: usize,
    pub(crate) make: Box<dyn Fn(usize) -> Value + Send + Sync>,
}

pub(crate) fn metadata(number: usize) -> Value {
    json!({"name": number.to_string(), "namespace": "default", "uid": number.to_string(), "resourceVersion": "1"})
}

/// Watches are silent, a merge patch is answered but not stored, and other writes are refused.
pub(crate) fn client(kinds: Vec<Kind>) -> kube::Client {
    let kinds = Arc::new(kinds);
    let service = tower::service_fn(move |request: Request<Body>| {
        let kinds = kinds.clone();
        async move {
            let is_watch = request.uri().query().is_some_and(|query| query.contains("watch=true"));
            let (code, answer) = if is_watch { (StatusCode::OK, None) } else { answer(&kinds, request).await? };
            let frames = match answer {
                Some(answer) => {
                    stream::iter([Ok::<_, Infallible>(Frame::data(Bytes::from(answer.to_string())))]).boxed()
                }
                None => stream::pending().boxed(),
            };
            anyhow::Ok(Response::builder().status(code).body(StreamBody::new(frames))?)
        }
    });
    kube::Client::new(service, "default")
}

async fn answer(kinds: &[Kind], request: Request<Body>) -> anyhow::Result<(StatusCode, Option<Value>)> {
    let (head, body) = request.into_parts();
    let kind = kinds.iter().find(|kind| head.uri.path().split('/').any(|part| part == kind.plural));
    let answer = match (head.method, kind) {
        // Without an answer to its probe, the allocator would pause as for an outage.
        (Method::GET, Some(kind)) if !head.uri.path().ends_with(kind.plural) => {
            return Ok((StatusCode::NOT_FOUND, Some(json!({"status": "Failure", "reason": "NotFound", "code": 404}))));
        }
        (Method::GET, kind) => {
            let token = head.uri.query().unwrap_or_default().split('&').find_map(|pair| pair.strip_prefix("continue="));
            let first = token.map_or(Ok(0), str::parse)?;
            let count = kind.map_or(0, |kind| kind.count);
            let items = kind.into_iter().flat_map(|kind| (first..count.min(first + PAGE)).map(&kind.make));
            let next = Some(first + PAGE).filter(|next| *next < count).map(|next| next.to_string());
            json!({"metadata": {"resourceVersion": "1", "continue": next}, "items": Value::from_iter(items)})
        }
        (Method::PATCH, Some(kind)) => {
            let mut object = (kind.make)(head.uri.path().rsplit('/').next().unwrap_or_default().parse()?);
            json_patch::merge(&mut object, &serde_json::from_slice(&body.collect_bytes().await?)?);
            object["metadata"]["resourceVersion"] = "2".into();
            object
        }
        _ => return Ok((StatusCode::FORBIDDEN, Some(json!({"status": "Failure", "code": 403})))),
    };
    Ok((StatusCode::OK, Some(answer)))
}
