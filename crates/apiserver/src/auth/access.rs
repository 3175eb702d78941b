//! What a request wants to do, in the terms of RBAC.

use std::fmt::Display;

use crate::{
    resource_ids::resource_id,
    status_error::{self, StatusError},
};

pub(crate) struct Access<'a> {
    pub(crate) verb: &'a str,
    pub(crate) group: &'a str,
    /// With its subresource, if any.
    pub(crate) plural: &'a str,
    pub(crate) namespace: Option<&'a str>,
    pub(crate) name: Option<&'a str>,
}

impl Access<'_> {
    pub(super) fn forbidden_to(&self, caller: impl Display) -> StatusError {
        let Self { verb, group, plural, namespace, name } = *self;
        let object = name.map(|name| format!(" {name:?}")).unwrap_or_default();
        let place = match namespace {
            Some(namespace) => format!("in the namespace {namespace:?}"),
            None => "at the cluster scope".into(),
        };
        status_error::forbidden(format!(
            "{}{object} is forbidden: {caller} cannot {verb} resource {plural:?} in API group {group:?} {place}",
            resource_id(group, plural)
        ))
    }
}
