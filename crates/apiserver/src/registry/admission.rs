//! Mutating and validating admission.
//!
//! A handler is written for one version. It sees the storage version, as a cluster's webhook does whose rule
//! names that one.

use std::sync::Arc;

use serde_json::Value;

use super::{Registry, WriteRequest, scale};
use crate::{
    catalog::{Resource, ResourceType},
    field_error::{FieldError, MAX_FIELD_ERRORS},
    json,
    kinds::crd,
    metadata::{self, MANAGED_FIELDS},
    resource_ids::CRDS,
    status_error::ApiResult,
};

impl Registry {
    pub(super) async fn mutate(
        &self,
        request: &mut WriteRequest<'_>,
        object: Value,
        old: Option<&Arc<Value>>,
    ) -> ApiResult<Value> {
        let has_handlers = |request: &WriteRequest| {
            self.hooks.mutating.contains_key(&request.resource.id)
                || !request.matching(&self.hooks.mutating_webhooks).is_empty()
        };
        let Some(storage) = self.storage_if_other(request.resource).filter(|_| has_handlers(request)) else {
            return self.call_mutators(request, object, old).await;
        };
        let (seen, old) = self.convert_both(request.resource, &storage, &object, old).await?;
        let mut inner = WriteRequest { resource: &storage, warnings: Vec::new(), ..*request };
        let mutated = self.call_mutators(&mut inner, seen.clone(), old.as_ref()).await;
        request.warnings.append(&mut inner.warnings);
        let mutated = mutated?;
        if mutated == seen {
            return Ok(object);
        }
        let mut object = self.convert_one(request.resource, mutated, &request.resource.api_version()).await?;
        request.normalise(&mut object)?;
        Ok(object)
    }

    pub(super) async fn validate(
        &self,
        request: &mut WriteRequest<'_>,
        object: &Arc<Value>,
        old: Option<&Arc<Value>>,
    ) -> ApiResult<()> {
        let errors = self.errors_in(request, object, old.map(Arc::as_ref));
        let Some(storage) = self.storage_if_other(request.resource) else {
            return self.call_validators(request, object, old, errors).await;
        };
        reject_if_invalid(request.resource, object, errors)?;
        if !self.hooks.validating.contains_key(&storage.id)
            && request.matching(&self.hooks.validating_webhooks).is_empty()
        {
            return Ok(());
        }
        let (object, old) = self.convert_both(request.resource, &storage, object, old).await?;
        let mut inner = WriteRequest { resource: &storage, warnings: Vec::new(), ..*request };
        let verdict = self.call_validators(&mut inner, &object.into(), old.as_ref(), Vec::new()).await;
        request.warnings.append(&mut inner.warnings);
        verdict
    }

    /// The resource in its storage version, unless it is in that already.
    fn storage_if_other(&self, resource: &Resource) -> Option<Arc<Resource>> {
        resource.versions.as_ref()?;
        self.catalog().get(&resource.id).filter(|storage| storage.version != resource.version).cloned()
    }

    async fn convert_both(
        &self,
        resource: &Resource,
        storage: &Resource,
        object: &Value,
        old: Option<&Arc<Value>>,
    ) -> ApiResult<(Value, Option<Arc<Value>>)> {
        let desired = storage.api_version();
        let old = match old {
            Some(old) => Some(self.convert_one(resource, Value::clone(old), &desired).await?.into()),
            None => None,
        };
        Ok((self.convert_one(resource, object.clone(), &desired).await?, old))
    }

    async fn call_mutators(
        &self,
        request: &mut WriteRequest<'_>,
        mut object: Value,
        old: Option<&Arc<Value>>,
    ) -> ApiResult<Value> {
        // What a hook changes gets no new owner, and a hook cannot change the owners.
        let owners = json::at(&object, MANAGED_FIELDS).clone();
        for hook in self.hooks.mutating.get(&request.resource.id).into_iter().flatten() {
            let shown = Arc::new(object);
            let returned = request.call(hook, shown.clone(), old).await?;
            let is_replaced = !Arc::ptr_eq(&shown, &returned);
            drop(shown);
            object = Arc::unwrap_or_clone(returned);
            if is_replaced {
                request.normalise(&mut object)?;
            }
        }
        for webhook in request.matching(&self.hooks.mutating_webhooks) {
            if let Some(patch) = request.ask(webhook, &object, old.map(Arc::as_ref)).await? {
                object = patch.apply(object).map_err(|error| request.misbehaved(&error.message))?;
            }
            request.normalise(&mut object)?;
        }
        json::set(&mut object, MANAGED_FIELDS, owners);
        Ok(object)
    }

    /// Unlike Kubernetes, this asks the hooks even about an object that is already known to be
    /// invalid, so that one reply names every field at fault. Webhooks see only valid objects.
    async fn call_validators(
        &self,
        request: &mut WriteRequest<'_>,
        object: &Arc<Value>,
        old: Option<&Arc<Value>>,
        mut errors: Vec<FieldError>,
    ) -> ApiResult<()> {
        let resource = request.resource;
        for hook in self.hooks.validating.get(&resource.id).into_iter().flatten() {
            let Err(error) = request.call(hook, object.clone(), old).await else { continue };
            let details = error.details.as_ref().filter(|_| error.code == 422);
            let mut causes = details.map(|details| details.causes.clone()).unwrap_or_default();
            if causes.is_empty() && errors.is_empty() {
                return Err(error);
            }
            errors.truncate(MAX_FIELD_ERRORS);
            causes.retain(|cause| errors.iter().all(|known| known.field != cause.field));
            errors.extend(causes);
        }
        reject_if_invalid(resource, object, errors)?;
        for webhook in request.matching(&self.hooks.validating_webhooks) {
            if request.ask(webhook, object, old.map(Arc::as_ref)).await?.is_some() {
                return Err(request.misbehaved("a validating webhook may not return a patch"));
            }
        }
        Ok(())
    }

    /// The field errors, and those of the schema's CEL rules, which may also warn.
    pub(super) fn errors_in(&self, request: &mut WriteRequest, object: &Value, old: Option<&Value>) -> Vec<FieldError> {
        let mut errors = self.field_errors(request.resource, object, old);
        if let ResourceType::Custom { schema, .. } = &request.resource.resource_type {
            request.warnings.extend(schema.check_rules(object, old, &mut errors));
        }
        errors
    }

    pub(super) fn field_errors(&self, resource: &Resource, object: &Value, old: Option<&Value>) -> Vec<FieldError> {
        let strategy = resource.strategy();
        let mut errors = metadata::validate(object, old, strategy.check_name);
        errors.extend((strategy.validate)(object, old));
        if let ResourceType::Custom { schema, .. } = &resource.resource_type {
            errors.extend(schema.validate(object, old));
        }
        if let Some(paths) = &resource.scale {
            scale::validate(object, paths, &mut errors);
        }
        if resource.is(CRDS) {
            errors.extend(crd::find_clash(object, &self.catalog()));
            errors.extend(old.into_iter().flat_map(|old| crd::find_stranded(object, old, &self.store)));
        }
        errors
    }
}

pub(super) fn reject_if_invalid(resource: &Resource, object: &Value, errors: Vec<FieldError>) -> ApiResult<()> {
    if errors.is_empty() {
        return Ok(());
    }
    Err(resource.invalid(metadata::name(object), errors))
}
