//! What a supervisor records about its Pod. A later version of the agent may read it.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::procfs::ProcessId;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Report {
    pub(crate) started_at: Timestamp,
    /// In the order of the launch.
    pub(crate) containers: Vec<ContainerReport>,
    pub(crate) ending: Option<Termination>,
    /// Why the Pod as a whole could not start or go on.
    pub(crate) failure: Option<Failure>,
    /// Why a game with no SDK is not Ready, though it listens.
    pub(crate) notice: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Failure {
    pub(crate) reason: String,
    pub(crate) message: String,
}

impl Failure {
    /// The message becomes a sentence of the server's cause.
    pub(crate) fn new(reason: &str, message: impl ToString) -> Self {
        let mut message = message.to_string();
        if let Some(first) = message.get_mut(..1) {
            first.make_ascii_uppercase();
        }
        Self { reason: reason.into(), message }
    }
}

impl Report {
    /// Until then, it says nothing that is worth a write of the Pod's status.
    pub(crate) fn has_begun(&self) -> bool {
        let has_begun = |container: &ContainerReport| !matches!(container.state, State::NotStarted | State::Starting);
        self.ending.is_some() || self.containers.iter().any(has_begun)
    }

    /// Whether every container has passed its probes, or has done its work.
    pub(crate) fn is_ready(&self) -> bool {
        self.containers.iter().all(|container| match container.state {
            State::Running { .. } => !container.is_unready,
            State::Exited(Exit { code, .. }) => code == 0 && !container.is_starting_up,
            State::NotStarted | State::Starting | State::BackingOff => false,
        })
    }

    pub(crate) fn has_exited(&self, name: &str) -> bool {
        self.containers.iter().any(|container| container.name == name && matches!(container.state, State::Exited(_)))
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct ContainerReport {
    pub(crate) name: String,
    pub(crate) state: State,
    pub(crate) restarts: u32,
    /// The exit before the latest restart.
    pub(crate) previous_exit: Option<Exit>,
    /// In its latest run: its postStart hook or its startup probe has yet to pass.
    #[serde(default)]
    pub(crate) is_starting_up: bool,
    /// While it runs: it is starting up, or a readiness probe does not pass.
    #[serde(default)]
    pub(crate) is_unready: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) enum State {
    #[default]
    NotStarted,
    /// Its process is being made.
    Starting,
    Running {
        process: ProcessId,
        since: Timestamp,
    },
    /// It has exited, and will start again after a pause.
    BackingOff,
    Exited(Exit),
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Exit {
    /// 128 and the signal's number, if a signal ended it.
    pub(crate) code: i32,
    /// Why the process never ran, if so.
    pub(crate) start_error: Option<String>,
    /// Why the supervisor or the kernel ended it, if nobody asked for that.
    pub(crate) stop_cause: Option<String>,
    #[serde(default)]
    pub(crate) is_out_of_memory: bool,
    /// An excerpt of its output.
    pub(crate) last_output: Option<String>,
    pub(crate) started_at: Timestamp,
    pub(crate) finished_at: Timestamp,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Termination {
    /// The containers exited by themselves.
    Completed,
    /// The supervisor was told to stop them.
    Stopped,
    /// The supervisor died, with the machine or alone.
    Lost,
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Supervisors outlive an upgrade, so this text must stay readable as it is.
    #[test]
    fn a_report_of_the_first_release_is_read() {
        let stored = r#"{"started_at": "2030-01-01T00:00:00Z", "ending": "Stopped", "containers": [
            {"name": "a", "restarts": 0, "previous_exit": null, "state": "NotStarted"},
            {"name": "b", "restarts": 0, "previous_exit": null, "state": {"Running": {
                "process": {"pid": 42, "start_ticks": 7, "boot": "id"}, "since": "2030-01-01T00:00:01Z"}}},
            {"name": "c", "restarts": 2, "previous_exit": null, "state": {"Exited": {
                "code": 3, "start_error": null, "last_output": "boom",
                "started_at": "2030-01-01T00:00:01Z", "finished_at": "2030-01-01T00:00:02Z"}}}]}"#;

        let report: Report = serde_json::from_str(stored).unwrap();

        assert_eq!((report.ending, report.containers[2].restarts), (Some(Termination::Stopped), 2));
        assert!(matches!(&report.containers[1].state, State::Running { process, .. } if process.pid == 42));
        assert!(matches!(&report.containers[2].state, State::Exited(Exit { code: 3, .. })));
    }

    #[test]
    fn a_game_that_is_ended_before_its_probe_passes_is_not_ready() {
        let is_ready = |state, is_starting_up| {
            let containers = vec![ContainerReport { state, is_starting_up, ..Default::default() }];
            Report { containers, ..Default::default() }.is_ready()
        };
        assert!(is_ready(State::Exited(Exit::default()), false));
        assert!(!is_ready(State::Exited(Exit::default()), true) && !is_ready(State::BackingOff, true));
    }

    #[test]
    fn a_container_that_will_start_again_has_not_exited() {
        let container = |name: &str, state| ContainerReport { name: name.into(), state, ..Default::default() };
        let containers = vec![container("a", State::BackingOff), container("b", State::Exited(Exit::default()))];
        let report = Report { containers, ..Default::default() };
        assert_eq!(["a", "b", "c"].map(|name| report.has_exited(name)), [false, true, false]);
    }
}
