//! Picks host ports. A number can serve once on each node, and the scheduler finds that node.
//!
//! When no number is free, a server gets one that is in use, and its Pod waits. A Fleet's replacement then waits for
//! the number of the server that it replaces, so that the Fleet keeps its room.

use std::{collections::BTreeMap, ops::RangeInclusive, sync::Arc, time::Duration};

use k8s_openapi::api::core::v1::Node;
use kube::ResourceExt;
use parking_lot::Mutex;
use regatta_api::{
    GameServer, GameServerState, PublicPort, keys,
    server::{DEFAULT_RANGE, Port, PortPolicy, Protocol},
};
use regatta_determinism::HashMap;
use regatta_runtime::{Change, Index, Key};
use tokio::time::Instant;

use crate::{Caches, nodes::is_cordoned, ownership::fleet_of};

/// How long a number is kept for the Fleet whose server has ended.
const RESERVATION_TIME: Duration = Duration::from_secs(10);

type Ranges = BTreeMap<String, RangeInclusive<u16>>;

#[derive(Debug, PartialEq, thiserror::Error)]
pub(crate) enum RangeError {
    #[error("No port range is named {0:?}; the ranges are {1:?}")]
    Unknown(String, Vec<String>),
    #[error("The port range {0:?} has fewer numbers than the server has ports")]
    TooSmall(String),
}

/// Who uses which number. All but the last moment's choices is read from the caches.
pub(crate) struct PortAllocator {
    ranges: Ranges,
    servers_by_port: Index<GameServer, u16>,
    nodes_by_held_port: Index<Node, u16>,
    schedulable_nodes: Index<Node, ()>,
    recent: Arc<Mutex<Recent>>,
}

#[derive(Default)]
struct Recent {
    /// Numbers that were picked, but may not be in the cache yet. They are filed by the server or set whose run
    /// picked them.
    uncached: HashMap<Key, Vec<u16>>,
    last_pick: u16,
    reservations: HashMap<u16, Reservation>,
}

struct Reservation {
    fleet: Key,
    until: Instant,
    /// One of the Fleet's servers has the number again.
    is_claimed: bool,
}

/// Whom a number is kept for, as seen by one server.
#[derive(Clone, Copy, PartialEq)]
enum Reserved {
    No,
    ForItsFleet { is_claimed: bool },
    ForAnother,
}

/// Best first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Availability {
    Free,
    /// A server of the same Fleet is giving it up.
    FreeSoon,
    Taken,
}

impl Recent {
    fn observe(&mut self, change: &Change<GameServer>, now: Instant) {
        let has_ended = |server: &GameServer| server.is_leaving() || server.state() == GameServerState::Unhealthy;
        let Some(old) = change.before().filter(|old| old.node_name().is_some()) else { return };
        let is_gone = change.after().is_none();
        let ends_now = !has_ended(old) && change.after().is_none_or(|new| has_ended(new));
        let Some(fleet) = (ends_now || is_gone).then(|| fleet_of(old)).flatten() else { return };
        for number in host_ports(&old.spec.ports) {
            let until = now + RESERVATION_TIME;
            if ends_now {
                self.reservations.insert(number, Reservation { fleet: fleet.clone(), until, is_claimed: false });
            } else if let Some(reservation) = self.reservations.get_mut(&number) {
                // A Pod may take its whole grace period to go.
                reservation.until = until;
            }
        }
    }

    fn reserved(&self, number: u16, fleet: Option<&Key>, now: Instant) -> Reserved {
        match self.reservations.get(&number).filter(|reservation| now < reservation.until) {
            None => Reserved::No,
            Some(own) if Some(&own.fleet) == fleet => Reserved::ForItsFleet { is_claimed: own.is_claimed },
            Some(_) => Reserved::ForAnother,
        }
    }
}

impl PortAllocator {
    pub(crate) fn new(caches: &Caches, ranges: Ranges) -> Self {
        let recent = Arc::new(Mutex::new(Recent::default()));
        let observing = recent.clone();
        caches.servers.observe(move |change| observing.lock().observe(change, Instant::now()));
        Self {
            ranges,
            servers_by_port: caches.servers.index(used_by),
            nodes_by_held_port: caches.nodes.index(held_on),
            schedulable_nodes: caches.nodes.index(|node| (!is_cordoned(node)).then_some(())),
            recent,
        }
    }

