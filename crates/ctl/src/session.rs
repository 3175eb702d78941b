//! Requests to one installation, with errors that say what to do.

use std::{fmt, time::Duration};

use anyhow::{Context, anyhow};
use futures::AsyncBufRead;
use http::{Method, Request};
use k8s_openapi::api::core::v1::Event;
use kube::core::Status;
use regatta_api::{Fleet, keys};
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::time::timeout;

use crate::{
    event_order::sort_by_time,
    kinds::{self, EVENT, FLEET, Kind},
    kubeconfig,
    output::{note, warn},
};

/// Kubernetes itself ends a request after 60 seconds.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(65);
const PAGE_SIZE: &str = "500";

pub(crate) type Query<'a> = &'a [(&'a str, &'a str)];
/// A request's content type and content, if it has any.
type Body<'a> = Option<(&'a str, &'a Value)>;

#[derive(Clone)]
pub(crate) struct Session {
    pub(crate) client: kube::Client,
    pub(crate) namespace: String,
    pub(crate) title: String,
}

/// A failure that the API answered with.
#[derive(Debug, thiserror::Error)]
pub(crate) struct ApiError(pub(crate) Box<Status>);

/// A success, with what the API warned of.
pub(crate) struct ApiResponse {
    pub(crate) body: Value,
    pub(crate) warnings: Vec<String>,
}

#[derive(Default)]
pub(crate) struct Listing {
    pub(crate) items: Vec<Value>,
    pub(crate) version: String,
}

impl Session {
    pub(crate) fn new(client: kube::Client, title: String) -> Self {
        Self { namespace: client.default_namespace().into(), client, title }
    }

    pub(crate) fn within(&self, namespace: &str) -> Self {
        Self { namespace: namespace.into(), ..self.clone() }
    }

    /// Every command that changes something says first where.
    pub(crate) fn announce(&self) {
        note(format_args!("Using {}, namespace {:?}.", self.title, self.namespace));
    }

    /// The end of a line about an object, which names its namespace unless that is the one announced.
    pub(crate) fn namespace_suffix(&self, namespace: Option<&str>) -> String {
        let other = namespace.filter(|namespace| *namespace != self.namespace);
        other.map(|namespace| format!(" in namespace {namespace:?}")).unwrap_or_default()
    }

    pub(crate) fn path(&self, kind: &Kind, name: &str) -> anyhow::Result<String> {
        kind.object(Some(&self.namespace), name)
    }

    pub(crate) async fn send(&self, method: Method, uri: &str, body: Body<'_>) -> anyhow::Result<ApiResponse> {
        let mut request = Request::builder().method(method).uri(uri).header("accept", "application/json");
        if let Some((content_type, _)) = body {
            request = request.header("content-type", content_type);
        }
        let request = request.body(body.map(|(_, body)| body.to_string().into_bytes()).unwrap_or_default().into())?;
        let exchange = async {
            let (head, body) = self.client.send(request).await?.into_parts();
            Ok((head, body.collect_bytes().await?))
        };
        let answer =
            timeout(REQUEST_TIMEOUT, exchange).await.map_err(|_| anyhow!("{} did not answer in time", self.title))?;
        let (head, bytes) = answer.map_err(|error| self.explain(error))?;
        if !head.status.is_success() {
            let plain = || Status::failure(String::from_utf8_lossy(&bytes).trim(), "");
            let status = serde_json::from_slice(&bytes).unwrap_or_else(|_| plain());
            return Err(ApiError(status.with_code(head.status.as_u16()).boxed()).into());
        }
        let warnings = head.headers.get_all("warning").iter();
        Ok(ApiResponse {
            body: serde_json::from_slice(&bytes).with_context(|| format!("{} did not answer in JSON", self.title))?,
            warnings: warnings.map(|warning| warning_text(&String::from_utf8_lossy(warning.as_bytes()))).collect(),
        })
    }

    pub(crate) fn explain(&self, error: kube::Error) -> anyhow::Error {
        if let kube::Error::Api(status) = error {
            return ApiError(status).into();
        }
        let cause = anyhow!(error).root_cause().to_string();
        let advised = || format!("{cause}; check that it runs, or name another with --kubeconfig");
        anyhow!("cannot reach {}: {}", self.title, kubeconfig::explain_handshake(&cause).unwrap_or_else(advised))
    }

    pub(crate) async fn read(&self, uri: &str) -> anyhow::Result<Value> {
        Ok(self.send(Method::GET, uri, None).await?.body)
    }

    /// For an answer that may go on for long, such as a log.
    pub(crate) async fn stream(&self, uri: &str) -> anyhow::Result<impl AsyncBufRead + use<>> {
        self.client.request_stream(Request::get(uri).body(Vec::new())?).await.map_err(|error| self.explain(error))
    }

    pub(crate) async fn post(&self, uri: &str, object: &Value) -> anyhow::Result<ApiResponse> {
        self.send(Method::POST, uri, Some(("application/json", object))).await
    }

    pub(crate) async fn merge(&self, path: &str, patch: &Value) -> anyhow::Result<Value> {
        let uri = with_query(path, &[("fieldManager", "regatta-cli")]);
        Ok(self.send(Method::PATCH, &uri, Some(("application/merge-patch+json", patch))).await?.print_warnings())
    }

    pub(crate) async fn find(&self, path: &str) -> anyhow::Result<Option<Value>> {
        none_on(404, self.read(path).await)
    }

