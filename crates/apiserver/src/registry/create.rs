//! Create.

use std::sync::Arc;

use bytes::Bytes;
use serde_json::Value;

use super::{Registry, WriteRequest};
use crate::{
    catalog::{Resource, ResourceType},
    field_error, json, metadata,
    resource_ids::{CRDS, NAMESPACES},
    status_error::{self, ApiResult},
    store::{Key, Write, WriteKind},
};

/// How many generated names are tried before a clash is reported.
const NAME_ATTEMPTS: u32 = 8;

impl Registry {
    /// Returns the encoded object.
    pub(crate) async fn create(&self, request: &mut WriteRequest<'_>, mut sent: Value) -> ApiResult<Bytes> {
        request.decode(&mut sent, &Value::Null)?;
        if !sent["metadata"]["resourceVersion"].is_null() {
            let message = "resourceVersion should not be set on objects to be created";
            return Err(status_error::bad_request(message));
        }
        request.track(&mut sent, &Value::Null)?;
        self.insert(request, sent).await
    }

    /// Admits and stores a new object that has been decoded.
    pub(super) async fn insert(&self, request: &mut WriteRequest<'_>, sent: Value) -> ApiResult<Bytes> {
        self.live_parents(request, metadata::name(&sent))?;
        let sent = self.mutate(request, sent, None).await?;

        let mut attempts_left = if metadata::name(&sent).is_empty() { NAME_ATTEMPTS } else { 1 };
        loop {
            let object = Arc::new(prepare(request.resource, sent.clone())?);
            self.validate(request, &object, None).await?;
            let object = Arc::unwrap_or_clone(object);
            let key = request.resource.key(request.namespace, metadata::name(&object));
            let parents = self.live_parents(request, &key.name)?;
            if let Some(existing) = self.store.get(&key) {
                attempts_left -= 1;
                if attempts_left == 0 {
                    return Err(request.resource.already_exists(&key.name, existing.is_deleting()));
                }
            } else if request.dry_run {
                let (resource, stored) = (request.resource, self.to_storage(request.resource, object).await?);
                return Ok(self.convert_one(resource, stored, &resource.api_version()).await?.to_string().into());
            } else {
                let value = self.to_storage(request.resource, object).await?;
                let write = Write { key, value, kind: WriteKind::Create { parents } };
                if let Some(created) = self.store.write(write).await? {
                    return Ok(self.present(request.resource, created).await?.json.clone());
                }
            }
        }
    }

    /// The namespace and the definition that a new object belongs to, if they still take any.
    fn live_parents(&self, request: &WriteRequest, name: &str) -> ApiResult<Vec<Key>> {
        let WriteRequest { resource, namespace, .. } = *request;
        let mut parents = Vec::new();
        if let Some(namespaces) = self.catalog().get(NAMESPACES).filter(|_| resource.namespaced) {
            let parent = self.get(namespaces, "", namespace)?;
            if parent.is_deleting() {
                let why =
                    format!("unable to create new content in namespace {namespace} because it is being terminated");
                let message = format!("namespace {namespace} is being terminated");
                let cause = field_error::new("NamespaceTerminating", "metadata.namespace", message);
                return Err(status_error::caused_by(resource.forbidden(name, why), cause));
            }
            parents.push(parent.key.clone());
        }
        if let ResourceType::Custom { .. } = resource.resource_type {
            let key = Key::new(CRDS, "", &resource.id);
            if self.store.get(&key).ok_or_else(status_error::no_such_path)?.is_deleting() {
                let why = "create not allowed while custom resource definition is terminating";
                return Err(resource.forbidden(name, why));
            }
            parents.push(key);
        }
        Ok(parents)
    }
}

fn prepare(resource: &Resource, mut object: Value) -> ApiResult<Value> {
    let strategy = resource.strategy();
    metadata::fill_system_fields(&mut object, regatta_determinism::now());
    if strategy.has_generation {
        json::set(&mut object, "metadata.generation", 1);
    }
    if resource.has_status && !strategy.keeps_initial_status {
        json::set(&mut object, "status", Value::Null);
    }
    (strategy.prepare)(&mut object, None);
    // Kubernetes applies defaults when it reads, so a status that was dropped comes back defaulted.
    if let ResourceType::Custom { schema, .. } = &resource.resource_type
        && resource.has_status
    {
        schema.prune_and_default(&mut object)?;
    }
    Ok(object)
}
