//! Finds out what this machine can do.

use rustix::process::{getegid, geteuid};

use crate::{cgroup, machine::Machine, sandbox};

impl Machine {
    /// This machine. It tries the [sandbox](crate::sandbox) once, in a child process.
    pub fn detect(mapped_images: impl IntoIterator<Item = String>) -> Self {
        Self {
            uid: geteuid().as_raw(),
            gid: getegid().as_raw(),
            has_namespaces: sandbox::has_namespaces(),
            has_landlock: sandbox::has_landlock(),
            limits_cpu: cgroup::limits_cpu(),
            mapped_images: mapped_images.into_iter().collect(),
        }
    }
}
