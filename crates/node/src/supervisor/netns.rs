//! Network namespaces. Each belongs to a thread, and the supervisor's own must stay where the API is.

use std::{
    fs::{self, File},
    io,
    os::fd::AsFd,
    thread,
};

use nix::sched::{CloneFlags, unshare};
use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};

pub(super) fn create() -> io::Result<File> {
    on_a_thread(|| {
        unshare(CloneFlags::CLONE_NEWNET)?;
        // As under containerd, any user may take a low port.
        fs::write("/proc/sys/net/ipv4/ip_unprivileged_port_start", "0")?;
        File::open("/proc/thread-self/ns/net")
    })
}

/// A socket that `task` makes is in that network for good.
pub(super) fn within<T: Send>(namespace: &File, task: impl FnOnce() -> io::Result<T> + Send) -> io::Result<T> {
    on_a_thread(|| {
        move_into_link_name_space(namespace.as_fd(), Some(LinkNameSpaceType::Network))?;
        task()
    })
}

fn on_a_thread<T: Send>(task: impl FnOnce() -> io::Result<T> + Send) -> io::Result<T> {
    thread::scope(|scope| {
        let joined = thread::Builder::new().spawn_scoped(scope, task)?.join();
        joined.unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    })
}
