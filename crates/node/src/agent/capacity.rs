//! How much of the machine its Pods have requested.

use std::{
    collections::{HashMap, HashSet},
    mem,
};

use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use regatta_runtime::Key;

use crate::resources::{self, CPU, Limits, MEMORY};

const COUNTED: [&str; 2] = [CPU, MEMORY];

/// Of each of `COUNTED`.
type Amounts = [u64; COUNTED.len()];

/// A Pod's requests count from just before it is bound until its processes have exited.
pub(super) struct Capacity {
    total: Amounts,
    claims: HashMap<String, Amounts>,
    /// The Pods that were refused since room was last freed.
    waiting: HashSet<Key>,
}

impl Capacity {
    pub(super) fn new(machine: Limits) -> Self {
        let total = COUNTED.map(|resource| machine.get(resource).unwrap_or(u64::MAX));
        Self { total, claims: HashMap::new(), waiting: HashSet::new() }
    }

    /// Says why the Pod does not fit, if so.
    ///
    /// Only a lack that other Pods cause begins with "Insufficient", since a rollout makes room for such a Pod.
    pub(super) fn check(&mut self, pod: &Pod) -> Result<(), String> {
        if let Some(resource) = pod.spec.as_ref().and_then(resources::extended_resource) {
            return Err(format!("The Pod requests {resource}, which this machine does not offer"));
        }
        let wanted: Vec<_> = COUNTED.into_iter().zip(requests(pod)).zip(self.total).collect();
        if let Some(&((resource, request), total)) = wanted.iter().find(|((_, request), total)| request > total) {
            let [request, total] = [request, total].map(|amount| resources::display(resource, amount));
            return Err(format!(
                "The Pod can never fit: its {resource} request is {request}, and this machine has {total}"
            ));
        }
        for (index, ((resource, request), total)) in wanted.into_iter().enumerate() {
            let others = self.claims.iter().filter(|(uid, _)| Some(*uid) != pod.metadata.uid.as_ref());
            let free = others.fold(total, |free, (_, claim)| free.saturating_sub(claim[index]));
            if request > free {
                self.waiting.insert(Key::of(pod));
                let [request, free, total] = [request, free, total].map(|amount| resources::display(resource, amount));
                return Err(format!(
                    "Insufficient {resource}: the Pod requests {request}, and other Pods leave {free} of {total}"
                ));
            }
        }
        Ok(())
    }

    /// Counts the Pod whether it fits or not, since one that runs is never evicted.
    pub(super) fn claim(&mut self, pod: &Pod) {
        let requests = requests(pod);
        if requests != Amounts::default() {
            self.claims.insert(pod.uid().unwrap_or_default(), requests);
        }
    }

    /// Gives the Pods that may fit now.
    pub(super) fn release(&mut self, uid: &str) -> HashSet<Key> {
        self.claims.remove(uid).map(|_| mem::take(&mut self.waiting)).unwrap_or_default()
    }
}

fn requests(pod: &Pod) -> Amounts {
    COUNTED.map(|resource| pod.spec.as_ref().map_or(0, |spec| resources::pod_request(spec, resource)))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn pod(name: &str, requests: Value) -> Pod {
        let spec = json!({"containers": [{"name": "game", "resources": {"requests": requests}}]});
        serde_json::from_value(json!({"metadata": {"name": name, "uid": name}, "spec": spec})).unwrap()
    }

    fn machine() -> Capacity {
        Capacity::new(Limits { memory_bytes: Some(4 << 30), cpu_millis: Some(2000) })
    }

    #[test]
    fn a_pod_waits_until_another_frees_room() {
        let (mut capacity, second) = (machine(), pod("second", json!({"memory": "2Gi"})));
        capacity.claim(&pod("first", json!({"cpu": "1500m", "memory": "2560Mi"})));

        assert_eq!(capacity.check(&pod("exact", json!({"cpu": "0.5", "memory": "1.5Gi"}))), Ok(()));
        assert_eq!(
            capacity.check(&second).unwrap_err(),
            "Insufficient memory: the Pod requests 2Gi, and other Pods leave 1536Mi of 4Gi"
        );
        assert_eq!(capacity.release("unknown"), [].into());
        assert_eq!(capacity.release("first"), [Key::of(&second)].into());
        assert_eq!(capacity.check(&second), Ok(()));
    }

    #[test]
    fn a_pod_whose_binding_is_retried_is_not_in_its_own_way() {
        let (mut capacity, whole) = (machine(), pod("whole", json!({"cpu": "2"})));
        capacity.claim(&whole);
        assert_eq!(capacity.check(&whole), Ok(()));
    }

    #[test]
    fn an_overfilled_machine_still_takes_pods_that_request_nothing() {
        let mut capacity = machine();
        capacity.claim(&pod("adopted", json!({"cpu": "1E", "memory": "1Gi"})));
        assert_eq!(capacity.check(&pod("modest", json!({"memory": "1Gi"}))), Ok(()));
        assert_eq!(
            capacity.check(&pod("small", json!({"cpu": "1m"}))).unwrap_err(),
            "Insufficient cpu: the Pod requests 1m, and other Pods leave 0 of 2"
        );
    }

    #[test]
    fn a_pod_that_can_never_fit_is_told_so_even_on_a_full_machine() {
        let mut capacity = machine();
        capacity.claim(&pod("whole", json!({"cpu": "2"})));
        assert_eq!(
            capacity.check(&pod("huge", json!({"cpu": "1", "memory": "1Ti"}))).unwrap_err(),
            "The Pod can never fit: its memory request is 1024Gi, and this machine has 4Gi"
        );
        assert_eq!(
            capacity.check(&pod("gpu", json!({"nvidia.com/gpu": "1"}))).unwrap_err(),
            "The Pod requests nvidia.com/gpu, which this machine does not offer"
        );
        assert_eq!(capacity.check(&pod("disk", json!({"nvidia.com/gpu": "0", "ephemeral-storage": "1Gi"}))), Ok(()));
    }
}
