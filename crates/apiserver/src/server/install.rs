//! What a server holds from its start.

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use serde_json::{Value, json};

use crate::{
    StartError,
    catalog::{Resource, ResourceType},
    hooks::Action,
    json,
    kinds::{crd, namespace},
    metadata,
    registry::{Edit, Registry, WriteRequest},
    resource_ids::{CRDS, NAMESPACES},
    status_error::{self, ApiResult},
};

pub(super) fn action((description, handler): (CustomResourceDefinition, Action)) -> Resource {
    let description = with_defaults(&description);
    let published = description["spec"]["versions"][0]["schema"]["openAPIV3Schema"].clone();
    Resource {
        served: true,
        namespaced: true,
        has_status: false,
        scale: None,
        resource_type: ResourceType::Action { handler, published },
        // The schema is never applied, so what it could not enforce does not matter.
        ..crd::compile(&description, &mut Vec::new()).0
    }
}

pub(super) async fn initial_objects(
    registry: &Registry,
    definitions: &[CustomResourceDefinition],
) -> Result<(), StartError> {
    let default = (NAMESPACES, json!({"metadata": {"name": namespace::DEFAULT}}));
    let definitions = definitions.iter().map(|definition| (CRDS, with_defaults(definition)));
    let installs = definitions.chain([default]).map(|(resource, object)| async move {
        let name = metadata::name(&object).to_owned();
        let outcome = upsert(registry, resource, &name, object).await;
        outcome.map_err(|error| match error.code {
            status_error::INSUFFICIENT_STORAGE => StartError::NoRoom { cause: error.message },
            _ => StartError::Install { name, cause: error.message },
        })
    });
    futures::future::try_join_all(installs).await.map(drop)
}

fn with_defaults(definition: &CustomResourceDefinition) -> Value {
    let mut definition = json!(definition);
    crd::set_defaults(&mut definition);
    definition
}

/// Creates the object, or gives the stored one its spec and adds its metadata.
async fn upsert(registry: &Registry, resource: &str, name: &str, object: Value) -> ApiResult<()> {
    let catalog = registry.catalog();
    let resource = catalog.get(resource).ok_or_else(status_error::no_such_path)?;
    let mut request = WriteRequest::new(resource, "");
    let Ok(stored) = registry.get(resource, "", name) else {
        return registry.create(&mut request, object).await.map(drop);
    };
    let mut wanted = stored.value();
    let old_metadata = wanted["metadata"].clone();
    json_patch::merge(&mut wanted, &json!({"metadata": object["metadata"]}));
    // An update would change nothing either, but only after it had checked and compiled the whole schema.
    if wanted["metadata"] == old_metadata && wanted["spec"] == object["spec"] {
        return Ok(());
    }
    json::copy(&object, "spec", &mut wanted);
    registry.update(&mut request, name, &Edit::Put(wanted)).await.map(drop)
}
