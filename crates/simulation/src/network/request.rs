//! Takes a request to the API server and its reply back, unless a fault gets in the way.

use std::{
    io,
    sync::{Arc, atomic::Ordering},
    time::Duration,
};

use bytes::Bytes;
use http::{
    Request, StatusCode,
    header::{CONTENT_TYPE, RETRY_AFTER},
};
use http_body_util::{BodyExt, Full};
use kube::{client::Body, core::Status};
use regatta_apiserver::{
    Verb,
    simulated::{ApiResponse, Target},
};
use tokio::time::sleep;

use super::{
    connection::{Connection, Signal, reset},
    watch,
};
use crate::{
    Fault,
    history::{ACTOR, Action, EVENTS, OTHER_WRITER, is_background},
    schedule::Delivery,
};

/// How many writes a stale list may be behind.
const MAX_STALE_VERSIONS: u64 = 10;

pub(super) async fn send(connection: Arc<Connection>, request: Request<Body>) -> io::Result<ApiResponse> {
    connection.halt_if_dead().await;
    let (head, body) = request.into_parts();
    let mut request = Request::from_parts(head, body.collect_bytes().await.map_err(io::Error::other)?);
    let Some(target) = Target::of(&request) else { return Ok(connection.network.server.handle(request).await) };

    let may_have_rival = connection.instance.as_ref().is_some_and(|instance| instance.may_have_rival);
    let Delivery { latency: [mut there, mut back], fault, duration, mut rng } =
        connection.next(target.verb(), &target.resource, &possible_faults(&target, may_have_rival));
    if let Some(fault) = fault {
        connection.add(Action::Fault(describe(fault, &target, duration)));
    }
    match fault {
        Some(Fault::CrashBeforeWrite) => {
            connection.signal(Signal::Crash { downtime: duration });
            return std::future::pending().await;
        }
        Some(Fault::TooManyRequests) => {
            sleep(there + back).await;
            connection.halt_if_dead().await;
            return Ok(too_many_requests());
        }
        Some(Fault::TwoLeaders) => connection.signal(Signal::StartRival { lifetime: duration }),
        Some(Fault::SlowRequest | Fault::LateWrite) => there += duration,
        Some(Fault::SlowReply) => back += duration,
        Some(Fault::StaleList) => {
            let past = connection.network.server.version().saturating_sub(rng.u64(1..=MAX_STALE_VERSIONS));
            ask_for_version(&mut request, past.max(connection.network.first_version))?;
        }
        _ => {}
    }

    // On a task of its own, since a request that has been sent arrives even if its caller has left or died.
    let arrival = arrive(connection.clone(), target.clone(), request, there, fault == Some(Fault::Conflict));
    let arrival = tokio::spawn(ACTOR.scope(connection.actor.clone(), arrival));
    let response = match fault {
        Some(Fault::LateWrite) => None,
        _ => Some(arrival.await?).filter(|_| fault != Some(Fault::LostReply)),
    };
    if fault == Some(Fault::CrashAfterWrite) {
        connection.signal(Signal::Crash { downtime: duration });
    }
    sleep(back).await;
    connection.halt_if_dead().await;
    let response = response.ok_or_else(reset)?;
    if target.verb == Verb::Watch && response.status().is_success() {
        return Ok(watch::carry(connection, target.resource, response));
    }
    Ok(response)
}

async fn arrive(
    connection: Arc<Connection>,
    target: Target,
    request: Request<Bytes>,
    latency: Duration,
    is_overtaken: bool,
) -> ApiResponse {
    sleep(latency).await;
    if let Some(leases) = connection.instance.as_ref().and_then(|instance| instance.private_leases.as_ref())
        && let Some(response) = leases.handle(&target, &request).await
    {
        return response;
    }
    let server = &connection.network.server;
    if is_overtaken {
        ACTOR.scope(OTHER_WRITER.into(), server.touch(&target)).await;
    }
    let response = server.handle(request).await;
    let matters = is_write(&target) && *target.resource != *EVENTS;
    if connection.instance.is_some() && is_write(&target) && !is_background(&target.resource) {
        connection.network.has_process_written.store(true, Ordering::Relaxed);
    }
    connection.add(Action::Reply { request: name(&target), code: response.status().as_u16(), matters });
    response
}

