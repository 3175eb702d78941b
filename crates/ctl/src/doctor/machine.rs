//! Findings about how a machine runs a Fleet's Pods: images, limits, and what it leaves out.

use k8s_openapi::api::core::v1::{Event, Node, Pod};
use kube::ResourceExt;
use regatta_api::keys;

use super::facts::{Facts, Finding, problem};
use crate::{output::counted, platform::Platform, pods, storage::Storage, summary};

/// What to do about a container that cannot start, by the reason in `message`.
pub(super) fn start_remedies(message: &str, platform: Platform) -> Vec<&'static str> {
    let names = |reasons: &[&str]| reasons.iter().any(|reason| message.contains(reason));
    if names(&["cannot start: Unsupported"]) {
        vec!["Give this machine what the message names, or take those fields out of the template", RUN_WITHOUT]
    } else if names(&["ErrImage", "ImagePullBackOff", "InvalidImageName"]) {
        platform.pick(
            vec!["Check the image's name and tag, and the login: `imagePullSecrets`, or `docker login`", NOT_AN_IMAGE],
            vec!["Check the image's name and tag, and the template's `imagePullSecrets`"],
        )
    } else {
        vec!["Check the image's name, or the command, and any ConfigMap or Secret that it needs"]
    }
}

const RUN_WITHOUT: &str =
    "To keep them for a cluster, list them in the annotation regatta.dev/ignored-fields of the innermost `template`";
const NOT_AN_IMAGE: &str =
    "If the `command` is a program of the machine that `regatta up` runs on, write `image: local`";
pub(super) const RAISE_LIMIT: &str = "Raise the game's resources.limits.memory, or run fewer games if the machine ran out. `regatta get servers` shows their use";

pub(super) fn is_out_of_memory(message: &str) -> bool {
    message.contains("OOMKilled")
}

impl Facts {
    pub(super) fn pull(&self) -> Option<Finding> {
        let what = format!("Servers wait for their image. {}", pods::pull_progress(&self.pods)?);
        Some(problem(what, [format!("Follow it: `regatta rollout status {}`", self.name())]).only_if(false))
    }

    /// A match that was ended leaves its Fleet healthy, so only the events tell. A new build starts afresh.
    pub(super) fn memory_kills(&self) -> Option<Finding> {
        let set = self.sets.iter().find(|set| summary::is_current(set, &self.fleet))?;
        let prefix = format!("{}-", set.name_any());
        let kill = |event: &Event| {
            let server = event.involved_object.name.clone().filter(|name| name.starts_with(&prefix))?;
            event.message.as_deref().is_some_and(is_out_of_memory).then_some(server)
        };
        let killed: Vec<_> = self.endings.iter().filter_map(kill).collect();
        let what = format!(
            "{} of this build ran out of memory lately, such as {}",
            counted(killed.len() as i64, "server"),
            killed.last()?
        );
        Some(problem(what, [RAISE_LIMIT]))
    }

    /// What the template asks for, and its games do not get.
    pub(super) fn omissions(&self) -> Option<Finding> {
        let template = self.fleet.spec.template.spec.template.as_json();
        let option = |key: &str| template.get("metadata")?["annotations"][key].as_str().filter(|list| !list.is_empty());
        let [images, fields] = [keys::LOCAL_IMAGES, keys::IGNORED_FIELDS].map(option);

        let of_images = images.map(|images| format!("The command runs as a plain process, and not in {images}"));
        let of_fields = self.pods.iter().find_map(pods::omissions).map(str::to_owned);
        let of_fields = of_fields.or(fields.map(|fields| format!("On one machine its games run without {fields}")));
        let what = Vec::from_iter(of_images.into_iter().chain(of_fields)).join(". ");
        let advice = [
            images.map(|_| "If the command is a program of this machine, write `image: local`, and apply that".into()),
            images.or(fields).map(|_| {
                format!(
                    "Drop the annotations that an upgrade adds to keep it so: `regatta rollout enforce {}`",
                    self.name()
                )
            }),
        ];
        (!what.is_empty()).then(|| problem(what, advice.into_iter().flatten()).only_if(false))
    }
}

/// For the Pod of a server that has no Fleet to report on it.
pub(super) fn of_lone_pod(pod: &Pod, platform: Platform) -> Option<Finding> {
    let name = pod.name_any();
    let Some((reason, message)) = pods::waits(pod).find(|(reason, _)| *reason != pods::CREATING) else {
        let what = format!("The server {name:?}: {}", pods::omissions(pod)?);
        let advice = "If an upgrade kept it so, delete it and apply it anew";
        return Some(problem(what, [advice]).only_if(false));
    };
    let what = format!("The server {name:?} cannot start: {reason}. {message}");
    let advice = start_remedies(&what, platform);
    Some(problem(what, advice))
}

pub(super) fn failing_storage(storage: &Storage) -> Option<Finding> {
    Some(problem(
        storage.problem()?,
        ["Make room on that disk, or mend it. Matches play on, and Regatta resumes by itself"],
    ))
}

pub(super) fn missing_isolation(node: &Node) -> Option<Finding> {
    let mut conditions = node.status.as_ref()?.conditions.iter().flatten();
    let condition = conditions.find(|it| it.type_ == "regatta.dev/Isolation" && it.status == "False")?;
    Some(
        problem(condition.message.clone()?, ["Until that is mended, run only games that you trust here"])
            .only_if(false),
    )
}
