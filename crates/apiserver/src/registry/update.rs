//! Update and patch, of an object, its status or its scale.

use std::sync::Arc;

use serde_json::Value;

use super::{
    Apply, Registry, Target, Transition, WriteRequest, admission::reject_if_invalid, check_preconditions,
    managed_fields, scale,
};
use crate::{
    catalog::{Resource, ResourceType},
    field_error,
    json::{self, entries},
    metadata,
    patch::Patch,
    resource_ids::CRDS,
    status_error::ApiResult,
    store::Object,
};

pub(crate) enum Edit {
    Put(Value),
    Patch(Patch),
    Apply(Apply),
}

impl Edit {
    /// The whole object, edited.
    fn onto(&self, old: &Value, merged: Option<Value>, request: &WriteRequest) -> ApiResult<Value> {
        match (self, request.target) {
            (Self::Put(object), Target::Whole | Target::Status) => Ok(object.clone()),
            (Self::Put(object), Target::Scale(paths)) => scale::apply(object.clone(), old, paths),
            (Self::Patch(patch), Target::Whole | Target::Status) => patch.apply(old.clone()),
            (Self::Patch(patch), Target::Scale(paths)) => scale::apply(patch.apply(scale::of(old, paths))?, old, paths),
            (Self::Apply(apply), _) => apply.onto(old, merged, request),
        }
    }
}

impl Registry {
    pub(crate) async fn update(
        &self,
        request: &mut WriteRequest<'_>,
        name: &str,
        edit: &Edit,
    ) -> ApiResult<Arc<Object>> {
        let mut retry_lock = None;
        loop {
            request.warnings.clear();
            let resource = request.resource;
            let current = self.get(resource, request.namespace, name)?;
            let stored = Arc::new(current.value());
            let converted = match resource.must_convert(&current) {
                true => Some(Arc::new(self.present(resource, current.clone()).await?.value())),
                false => None,
            };
            let old = converted.as_ref().unwrap_or(&stored);
            let merged = match edit {
                Edit::Apply(apply) => self.merge_across_versions(request, apply, old).await?,
                Edit::Put(_) | Edit::Patch(_) => None,
            };
            let sent = edit.onto(old, merged, request)?;
            let mut sent = propose(request, &current, old, edit, sent)?;
            self.track_across_versions(request, edit, &mut sent, old).await?;
            let object = self.admit(request, sent, old).await?;
            // Compared as stored, so a write that changes nothing still moves an object to a new storage version.
            let object = self.to_storage(resource, object).await?;
            let redefines = resource.is(CRDS) && object["spec"] != stored["spec"] && !request.dry_run;
            let next = if managed_fields::is_unchanged(&object, &stored, resource) {
                Transition::Keep
            } else {
                Transition::replace_or_remove(resource, object)
            };
            if let Some(written) = self.compare_and_swap(&current, next, request.dry_run).await? {
                if redefines {
                    // Their versions, columns or selectable fields may be gone. Clients resume what is still served.
                    self.store.end_watches(&name.into());
                }
                return self.present(resource, written.object).await;
            }
            // A request that names a version is about to be refused, and need not queue for that.
            if retry_lock.is_none() && !names_a_version(edit) {
                retry_lock = Some(self.lock_for_retry(&current.key).await);
            }
        }
    }

    async fn admit(&self, request: &mut WriteRequest<'_>, mut sent: Value, old: &Arc<Value>) -> ApiResult<Value> {
        let resource = request.resource;
        if let Target::Status = request.target {
            let object = with_status_of(sent, old, resource);
            reject_if_invalid(resource, &object, self.errors_in(request, &object, Some(old)))?;
            return Ok(object);
        }
        metadata::keep_system_fields(&mut sent, old);
        let mut object = self.mutate(request, sent, Some(old)).await?;
        metadata::keep_system_fields(&mut object, old);
        json::copy(old, "metadata.name", &mut object);
        if resource.has_status {
            json::copy(old, "status", &mut object);
        }
        (resource.strategy().prepare)(&mut object, Some(old));
        if differs_beyond_metadata(&object, old) {
            metadata::raise_generation(&mut object);
        }
        let object = Arc::new(object);
        self.validate(request, &object, Some(old)).await?;
        Ok(Arc::unwrap_or_clone(object))
    }
}

/// Decodes the whole object that the caller asks for, if its preconditions hold.
fn propose(
    request: &mut WriteRequest,
    current: &Object,
    old: &Value,
    edit: &Edit,
    mut sent: Value,
) -> ApiResult<Value> {
    let resource = request.resource;
    let name = current.key.name.as_str();
    request.decode(&mut sent, old).map_err(|error| match edit {
        Edit::Put(_) | Edit::Apply(_) => error,
        Edit::Patch(_) => resource.invalid(name, vec![field_error::invalid("patch", "", error.message)]),
    })?;
    metadata::check_name_in_url(&sent, name)?;
    let is_blind_put = matches!((edit, request.target), (Edit::Put(_), Target::Whole | Target::Status))
        && sent["metadata"]["resourceVersion"].is_null();
    if is_blind_put && resource.strategy().requires_version {
        let error = field_error::invalid("metadata.resourceVersion", 0, "must be specified for an update");
        return Err(resource.invalid(name, vec![error]));
    }
    check_preconditions(resource, current, &sent["metadata"])?;
    if !matches!(edit, Edit::Apply(_)) {
        request.track(&mut sent, old)?;
    }
    Ok(sent)
}

/// Through `/status`, a built-in kind's labels and annotations can be written too.
fn with_status_of(mut sent: Value, old: &Value, resource: &Resource) -> Value {
    let writable: &[_] = match resource.resource_type {
        ResourceType::BuiltIn(_) => &["managedFields", "labels", "annotations"],
        _ => &["managedFields"],
    };
    json::copy_all_but(&["metadata", "status"], old, &mut sent);
    json::copy_all_but(writable, &old["metadata"], &mut sent["metadata"]);
    sent
}

fn differs_beyond_metadata(a: &Value, b: &Value) -> bool {
    entries(a).any(|(field, value)| field != "metadata" && b.get(field) != Some(value))
        || entries(b).any(|(field, _)| field != "metadata" && a.get(field).is_none())
}

fn names_a_version(edit: &Edit) -> bool {
    match edit {
        Edit::Put(body)
        | Edit::Apply(Apply { configuration: body, .. })
        | Edit::Patch(Patch::Merge(body) | Patch::Strategic(body)) => {
            !json::is_empty(&body["metadata"]["resourceVersion"])
        }
        Edit::Patch(Patch::Json(_)) => false,
    }
}
