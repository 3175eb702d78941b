//! The Pod that runs a server.

use std::collections::BTreeMap;

use k8s_openapi::{
    api::core::v1::{
        Capabilities, Container, ContainerPort, EmptyDirVolumeSource, EnvVar, EnvVarSource, HTTPGetAction,
        ObjectFieldSelector, Pod, PodAffinityTerm, PodSpec, Probe, SeccompProfile, SecurityContext, Volume,
        VolumeMount, WeightedPodAffinityTerm,
    },
    apimachinery::pkg::{apis::meta::v1::LabelSelector, util::intstr::IntOrString},
};
use kube::{ResourceExt, api::ObjectMeta};
use regatta_api::{
    FieldError, GameServer, Scheduling, keys,
    server::{GameServerSpec, PortPolicy, Protocol, SafeToEvict},
};
use regatta_model::{SDK_GRPC_PORT, SDK_HTTP_PORT, SDK_PROBE_PORT};
use serde_json::json;

use super::ports;
use crate::{GamePod, Settings, ownership};

#[derive(Debug, thiserror::Error)]
pub(super) enum BuildError {
    #[error("The Pod template is not valid: {0}")]
    Template(#[from] FieldError),
    #[error("The Pod template has no container named {0:?}")]
    NoContainer(String),
}

pub(crate) fn belongs_to(pod: &GamePod, server: &GameServer) -> bool {
    pod.owner_references().iter().any(|owner| Some(&owner.uid) == server.metadata.uid.as_ref())
}

pub(super) fn node_name(pod: &GamePod) -> Option<&str> {
    pod.spec.as_ref()?.node_name.as_deref()
}

/// The scheduler's message, if it has found no node for the Pod.
pub(super) fn scheduling_refusal(pod: &GamePod) -> Option<&str> {
    let mut conditions = pod.status.as_ref().filter(|_| node_name(pod).is_none())?.conditions.iter().flatten();
    let refusal = conditions.find(|condition| condition.reason.as_deref() == Some("Unschedulable"))?;
    Some(refusal.message.as_deref().unwrap_or_default())
}

pub(super) fn build(server: &GameServer, settings: &Settings) -> Result<Pod, BuildError> {
    let mut spec = server.spec.clone();
    // An update may have dropped what was filled in at creation.
    spec.apply_defaults();
    let game = spec.container.clone().unwrap_or_default();
    let template = spec.template.parse()?;
    let mut metadata = metadata(server, template.metadata.unwrap_or_default(), &game);
    let mut pod = template.spec.unwrap_or_default();

    pod.hostname.get_or_insert_with(|| server.name_any().replace('.', "-"));
    pod.restart_policy.get_or_insert_with(|| "Never".into());
    let passthrough = add_ports(&mut pod, &spec)?;
    if !passthrough.is_empty() {
        let annotations = metadata.annotations.get_or_insert_default();
        annotations.insert(keys::PASSTHROUGH_PORTS.into(), json!(passthrough).to_string());
    }
    let container = container_named(&mut pod, &game)?;
    // The Pod's status then has the end of a crashed game's output.
    container.termination_message_policy.get_or_insert_with(|| "FallbackToLogsOnError".into());
    add_health_probe(container, &spec);
    if pod.service_account_name.as_deref().unwrap_or_default().is_empty() {
        pod.service_account_name = Some(settings.service_account.clone());
        hide_token(&mut pod, &game)?;
    }
    if spec.scheduling == Some(Scheduling::Packed) {
        prefer_busy_nodes(&mut pod);
    }
    add_sidecar(&mut pod, server, &spec, settings);
    Ok(Pod { metadata, spec: Some(pod), status: None })
}

fn metadata(server: &GameServer, template: ObjectMeta, game: &str) -> ObjectMeta {
    let mut labels = template.labels.unwrap_or_default();
    labels.insert(keys::ROLE.into(), keys::ROLE_GAME_SERVER.into());
    labels.insert(keys::GAME_SERVER.into(), server.name_any());
    // A HorizontalPodAutoscaler finds the Pods by the selector of a Fleet's or a set's scale.
    let owners = [keys::FLEET, keys::GAME_SERVER_SET].map(|key| server.labels().get_key_value(key));
    labels.extend(owners.into_iter().flatten().map(|(key, name)| (key.clone(), name.clone())));
    let mut annotations = template.annotations.unwrap_or_default();
    annotations.insert(keys::CONTAINER.into(), game.into());
    annotations.insert(keys::SDK_VERSION.into(), keys::AGONES_VERSION.into());
    annotations.insert(keys::PUBLIC_PORTS.into(), json!(ports::public(&server.spec.ports)).to_string());

    let safe = server.status.as_ref().and_then(|status| status.eviction.as_ref()?.safe).unwrap_or_default();
    labels.entry(keys::SAFE_TO_EVICT.into()).or_insert((safe != SafeToEvict::Never).to_string());
    let for_autoscaler = annotations.entry(keys::AUTOSCALER_SAFE_TO_EVICT.into());
    if for_autoscaler.or_insert((safe == SafeToEvict::Always).to_string()) == "false" {
        annotations.entry(keys::KARPENTER_DO_NOT_DISRUPT.into()).or_insert(true.to_string());
    }

    ObjectMeta {
        name: server.metadata.name.clone(),
        namespace: server.metadata.namespace.clone(),
        labels: Some(labels),
        annotations: Some(annotations),
        finalizers: template.finalizers,
        owner_references: Some(ownership::controlled_by(server)),
        ..Default::default()
    }
}

fn containers(pod: &mut PodSpec) -> impl Iterator<Item = &mut Container> {
    pod.containers.iter_mut().chain(pod.init_containers.iter_mut().flatten())
}

fn container_named<'a>(pod: &'a mut PodSpec, name: &str) -> Result<&'a mut Container, BuildError> {
    containers(pod).find(|container| container.name == name).ok_or_else(|| BuildError::NoContainer(name.into()))
}

