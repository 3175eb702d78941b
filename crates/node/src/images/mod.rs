//! The images of containers: pulled, unpacked, kept and removed.

use std::path::PathBuf;

/// An unpacked image. A field is empty if the image does not set it.
#[derive(Clone, Debug, Default)]
pub(crate) struct Image {
    /// The digest of its configuration, as `sha256:…`.
    pub(crate) id: String,
    /// Shared by all its containers, so nothing may write to it.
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
