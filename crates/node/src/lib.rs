//! Runs Pods as local processes, as a scheduler and a kubelet would together. Linux only.
//!
//! The [`Agent`] binds Pods and reports their status. For each it starts a supervisor
//! ([`supervise`]): a small process that is the games' parent, keeps their logs and exit codes, and
//! serves the SDK. The two share only the Pod's folder, so games outlive the agent, and the next
//! agent adopts them.
//!
//! | Module | Holds |
//! |---|---|
//! | `agent` | The Pod controller, the Node object, host ports and Pod status |
//! | `launch` | From a Pod to the processes that stand for it, with no I/O |
//! | `supervisor` | Starts, restarts, probes and stops those processes. The one spawn is in `supervisor::container` |
//! | `folder`, `report`, `logs` | The files that the two share. Their formats must outlast an upgrade |
//! | `supervisor_client`, `running` | The agent's end of the socket, and stopping Pods with no agent |

mod agent;
mod cgroup;
mod folder;
mod images;
mod launch;
mod logs;
mod procfs;
mod programs;
mod report;
mod resources;
mod running;
mod supervisor;
mod supervisor_client;
mod usage;
mod userns;

pub use agent::{Agent, Config, StartError};
pub use logs::LogOptions;
pub use running::{RunningPod, announce_api, running_pods, stop_pods};
pub use supervisor::supervise;
