//! Reads JSON as a typed object, and goes on past a bad field so that one answer names them all.

use std::borrow::Cow;

use kube::core::{Status, response::StatusDetails};
use regatta_api::FieldError;
use regatta_manifest::drop_nulls;
use regatta_runtime::Object;
use serde::de::DeserializeOwned;
use serde_json::Value;
use serde_path_to_error::Segment;

use crate::UnknownFields;

/// Each bad field costs another pass over the object.
const MAX_BAD_FIELDS: usize = 64;

pub(crate) struct Decoded<K> {
    /// The object without its bad fields, if enough is left.
    pub(crate) object: Option<K>,
    pub(crate) unknown_fields: UnknownFields,
    errors: Vec<FieldError>,
    /// The parts that lost a field. Further errors there would only be echoes.
    damaged: Vec<String>,
}

impl<K> Decoded<K> {
    /// The object, or everything that is wrong with it by its type and by `validate`.
    pub(crate) fn validated(mut self, validate: impl FnOnce(&mut K) -> Vec<FieldError>) -> Result<K, Vec<FieldError>> {
        for error in self.object.as_mut().map(validate).unwrap_or_default() {
            self.report(error);
        }
        self.object.filter(|_| self.errors.is_empty()).ok_or(self.errors)
    }

    fn report(&mut self, error: FieldError) {
        let mut within_damaged = self.damaged.iter().filter_map(|part| error.field().strip_prefix(part.as_str()));
        if !within_damaged.any(|rest| rest.is_empty() || rest.starts_with(['.', '['])) {
            self.errors.push(error);
        }
    }
}

pub(crate) fn decode<K: DeserializeOwned>(json: &Value) -> Decoded<K> {
    let mut json = Cow::Borrowed(json);
    // Go clients write unset fields as `null`.
    if has_nulls(&json) {
        drop_nulls(json.to_mut());
    }
    let mut decoded =
        Decoded { object: None, unknown_fields: UnknownFields::default(), errors: Vec::new(), damaged: Vec::new() };
    for _ in 0..MAX_BAD_FIELDS {
        let error = match UnknownFields::deserialize(&json) {
            Ok((object, unknown_fields)) => return Decoded { object: Some(object), unknown_fields, ..decoded },
            Err(error) => error,
        };

        let path: Vec<_> = error.path().iter().cloned().collect();
        let field = error.path().to_string();
        let detail = error.inner().to_string();
        let removed = remove(json.to_mut(), &path);
        match (detail.strip_prefix("missing field `").and_then(|rest| rest.strip_suffix('`')), &removed) {
            (Some(name), _) if path.is_empty() => decoded.report(FieldError::required(name, "the field is missing")),
            (Some(name), _) => decoded.report(FieldError::required(format!("{field}.{name}"), "the field is missing")),
            // Go clients write an unset enum as an empty string.
            (None, Some((_, value))) if value == "" => continue,
            (None, _) => decoded.report(bad_value(&field, removed.as_ref().map(|(_, value)| value), &detail)),
        }
        let Some((depth, _)) = removed else { return decoded };
        decoded.damaged.push(damaged_part(&path[..depth]));
    }
    decoded.errors.push(FieldError::forbidden("spec", "too many fields are malformed to name them all"));
    decoded
}

/// The 422 that Kubernetes gives for an invalid object.
pub(crate) fn invalid<K: Object>(name: &str, errors: Vec<FieldError>) -> Box<Status> {
    let [group, kind, name] = [&K::group(&()), &K::kind(&()), name].map(str::to_owned);
    let summary = match errors.as_slice() {
        [only] => only.to_string(),
        all => format!("[{}]", all.iter().map(FieldError::to_string).collect::<Vec<_>>().join(", ")),
    };
    let status = Status::failure(&format!("{kind}.{group} {name:?} is invalid: {summary}"), "Invalid").with_code(422);
    let causes = errors.into_iter().map(Into::into).collect();
    status.with_details(StatusDetails { name, group, kind, causes, uid: String::new(), retry_after_seconds: 0 }).boxed()
}

fn bad_value(field: &str, value: Option<&Value>, detail: &str) -> FieldError {
    match detail.strip_prefix("unknown variant").and_then(|rest| rest.rsplit_once("expected")) {
        Some((_, choices)) => {
            FieldError::unsupported(field, value, &choices.split('`').skip(1).step_by(2).collect::<Vec<_>>())
        }
        None => FieldError::invalid(field, value.filter(|value| !value.is_object() && !value.is_array()), detail),
    }
}

fn has_nulls(json: &Value) -> bool {
    match json {
        Value::Object(fields) => fields.values().any(has_nulls),
        Value::Array(items) => items.iter().any(has_nulls),
        other => other.is_null(),
    }
}

/// Removes the innermost named field on `path`, since removing an item would renumber the others.
/// Returns the length of its path, and its value.
fn remove(json: &mut Value, path: &[Segment]) -> Option<(usize, Value)> {
    let depth = path.iter().rposition(|segment| matches!(segment, Segment::Map { .. }))?;
    let parent = path[..depth].iter().try_fold(json, |json, segment| match segment {
        Segment::Map { key } => json.get_mut(key),
        Segment::Seq { index } => json.get_mut(index),
        Segment::Enum { .. } | Segment::Unknown => None,
    })?;
    Some((depth + 1, parent.as_object_mut()?.remove(&path[depth].to_string())?))
}

/// The rules of a port, say, tie its fields together, so one bad field spoils the whole item.
fn damaged_part(removed: &[Segment]) -> String {
    let part = match removed {
        [.., Segment::Seq { .. }, _] => &removed[..removed.len() - 1],
        _ => removed,
    };
    let separator = |step: &Segment| if matches!(step, Segment::Seq { .. }) { "" } else { "." };
    let spelled: String = part.iter().map(|step| format!("{}{step}", separator(step))).collect();
    spelled.trim_start_matches('.').to_owned()
}
