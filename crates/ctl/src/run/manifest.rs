//! The Fleet that stands for a command line.

use regatta_api::keys;
use serde_json::{Value, json};

use crate::kinds::FLEET;

const BUILD_VARIABLE: &str = "REGATTA_BUILD";
const MANAGED_BY: (&str, &str) = ("app.kubernetes.io/managed-by", "regatta-run");
const MAX_NAME_LENGTH: usize = 40;

pub(super) struct Game {
    pub(super) name: String,
    pub(super) namespace: Option<String>,
    pub(super) replicas: i64,
    pub(super) source: Source,
    pub(super) env: Vec<(String, String)>,
    pub(super) port: u16,
    pub(super) protocol: &'static str,
    pub(super) has_sdk: bool,
    pub(super) udp_probe: Option<String>,
}

pub(super) enum Source {
    Local { command: Vec<String>, checksum: String, folder: String },
    Image { image: String, command: Vec<String>, checksum: Option<String> },
}

impl Source {
    pub(super) fn is_on_this_machine(&self) -> bool {
        matches!(self, Self::Local { .. } | Self::Image { checksum: Some(_), .. })
    }
}

impl Game {
    pub(super) fn fleet(&self) -> Value {
        let (mut container, checksum, port) = match &self.source {
            Source::Local { command, checksum, folder } => {
                (json!({"image": keys::LOCAL_IMAGE, "command": command, "workingDir": folder}), Some(checksum), None)
            }
            Source::Image { image, command, checksum } => {
                let command = Some(command).filter(|command| !command.is_empty());
                (json!({"image": image, "command": command}), checksum.as_ref(), Some(self.port))
            }
        };
        regatta_manifest::drop_nulls(&mut container);
        let build = checksum.map(|checksum| (BUILD_VARIABLE, checksum.clone()));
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
        let spec = json!({"replicas": self.replicas, "template": template});
        json!({"apiVersion": FLEET.api_version, "kind": FLEET.name, "metadata": metadata, "spec": spec})
    }

    /// Marked, so that the next `run` may replace it.
    pub(super) fn managed_fleet(&self, before: Option<&Value>) -> Value {
        let mut fleet = self.fleet();
        fleet["metadata"]["labels"] = json!({MANAGED_BY.0: MANAGED_BY.1});
        // After an undo the annotation belongs to the orchestrator, so leaving it out would not remove it.
        let option =
            before.map(|before| &before["spec"]["template"]["metadata"]["annotations"][keys::READY_WHEN_BOUND]);
        if self.has_sdk && option.is_some_and(Value::is_string) {
            fleet["spec"]["template"]["metadata"] = json!({"annotations": {keys::READY_WHEN_BOUND: "false"}});
        }
        fleet
    }

    /// After an undo, an apply does not remove the probe either, and no value turns it off.
    pub(super) fn probe_removal(&self, before: &Value) -> Option<Value> {
        let probe = &before["spec"]["template"]["spec"]["template"]["metadata"]["annotations"][keys::UDP_PROBE];
        let pod = json!({"metadata": {"annotations": {keys::UDP_PROBE: null}}});
        (self.udp_probe.is_none() && probe.is_string())
            .then(|| json!({"spec": {"template": {"spec": {"template": pod}}}}))
    }
}

pub(super) fn is_managed(fleet: &Value) -> bool {
    fleet["metadata"]["labels"][MANAGED_BY.0] == MANAGED_BY.1
}

/// A valid name that resembles `stem`.
pub(super) fn fleet_name(stem: &str) -> String {
    let words = stem.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty());
    let mut name = words.collect::<Vec<_>>().join("-").to_ascii_lowercase();
    name.truncate(MAX_NAME_LENGTH);
    Some(name.trim_end_matches('-')).filter(|name| !name.is_empty()).unwrap_or("game").into()
}

/// Whether two Fleets run the same files, which have changed in between.
pub(super) fn is_rebuilt_in_place(before: &Value, after: &Value) -> bool {
    let [before, after] =
        [before, after].map(|fleet| &fleet["spec"]["template"]["spec"]["template"]["spec"]["containers"][0]);
    let [old_build, new_build] = [before, after].map(|game| &game["env"][0]);
    let is_same_place = ["image", "command", "workingDir"].iter().all(|field| before[field] == after[field]);
    is_same_place && old_build["name"] == BUILD_VARIABLE && old_build != new_build
}

#[cfg(test)]
mod tests {
    use regatta_api::Fleet;

    use super::*;

    fn local(program: &str, checksum: &str) -> Value {
        let source = Source::Local { command: vec![program.into()], checksum: checksum.into(), folder: "/".into() };
        let (name, env) = ("arena".into(), vec![("MAP".into(), "reef".into())]);
        Game {
            name,
            namespace: None,
            replicas: 2,
            source,
            env,
            port: 7654,
            protocol: "UDP",
            has_sdk: false,
            udp_probe: Some("ff".into()),
        }
        .fleet()
    }

    #[test]
    fn the_manifest_is_a_valid_fleet() {
        let mut fleet: Fleet = serde_json::from_value(local("/game", "1")).unwrap();
        fleet.apply_defaults();
        assert_eq!(fleet.validate(), []);
    }

    #[test]
    fn any_file_gives_a_valid_name() {
        let long = format!("{}-b", "a".repeat(39));
        assert_eq!(["My_Game 2", "港", &long].map(fleet_name), ["my-game-2", "game", &long[..39]]);
    }

    #[test]
    fn only_new_content_at_the_old_path_is_a_rebuild_in_place() {
        let after = [("/v1", "2"), ("/v2", "2"), ("/v1", "1")].map(|(program, checksum)| local(program, checksum));
        assert_eq!(after.map(|after| is_rebuilt_in_place(&local("/v1", "1"), &after)), [true, false, false]);
    }
}
