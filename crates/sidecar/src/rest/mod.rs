//! The SDK over REST, and the probes.

mod body;
mod response;
mod websocket;

use std::convert::Infallible;

use futures::StreamExt;
use http::{Method, Request, StatusCode, Uri};
use hyper::{body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use regatta_model::keys;
use serde_json::{Value, json};
use tokio::net::TcpStream;
use tonic::Status;

use self::{body::Fields, response::HttpResponse};
use crate::{
    call::SdkResult,
    changes::CounterEdit,
    health::HealthMonitor,
    proto::beta,
    sdk::{Sdk, is_list_field},
};

/// An upgraded connection no longer counts toward the port's limit, so watches have one of their own.
const MAX_WATCHES: usize = 256;
/// The SDK server watches too, to end reservations and to expire seats.
const OWN_WATCHES: usize = 2;

pub(crate) async fn serve(sdk: Sdk, stream: TcpStream) -> hyper::Result<()> {
    let service = service_fn(|request| async {
        Ok::<_, Infallible>(answer(&sdk, request).await.unwrap_or_else(response::error))
    });
    http1::Builder::new().serve_connection(TokioIo::new(stream), service).with_upgrades().await
}

pub(crate) fn answer_probe(health_monitor: &HealthMonitor, path: &str) -> HttpResponse {
    match path {
        keys::GAME_HEALTH_PATH if !health_monitor.probe() => {
            response::text(StatusCode::INTERNAL_SERVER_ERROR, "no health ping")
        }
        keys::GAME_HEALTH_PATH | keys::SIDECAR_HEALTH_PATH => response::text(StatusCode::OK, "ok"),
        _ => response::text(StatusCode::NOT_FOUND, "not found"),
    }
}

/// What a path leads to. The names in it are still percent-encoded.
#[derive(Clone, Copy)]
enum Route<'a> {
    Ready,
    Allocate,
    Shutdown,
    Reserve,
    Health,
    Server,
    Watch,
    Label,
    Annotation,
    Connect,
    Disconnect,
    PlayerCapacity,
    PlayerCount,
    Players,
    Player(&'a str),
    Counter(&'a str),
    List(&'a str),
    AddValue(&'a str),
    RemoveValue(&'a str),
}

impl<'a> Route<'a> {
    fn of(path: &'a str) -> Option<Self> {
        Some(match path.split('/').skip(1).collect::<Vec<_>>()[..] {
            ["ready"] => Self::Ready,
            ["allocate"] => Self::Allocate,
            ["shutdown"] => Self::Shutdown,
            ["reserve"] => Self::Reserve,
            ["health"] => Self::Health,
            ["gameserver"] => Self::Server,
            ["watch", "gameserver"] => Self::Watch,
            ["metadata", "label"] => Self::Label,
            ["metadata", "annotation"] => Self::Annotation,
            ["alpha", "player", "connect"] => Self::Connect,
            ["alpha", "player", "disconnect"] => Self::Disconnect,
            ["alpha", "player", "capacity"] => Self::PlayerCapacity,
            ["alpha", "player", "count"] => Self::PlayerCount,
            ["alpha", "player", "connected"] => Self::Players,
            ["alpha", "player", "connected", id] => Self::Player(id),
            ["v1beta1", "counters", name] => Self::Counter(name),
            ["v1beta1", "lists", name] => match name.rsplit_once(':') {
                Some((name, "addValue")) => Self::AddValue(name),
                Some((name, "removeValue")) => Self::RemoveValue(name),
                _ => Self::List(name),
            },
            _ => return None,
        })
    }
}

async fn answer(sdk: &Sdk, request: Request<Incoming>) -> SdkResult<HttpResponse> {
    let method = request.method().clone();
    let uri = request.uri().clone();
    let route =
        Route::of(uri.path()).ok_or_else(|| Status::not_found(format!("the SDK has no route {}", uri.path())))?;
    let watch = || sdk.watch().map(|server| json!({"result": server}).to_string());
    match (&method, route) {
        (&Method::GET, Route::Watch) if sdk.broadcaster().watchers() >= MAX_WATCHES + OWN_WATCHES => {
            Err(Status::resource_exhausted("too many watches are open"))
        }
        (&Method::GET, Route::Watch) if websocket::is_requested(&request) => websocket::stream(request, watch()),
        (&Method::GET, Route::Watch) => Ok(response::lines(watch())),
        (&Method::POST, Route::Health) => {
            body::count_pings(request.into_body(), || sdk.health()).await?;
            Ok(response::json(&json!({})))
        }
        _ => Ok(response::json(&call(sdk, &method, route, &uri, &Fields::read(request.into_body()).await?).await?)),
    }
}

async fn call(sdk: &Sdk, method: &Method, route: Route<'_>, uri: &Uri, body: &Fields) -> SdkResult<Value> {
    Ok(match (method.as_str(), route) {
        ("POST", Route::Ready) => json!(sdk.ready().await?),
        ("POST", Route::Allocate) => json!(sdk.allocate().await?),
        ("POST", Route::Shutdown) => json!(sdk.shutdown().await?),
        ("POST", Route::Reserve) => json!(sdk.reserve(body.integer("seconds")?.unwrap_or(0)).await?),
        ("GET", Route::Server) => json!(sdk.game_server().await),
        ("PUT", Route::Label) => json!(sdk.set_label(body.text("key")?, body.text("value")?)?),
        ("PUT", Route::Annotation) => json!(sdk.set_annotation(body.text("key")?, body.text("value")?)?),

        ("POST", Route::Connect) => json!(sdk.player_connect(body.text("playerID")?).await?),
        ("POST", Route::Disconnect) => json!(sdk.player_disconnect(body.text("playerID")?).await?),
        ("PUT", Route::PlayerCapacity) => json!(sdk.set_player_capacity(body.integer("count")?.unwrap_or(0)).await?),
        ("GET", Route::PlayerCapacity) => json!(sdk.player_capacity().await),
        ("GET", Route::PlayerCount) => json!(sdk.player_count().await),
        ("GET", Route::Players) => json!(sdk.connected_players().await),
        ("GET", Route::Player(id)) => json!(sdk.is_player_connected(&decoded(id)?).await),

        ("GET", Route::Counter(name)) => json!(sdk.counter(&decoded(name)?).await?),
        ("PATCH", Route::Counter(name)) => {
            let diff = body.integer("countDiff")?.unwrap_or(0);
            let edit = CounterEdit { capacity: body.integer("capacity")?, count: body.integer("count")?, diff };
            json!(sdk.update_counter(&decoded(name)?, edit).await?)
        }
        ("GET", Route::List(name)) => json!(sdk.list(&decoded(name)?).await?),
        ("PATCH", Route::List(name)) => {
            let capacity = body.integer("capacity")?.unwrap_or(0);
            let list = beta::List { name: decoded(name)?, capacity, values: body.texts("values")? };
            json!(sdk.update_list(list, &list_mask(uri, body)?).await?)
        }
        ("POST", Route::AddValue(name)) => json!(sdk.add_list_value(&decoded(name)?, body.text("value")?).await?),
        ("POST", Route::RemoveValue(name)) => json!(sdk.remove_list_value(&decoded(name)?, body.text("value")?).await?),
        _ => return Err(Status::unimplemented(format!("{} does not take {method}", uri.path()))),
    })
}

/// The fields that the query names, or else those that the body holds.
fn list_mask(uri: &Uri, body: &Fields) -> SdkResult<Vec<String>> {
    if let Some(unknown) = body.names().find(|name| !is_list_field(name)) {
        return Err(Status::invalid_argument(format!("a list has no field {unknown:?}")));
    }
    let mut query = form_urlencoded::parse(uri.query().unwrap_or_default().as_bytes());
    Ok(match query.find(|(name, _)| name == "update_mask" || name == "updateMask") {
        Some((_, paths)) => paths.split(',').map(String::from).collect(),
        None => body.names().filter(|name| body.has(name)).cloned().collect(),
    })
}

fn decoded(segment: &str) -> SdkResult<String> {
    let text = percent_encoding::percent_decode_str(segment).decode_utf8();
    text.map(String::from).map_err(|_| Status::invalid_argument(format!("{segment} in the path is not UTF-8")))
}
