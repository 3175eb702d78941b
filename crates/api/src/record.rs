//! GameServerRecord: what is kept of a server that has ended.

use k8s_openapi::{
    ByteString,
    apimachinery::pkg::apis::meta::v1::{MicroTime, Time},
};
use kube::CustomResource;
use regatta_model::EndReason;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

/// How a server ended. Labels repeat its name, Fleet, revision and reason.
#[skip_serializing_none]
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "regatta.dev",
    version = "v1",
    kind = "GameServerRecord",
    doc = "What is kept of a game server that has ended.",
    shortname = "gsr",
    namespaced,
    derive = "Default",
    derive = "PartialEq"
)]
#[serde(default, rename_all = "camelCase")]
#[non_exhaustive]
pub struct GameServerRecordSpec {
    /// The server's name, which was its Pod's too.
    pub server: String,
    /// Tells the server from others of its name.
    pub server_uid: String,
    /// Absent if the server had no Pod, or that was gone first.
    pub pod_uid: Option<String>,
    /// The game's container.
    pub container: Option<String>,
    /// The server's Fleet.
    pub fleet: Option<String>,
    /// The number that its template had in the Fleet's history.
    pub revision: Option<i64>,
    /// The game's image, or its program.
    pub build: String,
    /// The node that ran it.
    pub node: Option<String>,
    /// When the server was made.
    pub created_at: Option<Time>,
    /// When it last turned Ready.
    pub ready_at: Option<Time>,
    /// When it was last allocated.
    pub allocated_at: Option<Time>,
    /// When it ended.
    pub ended_at: Option<MicroTime>,
    /// Whether it was Allocated then.
    pub in_match: bool,
    /// Why it ended.
    pub reason: EndReason,
    /// The game's exit code, if it had exited. After a signal, it is 128 more than the signal's number.
    pub exit_code: Option<i32>,
    /// The signal that ended the game, such as `SIGSEGV`.
    pub signal: Option<String>,
    /// The reason in words, with an excerpt of a crashed game's output.
    pub cause: String,
}

/// The end of a log.
///
/// It has a group of its own, so that no right to read records covers it.
/// Regatta serves it to those who may read its Pod's log.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "internal.regatta.dev",
    version = "v1",
    kind = "GameServerLog",
    doc = "The end of a crashed game's log. Only Regatta should have rights to it.",
    namespaced
)]
pub struct GameServerLogSpec {
    /// As the game wrote it.
    #[schemars(with = "String", extend("format" = "byte"))]
    pub tail: ByteString,
}

/// The name of a server's record. It is the same for every writer, so a server has only one.
pub fn name_of(server: &str, uid: &str) -> String {
    format!("{server}-{}", String::from_iter(uid.chars().filter(char::is_ascii_alphanumeric).take(8)))
}

/// The name of the server, in that of its record.
pub fn server_of(record: &str) -> Option<&str> {
    record.rsplit_once('-').map(|(server, _)| server)
}

/// Where Regatta on Kubernetes serves the end of a crashed game's log, to those who may read its Pod's.
pub fn log_path(namespace: &str, record: &str) -> String {
    format!("/apis/allocation.agones.dev/v1/namespaces/{namespace}/gameserverlogs/{record}")
}
