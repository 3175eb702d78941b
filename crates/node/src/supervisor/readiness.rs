//! Decides when a game with no SDK can be handed out, since it cannot say so itself.

use std::{net::IpAddr, sync::Arc, time::Duration};

use regatta_sidecar::{GameWithoutSdk, Network};
use rustix::process::getpid;
use tokio::{
    signal::unix::{SignalKind, signal},
    sync::watch,
    time::sleep,
};

use super::pod::Pod;
use crate::{
    launch::{self, POD_ADDRESS},
    procfs::{self, Protocol},
    report::{Report, State},
    usage,
};

const BIND_POLL: Duration = Duration::from_millis(200);
const FREEZE_POLL: Duration = Duration::from_secs(1);

/// `notice` gets the reason why a game that listens is not offered.
pub(super) async fn monitor(
    pod: Arc<Pod>,
    mut reports: watch::Receiver<Report>,
    notice: watch::Sender<Option<String>>,
) {
    let Some(sidecar) = &pod.sidecar else { return };
    let Some(game) = sidecar.game_without_sdk().await else { return };
    until_listening(&pod, &game, &notice).await;
    if reports.wait_for(Report::is_ready).await.is_err() {
        return;
    }
    game.offer().await;

    // The kernel tells at once of a child that freezes, but not of one further down.
    let Ok(mut children) = signal(SignalKind::child()) else { return };
    loop {
        if usage::descendants(getpid().as_raw_pid()).into_iter().any(procfs::is_frozen) {
            game.withdraw("The game is frozen, as by SIGSTOP").await;
        } else if is_failing(&reports.borrow_and_update()) {
            game.withdraw("The game failed a probe").await;
        }
        tokio::select! {
            () = sleep(FREEZE_POLL) => {}
            _ = children.recv() => {}
            Ok(()) = reports.changed() => {}
        }
    }
}

/// An exit does not count, since the orchestrator can tell more about that.
fn is_failing(report: &Report) -> bool {
    report.containers.iter().any(|container| matches!(container.state, State::Running { .. }) && container.is_unready)
}

async fn until_listening(pod: &Pod, game: &GameWithoutSdk, notice: &watch::Sender<Option<String>>) {
    let network = &pod.launch.network;
    let Some((port, is_tcp)) = game.port(if network.is_own { Network::Pod } else { Network::Machine }).await else {
        return std::future::pending().await;
    };
    let protocols: &[_] = match (network.is_own, is_tcp) {
        // Nothing is forwarded, so either protocol reaches the game.
        (false, _) => &[Protocol::Udp, Protocol::Tcp],
        (true, true) => &[Protocol::Tcp],
        (true, false) => &[Protocol::Udp],
    };
    loop {
        let sockets = pod.network.within(|| Ok(Vec::from_iter(protocols.iter().copied().flat_map(procfs::sockets))));
        let listening =
            sockets.into_iter().flatten().filter(|socket| socket.is_listening && socket.local.port() == port);
        let addresses: Vec<_> = listening.map(|socket| socket.local.ip().to_canonical()).collect();
        let is_reached = addresses.iter().any(|address| players_reach(*address, network));
        let wrong = addresses.first().filter(|_| !is_reached).map(|address| {
            format!("The game listens on {address}, where players do not reach it. Have it listen on all addresses")
        });
        notice.send_if_modified(|notice| std::mem::replace(notice, wrong.clone()) != wrong);
        if is_reached {
            return;
        }
        sleep(BIND_POLL).await;
    }
}

fn players_reach(bound: IpAddr, network: &launch::Network) -> bool {
    match network.own_address {
        _ if network.is_own => bound.is_unspecified() || bound == POD_ADDRESS,
        // `::` takes both families, and `0.0.0.0` only its own.
        Some(told) => bound == told || (bound.is_unspecified() && (bound.is_ipv6() || told.is_ipv4())),
        // A name, or an address that a router translates: any of the machine's may be the one.
        None => !bound.is_loopback() || network.is_for_loopback,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_game_must_listen_where_players_are_sent() {
        let reached = |network: launch::Network| {
            let bound = ["0.0.0.0", "::", "127.0.0.1", "192.0.2.1", "192.0.2.2"].into_iter();
            Vec::from_iter(bound.filter(|bound| players_reach(bound.parse().unwrap(), &network))).join(" ")
        };
        let told = |address: &str| launch::Network { own_address: address.parse().ok(), ..Default::default() };
        assert_eq!(reached(told("127.0.0.1")), "0.0.0.0 :: 127.0.0.1");
        assert_eq!(reached(told("192.0.2.1")), "0.0.0.0 :: 192.0.2.1");
        assert_eq!(reached(told("2001:db8::1")), "::");
        assert_eq!(reached(told("behind a router")), "0.0.0.0 :: 192.0.2.1 192.0.2.2");
        assert_eq!(reached(launch::Network { is_own: true, ..told("127.0.0.1") }), "0.0.0.0 ::");
    }
}