/// Returns where each container's Passthrough ports went.
fn add_ports(pod: &mut PodSpec, spec: &GameServerSpec) -> Result<BTreeMap<String, Vec<usize>>, BuildError> {
    let mut passthrough = BTreeMap::<_, Vec<_>>::new();
    for port in ports::split_protocols(&spec.ports) {
        let Some(container_port) = port.container_port else { continue };
        let container = container_named(pod, port.container.as_deref().unwrap_or_default())?;
        let declared = container.ports.get_or_insert_default();
        if port.policy() == PortPolicy::Passthrough {
            passthrough.entry(container.name.clone()).or_default().push(declared.len());
        }
        let protocols: &[&str] = match port.protocol.unwrap_or_default() {
            Protocol::Udp => &["UDP"],
            Protocol::Tcp => &["TCP"],
            Protocol::TcpUdp => &["TCP", "UDP"],
        };
        declared.extend(protocols.iter().map(|protocol| ContainerPort {
            container_port: container_port.into(),
            host_port: port.host_port.filter(|_| port.policy() != PortPolicy::None).map(i32::from),
            protocol: Some(protocol.to_string()),
            ..Default::default()
        }));
    }
    Ok(passthrough)
}

/// The probe's first call starts the sidecar's health timer, so the delay counts from the game's start.
fn add_health_probe(game: &mut Container, spec: &GameServerSpec) {
    if let Some(health) = spec.health.as_ref().filter(|health| health.disabled != Some(true)) {
        game.liveness_probe.get_or_insert(Probe {
            initial_delay_seconds: health.initial_delay_seconds,
            period_seconds: health.period_seconds,
            failure_threshold: health.failure_threshold,
            ..sidecar_probe(keys::GAME_HEALTH_PATH)
        });
    }
}

fn sidecar_probe(path: &str) -> Probe {
    let port = IntOrString::Int(SDK_PROBE_PORT.into());
    let http_get = HTTPGetAction { path: Some(path.into()), port, ..Default::default() };
    Probe { http_get: Some(http_get), ..Default::default() }
}

