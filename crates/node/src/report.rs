//! What a supervisor records about its Pod. A later version of the agent may read it.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::procfs::ProcessId;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Report {
    pub(crate) started_at: Timestamp,
    /// In the order of the launch.
    pub(crate) containers: Vec<ContainerReport>,
    pub(crate) ending: Option<Ending>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct ContainerReport {
    pub(crate) name: String,
    pub(crate) state: State,
    pub(crate) restarts: u32,
    /// The exit before the latest restart.
    pub(crate) previous_exit: Option<Exit>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) enum State {
    #[default]
    NotStarted,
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
    /// The end of its output, since the log goes when the Pod does.
    pub(crate) last_output: Option<String>,
    pub(crate) started_at: Timestamp,
    pub(crate) finished_at: Timestamp,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Ending {
    /// The containers exited by themselves.
    Completed,
    /// The supervisor was told to stop them.
    Stopped,
    /// The supervisor died, with the machine or alone.
    Lost,
}
