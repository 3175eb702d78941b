//! Whether a Pod's game is over, and what that makes of its server.

use k8s_openapi::api::core::v1::{ContainerStateTerminated, ContainerStatus};
use kube::ResourceExt;
use regatta_api::{EndReason, GameServerState, keys};
use regatta_model::excerpt;

use crate::GamePod;

/// Annotation that Agones puts on a Pod whose game may restart: the container that called Ready.
pub(crate) const READY_CONTAINER: &str = "agones.dev/ready-container-id";

/// Parts of the messages with which a Pod is evicted for what it has written.
const OWN_LIMITS: &[&str] = &["exceeds the limit", "exceeds the total limit", "ephemeral storage limit", "sizeLimit"];

/// Why a server ends.
#[derive(Debug, PartialEq)]
pub(super) struct Termination {
    pub(super) reason: EndReason,
    pub(super) cause: String,
}

impl Termination {
    pub(super) fn new(reason: EndReason, cause: impl Into<String>) -> Self {
        Self { reason, cause: cause.into() }
    }

    pub(super) fn after(exit: &ContainerStateTerminated) -> Self {
        let reason = match (exit.reason.as_deref(), exit.exit_code) {
            (_, 0) => EndReason::Normal,
            (Some("OOMKilled"), _) => EndReason::OutOfMemory,
            (Some("StartError" | "ContainerCannotRun"), _) => EndReason::FailedStart,
            // The kubelet makes up an exit for a container that it cannot find, as after a reboot.
            (Some("Unknown" | "ContainerStatusUnknown"), _) => EndReason::NodeLost,
            (_, code) if signal_of(code).is_some() => EndReason::Signal,
            _ => EndReason::ExitCode,
        };
        let details = String::from_iter(details(exit).iter().map(|detail| format!("; {detail}")));
        Self::new(reason, format!("The game exited with code {}{details}", exit.exit_code))
    }

    pub(super) fn state(&self) -> GameServerState {
        if self.reason.is_normal() { GameServerState::Shutdown } else { GameServerState::Unhealthy }
    }
}

/// The exit that a termination quotes, if a kubelet has cut its output short.
pub(super) fn cut_exit<'a>(pod: &'a GamePod, termination: &Termination) -> Option<&'a ContainerStateTerminated> {
    const KUBELETS_LIMIT: usize = 2048;
    let is_cut =
        |exit: &ContainerStateTerminated| exit.message.as_ref().is_some_and(|output| output.len() >= KUBELETS_LIMIT);
    final_exit(pod).filter(|exit| is_cut(exit) && Termination::after(exit) == *termination)
}

/// What a node says of an exit besides its code. A kubelet's message is the end of the game's output.
fn details(exit: &ContainerStateTerminated) -> Vec<String> {
    let reason = exit.reason.clone().filter(|reason| !["Error", "Completed"].contains(&reason.as_str()));
    match &exit.message {
        Some(output) if output.contains('\n') => {
            reason.into_iter().chain(excerpt(output).map(|excerpt| format!("its last output: {excerpt}"))).collect()
        }
        message => Vec::from_iter(message.clone().or(reason)),
    }
}

/// The signal's name. Runtimes and shells report 128 more than its number.
pub(crate) fn signal_of(exit_code: i32) -> Option<String> {
    const NAMES: [&str; 15] = [
        "HUP", "INT", "QUIT", "ILL", "TRAP", "ABRT", "BUS", "FPE", "KILL", "USR1", "SEGV", "USR2", "PIPE", "ALRM",
        "TERM",
    ];
    let number = usize::try_from(exit_code).ok()?.checked_sub(128).filter(|number| (1..=64).contains(number))?;
    Some(NAMES.get(number - 1).map_or_else(|| number.to_string(), |name| format!("SIG{name}")))
}

/// `None` while the game runs, or may yet.
pub(super) fn termination(pod: &GamePod) -> Option<Termination> {
    let disruption = disruption(pod);
    // A game that was told to stop may well exit with 0, but its match did not finish.
    if pod.metadata.deletion_timestamp.is_some() {
        return Some(Termination::new(disruption.unwrap_or(EndReason::Removed), "The Pod is being deleted"));
    }
    let status = pod.status.as_ref()?;
    let phase = status.phase.as_deref().unwrap_or_default();
    let is_ending = |reason: &&str| ["Evicted", "NetworkFailed"].contains(reason) || phase == "Failed";
    if let Some(reason) = status.reason.as_deref().filter(is_ending) {
        let message = status.message.as_deref().unwrap_or_default();
        let cause = format!("The Pod ended as {reason}. {message}");
        return Some(Termination::new(reason_of_failed_pod(reason, message), cause));
    }
    match (final_exit(pod), phase) {
        (Some(_), _) | (_, "Succeeded" | "Failed") if let Some(reason) = disruption => {
            Some(Termination::new(reason, "The Pod was evicted"))
        }
        (Some(exit), _) => Some(Termination::after(exit)),
        (None, "Succeeded") => Some(Termination::after(&ContainerStateTerminated::default())),
        // The game has no exit, so an init container has failed.
        (None, "Failed") => Some(Termination::new(EndReason::FailedStart, "The Pod failed")),
        (None, _) => None,
    }
}

