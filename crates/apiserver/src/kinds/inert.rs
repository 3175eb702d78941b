//! Built-in kinds that are only stored: nothing defaults them, and nothing acts on them.

use std::any::TypeId;

use k8s_openapi::{ClusterResourceScope, ListableResource};
use regatta_conventions::names;
use schemars::JsonSchema;
use serde::{Serialize, de::DeserializeOwned};
use serde_json::json;

use super::describe::describe;
use crate::{
    catalog::{Resource, Strategy},
    typed,
};

pub(crate) fn resource<K>() -> Resource
where
    K: ListableResource<Scope: 'static> + Serialize + DeserializeOwned + JsonSchema,
{
    let has = |field: &str| typed::decode::<K>(&mut json!({field: {}})).is_ok_and(|unknown| unknown.is_empty());
    let strategy = Strategy {
        check_name: if K::GROUP == "rbac.authorization.k8s.io" {
            names::check_path_segment
        } else {
            names::check_dns_subdomain
        },
        // The core group's Services, volumes and quotas have a spec but no generation.
        has_generation: has("spec") && (!K::GROUP.is_empty() || K::KIND == "ReplicationController"),
        takes_strategic_patches: false,
        ..Strategy::of::<K>()
    };
    Resource {
        namespaced: TypeId::of::<K::Scope>() != TypeId::of::<ClusterResourceScope>(),
        has_status: has("status"),
        ..describe::<K>(strategy)
    }
}
