//! The Fleet that stands for a command line.

use regatta_api::keys;
use regatta_program::Program;
use serde_json::{Value, json};

use super::build::Build;
use crate::kinds::FLEET;

pub(super) const MANAGED_BY: (&str, &str) = ("app.kubernetes.io/managed-by", "regatta-run");
const MAX_NAME_LENGTH: usize = 40;

pub(super) struct Game {
    pub(super) name: String,
    pub(super) namespace: Option<String>,
    /// `None` leaves the size to an autoscaler.
    pub(super) replicas: Option<i64>,
    pub(super) source: Source,
    /// Of the source's files, once they have been read.
    pub(super) build: Option<Build>,
    pub(super) change_cause: Option<String>,
    pub(super) env: Vec<(String, String)>,
    pub(super) port: u16,
    pub(super) protocol: &'static str,
    pub(super) has_sdk: bool,
    pub(super) udp_probe: Option<String>,
}

pub(super) enum Source {
    Local(Program),
    Image { image: String, command: Vec<String>, archive: Option<Program> },
}

impl Source {
    /// Its files, if they are on this machine.
    pub(super) fn files(&self) -> Option<&Program> {
        match self {
            Self::Local(program) => Some(program),
            Self::Image { archive, .. } => archive.as_ref(),
        }
    }
}

impl Game {
    pub(super) fn fleet(&self) -> Value {
        let (mut container, port) = match &self.source {
            Source::Local(Program { command, working_dir, .. }) => {
                (json!({"image": keys::LOCAL_IMAGE, "command": command, "workingDir": working_dir}), None)
            }
            Source::Image { image, command, .. } => {
                let command = Some(command).filter(|command| !command.is_empty());
                (json!({"image": image, "command": command}), Some(self.port))
            }
        };
        regatta_manifest::drop_nulls(&mut container);
        let build = self.build.as_ref().map(|build| (keys::BUILD_VARIABLE, build.checksum.clone()));
        // For a plain process, Regatta sets it to the public port instead.
        let port = port.map(|port| ("PORT", port.to_string()));
        let given = self.env.iter().map(|(name, value)| (name.as_str(), value.clone()));
        let variables = build.into_iter().chain(port).chain(given);
        container["name"] = "game".into();
        container["env"] = variables.map(|(name, value)| json!({"name": name, "value": value})).collect();

        let port = json!({"name": "default", "containerPort": self.port, "protocol": self.protocol});
        let mut template = json!({"spec": {"ports": [port], "template": {"spec": {"containers": [container]}}}});
        if !self.has_sdk {
            template["metadata"] = json!({"annotations": {keys::READY_WHEN_BOUND: "true"}});
        }
        if let Some(packet) = &self.udp_probe {
            template["spec"]["template"]["metadata"] = json!({"annotations": {keys::UDP_PROBE: packet}});
        }
        let mut metadata = json!({"name": self.name});
        if let Some(namespace) = &self.namespace {
            metadata["namespace"] = namespace.as_str().into();
        }
        if let Some(cause) = &self.change_cause {
            metadata["annotations"] = json!({keys::CHANGE_CAUSE: cause});
        }
        let mut spec = json!({"template": template});
        if let Some(replicas) = self.replicas {
            spec["replicas"] = replicas.into();
        }
        json!({"apiVersion": FLEET.api_version, "kind": FLEET.name, "metadata": metadata, "spec": spec})
    }

    /// Marked, so that the next `run` may replace it, and so that the daemon keeps its program.
    pub(super) fn managed_fleet(&self, before: Option<&Value>) -> Value {
        let mut fleet = self.fleet();
        fleet["metadata"]["labels"] = json!({MANAGED_BY.0: MANAGED_BY.1});
        // After the undo of an earlier release the annotation belongs to the orchestrator, so leaving it out would not remove it.
        let option =
            before.map(|before| &before["spec"]["template"]["metadata"]["annotations"][keys::READY_WHEN_BOUND]);
        if self.has_sdk && option.is_some_and(Value::is_string) {
            fleet["spec"]["template"]["metadata"] = json!({"annotations": {keys::READY_WHEN_BOUND: "false"}});
        }
        if let Some(kept) = self.build.as_ref().and_then(|build| build.kept.as_ref()) {
            let pod = &mut fleet["spec"]["template"]["spec"]["template"];
            pod["metadata"]["annotations"][keys::KEPT_PROGRAM] = json!(kept).to_string().into();
        }
        fleet
    }

    /// After such an undo, an apply does not remove the probe either, and no value turns it off.
    pub(super) fn probe_removal(&self, before: &Value) -> Option<Value> {
        let probe = &before["spec"]["template"]["spec"]["template"]["metadata"]["annotations"][keys::UDP_PROBE];
        let pod = json!({"metadata": {"annotations": {keys::UDP_PROBE: null}}});
        (self.udp_probe.is_none() && probe.is_string())
            .then(|| json!({"spec": {"template": {"spec": {"template": pod}}}}))
    }
}

pub(super) fn is_managed(object: &Value) -> bool {
    object["metadata"]["labels"][MANAGED_BY.0] == MANAGED_BY.1
}

/// A valid name that resembles `stem`.
pub(super) fn fleet_name(stem: &str) -> String {
    let words = stem.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty());
    let mut name = words.collect::<Vec<_>>().join("-").to_ascii_lowercase();
    name.truncate(MAX_NAME_LENGTH);
    Some(name.trim_end_matches('-')).filter(|name| !name.is_empty()).unwrap_or("game").into()
}

#[cfg(test)]
mod tests {
    use regatta_api::Fleet;

    use super::*;

    fn local() -> Game {
        let source =
            Source::Local(Program { command: vec!["/game".into()], working_dir: "/".into(), ..Program::default() });
        let (name, env) = ("arena".into(), vec![("MAP".into(), "reef".into())]);
        Game {
            name,
            namespace: None,
            replicas: Some(2),
            source,
            build: Some(Build { checksum: "1".into(), kept: None, summary: String::new() }),
            change_cause: None,
            env,
            port: 7654,
            protocol: "UDP",
            has_sdk: false,
            udp_probe: Some("ff".into()),
        }
    }

    #[test]
    fn the_manifest_is_a_valid_fleet() {
        let mut fleet: Fleet = serde_json::from_value(local().fleet()).unwrap();
        fleet.apply_defaults();
        assert_eq!(fleet.validate(), []);
    }

    #[test]
    fn any_file_gives_a_valid_name() {
        let long = format!("{}-b", "a".repeat(39));
        assert_eq!(["My_Game 2", "港", &long].map(fleet_name), ["my-game-2", "game", &long[..39]]);
    }
}