fn is_write(target: &Target) -> bool {
    !matches!(target.verb, Verb::Get | Verb::List | Verb::Watch)
}

fn possible_faults(target: &Target, may_have_rival: bool) -> Vec<Fault> {
    // Nothing depends on an Event, so a fault there would be wasted.
    if *target.resource == *EVENTS {
        return Vec::new();
    }
    let mut faults = vec![Fault::TooManyRequests, Fault::SlowRequest, Fault::SlowReply];
    if is_write(target) {
        faults.extend([Fault::CrashBeforeWrite, Fault::CrashAfterWrite, Fault::LostReply, Fault::LateWrite]);
        faults.extend(target.name.is_some().then_some(Fault::Conflict));
    }
    faults.extend(target.accepts_any_version.then_some(Fault::StaleList));
    faults.extend(may_have_rival.then_some(Fault::TwoLeaders));
    faults
}

/// Such as `patch of pods/status a`.
fn name(target: &Target) -> String {
    let mut name = format!("{} of {}", target.verb(), target.resource.split('.').next().unwrap_or_default());
    name.extend(target.subresource.iter().flat_map(|subresource| ["/", subresource]));
    name.extend(target.name.iter().flat_map(|object| [" ", object]));
    name
}

fn describe(fault: Fault, target: &Target, duration: Duration) -> String {
    let request = name(target);
    match fault {
        Fault::CrashBeforeWrite => format!("crashes before its {request}, and is down for {duration:.1?}"),
        Fault::CrashAfterWrite => format!("crashes just after its {request}, and is down for {duration:.1?}"),
        Fault::LostReply => format!("loses the reply to its {request}"),
        Fault::LateWrite => format!("gets an error for its {request}, which arrives {duration:.1?} later"),
        Fault::Conflict => format!("is overtaken by another writer, in its {request}"),
        Fault::TooManyRequests => format!("gets a 429 for its {request}"),
        Fault::SlowRequest => format!("sends a {request}, which takes {duration:.1?} to arrive"),
        Fault::SlowReply => format!("waits {duration:.1?} for the reply to its {request}"),
        Fault::StaleList => format!("gets an answer from the past to its {request}"),
        Fault::TwoLeaders => format!("has a second leader beside it for {duration:.1?}"),
        Fault::CrashBeforeEvent
        | Fault::DelayedEvents
        | Fault::MergedEvents
        | Fault::ExpiredWatch
        | Fault::BrokenWatch => {
            unreachable!("it strikes only events")
        }
    }
}

fn too_many_requests() -> ApiResponse {
    let status = Status::failure("the simulation throttled this request", "TooManyRequests").with_code(429);
    let body = Full::new(Bytes::from(serde_json::json!(status).to_string()));
    let mut response = http::Response::new(body.map_err(io::Error::other).boxed_unsync());
    *response.status_mut() = StatusCode::TOO_MANY_REQUESTS;
    response.headers_mut().insert(RETRY_AFTER, 1.into());
    response.headers_mut().insert(CONTENT_TYPE, http::HeaderValue::from_static("application/json"));
    response
}

fn ask_for_version(request: &mut Request<Bytes>, version: u64) -> io::Result<()> {
    let uri = request.uri();
    let others = uri.query().unwrap_or_default().split('&').filter(|pair| !pair.starts_with("resourceVersion"));
    let others = Vec::from_iter(others).join("&");
    let exact = format!("{}?{others}&resourceVersion={version}&resourceVersionMatch=Exact", uri.path());
    *request.uri_mut() = exact.parse().map_err(io::Error::other)?;
    Ok(())
}
