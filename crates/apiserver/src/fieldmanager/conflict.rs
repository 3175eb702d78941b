//! The fields that an apply would take from other managers, and the 409 that names them.

use super::{FieldSet, Manager, Operation};
use crate::{
    field_error,
    json::MAX_BYTES,
    status_error::{self, StatusError},
};

/// By owner. None of the sets is empty.
pub(crate) struct Conflicts(Vec<(Manager, FieldSet)>);

impl Conflicts {
    pub(super) fn new(taken: impl Iterator<Item = (Manager, FieldSet)>) -> Self {
        Self(taken.filter(|(_, fields)| !fields.is_empty()).collect())
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(crate) fn except(self, excused: &FieldSet) -> Self {
        Self::new(self.0.into_iter().map(|(owner, fields)| (owner, fields.difference(excused))))
    }

    /// For a subresource that shows the one contested field under another path.
    pub(crate) fn seen_as(self, field: &FieldSet) -> Self {
        Self::new(self.0.into_iter().map(|(owner, _)| (owner, field.clone())))
    }

    pub(crate) fn to_error(&self, api_version: &str) -> StatusError {
        let mut causes = Vec::new();
        let mut lines = Vec::new();
        let mut bytes = 0;
        for (owner, fields) in &self.0 {
            let owner = describe_manager(owner, api_version);
            lines.push(format!("conflicts with {owner}:"));
            for path in fields.paths() {
                // Many fields below one very long name would repeat it without bound.
                if bytes > MAX_BYTES {
                    break;
                }
                bytes += path.len();
                lines.push(format!("- {path}"));
                causes.push(field_error::new("FieldManagerConflict", path, format!("conflict with {owner}")));
            }
        }
        let message = match causes.as_slice() {
            [only] => format!("Apply failed with 1 conflict: {}: {}", only.message, only.field),
            all => format!("Apply failed with {} conflicts: {}", all.len(), lines.join("\n")),
        };
        causes.into_iter().fold(status_error::new(409, "Conflict", message), status_error::caused_by)
    }
}

fn describe_manager(Manager { name, operation, subresource }: &Manager, api_version: &str) -> String {
    let through = if subresource.is_empty() { String::new() } else { format!(" with subresource {subresource:?}") };
    match operation {
        Operation::Apply => format!("{name:?}{through}"),
        Operation::Update => format!("{name:?}{through} using {api_version}"),
    }
}
