//! The metadata that ties an object to the one that made it.

use std::sync::Arc;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ObjectMeta, OwnerReference};
use kube::{
    Resource, ResourceExt,
    core::{Expression, PartialObjectMeta, Status},
};
use regatta_api::{GameServer, GameServerSet, GameServerTemplate, keys};
use regatta_conventions::names;
use regatta_runtime::{Cache, Client, Error, Key, Object, Scope};
use serde_json::json;

use crate::{digest::sha256, options::is_draining};

/// The owner references of an object that `owner` controls. A foreground deletion waits for it.
pub(crate) fn controlled_by(owner: &impl Object) -> Vec<OwnerReference> {
    let reference = owner.controller_owner_ref(&());
    reference.map(|reference| OwnerReference { block_owner_deletion: Some(true), ..reference }).into_iter().collect()
}

/// The metadata of a set or a server that `owner` makes from `template`.
pub(crate) fn dependent_metadata(owner: &impl Object, template: &GameServerTemplate) -> ObjectMeta {
    let mut given = template.metadata.clone().unwrap_or_default();
    // Or its owner would make and lose such objects without end.
    if let Some(annotations) = &mut given.annotations {
        annotations.remove(keys::DELETE_WHEN_DRAINED);
    }
    ObjectMeta {
        generate_name: Some(format!("{}-", owner.name_any())),
        namespace: owner.namespace(),
        labels: given.labels,
        annotations: given.annotations,
        owner_references: Some(controlled_by(owner)),
        ..Default::default()
    }
}

/// Creates the one `D` that `owner` should have for `template`. `None` if it exists already.
///
/// Its name follows from those two. With a random one, a lost reply or a second leader would make another.
pub(crate) async fn create_once<D: Object>(
    client: &Client,
    owner: &impl Object,
    template: &GameServerTemplate,
    dependent: D,
    has_template: impl Fn(&D) -> bool,
) -> Result<Option<D>, Error> {
    let mut digits = sha256(&json!([owner.uid(), template]).to_string()).into_iter().map(usize::from);
    let prefix = dependent.meta().generate_name.as_deref().unwrap_or_default();
    let mut named = dependent.clone();
    named.meta_mut().name = Some(names::generate(prefix, |range| digits.next().unwrap_or_default() % range.end));
    let key = Key::of(&named);
    let taken = match client.create(named).await {
        Err(error) if error.status().is_some_and(Status::is_already_exists) => error,
        created => return created.map(Some),
    };
    // A list, since the cache needs that right anyway.
    let holder = client.list_live::<D>(Scope::object(key)).await?.pop().ok_or(taken)?;
    let is_own = controller_of(&holder).is_some_and(|controller| Some(&controller.uid) == owner.meta().uid.as_ref());
    if is_own && holder.meta().deletion_timestamp.is_none() && !is_draining(&holder) && has_template(&holder) {
        return Ok(None);
    }
    // One that is leaving, or that a user has edited or orphaned, keeps its name.
    client.create(dependent).await.map(Some)
}

pub(crate) fn fleet_of(server: &GameServer) -> Option<Key> {
    server.labels().get(keys::FLEET).filter(|name| !name.is_empty()).map(|name| Key::of(server).sibling(name))
}

pub(crate) fn is_of_set(server: &GameServer) -> bool {
    controller_of(server).is_some_and(|owner| owner.kind == GameServerSet::kind(&()))
}

/// The reference to the object that controls this one.
pub(crate) fn controller_of(object: &impl Object) -> Option<&OwnerReference> {
    object.owner_references().iter().find(|owner| owner.controller == Some(true))
}

/// Whether `owner` controls a `D`, by a live list. A dependent has its owner's name in `label`.
///
/// Deleting an owner deletes its dependents, and a cache that lags must never end a match.
pub(crate) async fn has_dependents<D>(client: &Client, owner: &impl Object, label: &str) -> Result<bool, Error>
where
    PartialObjectMeta<D>: Object,
{
    let scope = Scope::all().namespaces(owner.namespace()).labels(Expression::Equal(label.into(), owner.name_any()));
    let dependents = client.list_live::<PartialObjectMeta<D>>(scope).await?;
    Ok(dependents.iter().filter_map(controller_of).any(|controller| Some(&controller.uid) == owner.meta().uid.as_ref()))
}

/// The object in `owners` that controls `dependent`. A namesake of the owner is not it.
pub(crate) fn owner_in<K: Object>(owners: &Cache<K>, dependent: &impl Object) -> Option<Arc<K>> {
    let reference = controller_of(dependent)?;
    let owner = owners.get(&Key::of(dependent).sibling(&reference.name))?;
    (owner.meta().uid.as_ref() == Some(&reference.uid)).then_some(owner)
}
