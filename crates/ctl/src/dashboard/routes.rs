//! Answers the page's requests. These routes are private to the page, whose `types.d.ts` describes the replies.

use std::sync::Arc;

use anyhow::{Context, ensure};
use bytes::Bytes;
use http::{HeaderValue, Request, Response, StatusCode};
use http_body_util::Full;
use hyper::body::Incoming;
use jiff::Timestamp;
use regatta_api::Fleet;
use regatta_runtime::Key;
use serde_json::{Value, json};

use super::{
    actions,
    directory::{Entry, Id},
    files,
    guard::Guard,
    log,
    model::Model,
    monitor::answered,
    query::Query,
    rights,
    search::{Search, Show},
    timeline,
    views::{builds, capacity, events, fleets, servers},
};
use crate::{demand::History, rollout::Undo, session::Session};

type PageResponse = Response<Full<Bytes>>;

const TEXT: &str = "text/plain; charset=utf-8";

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
    pub(super) model: Arc<Model>,
}

impl Routes {
    pub(super) async fn answer(&self, request: Request<Incoming>) -> PageResponse {
        let path = request.uri().path();
        let query = Query::parse(request.uri().query().unwrap_or_default());
        if let Err(reason) = self.guard.check_origin(request.headers()) {
            return reply(StatusCode::FORBIDDEN, TEXT, reason);
        }
        if let Some((content_type, content)) = files::find(path) {
            return reply(StatusCode::OK, content_type, content);
        }
        if let Err(reason) = self.guard.check_token(query.get("token")) {
            return reply(StatusCode::FORBIDDEN, TEXT, reason);
        }
        let answer = match (request.method().as_str(), path) {
            ("GET", "/") => return reply(StatusCode::OK, "text/html; charset=utf-8", files::PAGE),
            ("GET", "/api/overview") => Ok(self.overview()),
            ("GET", "/api/servers") => Ok(self.servers(&query)),
            ("GET", "/api/server") => self.server(&query).map(|(id, entry)| servers::details(&id, &entry)),
            ("GET", "/api/chart") => self.chart(&query),
            ("GET", "/api/nodes") => Ok(self.nodes()),
            ("GET", "/api/builds") => self.builds(&query).await,
            ("GET", "/api/demand") => self.demand(&query).await,
            ("GET", "/api/events") => self.events(&query).await,
            ("GET", "/api/log") => self.log(&query).await,
            ("GET", "/api/usage") => self.usage(&query).await,
            ("GET", "/api/rights") => self.rights(&query).await,
            ("GET", "/api/undo") => self.undo(&query).await,
            ("GET", "/api/hints") => self.hints().await,
            ("POST", "/api/action") => self.act(&query).await,
            _ => return reply(StatusCode::NOT_FOUND, TEXT, "There is no such page."),
        };
        match answer {
            Ok(body) => reply(StatusCode::OK, "application/json", body.to_string()),
            Err(error) => reply(StatusCode::UNPROCESSABLE_ENTITY, TEXT, format!("{error:#}")),
        }
    }

    fn overview(&self) -> Value {
        let link = self.model.link();
        let (attention, fleets) = fleets::overview(&link.caches, Timestamp::now());
        json!({
            "target": link.session.title,
            "namespace": self.model.namespace,
            "age": link.fresh_at.map(|at| at.elapsed().as_secs()),
            "trouble": link.trouble,
            "storageFailure": *self.model.storage_failure.lock(),
            "hidden": link.caches.hidden,
            "attention": attention,
            "fleets": fleets,
        })
    }

    fn servers(&self, query: &Query) -> Value {
        let directory = self.model.directory.lock();
        let show = match query.get("show") {
            Some("live") => Show::Live,
            Some("ended") => Show::Ended,
            Some("lost") => Show::Lost,
            _ => Show::All,
        };
        let search = Search {
            text: query.get("q").unwrap_or_default(),
            show,
            fleet: query.key("fleet"),
            selected: query.key("server").and_then(|key| directory.find(&key, query.get("uid"))).map(|(id, _)| id),
            page: query.number::<usize>("page").ok().map(|page| page.saturating_sub(1)),
        };
        servers::page(&search.run(&directory), search.selected)
    }

