//! What Pods say that their servers and their Fleet do not.

use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use regatta_api::{Fleet, GameServerSet, keys};

use crate::{
    kinds::POD,
    session::{Session, decode, none_on, with_query},
    summary,
};

/// The Pods of one set are alike, so a few tell enough.
const SAMPLE_SIZE: &str = "8";

/// Some Pods of the Fleet's current build. There are none for a user who may not read Pods.
pub(crate) async fn sample(session: &Session, fleet: &Fleet, sets: &[GameServerSet]) -> anyhow::Result<Vec<Pod>> {
    let Some(set) = sets.iter().find(|set| summary::is_current(set, fleet)) else { return Ok(Vec::new()) };
    let selector = format!("{}={}", keys::GAME_SERVER_SET, set.name_any());
    let uri =
        with_query(&POD.collection(Some(&session.namespace))?, &[("labelSelector", &selector), ("limit", SAMPLE_SIZE)]);
    match none_on(403, session.read(&uri).await)? {
        Some(mut page) => decode(page["items"].take()),
        None => Ok(Vec::new()),
    }
}

/// How far the pull of an image has come, if a Pod waits for one.
pub(crate) fn pull_progress(pods: &[Pod]) -> Option<&str> {
    let statuses = pods.iter().filter_map(|pod| pod.status.as_ref());
    let containers =
        statuses.flat_map(|status| status.init_container_statuses.iter().chain(&status.container_statuses));
    let waits = containers.flatten().filter_map(|container| container.state.as_ref()?.waiting.as_ref());
    let mut creating = waits.filter(|wait| wait.reason.as_deref() == Some("ContainerCreating"));
    creating.find_map(|wait| wait.message.as_deref().filter(|message| !message.is_empty()))
}
