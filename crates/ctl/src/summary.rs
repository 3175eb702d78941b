//! What matters about an object, in the words that the tables, the doctor and the dashboard share.

use std::net::{IpAddr, SocketAddr};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use kube::ResourceExt;
use regatta_api::{
    Amount, Fleet, FleetAutoscaler, GameServer, GameServerSet, GameServerState, GameServerTemplate, PublicPort,
    build::Canary, keys,
};
use serde::Serialize;
use serde_json::Value;

use crate::{builds, output::Tone, redact::redact};

/// A word for how an object is doing, and a sentence on it.
#[derive(Debug, PartialEq, Serialize)]
pub(crate) struct StatusSummary {
    pub(crate) word: String,
    pub(crate) tone: Tone,
    pub(crate) message: String,
}

impl StatusSummary {
    pub(crate) fn new(word: &str, tone: Tone, message: &str) -> Self {
        Self { word: word.into(), tone, message: message.into() }
    }

    fn draining() -> Self {
        Self::new("Draining", Tone::Busy, "It is closed to allocation, and will be deleted when its matches are over")
    }

    fn unobserved() -> Self {
        Self::new("Pending", Tone::Busy, "Regatta has yet to act on it")
    }
}

pub(crate) fn condition<'a>(conditions: &'a [Condition], kind: &str) -> Option<&'a Condition> {
    conditions.iter().find(|condition| condition.type_ == kind)
}

pub(crate) fn degradation(conditions: &[Condition]) -> Option<&Condition> {
    condition(conditions, "Degraded").filter(|condition| condition.status == "True")
}

pub(crate) fn holds(conditions: &[Condition], kind: &str) -> bool {
    condition(conditions, kind).is_some_and(|condition| condition.status == "True")
}

/// Whether this annotation is `true`.
pub(crate) fn has_option(object: &impl ResourceExt, key: &str) -> bool {
    object.annotations().get(key).is_some_and(|value| value == "true")
}

pub(crate) fn is_owned_by(object: &impl ResourceExt, fleet: &Fleet) -> bool {
    object.owner_references().iter().any(|owner| Some(&owner.uid) == fleet.metadata.uid.as_ref())
}

pub(crate) fn of_fleet(fleet: &Fleet) -> StatusSummary {
    if has_option(fleet, keys::DELETE_WHEN_DRAINED) {
        return StatusSummary::draining();
    }
    let conditions = fleet.status.as_ref().map_or(&[][..], |status| &status.conditions);
    if let Some(degraded) = degradation(conditions) {
        let has_fallen_back = fleet.status.as_ref().is_some_and(|status| status.fallback.is_some());
        let word = if has_fallen_back { "FallenBack" } else { &degraded.reason };
        return StatusSummary::new(word, Tone::Bad, &degraded.message);
    }
    let Some(stage) = condition(conditions, "Progressing") else { return StatusSummary::unobserved() };
    match stage.reason.as_str() {
        "Complete" => StatusSummary::new("Healthy", Tone::Good, &stage.message),
        "Paused" => StatusSummary::new("Paused", Tone::Busy, "A new template has to wait"),
        "Canary" if let Some(canary) = builds::canary(fleet) => {
            StatusSummary::new(&format!("Canary:{}%", canary.share), Tone::Busy, &canary_share(canary))
        }
        reason => StatusSummary::new(reason, Tone::Busy, &stage.message),
    }
}

pub(crate) fn canary_share(canary: Canary) -> String {
    format!("Revision {} gets {}% of new matches", canary.revision, canary.share)
}

/// A set knows only whether its servers start. Its Fleet also knows how their matches end.
pub(crate) fn of_build(set: &GameServerSet, fleet: &Fleet) -> StatusSummary {
    let build = revision(set).and_then(|revision| builds::find(fleet, revision));
    match build.and_then(|build| build.failure.as_ref()) {
        Some(failure) => StatusSummary::new(&failure.reason, Tone::Bad, &failure.message),
        None => of_set(set),
    }
}

pub(crate) fn of_set(set: &GameServerSet) -> StatusSummary {
    if has_option(set, keys::DELETE_WHEN_DRAINED) {
        return StatusSummary::draining();
    }
    let Some(status) = &set.status else { return StatusSummary::unobserved() };
    match degradation(&status.conditions) {
        Some(degraded) => StatusSummary::new(&degraded.reason, Tone::Bad, &degraded.message),
        None if holds(&status.conditions, "Proven") => StatusSummary::new("Healthy", Tone::Good, ""),
        None => StatusSummary::new("Unproven", Tone::Busy, "None of its servers has turned Ready yet"),
    }
}

