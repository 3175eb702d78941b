//! The rights that a request needs.
//!
//! The method and the path give the first. A write may need more, by what is stored and by the owners that it sets.

use std::collections::BTreeMap;

use bytes::Bytes;
use http::{
    Response, StatusCode,
    header::{ACCEPT, CONTENT_TYPE},
    request::Parts,
};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::{
    client::Body,
    core::{ApiResource, GroupVersionKind},
};
use parking_lot::Mutex;
use regatta_manifest::items;
use serde_json::Value;

use super::{
    owners::{self, BodyType},
    right::Right,
};
use crate::{
    Verb,
    injection::Unfaulted,
    resource_ids::NAMESPACES,
    rest::{Query, Route},
    status_error::{ApiResult, StatusError},
};

const APPLY: &str = "application/apply-patch";

/// Why a request is not sent.
pub(super) enum Stop {
    Refused(StatusError),
    /// A lookup got this answer, which the caller gets in turn.
    Answered(Box<Response<Body>>),
    Failed(Box<kube::Error>),
}

impl From<kube::Error> for Stop {
    fn from(error: kube::Error) -> Self {
        Self::Failed(Box::new(error))
    }
}

pub(super) fn by_path(head: &Parts) -> ApiResult<Right> {
    let query = Query::parse(head.uri.query().unwrap_or_default());
    let Some(route) = Route::parse(&head.method, head.uri.path(), &query)? else {
        let verb = head.method.as_str().to_lowercase();
        return Ok(Right { verb, resource: head.uri.path().into(), ..Right::default() });
    };
    let selected = route.selector.name().filter(|_| matches!(route.verb, Verb::List | Verb::Watch));
    // A Namespace counts as being within itself.
    let itself = route.name.clone().filter(|_| route.group.is_empty() && route.plural == NAMESPACES);
    Ok(Right {
        namespace: route.namespace.clone().or(itself),
        group: route.group.clone(),
        resource: route.target(),
        name: route.name.as_deref().or(selected).map(Into::into),
        verb: route.verb.as_str().into(),
    })
}

/// Reads from the server what only it knows.
pub(super) struct Inspector {
    client: kube::Client,
    /// By API version and kind: the plural, and whether it has namespaces.
    kinds: Mutex<BTreeMap<(String, String), (String, bool)>>,
}

/// The further rights of a write.
#[derive(Default)]
pub(super) struct Further {
    pub(super) create: Option<Right>,
    /// What the admission plugin `OwnerReferencesPermissionEnforcement` asks for.
    pub(super) for_owners: Vec<Right>,
}

impl Inspector {
    pub(super) fn new(client: kube::Client) -> Self {
        Self { client, kinds: Mutex::default() }
    }

    pub(super) async fn further(&self, right: &Right, head: &Parts, body: &Bytes) -> Result<Further, Stop> {
        let content_type = head.headers.get(CONTENT_TYPE).and_then(|value| value.to_str().ok()).unwrap_or_default();
        let is_apply = content_type.starts_with(APPLY);
        let body_type = match &*right.verb {
            // No subresource creates its object, or changes the owners.
            _ if right.resource.contains('/') => return Ok(Further::default()),
            "create" | "update" => BodyType::Whole,
            "patch" if content_type.starts_with("application/json-patch") => BodyType::JsonPatch,
            "patch" if content_type.starts_with("application/merge-patch") => BodyType::MergePatch,
            "patch" => BodyType::Merged,
            _ => return Ok(Further::default()),
        };
        let names_owners = String::from_utf8_lossy(body).contains("ownerReferences");
        if !(is_apply || names_owners || right.verb == "update") {
            return Ok(Further::default());
        }

        let mut further = Further::default();
        let stored = if right.verb == "create" { None } else { self.get(head.uri.path()).await? };
        if stored.is_none() && right.verb != "create" {
            if !is_apply {
                return Ok(further);
            }
            further.create = Some(right.with_verb("create"));
        }
        // The server refuses a body that cannot be read.
        let Ok(body) = regatta_manifest::read_body(body.clone()).await else { return Ok(further) };
        let before = stored.as_ref().map(owners::of).unwrap_or_default();
        let after = owners::after(stored.as_ref().unwrap_or(&Value::Null), body_type, &body);
        if stored.is_some() && before != after {
            further.for_owners.push(right.with_verb("delete"));
        }
        for owner in owners::newly_blocking(&before, &after) {
            further.for_owners.push(self.to_finalize(owner, right.namespace.as_deref()).await?);
        }
        Ok(further)
    }

    async fn to_finalize(&self, owner: &OwnerReference, namespace: Option<&str>) -> Result<Right, Stop> {
        let (group, version) = owner.api_version.split_once('/').unwrap_or(("", &owner.api_version));
        let key = (owner.api_version.clone(), owner.kind.clone());
        let known = self.kinds.lock().get(&key).cloned();
        let (plural, is_namespaced) = match known {
            Some(known) => known,
            None => self.discover(&GroupVersionKind::gvk(group, version, &owner.kind)).await?,
        };
        self.kinds.lock().insert(key, (plural.clone(), is_namespaced));
        Ok(Right {
            namespace: namespace.filter(|_| is_namespaced).map(Into::into),
            group: group.into(),
            resource: format!("{plural}/finalizers"),
            name: Some(owner.name.clone()),
            verb: "update".into(),
        })
    }

    /// A test's server need not serve the kind of an owner. Its plural is then guessed.
    async fn discover(&self, kind: &GroupVersionKind) -> Result<(String, bool), Stop> {
        let root = if kind.group.is_empty() { "api" } else { "apis" };
        let served = self.get(&format!("/{root}/{}", kind.api_version())).await?.unwrap_or_default();
        let found = items(&served["resources"]).find_map(|resource| {
            let plural = resource["name"].as_str().filter(|name| !name.contains('/'))?;
            (resource["kind"] == kind.kind).then(|| (plural.to_owned(), resource["namespaced"] == true))
        });
        Ok(found.unwrap_or_else(|| (ApiResource::from_gvk(kind).plural, true)))
    }

    async fn get(&self, path: &str) -> Result<Option<Value>, Stop> {
        let request = http::Request::get(path).header(ACCEPT, "application/json").extension(Unfaulted);
        let response = self.client.send(request.body(Body::empty()).map_err(kube::Error::HttpError)?).await?;
        match response.status() {
            StatusCode::OK => {
                let body = response.into_body().collect_bytes().await?;
                Ok(Some(serde_json::from_slice(&body).map_err(kube::Error::SerdeError)?))
            }
            StatusCode::NOT_FOUND => Ok(None),
            _ => Err(Stop::Answered(Box::new(response))),
        }
    }
}
