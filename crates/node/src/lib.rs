//! Runs Pods on this machine, as plain processes or as containers, as a scheduler and a kubelet would together. Linux only.
//!
//! The [`Agent`] binds Pods and reports their status. For each it starts a supervisor
//! ([`supervise`]): a small process that is the games' parent, keeps their logs and exit codes, and
//! serves the SDK. The two share only the Pod's folder, so games outlive the agent, and the next
//! agent adopts them.
//!
//! | Module | Holds |
//! |---|---|
//! | `agent` | The Pod controller, the Node object, host ports, Pod status, and the logs of ended servers |
//! | `machine`, `detect` | What this machine can do for a Pod |
//! | `launch`, `roles` | From a Pod to all that its supervisor needs, and the review of what cannot be honoured. No I/O |
//! | `images`, `userns`, `programs` | Pulled images, and what else containers need |
//! | `kept` | The copies of the programs that `regatta run` has run |
//! | `supervisor` | Starts, restarts, probes and stops the containers |
//! | `sandbox`, `mount` | What confines a plain process |
//! | `resources`, `cgroup`, `usage` | Limits, and what holds a container to them |
//! | `folder`, `report`, `logs` | The files that the two share. Their formats must outlast an upgrade |
//! | `supervisor_client`, `running` | The agent's end of the socket, and stopping Pods with no agent |

mod agent;
mod cgroup;
mod detect;
mod folder;
mod huge_pages;
mod images;
mod kept;
mod launch;
mod logs;
mod machine;
mod mount;
mod procfs;
mod programs;
mod report;
mod resources;
mod roles;
mod running;
mod sandbox;
mod step;
mod supervisor;
mod supervisor_client;
mod usage;
mod userns;

pub use agent::{Agent, Config, LogStream, StartError, registered_addresses};
pub use images::{IMAGE_HELPER, run_image_helper};
pub use launch::{Review, review};
pub use logs::LogOptions;
pub use machine::Machine;
pub use running::{RunningPod, announce_api, running_pods, stop_pods};
pub use sandbox::{SANDBOX_COMMAND, sandbox};
pub use supervisor::supervise;
