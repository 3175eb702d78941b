//! Performs probes and hooks.

use std::{
    io,
    net::{self, IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr},
    process::Stdio,
};

use futures::{StreamExt, stream, stream::BoxStream};
use regatta_model::keys;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpSocket, TcpStream},
    time::{Instant, sleep, sleep_until, timeout},
};

use super::{pod::Member, process, relay, runc};
use crate::launch::{Action, POD_ADDRESS, Probe};

/// A failure has its reason.
pub(super) type Verdict = Result<(), String>;

/// The probe's first verdict, and each change of it. It never ends.
pub(super) fn verdicts<'a>(member: Member<'a>, probe: &'a Probe, started_at: Instant) -> BoxStream<'a, Verdict> {
    let first = (started_at + probe.delay, Tally::default());
    let next = move |(mut due, mut tally): (Instant, Tally)| async move {
        loop {
            sleep_until(due).await;
            let result = timeout(probe.timeout, perform(member, &probe.action)).await;
            let result = result.unwrap_or_else(|_| Err(format!("no answer in {:?}", probe.timeout)));
            due = Instant::now() + probe.period;
            if tally.changes_verdict(result.is_ok(), probe) {
                return Some((result, (due, tally)));
            }
        }
    };
    stream::unfold(first, next).boxed()
}

#[derive(Default)]
struct Tally {
    verdict: Option<bool>,
    last: bool,
    in_a_row: u32,
}

impl Tally {
    fn changes_verdict(&mut self, has_passed: bool, probe: &Probe) -> bool {
        self.in_a_row = if has_passed == self.last { self.in_a_row.saturating_add(1) } else { 1 };
        self.last = has_passed;
        let threshold = if has_passed { probe.success_threshold } else { probe.failure_threshold };
        self.in_a_row >= threshold && self.verdict.replace(has_passed) != Some(has_passed)
    }
}

pub(super) async fn perform(member: Member<'_>, action: &Action) -> Verdict {
    let network = &member.pod.launch.network;
    let loopback = IpAddr::from(Ipv4Addr::LOCALHOST);
    let address = if network.is_own { POD_ADDRESS.into() } else { loopback };
    let performed = match action {
        Action::Exec(command) => exec(member, command).await,
        Action::Http { port, path, headers } => get(member, (address, *port).into(), path, headers).await,
        Action::Tcp(port) => connect(member, (address, *port).into()).await.map(drop),
        Action::Udp { port, packet } => {
            // Where players would send it.
            let address = network.own_address.filter(|_| !network.is_own).unwrap_or(address);
            ask(member, (address, *port).into(), packet).await
        }
        Action::SdkHealth => {
            let answer = get(member, (loopback, member.pod.sdk_probe_port).into(), keys::GAME_HEALTH_PATH, &[]).await;
            answer.map_err(|_| io::Error::other("the game's health pings have stopped"))
        }
        Action::Sleep(time) => {
            sleep(*time).await;
            Ok(())
        }
    };
    performed.map_err(|error| error.to_string())
}

async fn exec(member: Member<'_>, command: &[String]) -> io::Result<()> {
    let words = member.settings.expand(command)?;
    let output = [Stdio::null(), Stdio::null()];
    let child = match member.process.rootfs {
        Some(_) => runc::exec(member, words, output).await?,
        None => Some(process::spawn(member, words, output).await?),
    };
    // Without its arguments, into which a Secret may have been expanded.
    let program = command.first().map_or("", String::as_str);
    match child.ok_or_else(|| io::Error::other(format!("cannot run {program:?} in the container")))?.wait().await {
        0 => Ok(()),
        code => Err(io::Error::other(format!("{program:?} exited with code {code}"))),
    }
}

async fn connect(member: Member<'_>, address: SocketAddr) -> io::Result<TcpStream> {
    member.pod.network.within(TcpSocket::new_v4)?.connect(address).await
}

async fn get(member: Member<'_>, address: SocketAddr, path: &str, headers: &[(String, String)]) -> io::Result<()> {
    let mut request = format!("GET {path} HTTP/1.1\r\nConnection: close\r\n");
    if !headers.iter().any(|(name, _)| name.eq_ignore_ascii_case("host")) {
        request += &format!("Host: {address}\r\n");
    }
    request.extend(headers.iter().map(|(name, value)| format!("{name}: {value}\r\n")));
    let mut stream = connect(member, address).await?;
    stream.write_all(format!("{request}\r\n").as_bytes()).await?;
    let mut status_line = [0; "HTTP/1.1 200".len()];
    stream.read_exact(&mut status_line).await?;
    match status_line {
        [b'H', b'T', b'T', b'P', .., b'2' | b'3', _, _] => Ok(()),
        _ => Err(io::Error::other(format!("{path} was answered with \"{}\"", status_line.escape_ascii()))),
    }
}

async fn ask(member: Member<'_>, address: SocketAddr, packet: &[u8]) -> io::Result<()> {
    let any = if address.is_ipv4() { IpAddr::from(Ipv4Addr::UNSPECIFIED) } else { Ipv6Addr::UNSPECIFIED.into() };
    let socket = relay::into_async(member.pod.network.within(|| net::UdpSocket::bind((any, 0)))?)?;
    socket.connect(address).await?;
    socket.send(packet).await?;
    socket.recv(&mut [0]).await.map(drop)
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn a_verdict_changes_only_after_enough_results_in_a_row() {
        let never = Duration::ZERO;
        let probe = Probe {
            action: Action::SdkHealth,
            delay: never,
            period: never,
            timeout: never,
            success_threshold: 2,
            failure_threshold: 3,
        };
        let mut tally = Tally::default();
        let mut mark = |result| if tally.changes_verdict(result == '+', &probe) { '!' } else { '.' };
        assert_eq!(String::from_iter("--+++--+----++".chars().map(&mut mark)), "...!......!..!");
    }
}
