//! The supervisor's end of its socket.
//!
//! It sends a newline after each new report, and reads lines that each hold a grace period in
//! seconds: the order to stop. The agent learns of the supervisor's exit when the socket closes.

use std::{
    io,
    os::{fd::AsFd, unix::net},
    time::Duration,
};

use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader},
    net::{UnixListener, UnixStream},
    sync::{mpsc, watch},
};

pub(super) struct Control {
    reported: watch::Sender<()>,
    stops: mpsc::Receiver<Duration>,
}

impl Control {
    /// The agent passes the listening socket as standard input, so it can connect without a race.
    pub(super) fn from_stdin() -> io::Result<Self> {
        let listener = net::UnixListener::from(io::stdin().as_fd().try_clone_to_owned()?);
        listener.local_addr().map_err(|_| io::Error::other("a supervisor is started by `regatta up`, not by hand"))?;
        listener.set_nonblocking(true)?;
        let listener = UnixListener::from_std(listener)?;

        let (reported, reports) = watch::channel(());
        let (stop, stops) = mpsc::channel(1);
        tokio::spawn(async move {
            loop {
                match listener.accept().await {
                    Ok((agent, _)) => drop(tokio::spawn(talk(agent, reports.clone(), stop.clone()))),
                    Err(_) => tokio::time::sleep(Duration::from_millis(100)).await,
                }
            }
        });
        Ok(Self { reported, stops })
    }

    pub(super) fn announce_report(&self) {
        self.reported.send_replace(());
    }

    pub(super) async fn next_stop(&mut self) -> Option<Duration> {
        self.stops.recv().await
    }
}

async fn talk(mut agent: UnixStream, mut reports: watch::Receiver<()>, stop: mpsc::Sender<Duration>) -> io::Result<()> {
    let (orders, mut announcements) = agent.split();
    let mut orders = BufReader::new(orders).lines();
    loop {
        tokio::select! {
            Ok(()) = reports.changed() => announcements.write_all(b"\n").await?,
            order = orders.next_line() => match order?.and_then(|line| line.parse::<u32>().ok()) {
                Some(seconds) => _ = stop.send(Duration::from_secs(seconds.into())).await,
                None => return Ok(()),
            },
        }
    }
}
