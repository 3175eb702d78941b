//! Which Pod may use which of the machine's ports.

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;

use crate::{
    launch,
    procfs::{Port, Protocol},
};

/// A game may open its port long after it starts, so a port is a Pod's from the moment it is bound.
#[derive(Default)]
pub(super) struct Claims(BTreeMap<Port, Holder>);

#[derive(Clone)]
struct Holder {
    uid: String,
    name: String,
}

impl Claims {
    /// Claims the Pod's ports if all are free, or says which is not. `open` are those in use by anyone.
    pub(super) fn try_claim(&mut self, pod: &Pod, open: &BTreeSet<Port>) -> Result<(), String> {
        for port @ (number, _) in host_ports(pod) {
            match self.0.get(&port) {
                Some(holder) if Some(&holder.uid) == pod.metadata.uid.as_ref() => {}
                Some(holder) => return Err(format!("Port {number} belongs to Pod {}", holder.name)),
                None if open.contains(&port) => return Err(format!("Port {number} is in use by another program")),
                None => {}
            }
        }
        self.claim(pod);
        Ok(())
    }

    pub(super) fn claim(&mut self, pod: &Pod) {
        let holder = Holder { uid: pod.uid().unwrap_or_default(), name: pod.name_any() };
        self.0.extend(host_ports(pod).map(|port| (port, holder.clone())));
    }

    pub(super) fn release(&mut self, uid: &str) {
        self.0.retain(|_, holder| holder.uid != uid);
    }

    /// The numbers among `open` that are no Pod's.
    pub(super) fn foreign(&self, open: &BTreeSet<Port>) -> BTreeSet<u16> {
        let is_ours =
            |number| [Protocol::Tcp, Protocol::Udp].iter().any(|protocol| self.0.contains_key(&(number, *protocol)));
        open.iter().map(|(number, _)| *number).filter(|number| !is_ours(*number)).collect()
    }
}

fn host_ports(pod: &Pod) -> impl Iterator<Item = Port> {
    let containers = pod.spec.iter().flat_map(launch::containers);
    containers.flat_map(|(_, container)| container.ports.iter().flatten()).filter_map(|port| {
        let protocol = if port.protocol.as_deref() == Some("UDP") { Protocol::Udp } else { Protocol::Tcp };
        Some((u16::try_from(port.host_port?).ok().filter(|number| *number > 0)?, protocol))
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn pod(name: &str, port: u16, protocol: &str) -> Pod {
        let container =
            json!({"name": "game", "ports": [{"containerPort": 1, "hostPort": port, "protocol": protocol}]});
        serde_json::from_value(json!({"metadata": {"name": name, "uid": name}, "spec": {"containers": [container]}}))
            .unwrap()
    }

    #[test]
    fn a_port_goes_to_one_pod_at_a_time_and_never_to_one_that_a_program_holds() {
        let (mut claims, open) = (Claims::default(), [(7001, Protocol::Udp)].into());
        assert_eq!(claims.try_claim(&pod("a", 7000, "UDP"), &open), Ok(()));
        assert_eq!(claims.try_claim(&pod("b", 7000, "TCP"), &open), Ok(()));
        assert_eq!(claims.try_claim(&pod("c", 7000, "UDP"), &open), Err("Port 7000 belongs to Pod a".into()));
        assert_eq!(
            claims.try_claim(&pod("d", 7001, "UDP"), &open),
            Err("Port 7001 is in use by another program".into())
        );
        assert_eq!(claims.foreign(&[(7000, Protocol::Udp), (7001, Protocol::Udp)].into()), [7001].into());

        claims.release("a");
        assert_eq!(claims.try_claim(&pod("c", 7000, "UDP"), &open), Ok(()));
    }
}
