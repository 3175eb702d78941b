//! The steps that an object passes on its way in: decoding, mutation and validation.

use std::{collections::HashMap, sync::Arc};

use serde_json::Value;

use super::{Registry, scale};
use crate::{
    Grant,
    catalog::{Nature, Resource},
    failure::{self, Failure, Outcome},
    fault::{Fault, MAX_FAULTS},
    hooks::{Hook, Review, Webhook},
    json,
    kinds::{DEFINITIONS, definition},
    metadata::{self, MANAGED_FIELDS},
};

const UNKNOWN_MANAGER: &str = "unknown";

/// What the steps of one write share.
pub(crate) struct Request<'a> {
    pub(crate) resource: &'a Resource,
    /// Empty for a cluster-scoped resource.
    pub(crate) namespace: &'a str,
    pub(crate) subresource: Option<&'a str>,
    /// The name under which the caller owns fields.
    pub(crate) manager: &'a str,
    /// The caller's rights, unless it has them all.
    pub(crate) grant: Option<&'a Grant>,
    pub(crate) dry_run: bool,
    pub(crate) field_validation: FieldValidation,
    pub(crate) warnings: Vec<String>,
}

/// What to do about unknown fields, beyond dropping them.
#[derive(Clone, Copy)]
pub(crate) enum FieldValidation {
    Ignore,
    Warn,
    Strict,
}

impl<'a> Request<'a> {
    pub(crate) fn new(resource: &'a Resource, namespace: &'a str) -> Self {
        let field_validation = FieldValidation::Warn;
        Self {
            resource,
            namespace,
            subresource: None,
            manager: UNKNOWN_MANAGER,
            grant: None,
            dry_run: false,
            field_validation,
            warnings: Vec::new(),
        }
    }

    /// Turns what the caller sent into a well-formed object of this resource.
    pub(super) fn decode(&mut self, object: &mut Value) -> Outcome<()> {
        let unknown = self.normalise(object)?;
        let unknown: Vec<_> = unknown.iter().map(|path| format!("unknown field {path:?}")).collect();
        match self.field_validation {
            FieldValidation::Strict if !unknown.is_empty() => {
                return Err(self.undecodable(&format!("strict decoding error: {}", unknown.join(", "))));
            }
            FieldValidation::Warn => self.warnings.extend(unknown),
            FieldValidation::Strict | FieldValidation::Ignore => {}
        }
        Ok(())
    }

    /// Prunes and defaults. Returns the paths of the unknown fields.
    fn normalise(&self, object: &mut Value) -> Outcome<Vec<String>> {
        let resource = self.resource;
        if !object.is_object() {
            return Err(self.undecodable("it is not an object"));
        }
        json::check_shape(object, 0)?;
        for (field, wanted) in [("apiVersion", resource.api_version()), ("kind", resource.kind.clone())] {
            json::set_default(object, field, wanted.as_str());
            if object[field] != wanted {
                let found = &object[field];
                return Err(self.undecodable(&format!("its {field} is {found}, not {wanted:?}")));
            }
        }
        let rules = resource.rules();
        let mut unknown = (rules.decode)(object).map_err(|why| self.undecodable(&why))?;
        (rules.set_defaults)(object);
        if let Nature::Custom { schema, .. } = &resource.nature {
            unknown.extend(schema.prune_and_default(object)?);
        }
        let namespace = json::text(&object["metadata"]["namespace"]);
        if resource.namespaced && !namespace.is_empty() && namespace != self.namespace {
            return Err(failure::bad_request(
                "the namespace of the provided object does not match the namespace sent on the request",
            ));
        }
        json::set(object, "metadata.namespace", self.namespace);
        metadata::tidy(object);
        Ok(unknown)
    }

    fn undecodable(&self, why: &str) -> Failure {
        let Resource { kind, version, .. } = self.resource;
        failure::bad_request(format!("{kind} in version {version:?} cannot be handled as a {kind}: {why}"))
    }

    /// In a cluster, a webhook's rule for a resource does not cover its subresources.
    fn matching<'h>(&self, webhooks: &'h HashMap<Arc<str>, Vec<Webhook>>) -> &'h [Webhook] {
        webhooks.get(&self.resource.id).filter(|_| self.subresource.is_none()).map_or(&[], Vec::as_slice)
    }

    /// Calls a hook, keeps its warnings, and returns its object.
    pub(crate) async fn call(&mut self, hook: &Hook, object: Value, old: Option<&Value>) -> Outcome<Value> {
        let review = Review {
            namespace: self.resource.namespaced.then(|| self.namespace.to_owned()),
            object,
            old_object: old.cloned(),
            dry_run: self.dry_run,
            warnings: Vec::new(),
        };
        let review = hook(review).await?;
        self.warnings.extend(review.warnings);
        Ok(review.object)
    }
}

impl Registry {
    pub(super) async fn mutate(
        &self,
        request: &mut Request<'_>,
        mut object: Value,
        old: Option<&Value>,
    ) -> Outcome<Value> {
        // What a hook changes gets no new owner, and a hook cannot change the owners.
        let owners = json::at(&object, MANAGED_FIELDS).clone();
        for hook in self.hooks.mutating.get(&request.resource.id).into_iter().flatten() {
            object = request.call(hook, object, old).await?;
            request.normalise(&mut object)?;
        }
        for webhook in request.matching(&self.hooks.mutating_webhooks) {
            object = request.mutate_by(webhook, object, old).await?;
            request.normalise(&mut object)?;
        }
        json::set(&mut object, MANAGED_FIELDS, owners);
        Ok(object)
    }

    /// Unlike Kubernetes, this asks the hooks even about an object that is already known to be
    /// invalid, so that one reply names every field at fault. Webhooks see only valid objects.
    pub(super) async fn validate(&self, request: &mut Request<'_>, object: &Value, old: Option<&Value>) -> Outcome<()> {
        let resource = request.resource;
        let mut faults = self.find_faults(resource, object, old);
        for hook in self.hooks.validating.get(&resource.id).into_iter().flatten() {
            let Err(refusal) = request.call(hook, object.clone(), old).await else { continue };
            let details = refusal.details.as_ref().filter(|_| refusal.code == 422);
            let mut causes = details.map(|details| details.causes.clone()).unwrap_or_default();
            if causes.is_empty() && faults.is_empty() {
                return Err(refusal);
            }
            faults.truncate(MAX_FAULTS);
            causes.retain(|cause| faults.iter().all(|known| known.field != cause.field));
            faults.extend(causes);
        }
        refuse_if_any(resource, object, faults)?;
        for webhook in request.matching(&self.hooks.validating_webhooks) {
            request.validate_by(webhook, object, old).await?;
        }
        Ok(())
    }

    pub(super) fn find_faults(&self, resource: &Resource, object: &Value, old: Option<&Value>) -> Vec<Fault> {
        let rules = resource.rules();
        let mut faults = metadata::validate(object, old, rules.check_name);
        faults.extend((rules.validate)(object, old));
        if let Nature::Custom { schema, .. } = &resource.nature {
            faults.extend(schema.validate(object, old));
        }
        if let Some(paths) = &resource.scale {
            scale::validate(object, paths, &mut faults);
        }
        if resource.is(DEFINITIONS) {
            faults.extend(definition::find_clash(object, &self.catalog()));
        }
        faults
    }
}

pub(super) fn refuse_if_any(resource: &Resource, object: &Value, faults: Vec<Fault>) -> Outcome<()> {
    if faults.is_empty() {
        return Ok(());
    }
    Err(failure::invalid(resource, metadata::name(object), faults))
}
