//! The form in which objects are sent: as they are, as their metadata alone, or as the rows of a Table.

use std::sync::Arc;

use bytes::Bytes;
use http::{HeaderMap, header::ACCEPT};
use jiff::Timestamp;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Query, Verb};
use crate::{
    catalog::Resource,
    failure::{self, Outcome},
    kinds::EVENTS,
    store::Object,
};

const META_V1: &str = "meta.k8s.io/v1";
const PARTIAL: &str = "PartialObjectMetadata";
const PARTIAL_LIST: &str = "PartialObjectMetadataList";

pub(super) struct View {
    pub(super) resource: Arc<Resource>,
    form: Form,
}

#[derive(Clone, Copy)]
enum Form {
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
    pub(super) fn negotiate(headers: &HeaderMap, verb: Verb, query: &Query, resource: &Arc<Resource>) -> Outcome<Self> {
        let include = match query.get("includeObject") {
            Some("None") => Include::Nothing,
            Some("Metadata") | None => Include::Metadata,
            Some("Object") => Include::Object,
            Some(other) => return Err(failure::bad_request(format!("invalid includeObject: {other:?}"))),
        };
        let partial = if matches!(verb, Verb::List | Verb::DeleteCollection) { PARTIAL_LIST } else { PARTIAL };
        let form_for = |choice: &str| {
            let mut parts = choice.split(';').map(str::trim);
            parts.next().filter(|&media| matches!(media, "" | "*/*" | "application/*" | "application/json"))?;
            match parts.clone().find_map(|part| part.strip_prefix("as=")) {
                None => Some(Form::Objects),
                Some(_) if !parts.any(|part| part == "v=v1") => None,
                Some("Table") => Some(Form::Table(include)),
                Some(kind) if kind == partial => Some(Form::Metadata),
                Some(_) => None,
            }
        };
        let accept = headers.get(ACCEPT).and_then(|value| value.to_str().ok()).unwrap_or_default();
        let form = accept.split(',').find_map(form_for).ok_or_else(|| {
            let message =
                format!("the embedded API server answers this in JSON, as objects, a Table or {partial}, not {accept}");
            failure::new(406, "NotAcceptable", message)
        })?;
        Ok(Self { resource: resource.clone(), form })
    }

    pub(super) fn one(&self, object: &Arc<Object>) -> Bytes {
        match self.form {
            Form::Objects | Form::Metadata => self.item(&object.json),
            Form::Table(include) => {
                let metadata = json!({"resourceVersion": object.version.to_string()});
                self.table(std::slice::from_ref(object), &metadata, include)
            }
        }
    }

    /// An encoded object, where a Table has no place.
    pub(super) fn item(&self, object: &Bytes) -> Bytes {
        #[derive(Deserialize)]
        struct Head {
            metadata: Value,
        }
        let Form::Metadata = self.form else { return object.clone() };
        let head: Head = serde_json::from_slice(object).expect("an admitted object has metadata");
        partial_object(&head.metadata).to_string().into()
    }

    pub(super) fn many(&self, objects: &[Arc<Object>], metadata: &Value) -> Bytes {
        let (api_version, kind) = match self.form {
            Form::Table(include) => return self.table(objects, metadata, include),
            Form::Metadata => (json!(META_V1), json!(PARTIAL_LIST)),
            Form::Objects => (json!(self.resource.api_version()), json!(self.resource.list_kind)),
        };
        let head = format!(r#"{{"apiVersion":{api_version},"kind":{kind},"metadata":{metadata},"items":["#);
        let size: usize = objects.iter().map(|object| object.json.len() + 1).sum();
        let mut list = Vec::with_capacity(head.len() + size + 2);
        list.extend_from_slice(head.as_bytes());
        for (index, object) in objects.iter().enumerate() {
            if index > 0 {
                list.push(b',');
            }
            list.extend_from_slice(&self.item(&object.json));
        }
        list.extend_from_slice(b"]}");
        list.into()
    }

    /// An object that holds nothing but this metadata.
    pub(super) fn bookmark(&self, metadata: &Value) -> Bytes {
        let Resource { kind, .. } = &*self.resource;
        match self.form {
            Form::Table(include) => self.table(&[], metadata, include),
            Form::Metadata => partial_object(metadata).to_string().into(),
            Form::Objects => {
                let api_version = self.resource.api_version();
                json!({"apiVersion": api_version, "kind": kind, "metadata": metadata}).to_string().into()
            }
        }
    }

    fn table(&self, objects: &[Arc<Object>], metadata: &Value, include: Include) -> Bytes {
        let (columns, now) = (&self.resource.columns, Timestamp::now());
        // An Event's name tells a reader nothing.
        let priority = i32::from(self.resource.is(EVENTS));
        let name = json!({
            "name": "Name", "type": "string", "format": "name", "description": "", "priority": priority,
        });
        let headings: Value = [name].into_iter().chain(columns.iter().map(|c| c.heading())).collect();
        let row = |stored: &Arc<Object>| {
            let object = stored.value();
            let cells = columns.iter().map(|column| column.cell(&object, now));
            let cells: Value = [json!(stored.key.name)].into_iter().chain(cells).collect();
            let object = match include {
                Include::Nothing => Value::Null,
                Include::Object => object,
                Include::Metadata => partial_object(&object["metadata"]),
            };
            json!({"cells": cells, "object": object})
        };
        let table = json!({
            "apiVersion": META_V1,
            "kind": "Table",
            "metadata": metadata,
            "columnDefinitions": headings,
            "rows": objects.iter().map(row).collect::<Value>(),
        });
        table.to_string().into()
    }
}

fn partial_object(metadata: &Value) -> Value {
    json!({"apiVersion": META_V1, "kind": PARTIAL, "metadata": metadata})
}
