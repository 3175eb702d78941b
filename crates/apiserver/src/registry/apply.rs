//! Server-side apply, of an object, its status or its scale.

use std::sync::Arc;

use bytes::Bytes;
use serde_json::{Value, json};

use super::{Apply, Edit, Registry, Target, WriteRequest};
use crate::{auth::Access, metadata, status_error::ApiResult, store::Object};

pub(crate) enum Applied {
    Created(Bytes),
    Updated(Arc<Object>),
}

impl Registry {
    pub(crate) async fn apply(&self, request: &mut WriteRequest<'_>, name: &str, apply: Apply) -> ApiResult<Applied> {
        apply.check(request)?;
        let key = request.resource.key(request.namespace, name);
        let edit = Edit::Apply(apply.clone());
        let may_create = matches!(request.target, Target::Whole);
        // Another writer may create or delete the object between the look and the write.
        loop {
            if may_create && self.store.get(&key).is_none() {
                match self.create_by(request, name, &apply).await {
                    Err(error) if error.is_already_exists() && self.store.get(&key).is_some() => {}
                    outcome => return outcome.map(Applied::Created),
                }
            }
            match self.update(request, name, &edit).await {
                Err(error) if may_create && error == request.resource.not_found(name) => {}
                outcome => return outcome.map(Applied::Updated),
            }
        }
    }

    async fn create_by(&self, request: &mut WriteRequest<'_>, name: &str, apply: &Apply) -> ApiResult<Bytes> {
        let WriteRequest { resource, namespace, caller, .. } = *request;
        let (group, plural) = (&resource.group, &resource.plural);
        let namespace = resource.namespaced.then_some(namespace);
        caller.authorise(&Access { verb: "create", group, plural, namespace, name: Some(name) })?;
        if let Some(uid) = apply.configuration["metadata"]["uid"].as_str().filter(|uid| !uid.is_empty()) {
            let why =
                format!("uid mismatch: the provided object specified UID {uid}, and no existing object was found");
            return Err(resource.conflict(name, why));
        }
        metadata::check_name_in_url(&apply.configuration, name)?;
        let mut object = apply.onto(&json!({"metadata": {"name": name}}), None, request)?;
        request.decode(&mut object, &Value::Null)?;
        self.insert(request, object).await
    }
}
