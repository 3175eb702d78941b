//! Delete: remove an object at once, or mark it and leave the rest to whoever holds it back.

use jiff::{SignedDuration, Timestamp};
use serde::Deserialize;
use serde_json::Value;

use super::{Registry, Transition, WriteRequest, Written, check_preconditions};
use crate::{
    catalog::Resource,
    json,
    kinds::{crd, namespace, pod},
    metadata::{self, FOREGROUND_DELETION, ORPHAN},
    resource_ids::{CRDS, NAMESPACES, PODS},
    status_error::ApiResult,
};

#[derive(Default)]
pub(crate) struct DeleteOptions {
    /// Without it, finalizers that are already there decide, and else it is `Background`.
    pub(crate) propagation: Option<Propagation>,
    pub(crate) grace_period: Option<i64>,
    /// A `uid`, a `resourceVersion`, both or neither.
    pub(crate) preconditions: Value,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
pub(crate) enum Propagation {
    Background,
    Foreground,
    Orphan,
}

impl Registry {
    pub(crate) async fn delete(
        &self,
        request: &WriteRequest<'_>,
        name: &str,
        options: &DeleteOptions,
    ) -> ApiResult<Written> {
        let resource = request.resource;
        if resource.is(NAMESPACES) && name == namespace::DEFAULT {
            return Err(resource.forbidden(name, "this namespace may not be deleted"));
        }
        loop {
            let current = self.get(resource, request.namespace, name)?;
            check_preconditions(resource, &current, &options.preconditions)?;
            let next = options.plan(resource, current.value(), regatta_determinism::now());
            if let Some(written) = self.compare_and_swap(&current, next, request.dry_run).await? {
                return Ok(written);
            }
        }
    }
}

impl DeleteOptions {
    pub(crate) fn plan(&self, resource: &Resource, old: Value, now: Timestamp) -> Transition {
        let mut object = old.clone();
        if let Some(policy) = self.propagation {
            metadata::set_finalizer(&mut object, ORPHAN, policy == Propagation::Orphan);
            metadata::set_finalizer(&mut object, FOREGROUND_DELETION, policy == Propagation::Foreground);
        }
        let grace = if resource.is(PODS) { pod::grace_period(&old, self.grace_period) } else { 0 };
        let metadata = &old["metadata"];
        let deadline = json::text(&metadata["deletionTimestamp"]).parse::<Timestamp>();
        match deadline.ok().zip(metadata["deletionGracePeriodSeconds"].as_i64()) {
            None => {
                begin(resource, &mut object);
                set_deadline(&mut object, now, grace, grace);
            }
            // A second delete can only shorten the wait.
            Some((deadline, granted)) if grace < granted && self.grace_period.is_some() => {
                set_deadline(&mut object, deadline, grace - granted, grace);
            }
            Some(_) if object == old => return Transition::Keep,
            Some(_) => {}
        }
        match Transition::replace_or_remove(resource, object) {
            // What was never seen marked is not shown marked to watchers.
            Transition::Remove(_) if !resource.is(PODS) => Transition::Remove(old),
            next => next,
        }
    }
}

fn begin(resource: &Resource, object: &mut Value) {
    metadata::raise_generation(object);
    if resource.is(NAMESPACES) {
        json::set(object, "status.phase", "Terminating");
    } else if resource.is(CRDS) {
        metadata::set_finalizer(object, crd::CLEANUP_FINALIZER, true);
    }
}

fn set_deadline(object: &mut Value, from: Timestamp, seconds_later: i64, grace: i64) {
    let deadline = from.saturating_add(SignedDuration::from_secs(seconds_later)).unwrap_or(from);
    json::set(object, "metadata.deletionTimestamp", json::time(deadline));
    json::set(object, "metadata.deletionGracePeriodSeconds", grace);
}
