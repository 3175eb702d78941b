//! Server-side apply, of an object, its status or its scale.

use std::sync::Arc;

use bytes::Bytes;
use jiff::Timestamp;
use k8s_openapi::api::autoscaling::v1::Scale;
use serde_json::{Value, json};

use super::{Edit, FieldValidation, Part, Registry, Request, owners};
use crate::{
    auth::Access,
    fieldmanager::{AppliedConfig, FieldSet, Operation, client_side},
    json,
    kinds::typed,
    metadata::{self, MANAGED_FIELDS},
    status_error::{self, ApiResult},
    store::Object,
};

#[derive(Clone)]
pub(crate) struct Apply {
    pub(crate) configuration: Value,
    pub(crate) force: bool,
}

pub(crate) enum Applied {
    Created(Bytes),
    Updated(Arc<Object>),
}

impl Registry {
    pub(crate) async fn apply(
        &self,
        request: &mut Request<'_>,
        name: &str,
        part: Part<'_>,
        apply: Apply,
    ) -> ApiResult<Applied> {
        apply.check(request, part)?;
        let key = request.resource.key(request.namespace, name);
        let edit = Edit::Apply(apply.clone());
        let may_create = matches!(part, Part::Whole);
        // Another writer may create or delete the object between the look and the write.
        loop {
            if may_create && self.store.get(&key).is_none() {
                match self.create_by(request, name, &apply).await {
                    Err(refusal) if refusal.is_already_exists() && self.store.get(&key).is_some() => {}
                    outcome => return outcome.map(Applied::Created),
                }
            }
            match self.update(request, name, part, &edit).await {
                Err(refusal) if may_create && refusal == status_error::not_found(request.resource, name) => {}
                outcome => return outcome.map(Applied::Updated),
            }
        }
    }

    async fn create_by(&self, request: &mut Request<'_>, name: &str, apply: &Apply) -> ApiResult<Bytes> {
        let Request { resource, namespace, grant, .. } = *request;
        if let Some(grant) = grant {
            let (group, plural) = (&resource.group, &resource.plural);
            grant.check(&Access { verb: "create", group, plural, namespace: Some(namespace), name: Some(name) })?;
        }
        if let Some(uid) = apply.configuration["metadata"]["uid"].as_str().filter(|uid| !uid.is_empty()) {
            let why =
                format!("uid mismatch: the provided object specified UID {uid}, and no existing object was found");
            return Err(status_error::conflict(resource, name, why));
        }
        metadata::check_name_in_url(&apply.configuration, name)?;
        let mut object = apply.onto(&json!({"metadata": {"name": name}}), request, Part::Whole)?;
        request.decode(&mut object)?;
        self.insert(request, object).await
    }
}

impl Apply {
    /// Refuses a configuration that is wrong whatever the stored object is.
    fn check(&self, request: &Request, part: Part) -> ApiResult<()> {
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
        let Part::Scale(_) = part else {
            let lenient = Request::new(request.resource, request.namespace);
            return Request { field_validation: FieldValidation::Strict, ..lenient }.decode(&mut configuration);
        };
        let why = match typed::decode::<Scale>(&mut configuration).as_deref() {
            Ok([]) => return Ok(()),
            Ok([first, ..]) => format!("unknown field {first:?}"),
            Err(why) => why.clone(),
        };
        Err(status_error::bad_request(format!("the body is not a Scale: {why}")))
    }

    /// The whole object that the caller asks for, with its new owners and the caller's preconditions.
    pub(super) fn onto(&self, live: &Value, request: &Request, part: Part) -> ApiResult<Value> {
        let (resource, now) = (request.resource, Timestamp::now());
        let configuration = self.restricted(metadata::name(live), request, part);
        let config = AppliedConfig::new(&configuration, resource.layout())
            .map_err(|why| status_error::bad_request(format!("the configuration cannot be applied: {why}")))?;
        let mut managed = owners::stored(live);
        if managed.is_empty() {
            managed = owners::presumed(live, resource, now);
        }
        let (mut object, mut conflicts) = managed.apply(&request.manager(Operation::Apply), live, &config, now);
        managed.disown(&FieldSet::only(&["metadata", "name"]));

        match part {
            Part::Whole if request.manager == client_side::SERVER_SIDE_MANAGER => {
                conflicts = conflicts.except(&client_side::fields(live, resource.layout()));
                client_side::remember(&mut object, &self.configuration);
            }
            Part::Scale(paths) => {
                conflicts = conflicts.seen_as(&FieldSet::only(&["spec", "replicas"]));
                // Only the count can change this way, and a Scale without one means zero.
                let replicas = json::at(&object, &paths.spec_replicas).as_i64().unwrap_or_default();
                object = live.clone();
                json::set(&mut object, &paths.spec_replicas, replicas);
            }
            Part::Whole | Part::Status => {}
        }
        if !conflicts.is_empty() && !self.force {
            return Err(conflicts.refusal(&resource.api_version()));
        }
        owners::record(&managed, &mut object, resource)?;
        for field in ["metadata.name", "metadata.uid", "metadata.resourceVersion"] {
            if !json::is_empty(json::at(&self.configuration, field)) {
                json::copy(&self.configuration, field, &mut object);
            }
        }
        Ok(object)
    }

    /// The part of the configuration that can be owned. The name is there too, so that `metadata`
    /// stays when a manager gives up the last label in it.
    fn restricted(&self, name: &str, request: &Request, part: Part) -> Value {
        let mut restricted = Value::Null;
        match part {
            Part::Scale(paths) => {
                json::set(&mut restricted, &paths.spec_replicas, self.configuration["spec"]["replicas"].clone())
            }
            Part::Whole | Part::Status => restricted = owners::ownable(&self.configuration, request.resource, part),
        }
        json::set(&mut restricted, "metadata.name", name);
        restricted
    }
}
