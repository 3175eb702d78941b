//! Whether a Pod's game is over, and what that makes of its server.

use k8s_openapi::api::core::v1::{ContainerStateTerminated, ContainerStatus};
use kube::ResourceExt;
use regatta_api::{GameServer, GameServerState, keys};

use super::{size, update::status_of};
use crate::GamePod;

/// Annotation that Agones puts on a Pod whose game may restart: the container that called Ready.
pub(crate) const READY_CONTAINER: &str = "agones.dev/ready-container-id";

/// The state that a server ends in, and why.
#[derive(Debug, PartialEq)]
pub(super) struct Termination {
    pub(super) state: GameServerState,
    pub(super) cause: String,
    /// Whether the game ended by itself, and not because something stopped it.
    pub(super) is_game_exit: bool,
}

impl Termination {
    pub(super) fn unhealthy(cause: impl Into<String>) -> Self {
        Self { state: GameServerState::Unhealthy, cause: cause.into(), is_game_exit: false }
    }

    fn after(exit: &ContainerStateTerminated) -> Self {
        let reason = exit.reason.as_ref().filter(|reason| !["Error", "Completed"].contains(&reason.as_str()));
        let detail = exit.message.as_ref().or(reason).map(|detail| format!("; {detail}")).unwrap_or_default();
        let state = if exit.exit_code == 0 { GameServerState::Shutdown } else { GameServerState::Unhealthy };
        Self { state, cause: format!("The game exited with code {}{detail}", exit.exit_code), is_game_exit: true }
    }
}

/// Puts a server in a final state, with the cause where its set and its users find it.
pub(crate) fn terminate(server: &mut GameServer, state: GameServerState, cause: &str) {
    status_of(server).state = Some(state);
    server.annotations_mut().insert(keys::CAUSE.into(), cause.into());
    size::shrink(server);
}

/// `None` while the game runs, or may yet.
pub(super) fn termination(pod: &GamePod) -> Option<Termination> {
    // A game that was told to stop may well exit with 0, but its match did not finish.
    if pod.metadata.deletion_timestamp.is_some() {
        return Some(Termination::unhealthy("The Pod is being deleted"));
    }
    let status = pod.status.as_ref()?;
    let phase = status.phase.as_deref().unwrap_or_default();
    if let Some(reason) = status.reason.as_deref().filter(|reason| *reason == "Evicted" || phase == "Failed") {
        let message = status.message.as_deref().unwrap_or_default();
        return Some(Termination::unhealthy(format!("The Pod ended as {reason}. {message}")));
    }
    let is_disrupted = status.conditions.iter().flatten().any(|c| c.type_ == "DisruptionTarget" && c.status == "True");
    match (final_exit(pod), phase) {
        (Some(_), _) | (_, "Succeeded") if is_disrupted => Some(Termination::unhealthy("The Pod was evicted")),
        (Some(exit), _) => Some(Termination::after(exit)),
        (None, "Succeeded") => Some(Termination::after(&ContainerStateTerminated::default())),
        (None, "Failed") => Some(Termination::unhealthy("The Pod failed")),
        (None, _) => None,
    }
}

/// The game's exit, unless a restart will follow. Other containers may keep the Pod running.
fn final_exit(pod: &GamePod) -> Option<&ContainerStateTerminated> {
    let game = pod.annotations().get(keys::CONTAINER)?;
    let status = pod.status.as_ref()?.container_statuses.as_ref()?.iter().find(|status| status.name == *game)?;
    let spec = pod.spec.as_ref()?;
    let exit = status.state.as_ref()?.terminated.as_ref();
    if spec.containers.iter().any(|container| container.name == keys::SIDECAR_CONTAINER) {
        return exit.or_else(|| exit_before_restart(pod, status));
    }
    match spec.restart_policy.as_deref()? {
        "Never" => exit,
        "OnFailure" => exit.filter(|exit| exit.exit_code == 0),
        _ => None,
    }
}

