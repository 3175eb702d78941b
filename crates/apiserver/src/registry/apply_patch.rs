//! The patch of a server-side apply, and what it makes of the live object.

use k8s_openapi::api::autoscaling::v1::Scale;
use serde_json::Value;

use super::{FieldValidation, Target, WriteRequest, managed_fields};
use crate::{
    fieldmanager::{AppliedConfig, FieldSet, Operation, client_side},
    json,
    metadata::{self, MANAGED_FIELDS},
    status_error::{self, ApiResult},
    typed,
};

#[derive(Clone)]
pub(crate) struct Apply {
    pub(crate) configuration: Value,
    pub(crate) force: bool,
}

impl Apply {
    /// Refuses a configuration that is wrong whatever the stored object is.
    pub(super) fn check(&self, request: &WriteRequest) -> ApiResult<()> {
        let mut configuration = self.configuration.clone();
        if ["apiVersion", "kind"].iter().any(|field| json::text(&configuration[field]).is_empty()) {
            return Err(status_error::bad_request(
                "an applied configuration must be an object with apiVersion and kind",
            ));
        }
        if !json::at(&configuration, MANAGED_FIELDS).is_null() {
            return Err(status_error::bad_request("metadata.managedFields must be nil"));
        }
        // A field that is dropped cannot be owned, so an unknown one is always an error.
        let Target::Scale(_) = request.target else {
            let lenient = WriteRequest::new(request.resource, request.namespace);
            return WriteRequest { field_validation: FieldValidation::Strict, ..lenient }
                .decode(&mut configuration, &Value::Null);
        };
        let why = match typed::decode::<Scale>(&mut configuration).as_deref() {
            Ok([]) => return Ok(()),
            Ok([first, ..]) => format!("unknown field {first:?}"),
            Err(why) => why.clone(),
        };
        Err(status_error::bad_request(format!("the body is not a Scale: {why}")))
    }

    /// `live` with the configuration laid over it, and the fields that the caller will own.
    pub(super) fn overlay(&self, live: &Value, request: &WriteRequest) -> ApiResult<(Value, FieldSet)> {
        Ok(applicable(&self.ownable_part(live, request), request)?.overlay(live))
    }

    /// The whole object that the caller asks for, with its new owners and the caller's preconditions.
    /// `merged` is that object, if it took other versions to work it out.
    pub(super) fn onto(&self, live: &Value, merged: Option<Value>, request: &WriteRequest) -> ApiResult<Value> {
        let resource = request.resource;
        let now = regatta_determinism::now();
        let configuration = self.ownable_part(live, request);
        let config = applicable(&configuration, request)?;
        let mut managed = managed_fields::stored(live, resource);
        if managed.is_empty() {
            managed = managed_fields::before_first_apply(live, resource, now);
        }
        let manager = request.manager(Operation::Apply);
        let (mut object, mut conflicts) = match merged {
            None => managed.apply(&manager, live, &config, now),
            Some(merged) => {
                let conflicts = managed.applied(&manager, live, &merged, &config, now);
                (merged, conflicts)
            }
        };
        managed.release(&FieldSet::only(&["metadata", "name"]));

        match request.target {
            Target::Whole if request.manager == client_side::SERVER_SIDE_MANAGER => {
                conflicts = conflicts.except(&client_side::fields(live, resource.layout()));
                client_side::remember(&mut object, &self.configuration);
            }
            Target::Scale(paths) => {
                conflicts = conflicts.seen_as(&FieldSet::only(&["spec", "replicas"]));
                // Only the count can change this way, and a Scale without one means zero.
                let replicas = json::at(&object, &paths.spec_replicas).as_i64().unwrap_or_default();
                object = live.clone();
                json::set(&mut object, &paths.spec_replicas, replicas);
            }
            Target::Whole | Target::Status => {}
        }
        if !conflicts.is_empty() && !self.force {
            return Err(conflicts.to_error(&resource.api_version()));
        }
        managed_fields::record(&managed, &mut object, resource)?;
        for field in ["metadata.name", "metadata.uid", "metadata.resourceVersion"] {
            if !json::is_empty(json::at(&self.configuration, field)) {
                json::copy(&self.configuration, field, &mut object);
            }
        }
        Ok(object)
    }

    fn ownable_part(&self, live: &Value, request: &WriteRequest) -> Value {
        let mut part = Value::Null;
        match request.target {
            Target::Scale(paths) => {
                json::set(&mut part, &paths.spec_replicas, self.configuration["spec"]["replicas"].clone());
            }
            target => part = managed_fields::ownable_part(&self.configuration, request.resource, target),
        }
        // With the name there, `metadata` stays when a manager gives up the last label in it.
        json::set(&mut part, "metadata.name", metadata::name(live));
        part
    }
}

fn applicable<'a>(configuration: &'a Value, request: &WriteRequest<'a>) -> ApiResult<AppliedConfig<'a>> {
    AppliedConfig::new(configuration, request.resource.layout())
        .map_err(|why| status_error::bad_request(format!("the configuration cannot be applied: {why}")))
}
