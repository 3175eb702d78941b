//! Starts a program as a plain process, through the [sandbox](crate::sandbox).

use std::{
    io,
    os::{fd::OwnedFd, unix::net},
    path::PathBuf,
    process::Stdio,
};

use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::UnixStream,
};

use super::{children::Child, pod::Member};
use crate::sandbox::{self, Spec};

/// Returns once the program runs. `output` is its standard output and its standard error.
pub(super) async fn spawn(member: Member<'_>, command: Vec<String>, output: [Stdio; 2]) -> io::Result<Child> {
    let Member { pod, process, settings, .. } = member;
    let spec = Spec {
        command,
        variables: settings.variables.clone(),
        working_dir: settings.expand(process.working_dir.as_slice())?.pop().map(PathBuf::from),
        has_stdin: process.has_stdin,
        cgroup: process.cgroup.clone(),
        security: process.security.clone(),
        machine: pod.launch.machine.clone(),
        data_dir: pod.launch.data_dir.clone(),
        scratch: pod.folder.scratch(),
        home: pod.launch.home.clone(),
        kept: process.kept.clone(),
        binds: settings.binds.clone(),
    };
    let (ours, theirs) = net::UnixStream::pair()?;
    let [stdout, stderr] = output;
    let mut sandbox = sandbox::command();
    sandbox.stdin(OwnedFd::from(theirs)).stdout(stdout).stderr(stderr);
    let child = pod.children.spawn(sandbox)?;

    ours.set_nonblocking(true)?;
    let mut ours = UnixStream::from_std(ours)?;
    ours.write_all(&serde_json::to_vec(&spec)?).await?;
    ours.shutdown().await?;
    let mut error = String::new();
    ours.read_to_string(&mut error).await?;
    if error.is_empty() { Ok(child) } else { Err(io::Error::other(error)) }
}
