//! One write on its way in: who sends it, with which options, and how its body is decoded.

use std::sync::Arc;

use regatta_determinism::HashMap;
use serde_json::Value;

use crate::{
    auth::Caller,
    catalog::{Resource, ResourceType, ScalePaths},
    hooks::{Hook, Review, Webhook},
    json, metadata,
    status_error::{self, ApiResult, StatusError},
    typed,
};

/// What the steps of one write share.
pub(crate) struct WriteRequest<'a> {
    pub(crate) resource: &'a Resource,
    /// The version in the path. Admission may see `resource` in another.
    pub(crate) requested_version: &'a str,
    /// Empty for a cluster-scoped resource.
    pub(crate) namespace: &'a str,
    pub(crate) target: Target<'a>,
    /// The name under which the caller owns fields.
    pub(crate) manager: &'a str,
    pub(crate) caller: &'a Caller,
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

/// The side of an object that a request addresses.
#[derive(Clone, Copy)]
pub(crate) enum Target<'a> {
    Whole,
    Status,
    Scale(&'a ScalePaths),
}

impl<'a> WriteRequest<'a> {
    pub(crate) fn new(resource: &'a Resource, namespace: &'a str) -> Self {
        Self {
            resource,
            requested_version: &resource.version,
            namespace,
            target: Target::Whole,
            manager: "unknown",
            caller: &Caller::Admin,
            dry_run: false,
            field_validation: FieldValidation::Warn,
            warnings: Vec::new(),
        }
    }

    /// Turns what the caller sent into a well-formed object of this resource. `old` is null on create.
    pub(super) fn decode(&mut self, object: &mut Value, old: &Value) -> ApiResult<()> {
        let unknown = self.normalise_changes(object, old)?;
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
    pub(super) fn normalise(&self, object: &mut Value) -> ApiResult<Vec<String>> {
        self.normalise_changes(object, &Value::Null)
    }

    fn normalise_changes(&self, object: &mut Value, old: &Value) -> ApiResult<Vec<String>> {
        let resource = self.resource;
        if !object.is_object() {
            return Err(self.undecodable("it is not an object"));
        }
        json::check_shape(object, 0)?;
        for (field, wanted) in [("apiVersion", &resource.api_version()), ("kind", &resource.kind)] {
            json::set_default(object, field, wanted.as_str());
            if object[field] != *wanted {
                let found = &object[field];
                return Err(self.undecodable(&format!("its {field} is {found}, not {wanted:?}")));
            }
        }
        let strategy = resource.strategy();
        let mut unknown = typed::decode_changes(object, old, strategy.decode).map_err(|why| self.undecodable(&why))?;
        (strategy.set_defaults)(object);
        if let ResourceType::Custom { schema, .. } = &resource.resource_type {
            unknown.extend(schema.prune_and_default(object)?);
        }
        let namespace = json::text(&object["metadata"]["namespace"]);
        if resource.namespaced && !namespace.is_empty() && namespace != self.namespace {
            return Err(status_error::bad_request(
                "the namespace of the provided object does not match the namespace sent on the request",
            ));
        }
        json::set(object, "metadata.namespace", self.namespace);
        metadata::drop_empty_fields(object);
        Ok(unknown)
    }

    fn undecodable(&self, why: &str) -> StatusError {
        let Resource { kind, version, .. } = self.resource;
        status_error::bad_request(format!("{kind} in version {version:?} cannot be handled as a {kind}: {why}"))
    }

    /// In a cluster, a webhook's rule for a resource does not cover its subresources.
    pub(super) fn matching<'h>(&self, webhooks: &'h HashMap<Arc<str>, Vec<Webhook>>) -> &'h [Webhook] {
        webhooks.get(&self.resource.id).filter(|_| matches!(self.target, Target::Whole)).map_or(&[], Vec::as_slice)
    }

    /// Calls a hook, keeps its warnings, and returns its object.
    pub(super) async fn call(
        &mut self,
        hook: &Hook,
        object: Arc<Value>,
        old: Option<&Arc<Value>>,
    ) -> ApiResult<Arc<Value>> {
        let review = hook(self.review(object, old)).await?;
        self.warnings.extend(review.warnings);
        Ok(review.object)
    }

    pub(crate) fn review(&self, object: Arc<Value>, old: Option<&Arc<Value>>) -> Review {
        Review {
            namespace: self.resource.namespaced.then(|| self.namespace.to_owned()),
            object,
            old_object: old.cloned(),
            dry_run: self.dry_run,
            warnings: Vec::new(),
        }
    }
}