/// Without native sidecars, Agones' Pods restart their games. The new process knows nothing of the match.
fn exit_before_restart<'a>(pod: &GamePod, game: &'a ContainerStatus) -> Option<&'a ContainerStateTerminated> {
    let exit = game.last_state.as_ref()?.terminated.as_ref()?;
    let ready_one = pod.annotations().get(READY_CONTAINER);
    let runs_on =
        ready_one.is_some() && ready_one == game.container_id.as_ref() && ready_one != exit.container_id.as_ref();
    (!runs_on).then_some(exit)
}

#[cfg(test)]
mod tests {
    use GameServerState::{Shutdown, Unhealthy};
    use serde_json::{Value, json};

    use super::*;
    use crate::fixtures::{CREATED, merged};

    /// A Pod whose game has exited, while another container runs on.
    fn exited(code: i32, changes: Value) -> Option<GameServerState> {
        let pod = json!({
            "metadata": {"annotations": {keys::CONTAINER: "game"}},
            "spec": {"restartPolicy": "Never"},
            "status": {"phase": "Running", "containerStatuses": [
                {"name": "helper", "state": {"running": {}}},
                {"name": "game", "state": {"terminated": {"exitCode": code}}},
            ]},
        });
        let mut pod = merged(pod, changes);
        let of_whole = termination(&pod);
        crate::transform::pod(&mut pod);
        assert_eq!(termination(&pod), of_whole);
        of_whole.map(|termination| termination.state)
    }

    #[test]
    fn the_games_exit_code_decides_though_another_container_runs_on() {
        assert_eq!(exited(0, json!({})), Some(Shutdown));
        assert_eq!(exited(3, json!({})), Some(Unhealthy));
    }

    #[test]
    fn a_deleted_or_evicted_pod_is_unhealthy_whatever_the_exit_code() {
        for changes in [
            json!({"metadata": {"deletionTimestamp": CREATED}}),
            json!({"status": {"reason": "Evicted"}}),
            json!({"status": {"phase": "Failed", "reason": "OutOfpods"}}),
            json!({"status": {"phase": "Succeeded", "conditions": [{"type": "DisruptionTarget", "status": "True"}]}}),
        ] {
            assert_eq!(exited(0, changes.clone()), Some(Unhealthy), "{changes}");
        }
    }

    #[test]
    fn an_exit_that_a_restart_follows_is_no_end() {
        assert_eq!(exited(0, json!({"spec": {"restartPolicy": "Always"}})), None);
        assert_eq!(exited(1, json!({"spec": {"restartPolicy": "OnFailure"}})), None);
        assert_eq!(exited(0, json!({"spec": {"restartPolicy": "OnFailure"}})), Some(Shutdown));
    }

    #[test]
    fn in_a_pod_of_agones_that_restarts_its_game_only_an_exit_since_ready_is_an_end() {
        let after_a_crash = |ready_one: &str, now: &str| {
            let crash = json!({"terminated": {"exitCode": 1, "containerID": "first"}});
            let game = json!({"name": "game", "containerID": now, "state": {}, "lastState": crash});
            let changes = json!({
                "metadata": {"annotations": {READY_CONTAINER: ready_one}},
                "spec": {"restartPolicy": "Always", "containers": [{"name": keys::SIDECAR_CONTAINER}]},
                "status": {"containerStatuses": [game]},
            });
            exited(0, changes)
        };
        assert_eq!(after_a_crash("second", "second"), None);
        assert_eq!(after_a_crash("first", "second"), Some(Unhealthy));
        // The kubelet keeps the dead container's id while it backs off.
        assert_eq!(after_a_crash("first", "first"), Some(Unhealthy));
    }

    #[test]
    fn without_an_exit_the_phase_decides() {
        let in_phase = |phase| exited(0, json!({"status": {"phase": phase, "containerStatuses": []}}));
        assert_eq!(["Running", "Failed", "Succeeded"].map(in_phase), [None, Some(Unhealthy), Some(Shutdown)]);
    }
}
