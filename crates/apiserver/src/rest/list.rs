//! Lists, in pages that all show the same moment.

use std::sync::Arc;

use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD as BASE64};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{Query, Route};
use crate::{
    catalog::Resource,
    field_error,
    registry::Registry,
    status_error::{self, ApiResult},
    store::{Object, Scope},
};

/// Objects are converted before they are selected, this many at a time, so that a short page converts few.
const CHUNK: usize = 100;

pub(super) struct Page {
    pub(super) objects: Vec<Arc<Object>>,
    /// The list's `metadata`.
    pub(super) metadata: Value,
}

/// What a `continue` token holds: the list's version and the last object sent.
#[derive(Serialize, Deserialize)]
struct Cursor {
    version: u64,
    namespace: String,
    name: String,
}

pub(super) fn scope(resource: &Resource, route: &Route) -> Scope {
    Scope {
        resource: resource.id.clone(),
        namespace: if resource.namespaced { route.namespace.clone() } else { Some(String::new()) },
        name: route.selector.name().map(Into::into),
    }
}

pub(super) async fn select(registry: &Registry, resource: &Resource, route: &Route, query: &Query) -> ApiResult<Page> {
    let cursor = query.get("continue").map(Cursor::decode).transpose()?;
    let limit = query.nonzero("limit")?.and_then(|limit| usize::try_from(limit).ok()).unwrap_or(usize::MAX);
    let after = cursor.as_ref().map(|cursor| resource.key(&cursor.namespace, &cursor.name));
    let (version, mut candidates) = {
        let state = registry.store.read();
        let version = choose_version(query, cursor.as_ref(), state.version())?;
        (version, state.list(&scope(resource, route), after.as_ref(), version)?)
    };
    let mut objects = Vec::new();
    for chunk in candidates.chunks_mut(CHUNK) {
        registry.present_all(resource, chunk).await?;
        objects.extend(chunk.iter().filter(|object| route.selector.matches(object)).cloned());
        if objects.len() > limit {
            break;
        }
    }
    let has_more = objects.len() > limit;
    objects.truncate(limit);
    let mut metadata = json!({"resourceVersion": version.to_string()});
    if let Some(last) = objects.last().filter(|_| has_more) {
        let (namespace, name) = (last.key.namespace.clone(), last.key.name.clone());
        metadata["continue"] = BASE64.encode(json!(Cursor { version, namespace, name }).to_string()).into();
    }
    Ok(Page { objects, metadata })
}

fn choose_version(query: &Query, cursor: Option<&Cursor>, latest: u64) -> ApiResult<u64> {
    let asked = query.nonzero("resourceVersion")?;
    let exact = match (cursor, asked, query.get("resourceVersionMatch")) {
        (Some(_), Some(_), _) => {
            let message = "specifying resource version is not allowed when using continue";
            return Err(status_error::bad_request(message));
        }
        (Some(cursor), None, _) => Some(cursor.version),
        (None, Some(version), Some("Exact")) => Some(version),
        (None, _, None | Some("NotOlderThan")) => None,
        (None, _, Some(_)) => {
            let message = "resourceVersionMatch must be NotOlderThan, or Exact with a resourceVersion";
            return Err(status_error::unprocessable(message));
        }
    };
    check_reached(exact.or(asked), latest)?;
    Ok(exact.unwrap_or(latest))
}

pub(super) fn check_reached(asked: Option<u64>, latest: u64) -> ApiResult<()> {
    let Some(asked) = asked.filter(|&asked| asked > latest) else { return Ok(()) };
    let message = format!("Too large resource version: {asked}, current: {latest}");
    let cause = field_error::new("ResourceVersionTooLarge", "", "Too large resource version");
    Err(status_error::caused_by(status_error::new(504, "Timeout", message), cause))
}

impl Cursor {
    fn decode(token: &str) -> ApiResult<Self> {
        let cursor = BASE64.decode(token).ok().and_then(|json| serde_json::from_slice(&json).ok());
        cursor.ok_or_else(|| status_error::bad_request("invalid continue token"))
    }
}
