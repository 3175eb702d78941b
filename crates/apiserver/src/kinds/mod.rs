//! The built-in kinds: their names, their columns and their strategies.

mod claim;
pub(crate) mod crd;
mod data;
mod describe;
mod event;
pub(crate) mod inert;
pub(crate) mod namespace;
mod node;
pub(crate) mod pod;

use k8s_openapi::api::{apps::v1::ControllerRevision, coordination::v1::Lease};
use serde_json::Value;

use self::describe::describe;
use crate::{
    catalog::{Column, Resource, Strategy},
    field_error,
};

pub(crate) fn built_in() -> [Resource; 10] {
    [
        claim::resource(),
        controller_revisions(),
        data::config_maps(),
        data::secrets(),
        crd::resource(),
        event::resource(),
        leases(),
        namespace::resource(),
        node::resource(),
        pod::resource(),
    ]
}

fn controller_revisions() -> Resource {
    let validate = |object: &Value, old: Option<&Value>| {
        let is_edited = old.is_some_and(|old| old["data"] != object["data"]);
        is_edited.then(|| field_error::immutable("data", &Value::Null)).into_iter().collect()
    };
    let revision = Column::computed("Revision", "integer", |object| object["revision"].clone());
    Resource {
        columns: vec![revision, Column::age()],
        ..describe::<ControllerRevision>(Strategy { validate, ..Strategy::of::<ControllerRevision>() })
    }
}

fn leases() -> Resource {
    Resource {
        columns: vec![Column::text("Holder", "spec.holderIdentity"), Column::age()],
        ..describe::<Lease>(Strategy { requires_version: true, ..Strategy::of::<Lease>() })
    }
}
