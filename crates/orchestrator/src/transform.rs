//! Cuts cached objects down to what the controllers read. There are two for each server, so they are most of the memory.

use std::collections::VecDeque;

use k8s_openapi::api::core::v1::{ContainerStatus, Node};
use regatta_api::{GameServer, PodTemplate, keys};

use crate::{GamePod, game_pod::Status, server::READY_CONTAINER};

/// More builds than this that start servers at the same time only share less.
const MAX_TEMPLATES: usize = 32;

pub(crate) fn pod(pod: &mut GamePod) {
    pod.status.iter_mut().for_each(pod_status);
    // Which container is the game, and whether it restarts, is read only to judge an exit.
    let may_have_exited = pod.status.as_ref().is_some_and(|status| status.container_statuses.is_some());
    if let Some(spec) = pod.spec.as_mut().filter(|_| !may_have_exited) {
        (spec.containers, spec.restart_policy) = (Vec::new(), None);
    }
    let is_read = |key: &str| {
        [keys::AVOIDED_NODES, keys::EMPTIED_NODE].contains(&key)
            || (may_have_exited && [keys::CONTAINER, READY_CONTAINER].contains(&key))
    };
    pod.metadata.annotations.iter_mut().for_each(|annotations| annotations.retain(|key, _| is_read(key)));
    // A map that has been emptied still holds a node of over 500 bytes.
    pod.metadata.annotations.take_if(|annotations| annotations.is_empty());
}

fn pod_status(status: &mut Status) {
    status.pod_ips.iter_mut().for_each(Vec::shrink_to_fit);
    status.conditions = kept(status.conditions.take(), |condition| {
        let is_read = condition.type_ == "DisruptionTarget" || condition.reason.as_deref() == Some("Unschedulable");
        is_read.then_some(condition)
    });
    for containers in [&mut status.init_container_statuses, &mut status.container_statuses] {
        *containers = kept(containers.take(), unless_healthy);
    }
}

/// A container that runs, and has never ended, tells nothing.
fn unless_healthy(status: ContainerStatus) -> Option<ContainerStatus> {
    let ContainerStatus { name, state, last_state, container_id, .. } = status;
    let runs = state.as_ref().is_some_and(|state| state.running.is_some());
    let has_ended = last_state.as_ref().is_some_and(|state| state.terminated.is_some());
    (!runs || has_ended).then(|| ContainerStatus { name, state, last_state, container_id, ..Default::default() })
}

fn kept<T>(items: Option<Vec<T>>, keep: impl Fn(T) -> Option<T>) -> Option<Vec<T>> {
    let mut items = Vec::from_iter(items?.into_iter().filter_map(keep));
    items.shrink_to_fit();
    Some(items).filter(|items| !items.is_empty())
}

pub(crate) fn node(node: &mut Node) {
    node.metadata.managed_fields = None;
    node.status.iter_mut().for_each(|status| status.images = None);
}

/// The Pod templates of the latest servers, newest first. All servers of a set have the same, and need only one copy.
#[derive(Default)]
pub(crate) struct Templates(VecDeque<PodTemplate>);

impl Templates {
    pub(crate) fn trim(&mut self, server: &mut GameServer) {
        server.metadata.managed_fields = None;
        server.spec.ports.shrink_to_fit();
        if let Some(status) = &mut server.status {
            status.ports.shrink_to_fit();
            status.addresses.shrink_to_fit();
        }
        let template = &mut server.spec.template;
        if let Some(known) = self.0.iter().position(|known| known == template).and_then(|place| self.0.remove(place)) {
            *template = known;
        }
        self.0.push_front(template.clone());
        self.0.truncate(MAX_TEMPLATES);
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::{fixtures::server, server::final_exit};

    #[test]
    fn a_pod_keeps_what_tells_of_an_exit_only_once_there_may_be_one() {
        let trimmed = |state| {
            let mut trimmed: GamePod = serde_json::from_value(json!({
                "metadata": {"annotations": {keys::CONTAINER: "game"}},
                "spec": {"restartPolicy": "Never", "containers": [{"name": "game"}]},
                "status": {"containerStatuses": [{"name": "game", "state": state}]},
            }))
            .unwrap();
            pod(&mut trimmed);
            trimmed
        };

        assert_eq!(trimmed(json!({"running": {}})).metadata.annotations, None);
        assert_eq!(final_exit(&trimmed(json!({"terminated": {"exitCode": 3}}))).map(|exit| exit.exit_code), Some(3));
    }

    #[test]
    fn servers_share_a_template_only_if_it_is_the_same() {
        let of_image = |image| server(json!({"spec": {"template": {"spec": {"containers": [{"image": image}]}}}}));
        let (mut servers, mut templates) = (["a", "b", "a"].map(of_image), Templates::default());

        servers.iter_mut().for_each(|server| templates.trim(server));

        assert_eq!(servers, ["a", "b", "a"].map(of_image));
        assert!(std::ptr::eq(servers[0].spec.template.as_json(), servers[2].spec.template.as_json()));
    }
}