    fn chart(&self, query: &Query) -> anyhow::Result<Value> {
        let (fleet, span) = (query.key("fleet"), query.number("span")?);
        Ok(json!(self.model.timeline.lock().chart(fleet.as_ref(), span, Timestamp::now().as_second())))
    }

    fn nodes(&self) -> Value {
        let caches = self.model.link().caches;
        capacity::nodes(&caches.nodes.list(), &caches.servers.list())
    }

    async fn builds(&self, query: &Query) -> anyhow::Result<Value> {
        let (fleet, sets) = (self.fleet(query)?, self.model.link().caches.sets.list());
        let session = self.reader(query)?;
        answered(&session, builds::read(&session, &fleet, &sets)).await
    }

    async fn demand(&self, query: &Query) -> anyhow::Result<Value> {
        let (fleet, span): (_, i64) = (self.fleet(query)?, query.number("span")?);
        let session = self.reader(query)?;
        let history = answered(&session, History::read(&session, &fleet)).await?;
        let start = Timestamp::now().as_second().saturating_sub(span);
        Ok(json!(capacity::requests(&history.slots, start, timeline::step(span))))
    }

    async fn events(&self, query: &Query) -> anyhow::Result<Value> {
        let name = query.text("name")?;
        let session = self.reader(query)?;
        let all = answered(&session, session.events(name)).await?;
        Ok(events::of_kind(&all, query.text("kind")?))
    }

    async fn log(&self, query: &Query) -> anyhow::Result<Value> {
        let (_, entry) = self.server(query)?;
        let session = self.reader(query)?;
        Ok(json!(answered(&session, log::read(&session, &entry)).await?))
    }

    async fn usage(&self, query: &Query) -> anyhow::Result<Value> {
        let name = query.text("name")?;
        let session = self.reader(query)?;
        answered(&session, servers::usage(&session, name)).await
    }

    async fn rights(&self, query: &Query) -> anyhow::Result<Value> {
        let name = query.text("name")?;
        let session = self.reader(query)?;
        Ok(json!(answered(&session, rights::allowed_actions(&session, name)).await?))
    }

    /// What an undo would restore, in the words of `rollout undo`.
    async fn undo(&self, query: &Query) -> anyhow::Result<Value> {
        let (name, revision) = (query.text("name")?, query.number("revision")?);
        let session = self.reader(query)?;
        Ok(json!(answered(&session, Undo::prepare(&session, name, Some(revision))).await?.target))
    }

    async fn hints(&self) -> anyhow::Result<Value> {
        let Some(namespace) = &self.model.namespace else { return Ok(json!([])) };
        let session = self.model.session_in(namespace);
        Ok(json!(answered(&session, fleets::hints(&session)).await?))
    }

    async fn act(&self, query: &Query) -> anyhow::Result<Value> {
        self.fleet(query)?;
        let session = self.model.session_in(query.text("namespace")?);
        Ok(json!(actions::perform(&session, query.text("name")?, query).await?))
    }

    /// No read waits for an API that is known to be away: a browser has few connections, and the overview needs one.
    fn reader(&self, query: &Query) -> anyhow::Result<Session> {
        ensure!(self.model.link().trouble.is_none(), "nothing new can be read until the connection is back");
        Ok(self.model.session_in(query.text("namespace")?))
    }

    fn fleet(&self, query: &Query) -> anyhow::Result<Arc<Fleet>> {
        let key = query.subject()?;
        let mut fleets = self.model.link().caches.fleets.list().into_iter();
        fleets.find(|fleet| Key::of(&**fleet) == key).with_context(|| format!("there is no Fleet {key}"))
    }

    fn server(&self, query: &Query) -> anyhow::Result<(Id, Entry)> {
        let key = query.subject()?;
        let directory = self.model.directory.lock();
        let found = directory.find(&key, query.get("uid")).map(|(id, entry)| (id.clone(), entry.clone()));
        found.with_context(|| format!("there is no server {key}, and no record of one"))
    }
}

fn reply(status: StatusCode, content_type: &'static str, body: impl Into<Bytes>) -> PageResponse {
    let mut reply = regatta_http::response(status, content_type, Full::new(body.into()));
    for (name, value) in HEADERS {
        reply.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    reply
}
