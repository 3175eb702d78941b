//! PersistentVolumeClaims. They are only stored here, so a test can play the provisioner as the node agent does.

use k8s_openapi::api::core::v1::PersistentVolumeClaim;

use super::describe::{describe, words};
use crate::catalog::{Column, Resource, Strategy};

pub(super) fn resource() -> Resource {
    Resource {
        short_names: words("pvc"),
        has_status: true,
        columns: vec![
            Column::text("Status", "status.phase"),
            Column::text("Capacity", "status.capacity.storage"),
            Column::age(),
        ],
        ..describe::<PersistentVolumeClaim>(Strategy::of::<PersistentVolumeClaim>())
    }
}