/// The game faces the internet, so only the sidecar gets the account's token.
fn hide_token(pod: &mut PodSpec, game: &str) -> Result<(), BuildError> {
    const VOLUME: &str = "empty";
    container_named(pod, game)?.volume_mounts.get_or_insert_default().push(VolumeMount {
        name: VOLUME.into(),
        mount_path: "/var/run/secrets/kubernetes.io/serviceaccount".into(),
        read_only: Some(true),
        ..Default::default()
    });
    let volume = Volume { name: VOLUME.into(), empty_dir: Some(EmptyDirVolumeSource::default()), ..Default::default() };
    pod.volumes.get_or_insert_default().push(volume);
    Ok(())
}

/// Selects the nodes that have games of the Pod's namespace.
pub(super) fn beside_games() -> PodAffinityTerm {
    let role = [(keys::ROLE.into(), keys::ROLE_GAME_SERVER.into())];
    let games = LabelSelector { match_labels: Some(role.into()), match_expressions: None };
    PodAffinityTerm { label_selector: Some(games), topology_key: "kubernetes.io/hostname".into(), ..Default::default() }
}

fn prefer_busy_nodes(pod: &mut PodSpec) {
    let affinity = pod.affinity.get_or_insert_default().pod_affinity.get_or_insert_default();
    let preferences = affinity.preferred_during_scheduling_ignored_during_execution.get_or_insert_default();
    preferences.push(WeightedPodAffinityTerm { weight: 100, pod_affinity_term: beside_games() });
}

fn add_sidecar(pod: &mut PodSpec, server: &GameServer, spec: &GameServerSpec, settings: &Settings) {
    let sdk = spec.sdk_server.clone().unwrap_or_default();
    let grpc_port = sdk.grpc_port.unwrap_or(SDK_GRPC_PORT);
    let http_port = sdk.http_port.unwrap_or(SDK_HTTP_PORT);
    let port_variables = [variable(keys::GRPC_PORT_VARIABLE, grpc_port), variable(keys::HTTP_PORT_VARIABLE, http_port)];
    for container in containers(pod) {
        let env = container.env.get_or_insert_default();
        env.retain(|theirs| port_variables.iter().all(|ours| ours.name != theirs.name));
        env.extend(port_variables.clone());
    }

    let field_ref = ObjectFieldSelector { field_path: "metadata.namespace".into(), api_version: None };
    let source = EnvVarSource { field_ref: Some(field_ref), ..Default::default() };
    let namespace = EnvVar { name: "POD_NAMESPACE".into(), value: None, value_from: Some(source) };
    let log_level = variable("LOG_LEVEL", format!("{:?}", sdk.log_level.unwrap_or_default()));
    let sidecar = Container {
        name: keys::SIDECAR_CONTAINER.into(),
        image: Some(settings.sidecar_image.clone()),
        image_pull_policy: Some(if settings.always_pull_sidecar { "Always" } else { "IfNotPresent" }.into()),
        restart_policy: Some("Always".into()),
        args: Some(vec![format!("--grpc-port={grpc_port}"), format!("--http-port={http_port}")]),
        env: Some(vec![variable("GAMESERVER_NAME", server.name_any()), namespace, log_level]),
        resources: Some(settings.sidecar_resources.clone()),
        liveness_probe: Some(Probe {
            initial_delay_seconds: Some(3),
            period_seconds: Some(3),
            ..sidecar_probe(keys::SIDECAR_HEALTH_PATH)
        }),
        security_context: Some(SecurityContext {
            run_as_non_root: Some(true),
            run_as_user: settings.sidecar_user,
            allow_privilege_escalation: Some(false),
            read_only_root_filesystem: Some(true),
            capabilities: Some(Capabilities { drop: Some(vec!["ALL".into()]), add: None }),
            seccomp_profile: Some(SeccompProfile { type_: "RuntimeDefault".into(), localhost_profile: None }),
            ..Default::default()
        }),
        ..Default::default()
    };
    pod.init_containers.get_or_insert_default().insert(0, sidecar);
    crate::platform::require(pod, &settings.sidecar_architectures);
}

fn variable(name: &str, value: impl ToString) -> EnvVar {
    EnvVar { name: name.into(), value: Some(value.to_string()), value_from: None }
}

#[cfg(test)]
mod tests {
    use serde_json::Value;

    use super::*;
    use crate::fixtures::server;

    fn pod_of(spec: Value) -> Value {
        json!(build(&server(json!({"spec": spec})), &Settings::default()).unwrap())
    }