    /// How many nodes take Pods; at least one.
    pub(crate) fn nodes(&self) -> usize {
        self.schedulable_nodes.count(&()).max(1)
    }

    /// The server's ports with numbers for those that have none, or that have one which is taken.
    ///
    /// The numbers count as used until `run` is [released](Self::release).
    pub(crate) fn assign(&self, run: Key, server: &GameServer) -> Result<Vec<Port>, RangeError> {
        let mut recent = self.recent.lock();
        let mut uncached = HashMap::<u16, usize>::default();
        recent.uncached.values().flatten().for_each(|number| *uncached.entry(*number).or_default() += 1);
        // The cache has this server's numbers, and they must not count twice.
        let had = host_ports(&server.spec.ports);
        uncached.retain(|number, _| !had.contains(number));
        let fleet = fleet_of(server);
        let now = Instant::now();
        let picker = Picker {
            ranges: &self.ranges,
            nodes: self.nodes(),
            reserved: &|number| recent.reserved(number, fleet.as_ref(), now),
            after: recent.last_pick,
            users: &|number| {
                let cached = self.servers_by_port.count(&number) + self.nodes_by_held_port.count(&number);
                cached + uncached.get(&number).unwrap_or(&0)
            },
        };
        let ports = picker.assign(&server.spec.ports)?;

        let mut picked = host_ports(&ports);
        for number in &picked {
            let own = recent.reservations.get_mut(number).filter(|own| Some(&own.fleet) == fleet.as_ref());
            own.into_iter().for_each(|own| own.is_claimed = true);
        }
        picked.retain(|number| !had.contains(number));
        recent.last_pick = picked.last().copied().unwrap_or(recent.last_pick);
        recent.uncached.entry(run).or_default().extend(picked);
        Ok(ports)
    }

    pub(crate) fn release(&self, run: &Key) {
        self.recent.lock().uncached.remove(run);
    }
}

struct Picker<'a> {
    ranges: &'a Ranges,
    nodes: usize,
    /// The search starts behind this number, so that a port rests before it is used again.
    after: u16,
    /// How many servers and other programs have a number.
    users: &'a dyn Fn(u16) -> usize,
    reserved: &'a dyn Fn(u16) -> Reserved,
}

impl Picker<'_> {
    fn assign(&self, ports: &[Port]) -> Result<Vec<Port>, RangeError> {
        let mut own = host_ports(ports);
        // The two halves of a TCPUDP port move together.
        let mut moved = HashMap::default();
        let mut ports = ports.to_vec();
        for port in ports.iter_mut().filter(|port| port.is_assigned()) {
            let number = match port.host_port {
                None => self.least_used(port, &own)?,
                Some(current) if moved.contains_key(&current) => moved[&current],
                Some(current) if self.should_leave(current) => {
                    let other = self.least_used(port, &own)?;
                    let is_better = self.rank(other).0 != Availability::Taken;
                    *moved.entry(current).or_insert(if is_better { other } else { current })
                }
                Some(current) => current,
            };
            own.push(number);
            port.host_port = Some(number);
            if port.policy() == PortPolicy::Passthrough {
                port.container_port = Some(number);
            }
        }
        Ok(split_protocols(&ports))
    }

    fn should_leave(&self, number: u16) -> bool {
        (self.users)(number) > self.nodes && !matches!((self.reserved)(number), Reserved::ForItsFleet { .. })
    }

    /// The lowest is the best.
    fn rank(&self, number: u16) -> (Availability, usize) {
        let reserved = (self.reserved)(number);
        let users = (self.users)(number) + usize::from(reserved == Reserved::ForAnother);
        match reserved {
            _ if users < self.nodes => (Availability::Free, users),
            Reserved::ForItsFleet { is_claimed: false } => (Availability::FreeSoon, users),
            _ => (Availability::Taken, users),
        }
    }

    fn least_used(&self, port: &Port, own: &[u16]) -> Result<u16, RangeError> {
        let name = port.range.as_deref().unwrap_or(DEFAULT_RANGE);
        let unknown = || RangeError::Unknown(name.into(), self.ranges.keys().cloned().collect());
        let range = self.ranges.get(name).ok_or_else(unknown)?;
        let later = range.clone().filter(|number| *number > self.after);
        let earlier = range.clone().take_while(|number| *number <= self.after);
        let mut candidates = later.chain(earlier).filter(|number| !own.contains(number)).map(|n| (self.rank(n), n));

        let mut best = candidates.next().ok_or_else(|| RangeError::TooSmall(name.into()))?;
        while best.0 > (Availability::Free, 0)
            && let Some(candidate) = candidates.next()
        {
            if candidate.0 < best.0 {
                best = candidate;
            }
        }
        Ok(best.1)
    }
}