/// Why Kubernetes means to end the Pod, if it does.
fn disruption(pod: &GamePod) -> Option<EndReason> {
    let mut conditions = pod.status.as_ref()?.conditions.iter().flatten();
    let condition = conditions.find(|condition| condition.type_ == "DisruptionTarget" && condition.status == "True")?;
    Some(match condition.reason.as_deref() {
        Some("DeletionByTaintManager" | "DeletionByPodGC") => EndReason::NodeLost,
        _ => EndReason::Evicted,
    })
}

/// By what a kubelet or the node agent says of a Pod that it has ended or refused.
fn reason_of_failed_pod(reason: &str, message: &str) -> EndReason {
    match reason {
        // Only the message tells a Pod that broke its own limit from one on a node that ran short.
        "Evicted" if OWN_LIMITS.iter().any(|limit| message.contains(limit)) => EndReason::OutOfDisk,
        "SetUpFailed" => EndReason::FailedStart,
        "Terminated" if !message.contains("node shutdown") => EndReason::Removed,
        "Terminated" | "NodeShutdown" | "Shutdown" | "NodeLost" | "SupervisorLost" | "NetworkFailed" => {
            EndReason::NodeLost
        }
        _ => EndReason::Evicted,
    }
}

/// The game's exit, unless a restart will follow. Other containers may keep the Pod running.
pub(crate) fn final_exit(pod: &GamePod) -> Option<&ContainerStateTerminated> {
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
    fn ended(exit: Value, changes: Value) -> Option<Termination> {
        let pod = json!({
            "metadata": {"annotations": {keys::CONTAINER: "game"}},
            "spec": {"restartPolicy": "Never"},
            "status": {"phase": "Running", "containerStatuses": [
                {"name": "helper", "state": {"running": {}}},
                {"name": "game", "state": {"terminated": exit}},
            ]},
        });
        let mut pod = merged(pod, changes);
        let of_whole = termination(&pod);
        crate::transform::pod(&mut pod);
        assert_eq!(termination(&pod), of_whole);
        of_whole
    }

    fn exited(code: i32, changes: Value) -> Option<GameServerState> {
        ended(json!({"exitCode": code}), changes).map(|termination| termination.state())
    }

    #[test]
    fn an_exit_gives_the_reason() {
        for (code, named, reason) in [
            (0, "Completed", EndReason::Normal),
            (1, "Error", EndReason::ExitCode),
            (255, "Error", EndReason::ExitCode),
            (139, "Error", EndReason::Signal),
            (137, "OOMKilled", EndReason::OutOfMemory),
            (128, "StartError", EndReason::FailedStart),
            (255, "Unknown", EndReason::NodeLost),
            (137, "ContainerStatusUnknown", EndReason::NodeLost),
        ] {
            assert_eq!(ended(json!({"exitCode": code, "reason": named}), json!({})).unwrap().reason, reason);
        }
    }

    #[test]
    fn what_ended_the_pod_counts_for_more_than_the_games_exit() {
        let failed = |reason, message| json!({"status": {"phase": "Failed", "reason": reason, "message": message}});
        let deleted = |by| {
            let condition = json!({"type": "DisruptionTarget", "status": "True", "reason": by});
            json!({"metadata": {"deletionTimestamp": CREATED}, "status": {"conditions": [condition]}})
        };
        for (changes, reason) in [
            (json!({"metadata": {"deletionTimestamp": CREATED}}), EndReason::Removed),
            (deleted("EvictionByEvictionAPI"), EndReason::Evicted),
            (deleted("DeletionByTaintManager"), EndReason::NodeLost),
            (failed("Terminated", "Pod was terminated in response to imminent node shutdown."), EndReason::NodeLost),
            (failed("Terminated", "Its processes were told to stop."), EndReason::Removed),
            (failed("SupervisorLost", ""), EndReason::NodeLost),
            (failed("OutOfpods", ""), EndReason::Evicted),
            (failed("Evicted", "The node was low on resource: memory."), EndReason::Evicted),
            (failed("Evicted", r#"Usage of EmptyDir volume "a" exceeds the limit "1Gi"."#), EndReason::OutOfDisk),
            (failed("Evicted", "The volume a is past its sizeLimit of 9 bytes."), EndReason::OutOfDisk),
        ] {
            assert_eq!(ended(json!({"exitCode": 137}), changes.clone()).unwrap().reason, reason, "{changes}");
        }
    }

    #[test]
    fn a_kubelets_message_is_cut_down_to_the_error() {
        let output = format!("Error: no map\n{}", "    at load (world.js:1:9)\n".repeat(50));
        let cause = ended(json!({"exitCode": 1, "reason": "Error", "message": output}), json!({})).unwrap().cause;
        assert_eq!(cause, "The game exited with code 1; its last output: Error: no map");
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
