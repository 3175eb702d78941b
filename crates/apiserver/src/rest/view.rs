//! The form in which objects are sent: as they are, as their metadata alone, or as the rows of a Table.

use std::sync::Arc;

use bytes::Bytes;
use futures::{StreamExt, stream};
use http::header::ACCEPT;
use regatta_manifest::Printable;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{
    ApiResponse, Call, Verb,
    response::{self, JSON},
};
use crate::{
    catalog::Resource,
    resource_ids::EVENTS,
    status_error::{self, ApiResult},
    store::Object,
};

const META_V1: &str = "meta.k8s.io/v1";
const PARTIAL: &str = "PartialObjectMetadata";
const PARTIAL_LIST: &str = "PartialObjectMetadataList";
/// All of a list that comes after its last entry.
const TAIL: &[u8] = b"]}";

pub(super) struct View {
    pub(super) resource: Arc<Resource>,
    representation: Representation,
}

#[derive(Clone, Copy)]
enum Representation {
    Objects,
    Metadata,
    Table(Include),
}

/// What a row carries beside its cells.
#[derive(Clone, Copy)]
enum Include {
    Nothing,
    Metadata,
    Object,
}

impl View {
    /// Takes the first form in the `Accept` header that we can make.
    pub(super) fn negotiate(call: Call, resource: &Arc<Resource>) -> ApiResult<Self> {
        let include = match call.query.get("includeObject") {
            Some("None") => Include::Nothing,
            Some("Metadata") | None => Include::Metadata,
            Some("Object") => Include::Object,
            Some(other) => return Err(status_error::bad_request(format!("invalid includeObject: {other:?}"))),
        };
        let partial =
            if matches!(call.route.verb, Verb::List | Verb::DeleteCollection) { PARTIAL_LIST } else { PARTIAL };
        let representation_for = |choice: &str| {
            let mut parts = choice.split(';').map(str::trim);
            parts.next().filter(|&media| matches!(media, "" | "*/*" | "application/*" | "application/json"))?;
            match parts.clone().find_map(|part| part.strip_prefix("as=")) {
                None => Some(Representation::Objects),
                Some(_) if !parts.any(|part| part == "v=v1") => None,
                Some("Table") => Some(Representation::Table(include)),
                Some(kind) if kind == partial => Some(Representation::Metadata),
                Some(_) => None,
            }
        };
        let accept = call.headers.get(ACCEPT).and_then(|value| value.to_str().ok()).unwrap_or_default();
        let representation = accept.split(',').find_map(representation_for).ok_or_else(|| {
            let message =
                format!("the embedded API server answers this in JSON, as objects, a Table or {partial}, not {accept}");
            status_error::new(406, "NotAcceptable", message)
        })?;
        Ok(Self { resource: resource.clone(), representation })
    }

    pub(super) fn one(&self, object: &Arc<Object>) -> Bytes {
        match self.representation {
            Representation::Objects | Representation::Metadata => self.item(&object.json),
            Representation::Table(_) => {
                let head = self.head(&json!({"resourceVersion": object.version.to_string()}));
                [head.as_bytes(), &self.entry(object), TAIL].concat().into()
            }
        }
    }

    /// An encoded object, where a Table has no place.
    pub(super) fn item(&self, object: &Bytes) -> Bytes {
        #[derive(Deserialize)]
        struct Head {
            metadata: Value,
        }
        let Representation::Metadata = self.representation else { return object.clone() };
        let head: Head = serde_json::from_slice(object).expect("an admitted object has metadata");
        partial_object(&head.metadata).to_string().into()
    }

    /// A list is encoded as it is read, so a reader that stalls keeps no copy of it in memory.
    pub(super) fn many(self, objects: Vec<Arc<Object>>, metadata: &Value) -> ApiResponse {
        let head = self.head(metadata);
        let entries = stream::iter(objects).enumerate().map(move |(index, object)| {
            let separator: &[u8] = if index == 0 { b"" } else { b"," };
            [separator, &self.entry(&object)].concat()
        });
        let parts = stream::iter([head.into_bytes()]).chain(entries).chain(stream::iter([TAIL.to_vec()]));
        response::stream(JSON, parts.map(|part| Ok(part.into())))
    }

    /// An object that holds nothing but this metadata.
    pub(super) fn bookmark(&self, metadata: &Value) -> Bytes {
        let Resource { kind, .. } = &*self.resource;
        match self.representation {
            Representation::Table(_) => [self.head(metadata).as_bytes(), TAIL].concat().into(),
            Representation::Metadata => partial_object(metadata).to_string().into(),
            Representation::Objects => {
                let api_version = self.resource.api_version();
                json!({"apiVersion": api_version, "kind": kind, "metadata": metadata}).to_string().into()
            }
        }
    }

    /// All of a list that comes before its first entry.
    fn head(&self, metadata: &Value) -> String {
        let (api_version, kind, entries) = match self.representation {
            Representation::Objects => {
                (json!(self.resource.api_version()), json!(self.resource.list_kind), r#""items""#.into())
            }
            Representation::Metadata => (json!(META_V1), json!(PARTIAL_LIST), r#""items""#.into()),
            Representation::Table(_) => {
                (json!(META_V1), json!("Table"), format!(r#""columnDefinitions":{},"rows""#, self.headings()))
            }
        };
        format!(r#"{{"apiVersion":{api_version},"kind":{kind},"metadata":{metadata},{entries}:["#)
    }

    fn headings(&self) -> Value {
        // An Event's name tells a reader nothing.
        let priority = i32::from(self.resource.is(EVENTS));
        let name = json!({
            "name": "Name", "type": "string", "format": "name", "description": "", "priority": priority,
        });
        [name].into_iter().chain(self.resource.columns.iter().map(|column| column.heading())).collect()
    }

    /// An item of a list, or a row of a Table.
    fn entry(&self, stored: &Object) -> Bytes {
        let Representation::Table(include) = self.representation else { return self.item(&stored.json) };
        let object = stored.value();
        let now = regatta_determinism::now();
        let cells = self.resource.columns.iter().map(|column| column.cell(&object, now));
        let cells: Value = [Printable(&stored.key.name).to_string().into()].into_iter().chain(cells).collect();
        let object = match include {
            Include::Nothing => Value::Null,
            Include::Object => object,
            Include::Metadata => partial_object(&object["metadata"]),
        };
        json!({"cells": cells, "object": object}).to_string().into()
    }
}

fn partial_object(metadata: &Value) -> Value {
    json!({"apiVersion": META_V1, "kind": PARTIAL, "metadata": metadata})
}