    #[test]
    fn a_plain_server_gets_a_sidecar_a_probe_and_no_token() {
        let pod = pod_of(json!({"health": {"initialDelaySeconds": 30}}));
        let (spec, game) = (&pod["spec"], &pod["spec"]["containers"][0]);

        assert_eq!(pod["metadata"]["ownerReferences"][0]["uid"], "uid-gs");
        assert_eq!(spec["restartPolicy"], "Never");
        assert_eq!(spec["initContainers"][0]["name"], "agones-gameserver-sidecar");
        assert_eq!(spec["initContainers"][0]["restartPolicy"], "Always");
        assert_eq!(spec["serviceAccountName"], "agones-sdk");
        assert_eq!(game["volumeMounts"][0]["mountPath"], "/var/run/secrets/kubernetes.io/serviceaccount");
        let probe = json!({
            "httpGet": {"path": "/gshealthz", "port": 8080},
            "initialDelaySeconds": 30, "periodSeconds": 5, "failureThreshold": 3,
        });
        assert_eq!(game["livenessProbe"], probe);
    }

    #[test]
    fn the_users_choices_win_except_for_the_sdk_ports() {
        let own_probe = json!({"tcpSocket": {"port": 1}});
        let env = json!([{"name": "AGONES_SDK_HTTP_PORT", "value": "1"}]);
        let pod = pod_of(json!({"scheduling": "Distributed", "sdkServer": {"httpPort": 9000}, "template": {
            "metadata": {"labels": {keys::SAFE_TO_EVICT: "true"}},
            "spec": {"serviceAccountName": "mine", "containers": [{"name": "game", "livenessProbe": own_probe, "env": env}]},
        }}));
        let game = &pod["spec"]["containers"][0];

        assert_eq!(game["livenessProbe"], own_probe);
        assert_eq!((&game["volumeMounts"], &pod["spec"]["affinity"]), (&Value::Null, &Value::Null));
        assert_eq!(pod["metadata"]["labels"][keys::SAFE_TO_EVICT], "true");
        let ports = json!([
            {"name": "AGONES_SDK_GRPC_PORT", "value": "9357"},
            {"name": "AGONES_SDK_HTTP_PORT", "value": "9000"},
        ]);
        assert_eq!(game["env"], ports);
    }

    #[test]
    fn the_sidecars_user_and_platform_come_from_the_settings() {
        let settings =
            Settings { sidecar_user: None, sidecar_architectures: vec!["arm64".into()], ..Settings::default() };
        let marks = |pod: Value| {
            let user = &pod["spec"]["initContainers"][0]["securityContext"]["runAsUser"];
            (user.as_i64(), pod["spec"]["affinity"]["nodeAffinity"].to_string().contains("arm64"))
        };
        assert_eq!(marks(pod_of(json!({}))), (Some(1000), false));
        assert_eq!(marks(json!(build(&server(json!({})), &settings).unwrap())), (None, true));
    }

    #[test]
    fn a_static_tcpudp_port_becomes_one_tcp_and_one_udp_port() {
        let port =
            json!({"name": "game", "portPolicy": "Static", "protocol": "TCPUDP", "containerPort": 1, "hostPort": 2});
        let expected = ["TCP", "UDP"].map(|protocol| json!({"containerPort": 1, "hostPort": 2, "protocol": protocol}));
        assert_eq!(pod_of(json!({"ports": [port]}))["spec"]["containers"][0]["ports"], json!(expected));
    }

    #[test]
    fn eviction_settings_become_annotations_and_a_label() {
        for (safe, expected) in
            [("Always", ["true", "true"]), ("OnUpgrade", ["false", "true"]), ("Never", ["false", "false"])]
        {
            let metadata = &pod_of(json!({"eviction": {"safe": safe}}))["metadata"];
            let marks =
                [&metadata["annotations"][keys::AUTOSCALER_SAFE_TO_EVICT], &metadata["labels"][keys::SAFE_TO_EVICT]];
            assert_eq!(marks, expected, "{safe}");
            assert_eq!(metadata["annotations"][keys::KARPENTER_DO_NOT_DISRUPT] == "true", safe != "Always", "{safe}");
        }
    }
}
