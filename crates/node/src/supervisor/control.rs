//! The supervisor's end of its socket. Each message is one line.
//!
//! | From | Line | Meaning |
//! |---|---|---|
//! | Supervisor | empty | There is a new report |
//! | Agent | a number | Stop, with this grace period in seconds |
//! | Agent | `flush` | Store the game's waiting SDK writes |
//! | Supervisor | `flush` | They are stored |
//! | Agent | `reconnect` | The API is back |
//! | Supervisor | `reconnect` | The SDK server watches it again |
//!
//! The agent learns of the supervisor's exit when the socket closes.

use std::{
    io,
    os::{fd::AsFd, unix::net},
    time::Duration,
};

use regatta_sidecar::Sidecar;
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader},
    net::{UnixListener, UnixStream},
    sync::{mpsc, watch},
};

pub(crate) const FLUSH: &str = "flush";
pub(crate) const RECONNECT: &str = "reconnect";

/// The agent passes the listening socket as standard input, so it can connect without a race.
pub(super) fn listener_from_stdin() -> io::Result<UnixListener> {
    let listener = net::UnixListener::from(io::stdin().as_fd().try_clone_to_owned()?);
    listener.local_addr().map_err(|_| io::Error::other("a supervisor is started by `regatta up`, not by hand"))?;
    listener.set_nonblocking(true)?;
    UnixListener::from_std(listener)
}

pub(super) struct Control {
    reported: watch::Sender<()>,
    stops: mpsc::Receiver<Duration>,
}

#[derive(Clone)]
struct Connection {
    reports: watch::Receiver<()>,
    stop: mpsc::Sender<Duration>,
    sidecar: Option<Sidecar>,
}

impl Control {
    pub(super) fn serve(agents: UnixListener, sidecar: Option<Sidecar>) -> Self {
        let (reported, reports) = watch::channel(());
        let (stop, stops) = mpsc::channel(1);
        let connection = Connection { reports, stop, sidecar };
        tokio::spawn(async move {
            loop {
                match agents.accept().await {
                    Ok((agent, _)) => drop(tokio::spawn(connection.clone().serve(agent))),
                    Err(_) => tokio::time::sleep(Duration::from_millis(100)).await,
                }
            }
        });
        Self { reported, stops }
    }

    pub(super) fn announce_report(&self) {
        self.reported.send_replace(());
    }

    pub(super) async fn next_stop(&mut self) -> Option<Duration> {
        self.stops.recv().await
    }
}

impl Connection {
    async fn serve(mut self, mut agent: UnixStream) -> io::Result<()> {
        let (commands, mut answers) = agent.split();
        let mut commands = BufReader::new(commands).lines();
        loop {
            let command = tokio::select! {
                // So that a new agent hears of the reports so far before any answer, and reads them only once.
                biased;
                Ok(()) = self.reports.changed() => {
                    // An agent that has left may have sent a command first. Reading finds that, or the end.
                    _ = answers.write_all(b"\n").await;
                    continue;
                }
                command = commands.next_line() => command?,
            };
            let Some(command) = command else { return Ok(()) };
            if let Ok(seconds) = command.parse::<u32>() {
                // It fails only while the supervisor exits.
                _ = self.stop.send(Duration::from_secs(seconds.into())).await;
            } else if [FLUSH, RECONNECT].contains(&command.as_str()) {
                match &self.sidecar {
                    Some(sidecar) if command == FLUSH => sidecar.flush().await,
                    Some(sidecar) => sidecar.reconnect().await,
                    None => {}
                }
                answers.write_all(format!("{command}\n").as_bytes()).await?;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{folder::PodFolder, supervisor_client::ask};

    #[tokio::test]
    async fn the_agents_commands_are_answered() {
        let dir = tempfile::tempdir().unwrap();
        let folder = PodFolder::at(dir.path().into());
        let listener = folder.listen().unwrap();
        listener.set_nonblocking(true).unwrap();
        let _control = Control::serve(UnixListener::from_std(listener).unwrap(), None);

        for command in [FLUSH, RECONNECT] {
            let answer = tokio::time::timeout(Duration::from_secs(30), ask(&folder, command)).await;
            assert!(matches!(answer, Ok(Ok(Some(_)))), "{command}");
        }
    }

    #[tokio::test]
    async fn a_command_counts_though_its_agent_has_left() {
        let (reported, reports) = watch::channel(());
        let (stop, mut stops) = mpsc::channel(1);
        let (mut agent, socket) = UnixStream::pair().unwrap();
        reported.send_replace(());
        agent.write_all(b"5\n").await.unwrap();
        drop(agent);

        Connection { reports, stop, sidecar: None }.serve(socket).await.unwrap();

        assert_eq!(stops.recv().await, Some(Duration::from_secs(5)));
    }
}
