use serde::{Deserialize, Serialize};

/// Where the SDK serves gRPC, unless the server's spec says otherwise.
pub const SDK_GRPC_PORT: u16 = 9357;
/// Where the SDK serves REST, unless the server's spec says otherwise.
pub const SDK_HTTP_PORT: u16 = 9358;
/// Where the sidecar answers probes.
pub const SDK_PROBE_PORT: u16 = 8080;

/// A port as players reach it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
#[serde(default)]
#[non_exhaustive]
pub struct PublicPort {
    /// The name from the server's spec.
    pub name: String,
    /// The number to connect to.
    pub port: u16,
}

impl PublicPort {
    /// Pairs a name with its number.
    pub fn new(name: impl Into<String>, port: u16) -> Self {
        Self { name: name.into(), port }
    }
}
