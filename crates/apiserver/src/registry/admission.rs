//! Mutating and validating admission.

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
        mut object: Value,
        old: Option<&Value>,
    ) -> ApiResult<Value> {
        // What a hook changes gets no new owner, and a hook cannot change the owners.
        let owners = json::at(&object, MANAGED_FIELDS).clone();
        for hook in self.hooks.mutating.get(&request.resource.id).into_iter().flatten() {
            object = request.call(hook, object, old).await?;
            request.normalise(&mut object)?;
        }
        for webhook in request.matching(&self.hooks.mutating_webhooks) {
            if let Some(patch) = request.ask(webhook, &object, old).await? {
                object = patch.apply(object).map_err(|error| request.misbehaved(&error.message))?;
            }
            request.normalise(&mut object)?;
        }
        json::set(&mut object, MANAGED_FIELDS, owners);
        Ok(object)
    }

    /// Unlike Kubernetes, this asks the hooks even about an object that is already known to be
    /// invalid, so that one reply names every field at fault. Webhooks see only valid objects.
    pub(super) async fn validate(
        &self,
        request: &mut WriteRequest<'_>,
        object: &Value,
        old: Option<&Value>,
    ) -> ApiResult<()> {
        let resource = request.resource;
        let mut errors = self.field_errors(resource, object, old);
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
            if request.ask(webhook, object, old).await?.is_some() {
                return Err(request.misbehaved("a validating webhook may not return a patch"));
            }
        }
        Ok(())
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
