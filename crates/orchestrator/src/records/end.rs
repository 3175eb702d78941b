//! What is known of a server's end, and the record that is made of it.

use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{MicroTime, ObjectMeta, Time};
use kube::ResourceExt;
use regatta_api::{
    EndReason, GameServer, GameServerRecord, GameServerSet, GameServerState, keys,
    record::{self, GameServerRecordSpec},
};
use regatta_runtime::Key;

use crate::{
    Caches, GamePod,
    ownership::{fleet_of, owner_in},
    server::{self, end_cause, end_reason, was_in_match},
};

const MAX_CAUSE: usize = 1024;
const MAX_BUILD: usize = 256;
/// A Pod's times are in whole seconds, and by its node's clock. So they serve only for an end that was seen late.
const MAX_REPORT_DELAY: SignedDuration = SignedDuration::from_secs(5);

#[derive(Clone)]
pub(super) struct End {
    pub(super) server: Arc<GameServer>,
    reason: EndReason,
    seen_at: Timestamp,
    pod: Option<Arc<GamePod>>,
    set: Option<Arc<GameServerSet>>,
}

impl End {
    pub(super) fn of(server: &Arc<GameServer>, caches: &Caches, now: Timestamp) -> Option<Self> {
        let mut end = Self { server: server.clone(), reason: end_reason(server)?, seen_at: now, pod: None, set: None };
        end.fill_in(caches);
        Some(end)
    }

    /// At the start, the servers' cache may fill before the others.
    pub(super) fn fill_in(&mut self, caches: &Caches) {
        let server = &*self.server;
        let pod = caches.pods.get(&Key::of(server)).filter(|pod| server::belongs_to(pod, server));
        self.pod = self.pod.take().or(pod);
        self.set = self.set.take().or_else(|| owner_in(&caches.sets, server));
    }

    /// Whether nothing went wrong. Such ends come by the thousand.
    pub(super) fn is_routine(&self) -> bool {
        match self.reason {
            EndReason::Normal | EndReason::ScaledDown | EndReason::EmptyRoom => true,
            EndReason::Removed => self.server.state() != GameServerState::Unhealthy && !was_in_match(&self.server),
            _ => false,
        }
    }

    pub(super) fn record(&self) -> GameServerRecord {
        let server = &*self.server;
        let time_of = |key| server.annotations().get(key)?.parse().ok().map(Time);
        // After any other end, the exit is only that of a game that was told to stop, or is made up.
        let is_games_own = self.reason.is_normal() || self.reason.is_fault_of_build();
        let exit = self.pod.as_deref().and_then(server::final_exit).filter(|_| is_games_own);
        let exited_at = exit.and_then(|exit| exit.finished_at.as_ref()).map(|time| time.0);
        let ended_at = exited_at.filter(|at| self.seen_at.duration_since(*at) > MAX_REPORT_DELAY);

        let mut spec = GameServerRecordSpec::default();
        spec.server = server.name_any();
        spec.server_uid = server.uid().unwrap_or_default();
        spec.pod_uid = self.pod.as_ref().and_then(|pod| pod.uid());
        spec.container = server.spec.container.clone();
        spec.fleet = fleet_of(server).map(|fleet| fleet.name().to_owned());
        spec.revision = self.set.as_ref().and_then(|set| set.annotations().get(keys::REVISION)?.parse().ok());
        spec.build = shortened(build_of(server).unwrap_or_default(), MAX_BUILD);
        spec.node = server.node_name().map(str::to_owned);
        spec.created_at = server.creation_timestamp();
        spec.ready_at = time_of(keys::READY_AT);
        spec.allocated_at = time_of(keys::LAST_ALLOCATED);
        spec.ended_at = Some(MicroTime(ended_at.unwrap_or(self.seen_at)));
        spec.in_match = was_in_match(server);
        spec.reason = self.reason;
        spec.exit_code = exit.map(|exit| exit.exit_code);
        spec.signal = spec.exit_code.and_then(server::signal_of);
        spec.cause = shortened(end_cause(server), MAX_CAUSE);
        GameServerRecord { metadata: metadata(server, &spec), spec }
    }
}

/// A record has no owner, so that it outlasts its Fleet.
fn metadata(server: &GameServer, spec: &GameServerRecordSpec) -> ObjectMeta {
    let labels = [
        (keys::GAME_SERVER, Some(spec.server.clone())),
        (keys::FLEET, spec.fleet.clone()),
        (keys::REVISION, spec.revision.map(|revision| revision.to_string())),
        (keys::END_REASON, Some(spec.reason.to_string())),
    ];
    ObjectMeta {
        name: Some(record::name_of(&spec.server, &spec.server_uid)),
        namespace: server.namespace(),
        labels: Some(labels.into_iter().filter_map(|(key, value)| Some((key.into(), value?))).collect()),
        ..Default::default()
    }
}

/// Never the arguments, which may hold a password.
fn build_of(server: &GameServer) -> Option<&str> {
    let containers = server.spec.template.as_json().get("spec")?["containers"].as_array()?;
    let game = containers.iter().find(|container| container["name"].as_str() == server.spec.container.as_deref())?;
    let image = game["image"].as_str().filter(|image| *image != keys::LOCAL_IMAGE);
    image.or_else(|| game["command"][0].as_str()?.rsplit('/').next())
}

fn shortened(text: &str, max_bytes: usize) -> String {
    text[..text.floor_char_boundary(max_bytes)].to_owned()
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::fixtures::{at, merged, server};

    fn spec_of(changes: Value, exit: Value) -> GameServerRecordSpec {
        let server = Arc::new(server(changes));
        let pod = json!({
            "metadata": {"annotations": {keys::CONTAINER: "game"}},
            "spec": {"restartPolicy": "Never"},
            "status": {"containerStatuses": [{"name": "game", "state": {"terminated": exit}}]},
        });
        let (reason, pod) = (end_reason(&server).unwrap(), Some(merged(pod, json!({}))));
        End { server, reason, seen_at: at(100), pod, set: None }.record().spec
    }

    fn ended_by(reason: EndReason) -> Value {
        json!({"metadata": {"annotations": {keys::END_REASON: reason}}, "status": {"state": "Unhealthy"}})
    }

    #[test]
    fn only_the_games_own_exit_gives_the_code_and_the_time_of_an_end_that_was_seen_late() {
        let told = |reason, second| {
            let spec = spec_of(ended_by(reason), json!({"exitCode": 139, "finishedAt": at(second)}));
            (spec.exit_code, spec.signal, spec.ended_at.unwrap().0)
        };
        assert_eq!(told(EndReason::Signal, 99), (Some(139), Some("SIGSEGV".into()), at(100)));
        assert_eq!(told(EndReason::Signal, 10), (Some(139), Some("SIGSEGV".into()), at(10)));
        assert_eq!(told(EndReason::NodeLost, 10), (None, None, at(100)));
    }

    #[test]
    fn a_record_is_small_and_names_a_program_without_its_arguments() {
        let game = json!({"name": "game", "image": "local", "command": ["/srv/arena", "--password=x"]});
        let changes = json!({
            "metadata": {"annotations": {keys::CAUSE: "€".repeat(9000)}},
            "spec": {"template": {"spec": {"containers": [game]}}},
            "status": {"state": "Unhealthy"},
        });
        let spec = spec_of(changes, Value::Null);
        assert_eq!((spec.build.as_str(), spec.cause.len()), ("arena", 1023));
    }
}
