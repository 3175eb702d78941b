//! The apply of one object.

use http::Method;
use regatta_model::keys;
use serde_json::Value;

use crate::{
    delete,
    session::{ApiResponse, Session, name_of, with_query},
};

pub(super) const UNCHANGED: &str = "unchanged";

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Mode {
    Write,
    DryRun,
    /// A dry run that shows each difference.
    Diff,
}

/// What an apply did to one object, or would do.
pub(crate) struct Write {
    /// `created`, `configured` or `unchanged`.
    pub(crate) word: &'static str,
    pub(super) before: Option<Value>,
    pub(super) after: Value,
}

impl Write {
    pub(super) fn between(before: Option<Value>, after: Value) -> Self {
        let word = match before.clone().map(without_server_fields) {
            None => "created",
            Some(before) if before == without_server_fields(after.clone()) => UNCHANGED,
            Some(_) => "configured",
        };
        Self { word, before, after }
    }
}

pub(super) fn dry_run(is_dry_run: bool) -> (&'static str, &'static str) {
    ("dryRun", if is_dry_run { "All" } else { "" })
}

pub(super) async fn patch(
    session: &Session,
    path: &str,
    object: &Value,
    is_dry_run: bool,
) -> anyhow::Result<ApiResponse> {
    let query =
        [("fieldManager", keys::APPLY_MANAGER), ("force", "true"), ("fieldValidation", "Strict"), dry_run(is_dry_run)];
    session.send(Method::PATCH, &with_query(path, &query), Some(("application/apply-patch+yaml", object))).await
}

pub(super) fn cancels_deletion(before: Option<&Value>, object: &Value) -> bool {
    before.is_some_and(delete::is_draining) && !delete::is_draining(object)
}

/// Makes the object's fields what they are in `object`, whoever set them before.
pub(crate) async fn apply(session: &Session, path: &str, object: &Value) -> anyhow::Result<Write> {
    let before = session.find(path).await?;
    let object = without_server_fields(object.clone());
    let after = patch(session, path, &object, false).await?.print_warnings();
    // Only now, since an apply that is refused must change nothing.
    if cancels_deletion(before.as_ref(), &object) {
        if delete::cancel_deletion(session, path, name_of(&object)).await? {
            return Ok(Write { word: "configured", before, after });
        }
        return Ok(Write::between(None, patch(session, path, &object, false).await?.body));
    }
    Ok(Write::between(before, after))
}

/// Without what the API and the controllers add, so that the output of `get -o yaml` can be applied.
pub(crate) fn without_server_fields(mut object: Value) -> Value {
    if let Some(fields) = object.as_object_mut() {
        fields.remove("status");
    }
    if let Some(metadata) = object.get_mut("metadata").and_then(Value::as_object_mut) {
        let added = ["managedFields", "resourceVersion", "generation", "uid", "creationTimestamp"];
        metadata.retain(|field, _| !added.contains(&field.as_str()));
    }
    // To `kubectl apply`, a key with nothing after it is absent.
    regatta_manifest::drop_nulls(&mut object);
    object
}
