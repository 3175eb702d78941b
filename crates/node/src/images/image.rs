//! What the rest of the node knows of an image.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

/// An unpacked image. A field is empty if the image does not set it. Its JSON form must outlast an upgrade.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Image {
    /// The digest of its configuration, as `sha256:…`.
    pub(crate) id: String,
    /// Shared by all its containers, so nothing may write to it.
    #[serde(skip)]
    pub(crate) rootfs: PathBuf,
    pub(crate) entrypoint: Vec<String>,
    pub(crate) cmd: Vec<String>,
    pub(crate) env: Vec<String>,
    pub(crate) user: String,
    pub(crate) working_dir: String,
    pub(crate) stop_signal: String,
    /// The content of its `/etc/passwd`.
    pub(crate) passwd: String,
    /// The content of its `/etc/group`.
    pub(crate) group: String,
}

/// The digits of a `sha256:…` digest, which are safe as the name of a file.
pub(super) fn digits_of(digest: &str) -> Option<&str> {
    let is_digit = |byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f');
    digest.strip_prefix("sha256:").filter(|digits| digits.len() == 64 && digits.bytes().all(is_digit))
}