    pub(crate) async fn get(&self, kind: &Kind, name: &str) -> anyhow::Result<Value> {
        match self.find(&self.path(kind, name)?).await? {
            Some(object) => Ok(object),
            None => Err(self.missing(kind, name).await),
        }
    }

    /// Whether this is `regatta up`, and not a cluster.
    pub(crate) async fn is_standalone(&self) -> anyhow::Result<bool> {
        let version = self.read("/version").await?;
        Ok(version["gitVersion"].as_str().is_some_and(|version| version.contains("+regatta")))
    }

    pub(crate) async fn fleet(&self, name: &str) -> anyhow::Result<Fleet> {
        decode(self.get(&FLEET, name).await?)
    }

    /// The error for an object that does not exist, with the nearest name that does.
    pub(crate) async fn missing(&self, kind: &Kind, name: &str) -> anyhow::Error {
        let missing = format!("no {} {name:?} in namespace {:?} of {}", kind.name, self.namespace, self.title);
        let known: Vec<_> = match self.list(kind, Some(&self.namespace), &[]).await {
            Ok(listing) => listing.items.iter().map(|object| name_of(object).to_owned()).collect(),
            Err(error) if ApiError::code(&error).is_none() => return error,
            Err(_) => return anyhow!(missing),
        };
        anyhow!("{missing}; {}", kinds::suggestion(name, &known))
    }

    pub(crate) fn unserved(&self, kind: &Kind) -> String {
        format!("{} does not serve {}; is Regatta installed there?", self.title, kind.plural)
    }

    pub(crate) async fn list(&self, kind: &Kind, namespace: Option<&str>, query: Query<'_>) -> anyhow::Result<Listing> {
        let path = kind.collection(namespace)?;
        let mut listing = Listing::default();
        let mut next = String::new();
        loop {
            let uri = with_query(&path, &[query, &[("limit", PAGE_SIZE), ("continue", &next)]].concat());
            let mut page = self.find(&uri).await?.with_context(|| self.unserved(kind))?;
            listing.items.append(page.get_mut("items").and_then(Value::as_array_mut).unwrap_or(&mut Vec::new()));
            listing.version = page["metadata"]["resourceVersion"].as_str().unwrap_or_default().into();
            next = page["metadata"]["continue"].as_str().unwrap_or_default().into();
            if next.is_empty() {
                return Ok(listing);
            }
        }
    }

    pub(crate) async fn all<K: DeserializeOwned>(&self, kind: &Kind, query: Query<'_>) -> anyhow::Result<Vec<K>> {
        self.list(kind, Some(&self.namespace), query).await?.items.into_iter().map(decode).collect()
    }

    pub(crate) async fn of_fleet<K: DeserializeOwned>(&self, kind: &Kind, fleet: &str) -> anyhow::Result<Vec<K>> {
        self.all(kind, &[("labelSelector", &format!("{}={fleet}", keys::FLEET))]).await
    }

    /// The events of all objects with this name, oldest first. A server and its Pod share theirs.
    pub(crate) async fn events(&self, name: &str) -> anyhow::Result<Vec<Event>> {
        let selector = format!("involvedObject.name={name}");
        let mut events: Vec<Event> = self.all(&EVENT, &[("fieldSelector", &selector)]).await?;
        sort_by_time(&mut events);
        Ok(events)
    }
}

impl ApiResponse {
    pub(crate) fn print_warnings(self) -> Value {
        self.warnings.iter().for_each(warn);
        self.body
    }
}

impl ApiError {
    pub(crate) fn code(error: &anyhow::Error) -> Option<u16> {
        error.downcast_ref::<Self>().map(|refusal| refusal.0.code)
    }
}

impl fmt::Display for ApiError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let advice = match self.0.code {
            401 if self.0.message.starts_with("the token ") => "; ask the administrator for a new one",
            401 => "; the kubeconfig's credentials are wrong or have expired",
            403 if self.0.message.contains(" cannot ") => "; ask for that right, or use another --context",
            _ => "",
        };
        match self.0.message.as_str() {
            "" => write!(f, "the API answered with the code {}{advice}", self.0.code),
            message => write!(f, "{message}{advice}"),
        }
    }
}

/// Turns the API's refusal with this code into `None`.
pub(crate) fn none_on<T>(code: u16, outcome: anyhow::Result<T>) -> anyhow::Result<Option<T>> {
    match outcome {
        Err(error) if ApiError::code(&error) == Some(code) => Ok(None),
        other => other.map(Some),
    }
}

/// Parameters with no value are left out.
pub(crate) fn with_query(path: &str, query: Query<'_>) -> String {
    let given = query.iter().filter(|(_, value)| !value.is_empty());
    format!("{path}?{}", form_urlencoded::Serializer::new(String::new()).extend_pairs(given).finish())
}

pub(crate) fn name_of(object: &Value) -> &str {
    object["metadata"]["name"].as_str().unwrap_or_default()
}

pub(crate) fn decode<K: DeserializeOwned>(object: Value) -> anyhow::Result<K> {
    let name = name_of(&object).to_owned();
    serde_json::from_value(object).with_context(|| format!("cannot read {name:?}"))
}

/// A `Warning` header is `299 - "TEXT"`.
fn warning_text(header: &str) -> String {
    let quoted = header.splitn(3, ' ').nth(2).unwrap_or(header);
    serde_json::from_str(quoted).unwrap_or_else(|_| quoted.into())
}