pub(crate) fn of_autoscaler(autoscaler: &FleetAutoscaler) -> StatusSummary {
    let Some(status) = &autoscaler.status else { return StatusSummary::unobserved() };
    match condition(&status.conditions, "AbleToScale") {
        Some(able) if !status.able_to_scale => StatusSummary::new(&able.reason, Tone::Bad, &able.message),
        Some(_) if status.scaling_limited => {
            let named = condition(&status.conditions, "ScalingLimited").map(|limited| limited.message.clone());
            let unnamed = || format!("A bound holds the Fleet at {} servers", status.desired_replicas);
            let message = named.filter(|message| !message.is_empty()).unwrap_or_else(unnamed);
            StatusSummary::new("AtBound", Tone::Busy, &message)
        }
        Some(able) if able.reason == "PolicyApplied" => StatusSummary::new("Healthy", Tone::Good, ""),
        Some(able) => StatusSummary::new(&able.reason, Tone::Plain, &able.message),
        None => StatusSummary::unobserved(),
    }
}

pub(crate) fn of_server(server: &GameServer) -> StatusSummary {
    let cause = server.annotations().get(keys::CAUSE).map_or("", String::as_str);
    let tone = match server.state() {
        GameServerState::Unhealthy | GameServerState::Error => Tone::Bad,
        _ if server.metadata.deletion_timestamp.is_some() => {
            return StatusSummary::new("Terminating", Tone::Plain, cause);
        }
        _ if has_option(server, keys::DELETE_WHEN_DRAINED) => return StatusSummary::draining(),
        GameServerState::Ready => Tone::Good,
        state if state.is_before_ready() => Tone::Busy,
        _ => Tone::Plain,
    };
    StatusSummary::new(&server.state().to_string(), tone, cause)
}

pub(crate) fn is_current(set: &GameServerSet, fleet: &Fleet) -> bool {
    set.spec.template.is_equivalent(&fleet.spec.template)
}

pub(crate) fn revision(set: &GameServerSet) -> Option<i64> {
    set.annotations().get(keys::REVISION)?.parse().ok()
}

pub(crate) fn fleet_of(object: &impl ResourceExt) -> &str {
    object.labels().get(keys::FLEET).map_or("", String::as_str)
}

/// As it was written.
pub(crate) fn amount(amount: &Amount) -> String {
    match amount {
        Amount::Number(number) => number.to_string(),
        Amount::Percent(text) => text.clone(),
    }
}

/// Where players connect: the address with the first port.
pub fn endpoint(address: &str, ports: &[PublicPort]) -> String {
    match (address.parse::<IpAddr>(), ports.first()) {
        (Ok(ip), Some(first)) => SocketAddr::new(ip, first.port).to_string(),
        (_, Some(first)) if !address.is_empty() => format!("{address}:{}", first.port),
        _ => address.into(),
    }
}

/// Each counter and list, with how much of it is in use and its capacity.
pub(crate) fn seats(server: &GameServer) -> Vec<(&str, i64, i64)> {
    let Some(status) = &server.status else { return Vec::new() };
    let players = status.players.iter().filter(|players| players.capacity > 0);
    let players = players.map(|players| ("players", players.count, players.capacity));
    // In a room, the counter with the name of its list only repeats that list.
    let room_list = regatta_model::seats::list_name(server.annotations());
    let counters = status.counters.iter().filter(|(name, _)| Some(name.as_str()) != room_list);
    let counters = counters.map(|(name, counter)| (name.as_str(), counter.count, counter.capacity));
    let lists = status.lists.iter().map(|(name, list)| (name.as_str(), list.values.len() as i64, list.capacity));
    players.chain(counters).chain(lists).collect()
}

/// What a template runs: the command that `regatta run` gave it, or else its image.
pub(crate) fn build(template: &GameServerTemplate) -> String {
    let pod = template.spec.template.as_json().get("spec").unwrap_or(&Value::Null);
    let mut containers = pod["containers"].as_array().into_iter().flatten();
    let is_game = |container: &&Value| template.spec.container.as_ref().is_none_or(|name| container["name"] == *name);
    let game = containers.find(is_game).unwrap_or(&Value::Null);
    if game["image"] != keys::LOCAL_IMAGE {
        return game["image"].as_str().unwrap_or("(no image)").into();
    }
    let words = [&game["command"], &game["args"]].into_iter().filter_map(Value::as_array).flatten();
    redact(&words.filter_map(Value::as_str).collect::<Vec<_>>().join(" "))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_endpoint_can_be_pasted_into_a_client() {
        let ports = [PublicPort::new("game", 7000), PublicPort::new("voice", 7001)];
        let found = ["10.0.0.1", "fd00::1", "node.example", ""].map(|address| endpoint(address, &ports));
        assert_eq!(found, ["10.0.0.1:7000", "[fd00::1]:7000", "node.example:7000", ""]);
    }
}
