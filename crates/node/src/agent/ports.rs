//! Which Pod may use which of the machine's ports.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::{Duration, Instant},
};

use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use regatta_model::keys;
use regatta_runtime::Key;

use crate::{
    launch,
    procfs::{Port, Protocol},
};

/// How long a port that a Fleet's Pod gave up is kept for that Fleet. It covers making and binding the next Pod.
const RESERVATION_TIME: Duration = Duration::from_secs(5);

/// A game may open its port long after it starts, so a port is a Pod's from the moment it is bound.
#[derive(Default)]
pub(super) struct HostPorts {
    holders: BTreeMap<Port, Holder>,
    /// Each port's last holder, and when it let go.
    released: BTreeMap<Port, (Holder, Instant)>,
}

#[derive(Clone)]
struct Holder {
    uid: String,
    name: String,
    is_game: bool,
    fleet: Option<Key>,
}

impl HostPorts {
    /// Claims the Pod's ports if all are free, or says which is not.
    pub(super) fn try_claim(&mut self, pod: &Pod, is_open: impl Fn(Port) -> bool, now: Instant) -> Result<(), String> {
        host_ports(pod).try_for_each(|port @ (number, _)| {
            match self.holders.get(&port).or(self.reserved_against(pod, port, now)) {
                Some(holder) if Some(&holder.uid) == pod.metadata.uid.as_ref() => Ok(()),
                Some(holder) => Err(format!("Port {number} belongs to Pod {}", holder.name)),
                None if is_open(port) => Err(format!("Port {number} is in use by another program")),
                None => Ok(()),
            }
        })?;
        self.claim(pod);
        Ok(())
    }

    /// The port's last holder, while the port is kept for its Fleet and `pod` is not of that.
    ///
    /// Otherwise a Fleet with more servers than there are ports would take every one that a match frees.
    fn reserved_against(&self, pod: &Pod, port: Port, now: Instant) -> Option<&Holder> {
        let (last, released_at) = self.released.get(&port)?;
        (last.fleet.is_some() && last.fleet != fleet_of(pod) && now < *released_at + RESERVATION_TIME).then_some(last)
    }

    pub(super) fn claim(&mut self, pod: &Pod) {
        let is_game = pod.labels().contains_key(keys::GAME_SERVER);
        let holder = Holder { uid: pod.uid().unwrap_or_default(), name: pod.name_any(), is_game, fleet: fleet_of(pod) };
        self.holders.extend(host_ports(pod).map(|port| (port, holder.clone())));
    }

    pub(super) fn release(&mut self, uid: &str, now: Instant) {
        let given_up = self.holders.extract_if(.., |_, holder| holder.uid == uid);
        self.released.extend(given_up.map(|(port, holder)| (port, (holder, now))));
    }

    /// The port numbers that are held by anything but a game server.
    pub(super) fn foreign(&self, open: BTreeSet<Port>) -> BTreeSet<u16> {
        let is_held_by_game = |number| {
            let mut holders = self.holders.range((number, Protocol::Tcp)..=(number, Protocol::Udp));
            holders.any(|(_, holder)| holder.is_game)
        };
        let numbers = open.iter().chain(self.holders.keys()).map(|(number, _)| *number);
        numbers.filter(|number| !is_held_by_game(*number)).collect()
    }
}

fn fleet_of(pod: &Pod) -> Option<Key> {
    pod.labels().get(keys::FLEET).filter(|name| !name.is_empty()).map(|name| Key::of(pod).sibling(name))
}

fn host_ports(pod: &Pod) -> impl Iterator<Item = Port> {
    let containers = pod.spec.iter().flat_map(launch::containers);
    containers.flat_map(|(_, container)| container.ports.iter().flatten()).filter_map(|port| {
        let protocol = Protocol::of(port);
        Some((u16::try_from(port.host_port?).ok().filter(|number| *number > 0)?, protocol))
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn game(name: &str, port: u16, protocol: &str) -> Pod {
        let container =
            json!({"name": "game", "ports": [{"containerPort": 1, "hostPort": port, "protocol": protocol}]});
        let metadata = json!({"name": name, "uid": name, "labels": {keys::GAME_SERVER: name}});
        serde_json::from_value(json!({"metadata": metadata, "spec": {"containers": [container]}})).unwrap()
    }

    #[test]
    fn a_port_goes_to_one_pod_at_a_time_and_never_to_one_that_a_program_holds() {
        let now = Instant::now();
        let (mut host_ports, is_open) = (HostPorts::default(), |port| port == (7001, Protocol::Udp));
        assert_eq!(
            host_ports.try_claim(&game("a", 7001, "UDP"), is_open, now),
            Err("Port 7001 is in use by another program".into())
        );
        assert_eq!(host_ports.try_claim(&game("b", 7000, "UDP"), is_open, now), Ok(()));
        assert_eq!(host_ports.try_claim(&game("c", 7000, "TCP"), is_open, now), Ok(()));
        assert_eq!(
            host_ports.try_claim(&game("d", 7000, "UDP"), is_open, now),
            Err("Port 7000 belongs to Pod b".into())
        );

        host_ports.release("b", now);
        assert_eq!(host_ports.try_claim(&game("d", 7000, "UDP"), is_open, now), Ok(()));
    }

    #[test]
    fn the_ports_of_programs_and_of_plain_pods_are_foreign() {
        let (mut host_ports, mut plain) = (HostPorts::default(), game("plain", 7002, "TCP"));
        plain.metadata.labels = None;
        host_ports.claim(&plain);
        host_ports.claim(&game("a", 7000, "UDP"));
        assert_eq!(host_ports.foreign([(7000, Protocol::Udp), (7001, Protocol::Udp)].into()), [7001, 7002].into());
    }

    #[test]
    fn a_fleet_has_first_call_on_the_port_that_its_pod_gave_up() {
        for (fleet, second, gets_it) in [("small", 0, true), ("large", 4, false), ("large", 5, true)] {
            let of = |fleet: &str, name| {
                let mut pod = game(name, 7000, "UDP");
                pod.labels_mut().insert(keys::FLEET.into(), fleet.into());
                pod
            };
            let (mut host_ports, start) = (HostPorts::default(), Instant::now());
            host_ports.claim(&of("small", "ended"));
            host_ports.release("ended", start);
            let claimed = host_ports.try_claim(&of(fleet, "next"), |_| false, start + Duration::from_secs(second));
            assert_eq!(claimed.is_ok(), gets_it, "{fleet} after {second} s");
        }
    }
}
