//! Moving objects between the versions of a custom resource.
//!
//! A request works in the version that its path names. An object is stored in the version that was the
//! storage version at its last write.

use std::sync::Arc;

use serde_json::Value;

use super::Registry;
use crate::{
    catalog::{Resource, ResourceType, Versions},
    conversion::Review,
    json::{self, MAX_BYTES, text},
    status_error::{self, ApiResult},
    store::Object,
};

impl Resource {
    /// Whether a stored object must be converted before a client of this version sees it.
    pub(crate) fn must_convert(&self, object: &Object) -> bool {
        matches!(self.resource_type, ResourceType::Custom { .. }) && !object.is_of(&self.group, &self.version)
    }
}

impl Registry {
    /// A stored object, as a client of `resource` sees it.
    pub(crate) async fn present(&self, resource: &Resource, mut object: Arc<Object>) -> ApiResult<Arc<Object>> {
        self.present_all(resource, std::slice::from_mut(&mut object)).await?;
        Ok(object)
    }

    pub(crate) async fn present_all(&self, resource: &Resource, objects: &mut [Arc<Object>]) -> ApiResult<()> {
        let mut rest: Vec<_> = objects.iter_mut().filter(|object| resource.must_convert(object)).collect();
        while !rest.is_empty() {
            // A webhook need take no more at once than one object can hold.
            let mut bytes = 0;
            let fitting = rest.iter().take_while(|object| {
                bytes += object.json.len();
                bytes <= MAX_BYTES
            });
            let batch: Vec<_> = rest.drain(..fitting.count().max(1)).collect();
            let values = batch.iter().map(|object| object.value()).collect();
            // The definition may have gained the objects' version since `resource` was looked up.
            let versions = self.catalog().get(&resource.id).and_then(|current| current.versions.clone());
            let versions = versions.ok_or_else(|| removed(resource, &batch[0].value()["apiVersion"]))?;
            let converted = self.convert(resource, &versions, values, &resource.api_version()).await?;
            for (object, value) in batch.into_iter().zip(converted) {
                *object = Object::encode(object.key.clone(), value, object.version)?.into();
            }
        }
        Ok(())
    }

    /// An admitted object, as it is stored. Kubernetes applies the storage version's defaults at every read.
    pub(super) async fn to_storage(&self, resource: &Resource, object: Value) -> ApiResult<Value> {
        let Some(versions) = resource.versions.as_ref().filter(|versions| object["apiVersion"] != versions.storage)
        else {
            return Ok(object);
        };
        let mut object = self.convert_one(resource, object, &versions.storage).await?;
        versions.all[&versions.storage].schema.prune_and_default(&mut object)?;
        Ok(object)
    }

    pub(super) async fn convert_one(&self, resource: &Resource, object: Value, desired: &str) -> ApiResult<Value> {
        let Some(versions) = resource.versions.as_ref().filter(|_| object["apiVersion"] != desired) else {
            return Ok(object);
        };
        Ok(self.convert(resource, versions, vec![object], desired).await?.remove(0))
    }

    /// Gives as many objects as it takes, pruned by the desired version's schema.
    async fn convert(
        &self,
        resource: &Resource,
        versions: &Versions,
        mut objects: Vec<Value>,
        desired: &str,
    ) -> ApiResult<Vec<Value>> {
        let target = versions.all.get(desired).ok_or_else(status_error::no_such_path)?;
        if let Some(object) = objects.iter().find(|object| !versions.all.contains_key(text(&object["apiVersion"]))) {
            return Err(removed(resource, &object["apiVersion"]));
        }
        let failed = |why: String| {
            let Resource { id, .. } = resource;
            status_error::internal(format!("conversion webhook for {id} failed to convert to {desired}: {why}"))
        };
        match (&versions.webhook, self.hooks.conversion_webhooks.get(&resource.id)) {
            (None, None) => objects.iter_mut().for_each(|object| json::set(object, "apiVersion", desired)),
            (None, Some(_)) => {
                return Err(failed("a cluster would not call it, since spec.conversion.strategy is None".into()));
            }
            (Some(endpoint), handler) => {
                let review = Review::new(endpoint.review_version, &objects, desired);
                let answer = match handler {
                    Some(handler) => handler(review.request()).await,
                    None => endpoint.call(&review.request()).await.map_err(failed)?,
                };
                objects = review.read(answer).map_err(failed)?;
            }
        }
        objects.iter_mut().for_each(|object| target.schema.prune_only(object));
        Ok(objects)
    }
}

/// A version cannot go while objects are stored in it, so this one is from the history.
fn removed(resource: &Resource, api_version: &Value) -> status_error::StatusError {
    status_error::expired(format!("an object was stored as {api_version}, which {} no longer has", resource.id))
}
