//! What Pods say that their servers and their Fleet do not.

use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use regatta_api::{Fleet, GameServerSet, keys};
use serde::de::DeserializeOwned;

use crate::{
    kinds::{Kind, POD},
    session::{Session, decode, none_on, with_query},
    summary,
};

/// The Pods of one set are alike, so a few tell enough.
const SAMPLE_SIZE: &str = "8";
/// The reason of a container that is on its way.
pub(crate) const CREATING: &str = "ContainerCreating";

/// Some Pods of the Fleet's current build. There are none for a user who may not read Pods.
pub(crate) async fn sample(session: &Session, fleet: &Fleet, sets: &[GameServerSet]) -> anyhow::Result<Vec<Pod>> {
    sample_of(session, &POD, fleet, sets).await
}

/// The same for Pods or for servers.
pub(crate) async fn sample_of<K: DeserializeOwned>(
    session: &Session,
    kind: &Kind,
    fleet: &Fleet,
    sets: &[GameServerSet],
) -> anyhow::Result<Vec<K>> {
    let Some(set) = sets.iter().find(|set| summary::is_current(set, fleet)) else { return Ok(Vec::new()) };
    let selector = format!("{}={}", keys::GAME_SERVER_SET, set.name_any());
    let uri = with_query(
        &kind.collection(Some(&session.namespace))?,
        &[("labelSelector", &selector), ("limit", SAMPLE_SIZE)],
    );
    match none_on(403, session.read(&uri).await)? {
        Some(mut page) => decode(page["items"].take()),
        None => Ok(Vec::new()),
    }
}

/// How far the pull of an image has come, if a Pod waits for one.
pub(crate) fn pull_progress(pods: &[Pod]) -> Option<&str> {
    pods.iter().flat_map(waits).find(|(reason, _)| *reason == CREATING).map(|(_, message)| message)
}

/// The reason and the message of each container that waits, and says why.
pub(crate) fn waits(pod: &Pod) -> impl Iterator<Item = (&str, &str)> {
    let lists = pod.status.iter().flat_map(|status| [&status.init_container_statuses, &status.container_statuses]);
    lists.flatten().flatten().filter_map(|container| {
        let wait = container.state.as_ref()?.waiting.as_ref()?;
        Some((wait.reason.as_deref()?, wait.message.as_deref().filter(|message| !message.is_empty())?))
    })
}

/// Why a Pod has no node, or why its containers wait.
pub(crate) fn obstacles(pod: &Pod) -> impl Iterator<Item = String> {
    let mut conditions = pod.status.iter().flat_map(|status| &status.conditions).flatten();
    let unscheduled = conditions.find(|it| it.type_ == "PodScheduled" && it.status == "False");
    let waits = waits(pod).map(|(reason, message)| format!("{reason}. {message}"));
    unscheduled.and_then(|condition| condition.message.clone()).into_iter().chain(waits)
}

/// What the node agent says that the Pod runs without.
pub(crate) fn omissions(pod: &Pod) -> Option<&str> {
    let mut conditions = pod.status.as_ref()?.conditions.iter().flatten();
    conditions.find(|it| it.type_ == "regatta.dev/SpecHonoured" && it.status == "False")?.message.as_deref()
}
