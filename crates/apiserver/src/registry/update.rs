//! Update and patch, of an object, its status or its scale.

use std::sync::Arc;

use serde_json::Value;

use super::{Apply, Next, Registry, Request, admission::refuse_if_any, check_preconditions, owners, scale};
use crate::{
    catalog::{Resource, ResourceType, ScalePaths},
    field_error,
    json::{self, entries},
    metadata::{self, MANAGED_FIELDS},
    patch::Patch,
    status_error::{self, ApiResult},
    store::Object,
};

pub(crate) enum Edit {
    Put(Value),
    Patch(Patch),
    Apply(Apply),
}

/// The side of an object that a request addresses.
#[derive(Clone, Copy)]
pub(crate) enum Part<'a> {
    Whole,
    Status,
    Scale(&'a ScalePaths),
}

impl Edit {
    /// The whole object, edited.
    fn onto(&self, old: &Value, request: &Request, part: Part) -> ApiResult<Value> {
        match (self, part) {
            (Self::Put(object), Part::Whole | Part::Status) => Ok(object.clone()),
            (Self::Put(object), Part::Scale(paths)) => scale::apply(object.clone(), old, paths),
            (Self::Patch(patch), Part::Whole | Part::Status) => patch.apply(old.clone()),
            (Self::Patch(patch), Part::Scale(paths)) => scale::apply(patch.apply(scale::of(old, paths))?, old, paths),
            (Self::Apply(apply), _) => apply.onto(old, request, part),
        }
    }
}

impl Registry {
    pub(crate) async fn update(
        &self,
        request: &mut Request<'_>,
        name: &str,
        part: Part<'_>,
        edit: &Edit,
    ) -> ApiResult<Arc<Object>> {
        let mut turn = None;
        loop {
            request.warnings.clear();
            let current = self.get(request.resource, request.namespace, name)?;
            let old = current.value();
            let sent = propose(request, &current, &old, part, edit)?;
            let object = self.admit(request, sent, &old, part).await?;
            let next =
                if owners::is_unchanged(&object, &old) { Next::Keep } else { Next::settle(request.resource, object) };
            if let Some(written) = self.swap(&current, next, request.dry_run).await? {
                return Ok(written.object);
            }
            // A request that names a version is about to be refused, and need not queue for that.
            if turn.is_none() && !names_a_version(edit) {
                turn = Some(self.wait_for_turn(&current.key).await);
            }
        }
    }

    async fn admit(&self, request: &mut Request<'_>, mut sent: Value, old: &Value, part: Part<'_>) -> ApiResult<Value> {
        let resource = request.resource;
        if let Part::Status = part {
            let object = with_status_of(&sent, old, resource);
            refuse_if_any(resource, &object, self.field_errors(resource, &object, Some(old)))?;
            return Ok(object);
        }
        metadata::inherit(&mut sent, old);
        let mut object = self.mutate(request, sent, Some(old)).await?;
        metadata::inherit(&mut object, old);
        json::copy(old, "metadata.name", &mut object);
        if resource.has_status {
            json::copy(old, "status", &mut object);
        }
        (resource.rules().prepare)(&mut object, Some(old));
        if differs_beyond_metadata(&object, old) {
            metadata::raise_generation(&mut object);
        }
        self.validate(request, &object, Some(old)).await?;
        Ok(object)
    }
}

/// The whole object that the caller asks for, if its preconditions hold.
fn propose(request: &mut Request, current: &Object, old: &Value, part: Part, edit: &Edit) -> ApiResult<Value> {
    let (resource, name) = (request.resource, current.key.name.as_str());
    let mut sent = edit.onto(old, request, part)?;
    request.decode(&mut sent).map_err(|refusal| match edit {
        Edit::Put(_) | Edit::Apply(_) => refusal,
        Edit::Patch(_) => {
            status_error::invalid(resource, name, vec![field_error::invalid("patch", "", refusal.message)])
        }
    })?;
    metadata::check_name_in_url(&sent, name)?;
    let is_blind_put = matches!((edit, part), (Edit::Put(_), Part::Whole | Part::Status))
        && sent["metadata"]["resourceVersion"].is_null();
    if is_blind_put && resource.rules().requires_version {
        let error = field_error::invalid("metadata.resourceVersion", 0, "must be specified for an update");
        return Err(status_error::invalid(resource, name, vec![error]));
    }
    check_preconditions(resource, current, &sent["metadata"])?;
    if !matches!(edit, Edit::Apply(_)) {
        request.track(&mut sent, old, part)?;
    }
    Ok(sent)
}

/// Through `/status`, a built-in kind's labels and annotations can be written too.
fn with_status_of(sent: &Value, old: &Value, resource: &Resource) -> Value {
    let mut object = old.clone();
    json::copy(sent, "status", &mut object);
    json::copy(sent, MANAGED_FIELDS, &mut object);
    if let ResourceType::BuiltIn(_) = resource.resource_type {
        json::copy(sent, "metadata.labels", &mut object);
        json::copy(sent, "metadata.annotations", &mut object);
    }
    object
}

fn differs_beyond_metadata(a: &Value, b: &Value) -> bool {
    entries(a).chain(entries(b)).any(|(field, _)| field != "metadata" && a.get(field) != b.get(field))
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
