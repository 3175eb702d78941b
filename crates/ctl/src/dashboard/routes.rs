//! The page's files, and the requests that it makes. These routes are private to the page.

use std::{
    collections::HashMap,
    pin::pin,
    sync::{Arc, atomic::Ordering::Relaxed},
};

use anyhow::{Context, anyhow};
use bytes::Bytes;
use futures::AsyncReadExt;
use http::{HeaderValue, Request, Response, StatusCode};
use http_body_util::Full;
use hyper::body::Incoming;
use jiff::Timestamp;
use regatta_runtime::Key;
use serde_json::{Value, json};

use super::{caches::Caches, guard::Guard, rights, views};
use crate::{allocate, logs, rollout, scale, session::Session, summary};

type PageResponse = Response<Full<Bytes>>;
type Query = HashMap<String, String>;

const PAGE: &str = include_str!("../../web/index.html");
const TEXT: &str = "text/plain; charset=utf-8";
const JSON: &str = "application/json";

macro_rules! files {
    ($($name:literal),*) => { [$(($name, include_str!(concat!("../../web/", $name)))),*] };
}

/// They hold no data, and a browser fetches them without the token.
const FILES: &[(&str, &str)] = &files![
    "style.css",
    "main.js",
    "actions.js",
    "api.js",
    "chart.js",
    "dom.js",
    "fleets.js",
    "listbox.js",
    "servers.js"
];

/// Nothing runs or loads but the page's own files, even if some label did become markup.
const HEADERS: [(&str, &str); 4] = [
    (
        "content-security-policy",
        "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src data:; base-uri 'none'; \
         form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'",
    ),
    ("x-content-type-options", "nosniff"),
    ("referrer-policy", "same-origin"),
    ("cache-control", "no-store"),
];

pub(super) struct Routes {
    pub(super) guard: Guard,
    pub(super) caches: Arc<Caches>,
    pub(super) session: Session,
}

impl Routes {
    pub(super) async fn answer(&self, request: Request<Incoming>) -> PageResponse {
        let path = request.uri().path();
        let query: Query =
            form_urlencoded::parse(request.uri().query().unwrap_or_default().as_bytes()).into_owned().collect();
        if let Err(reason) = self.guard.check_origin(request.headers()) {
            return reply(StatusCode::FORBIDDEN, TEXT, reason);
        }
        if let Some((name, content)) = FILES.iter().find(|(name, _)| path.strip_prefix('/') == Some(name)) {
            let kind = if name.ends_with(".css") { "text/css" } else { "text/javascript" };
            return reply(StatusCode::OK, kind, *content);
        }
        if let Err(reason) = self.guard.check_token(query.get("token").map(String::as_str)) {
            return reply(StatusCode::FORBIDDEN, TEXT, reason);
        }
        let answer = match (request.method().as_str(), path) {
            ("GET", "/") => return reply(StatusCode::OK, "text/html; charset=utf-8", PAGE),
            ("GET", "/api/overview") => Ok(self.overview(&query).to_string()),
            ("GET", "/api/servers") => {
                serde_json::to_string(&views::servers(&self.caches.servers.list())).map_err(Into::into)
            }
            ("GET", "/api/forbidden") => self.forbidden(&query).await,
            ("GET", "/api/events") => self.events(&query).await,
            ("GET", "/api/log") => self.log(&query).await,
            ("POST", "/api/action") => self.act(&query).await.map(|outcome| json!(outcome).to_string()),
            _ => return reply(StatusCode::NOT_FOUND, TEXT, "There is no such page."),
        };
        match answer {
            Ok(body) => reply(StatusCode::OK, JSON, body),
            Err(error) => reply(StatusCode::UNPROCESSABLE_ENTITY, TEXT, format!("{error:#}")),
        }
    }

    /// The history is only that of the Fleet which the query names.
    fn overview(&self, query: &Query) -> Value {
        let caches = &self.caches;
        let connectivity = caches.connectivity.lock().clone();
        let history = key(query).ok().and_then(|key| caches.histories.lock().get(&key).cloned());
        json!({
            "target": self.session.title,
            "namespace": caches.namespace,
            "age": connectivity.fresh_at.map(|at| at.elapsed().as_secs()),
            "trouble": connectivity.error,
            "serverChanges": caches.server_changes.load(Relaxed),
            "fleets": views::fleets(caches.fleets.list(), &caches.sets.list(), &caches.autoscalers.list(), Timestamp::now()),
            "history": history.unwrap_or_default(),
        })
    }

    async fn forbidden(&self, query: &Query) -> anyhow::Result<String> {
        let key = key(query)?;
        Ok(json!(rights::forbidden_buttons(&self.session_for(&key), key.name()).await?).to_string())
    }

    async fn events(&self, query: &Query) -> anyhow::Result<String> {
        let key = key(query)?;
        Ok(views::events(&self.session_for(&key).events(key.name()).await?).to_string())
    }

    async fn log(&self, query: &Query) -> anyhow::Result<String> {
        let key = key(query)?;
        let server = self.caches.servers.get(&key).context("the server is gone")?;
        let bounds = [("tailLines", "200"), ("limitBytes", "262144")];
        let mut bytes = Vec::new();
        pin!(logs::open(&self.session_for(&key), &server, None, &bounds).await?).read_to_end(&mut bytes).await?;
        Ok(json!(String::from_utf8_lossy(&bytes)).to_string())
    }

    async fn act(&self, query: &Query) -> anyhow::Result<String> {
        let key = key(query)?;
        self.caches.fleets.get(&key).context("the Fleet is gone")?;
        let session = self.session_for(&key);
        let name = key.name();
        match field(query, "action")? {
            "scale" => {
                let replicas = field(query, "replicas")?.parse().ok().filter(|replicas| *replicas >= 0);
                scale::scale(&session, name, replicas.context("the replicas must be a whole number from 0")?).await
            }
            "allocate" => {
                let reply = allocate::AllocateRequest::default().send(&session, name).await?;
                let server = allocate::allocated_server(&reply, name)?;
                let endpoint = summary::endpoint(&server.address, &server.ports);
                Ok(format!("Allocated {} at {endpoint}", server.game_server_name))
            }
            "pause" => rollout::set_paused(&session, name, true).await,
            "resume" => rollout::set_paused(&session, name, false).await,
            "undo" => {
                // The one that the user has confirmed.
                let revision = field(query, "revision")?.parse().context("the revision must be a number")?;
                rollout::Undo::prepare(&session, name, Some(revision)).await?.send(&session).await
            }
            other => Err(anyhow!("there is no action {other:?}")),
        }
    }

    fn session_for(&self, key: &Key) -> Session {
        self.session.within(self.caches.namespace.as_deref().or(key.namespace()).unwrap_or_default())
    }
}

fn field<'a>(query: &'a Query, name: &str) -> anyhow::Result<&'a str> {
    query.get(name).map(String::as_str).with_context(|| format!("the request lacks `{name}`"))
}

fn key(query: &Query) -> anyhow::Result<Key> {
    Ok(Key::new(field(query, "namespace")?, field(query, "name")?))
}

fn reply(status: StatusCode, content_type: &'static str, body: impl Into<Bytes>) -> PageResponse {
    let mut reply = regatta_http::response(status, content_type, Full::new(body.into()));
    for (name, value) in HEADERS {
        reply.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    reply
}
