//! The agent's end of a supervisor's socket. `supervisor::control` describes the protocol.

use std::{io, os::fd::OwnedFd, process::Stdio, sync::Arc, time::Duration};

use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    net::{UnixStream, unix::OwnedWriteHalf},
    process::Command,
    sync::watch,
};

use crate::{folder::PodFolder, logs};

#[derive(Clone)]
pub(crate) struct SupervisorClient {
    commands: Arc<OwnedWriteHalf>,
    /// Its sender is dropped when the supervisor exits.
    updates: watch::Receiver<u64>,
}

impl SupervisorClient {
    /// Starts a supervisor: this very program, even if its file has been replaced since.
    pub(crate) fn spawn_supervisor(folder: &PodFolder, subcommand: &str) -> io::Result<()> {
        let mut supervisor = Command::new("/proc/self/exe")
            .arg0("regatta")
            .arg(subcommand)
            .arg(folder.path())
            .env_clear()
            .stdin(OwnedFd::from(folder.listen()?))
            .stdout(Stdio::null())
            .stderr(logs::append_to(&folder.supervisor_log())?)
            .spawn()?;
        tokio::spawn(async move { supervisor.wait().await });
        Ok(())
    }

    /// `on_update` is called after each report, and at the exit.
    pub(crate) fn new(connection: UnixStream, on_update: impl Fn() + Send + 'static) -> Self {
        let (mut announcements, commands) = connection.into_split();
        let (counter, updates) = watch::channel(0);
        tokio::spawn(async move {
            while let Ok(1..) = announcements.read(&mut [0; 64]).await {
                counter.send_modify(|count| *count += 1);
                on_update();
            }
            drop(counter);
            on_update();
        });
        Self { commands: Arc::new(commands), updates }
    }

    /// For one who needs no updates. `None` if no supervisor runs.
    pub(crate) async fn open(folder: &PodFolder) -> io::Result<Option<Self>> {
        Ok(connect(folder).await?.map(|connection| Self::new(connection, || {})))
    }

    pub(crate) fn is_alive(&self) -> bool {
        self.updates.has_changed().is_ok()
    }

    /// It grows whenever there is a new report.
    pub(crate) fn updates(&self) -> u64 {
        *self.updates.borrow()
    }

    pub(crate) fn stop(&self, grace: Duration) {
        // It fails only if the supervisor is gone, or has unread commands to stop already.
        _ = self.commands.try_write(format!("{}\n", grace.as_secs()).as_bytes());
    }

    pub(crate) async fn exited(mut self) {
        while self.updates.changed().await.is_ok() {}
    }
}

/// A connection that takes a command at once. `None` if no supervisor runs.
pub(crate) async fn connect(folder: &PodFolder) -> io::Result<Option<UnixStream>> {
    let Some(connection) = folder.connect().await? else { return Ok(None) };
    connection.writable().await?;
    Ok(Some(connection))
}

/// Sends a command on a new connection, and gives that once the command is answered. `None` if no supervisor runs.
///
/// Until its answer a supervisor serves nothing else on the connection, so it cannot be one that is in use.
pub(crate) async fn ask(folder: &PodFolder, command: &str) -> io::Result<Option<UnixStream>> {
    let Some(mut connection) = folder.connect().await? else { return Ok(None) };
    connection.write_all(format!("{command}\n").as_bytes()).await?;
    let mut lines = BufReader::new(&mut connection).lines();
    while let Some(line) = lines.next_line().await? {
        if line == command {
            return Ok(Some(connection));
        }
    }
    Ok(None)
}