/// Turns each TCPUDP host port into `NAME-tcp`, in its place, and `NAME-udp`, at the end.
pub(crate) fn split_protocols(ports: &[Port]) -> Vec<Port> {
    let is_double = |port: &Port| port.protocol == Some(Protocol::TcpUdp) && port.policy() != PortPolicy::None;
    let half = |port: &Port, protocol, suffix: &str| {
        let mut half = port.clone();
        half.protocol = Some(protocol);
        half.name.get_or_insert_default().push_str(suffix);
        half
    };
    let in_place =
        ports.iter().map(|port| if is_double(port) { half(port, Protocol::Tcp, "-tcp") } else { port.clone() });
    let appended = ports.iter().filter(|port| is_double(port)).map(|port| half(port, Protocol::Udp, "-udp"));
    in_place.chain(appended).collect()
}

/// The ports as players see them.
pub(super) fn public(ports: &[Port]) -> Vec<PublicPort> {
    let public = |port: &Port| {
        let number = if port.policy() == PortPolicy::None { port.container_port } else { port.host_port };
        PublicPort::new(port.name.clone().unwrap_or_default(), number.unwrap_or(0))
    };
    split_protocols(ports).iter().map(public).collect()
}

fn used_by(server: &GameServer) -> Vec<u16> {
    if server.dev_address().is_some() {
        return Vec::new();
    }
    // Applying a server's manifest again wipes the assigned numbers from its spec.
    let ports = &server.spec.ports;
    let is_inner =
        |number| ports.iter().any(|port| port.policy() == PortPolicy::None && port.container_port == Some(number));
    let published = server.status.iter().flat_map(|status| &status.ports).map(|public| public.port);
    published.filter(|number| !is_inner(*number)).chain(host_ports(ports)).collect()
}

fn host_ports(ports: &[Port]) -> Vec<u16> {
    ports.iter().filter(|port| port.policy() != PortPolicy::None).filter_map(|port| port.host_port).collect()
}

