//! The agent's end of a supervisor's socket. `supervisor::control` describes the protocol.

use std::{io, os::fd::OwnedFd, process::Stdio, sync::Arc, time::Duration};

use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    net::unix::OwnedWriteHalf,
    process::Command,
    sync::watch,
};

use crate::{folder::PodFolder, logs, supervisor::FLUSH};

#[derive(Clone)]
pub(crate) struct SupervisorClient {
    commands: Arc<OwnedWriteHalf>,
    /// Its sender is dropped when the supervisor exits.
    alive: watch::Receiver<()>,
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

    /// `None` if no supervisor runs. `on_update` is called after each report, and at the exit.
    pub(crate) async fn open(folder: &PodFolder, on_update: impl Fn() + Send + 'static) -> io::Result<Option<Self>> {
        let Some(stream) = folder.connect().await? else { return Ok(None) };
        stream.writable().await?;
        let (mut announcements, commands) = stream.into_split();
        let (is_alive, alive) = watch::channel(());
        tokio::spawn(async move {
            while let Ok(1..) = announcements.read(&mut [0; 64]).await {
                on_update();
            }
            drop(is_alive);
            on_update();
        });
        Ok(Some(Self { commands: Arc::new(commands), alive }))
    }

    /// Waits until the SDK writes that a game made while the API was away are stored.
    pub(crate) async fn flush_sdk(folder: &PodFolder) -> io::Result<()> {
        let Some(mut stream) = folder.connect().await? else { return Ok(()) };
        stream.write_all(format!("{FLUSH}\n").as_bytes()).await?;
        let mut answers = BufReader::new(stream).lines();
        while answers.next_line().await?.is_some_and(|answer| answer != FLUSH) {}
        Ok(())
    }

    pub(crate) fn is_alive(&self) -> bool {
        self.alive.has_changed().is_ok()
    }

    pub(crate) fn stop(&self, grace: Duration) {
        // It fails only if the supervisor is gone, or has unread commands to stop already.
        _ = self.commands.try_write(format!("{}\n", grace.as_secs()).as_bytes());
    }

    pub(crate) async fn exited(mut self) {
        // Nothing is ever sent. The wait ends when the sender is dropped.
        _ = self.alive.changed().await;
    }
}