/// The numbers that other programs hold on a node.
pub(super) fn held_on(node: &Node) -> Vec<u16> {
    let listed = node.annotations().get(keys::PORTS_IN_USE);
    listed.into_iter().flat_map(|list| list.split(',')).filter_map(|number| number.trim().parse().ok()).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    /// Assigns from 7000-7003 on one node, where `used` lists each use of a number.
    fn assign(ports: Value, used: &[u16], after: u16) -> Result<Value, RangeError> {
        assign_among(ports, used, after, &|_| Reserved::No)
    }

    fn assign_among(
        ports: Value,
        used: &[u16],
        after: u16,
        reserved: &dyn Fn(u16) -> Reserved,
    ) -> Result<Value, RangeError> {
        let ranges = [(DEFAULT_RANGE.into(), 7000..=7003)].into();
        let users = |number| used.iter().filter(|used| **used == number).count();
        let ports: Vec<Port> = serde_json::from_value(ports).unwrap();
        Picker { ranges: &ranges, nodes: 1, after, users: &users, reserved }.assign(&ports).map(|ports| json!(ports))
    }

    #[test]
    fn each_policy_gets_its_numbers() {
        let ports = json!([
            {"portPolicy": "Dynamic", "containerPort": 1},
            {"portPolicy": "Passthrough"},
            {"portPolicy": "Static", "containerPort": 2, "hostPort": 7001},
            {"portPolicy": "None", "containerPort": 3},
        ]);
        let assigned = json!([
            {"portPolicy": "Dynamic", "containerPort": 1, "hostPort": 7000},
            {"portPolicy": "Passthrough", "containerPort": 7002, "hostPort": 7002},
            {"portPolicy": "Static", "containerPort": 2, "hostPort": 7001},
            {"portPolicy": "None", "containerPort": 3},
        ]);
        assert_eq!(assign(ports, &[], 0), Ok(assigned));
    }

    #[test]
    fn the_search_skips_used_numbers_wraps_around_and_never_runs_out() {
        let pick = |used: &[u16], after| assign(json!([{}]), used, after).unwrap()[0]["hostPort"].clone();
        assert_eq!(pick(&[7002], 7001), 7003);
        assert_eq!(pick(&[7003, 7000], 7002), 7001);
        assert_eq!(pick(&[7000, 7000, 7001, 7001, 7002, 7003, 7003], 0), 7002);
    }

    #[test]
    fn both_halves_of_a_tcpudp_port_share_a_number_and_leave_a_taken_one_together() {
        let halves = |number| {
            json!([
                {"name": "game-tcp", "protocol": "TCP", "hostPort": number},
                {"name": "game-udp", "protocol": "UDP", "hostPort": number},
            ])
        };
        assert_eq!(assign(json!([{"name": "game", "protocol": "TCPUDP"}]), &[], 0), Ok(halves(7000)));
        assert_eq!(assign(halves(7000), &[7000], 0), Ok(halves(7000)));
        assert_eq!(assign(halves(7000), &[7000, 7000], 0), Ok(halves(7001)));
        assert_eq!(assign(halves(7000), &[7000, 7000, 7001, 7002, 7003], 0), Ok(halves(7000)));
    }

    #[test]
    fn a_server_keeps_its_number_when_its_manifest_is_applied_again() {
        let spec = json!({"ports": [{"containerPort": 1}, {"portPolicy": "None", "containerPort": 2}]});
        let server = crate::fixtures::server(json!({"spec": spec, "status": {"ports": [{"port": 7000}, {"port": 2}]}}));
        assert_eq!(used_by(&server), [7000]);
    }

    #[test]
    fn a_range_that_cannot_serve_is_named() {
        let unknown = RangeError::Unknown("voice".into(), vec!["default".into()]);
        assert_eq!(assign(json!([{"range": "voice"}]), &[], 0), Err(unknown));
        assert_eq!(assign(json!([{}, {}, {}, {}, {}]), &[], 0), Err(RangeError::TooSmall("default".into())));
    }

    #[test]
    fn in_a_full_range_a_fleet_waits_for_the_number_that_its_own_match_gives_up() {
        let of = |fleet: &str, state| {
            let (labels, status) = (json!({keys::FLEET: fleet}), json!({"state": state, "nodeName": "n"}));
            let spec = json!({"ports": [{"containerPort": 1, "hostPort": 7002}]});
            Arc::new(crate::fixtures::server(json!({"metadata": {"labels": labels}, "spec": spec, "status": status})))
        };
        let (mut recent, start) = (Recent::default(), Instant::now());
        recent.observe(&Change::Updated { old: of("small", "Allocated"), new: of("small", "Shutdown") }, start);
        let pick = |fleet, current: Option<u16>, used: &[u16], second| {
            let (fleet, now) = (Key::new("ns", fleet), start + Duration::from_secs(second));
            let reserved = |number| recent.reserved(number, Some(&fleet), now);
            assign_among(json!([{"hostPort": current}]), used, 0, &reserved).unwrap()[0]["hostPort"].clone()
        };
        let (leaving, gone) = ([7000, 7001, 7002, 7002, 7003], [7000, 7000, 7001, 7003]);

        assert_eq!([pick("small", None, &leaving, 0), pick("large", None, &leaving, 0)], [7002, 7000]);
        assert_eq!(pick("small", None, &[7000, 7002, 7003], 0), 7001);
        assert_eq!([pick("small", Some(7000), &gone, 0), pick("large", Some(7000), &gone, 0)], [7002, 7000]);
        assert_eq!(pick("large", Some(7000), &gone, 10), 7002);
    }
}
