use regatta_model::keys;
use serde_json::{Value, json};

use super::*;
use crate::procfs::Protocol;

/// A server's Pod. `game` and `changes` are merged into its container and into the Pod.
fn pod_with(game: Value, changes: Value) -> Pod {
    let ports = json!([{"name": "game-tcp", "port": 7001}, {"name": "voice.chat", "port": 7002}, {"name": "game-udp", "port": 7001}]);
    let mut container = json!({"name": "game", "image": "local", "command": ["game"]});
    merge(&mut container, game);
    let annotations = json!({keys::PUBLIC_PORTS: ports.to_string(), keys::CONTAINER: "game"});
    let mut pod = json!({
        "metadata": {"name": "gs", "namespace": "games", "uid": "u", "labels": {"map": "dust"}, "annotations": annotations},
        "spec": {"initContainers": [{"name": keys::SIDECAR_CONTAINER, "restartPolicy": "Always"}], "containers": [container]},
    });
    merge(&mut pod, changes);
    serde_json::from_value(pod).unwrap()
}

fn merge(base: &mut Value, changes: Value) {
    match changes {
        Value::Object(fields) if base.is_object() => {
            fields.into_iter().for_each(|(name, it)| merge(&mut base[name], it))
        }
        other => *base = other,
    }
}

pub(crate) fn host() -> Host {
    Host {
        machine: Machine { mapped_images: ["mapped:1".into()].into(), ..Machine::ideal() },
        capacity: Limits::default(),
        address: [192, 0, 2, 1].into(),
        own_address: None,
        commands: [("mapped:1".into(), vec!["node".into(), "game.js".into()])].into(),
        variables: Vec::new(),
        data_dir: "/data".into(),
        home: None,
        claims_dir: "/data/claims".into(),
    }
}

fn image() -> Image {
    Image {
        entrypoint: vec!["/start".into(), "$(PORT)".into()],
        cmd: vec!["--default".into()],
        env: vec!["PATH=/game".into(), "MODE=image".into()],
        user: "steam".into(),
        working_dir: "/game".into(),
        stop_signal: "SIGINT".into(),
        passwd: "root:x:0:0::/root:\nsteam:x:1000:1001::/home/steam:".into(),
        group: "steam:x:1001:\naudio:x:29:other,steam".into(),
        ..Image::default()
    }
}

fn launch(pod: &Pod) -> Result<Launch, Blocked> {
    let host = &host();
    let pod = &*without_ignored(pod);
    let spec = pod.spec.as_ref().unwrap();
    let sources = &[
        (Source::Secret("keys".into()), [("api".into(), "s3cret".into())].into()),
        (Source::Secret("binary".into()), [("seed".into(), vec![0xff])].into()),
    ]
    .into();
    let in_images = spec.containers.iter().filter(|container| !host.machine.is_local(pod, container));
    let images = &in_images.map(|container| (container.name.clone(), image())).collect();
    Inputs { pod, spec, host, sources, images, scratch: "/scratch".as_ref() }.launch()
}

fn process(game: Value) -> Result<Process, Blocked> {
    launch(&pod_with(game, json!({}))).map(|mut launch| launch.processes.remove(0))
}

fn variables(game: Value) -> Result<Value, String> {
    let variables = process(game).map_err(|blocked| blocked.message)?.variables;
    Ok(variables.into_iter().map(|variable| (variable.name, variable.value)).collect())
}

#[test]
fn only_a_local_image_makes_a_plain_process_whatever_the_command_is() {
    let is_process = |image| {
        let listed = json!({"metadata": {"annotations": {keys::LOCAL_IMAGES: "first:1, listed:1"}}});
        launch(&pod_with(json!({"image": image}), listed)).unwrap().processes[0].rootfs.is_none()
    };
    assert_eq!(["local", "mapped:1", "listed:1"].map(is_process), [true; 3]);
    assert_eq!(["local:1", "mapped:2", "busybox"].map(is_process), [false; 3]);
}

#[test]
fn the_command_comes_from_the_mapping_or_the_container_or_the_image() {
    let command = |image: &str, command: Value, args: Value| {
        process(json!({"image": image, "command": command, "args": args})).map(|process| process.command.join(" "))
    };
    assert_eq!(command("mapped:1", json!(["own"]), json!(["-v"])).unwrap(), "node game.js -v");
    assert_eq!(command("game:1", json!(["own"]), Value::Null).unwrap(), "own");
    assert_eq!(command("game:1", Value::Null, json!(["-v"])).unwrap(), "/start $$(PORT) -v");
    assert_eq!(command("game:1", Value::Null, Value::Null).unwrap(), "/start $$(PORT) --default");
    assert_eq!(command("local", Value::Null, json!(["-v"])).unwrap_err().reason, "NoCommand");
}

#[test]
fn an_image_gives_the_defaults_and_its_pod_a_network_of_its_own() {
    let env = json!([{"name": "MODE", "value": "ctf"}, {"name": "PORT", "value": "7654"}]);
    let ports = json!([{"containerPort": 7654, "hostPort": 7001, "protocol": "UDP"}, {"containerPort": 9000}]);
    let game = json!({"image": "game:1", "env": env, "ports": ports});
    let Launch { processes, network, .. } = launch(&pod_with(game.clone(), json!({}))).unwrap();

    let variables = variables(game).unwrap();
    assert_eq!(["PATH", "MODE", "PORT"].map(|name| variables[name].clone()), ["/game", "ctf", "7654"]);
    assert_eq!((processes[0].working_dir.as_deref(), processes[0].stop_signal), (Some("/game"), Some(2)));
    let forward = Forward { protocol: Protocol::Udp, address: None, host_port: 7001, container_port: 7654 };
    assert_eq!((network.forwards, network.sdk_grpc_port), (vec![forward], 9357));
}

#[test]
fn the_security_context_wins_over_the_images_user() {
    let user = |context: Value| {
        let user = process(json!({"image": "game:1", "securityContext": context}))?.security.user.unwrap();
        Ok::<_, Blocked>(format!("{}:{} {:?}", user.uid, user.gid, user.groups))
    };
    assert_eq!(user(json!({"runAsNonRoot": true})).unwrap(), "1000:1001 {29, 1001}");
    assert_eq!(user(json!({"runAsUser": 5})).unwrap(), "5:0 {0}");
    assert_eq!(user(json!({"runAsUser": 1000, "runAsGroup": 7})).unwrap(), "1000:7 {7, 29}");
    assert!(user(json!({"runAsUser": 0, "runAsNonRoot": true})).unwrap_err().message.contains("would run as root"));
    assert_eq!(user(json!({"runAsUser": 4_294_967_295_u32})).unwrap_err().reason, "CreateContainerConfigError");

    let only_one = json!({"capabilities": {"drop": ["all"], "add": ["CAP_SYS_NICE"]}});
    assert_eq!(
        process(json!({"securityContext": only_one})).unwrap().security.capabilities,
        ["SYS_NICE".into()].into()
    );
}

#[test]
fn no_name_in_a_volume_leads_out_of_its_folder() {
    let volume = |mut source: Value| {
        source["name"] = "v".into();
        let game = json!({"volumeMounts": [{"name": "v", "mountPath": "/v"}]});
        launch(&pod_with(game, json!({"spec": {"volumes": [source]}}))).map(|mut launch| launch.volumes.remove(0))
    };
    let secret = |path| volume(json!({"secret": {"secretName": "keys", "items": [{"key": "api", "path": path}]}}));
    let claim = |name| volume(json!({"persistentVolumeClaim": {"claimName": name}}));

    assert!(matches!(secret("a/key"), Ok(Volume::Files(files)) if files[0].content.0 == b"s3cret"));
    assert_eq!(claim("world"), Ok(Volume::Claim("/data/claims/games/world".into())));
    for refused in [secret("../key"), secret("/key"), secret(""), claim("../../api"), claim("")] {
        assert_eq!(refused.unwrap_err().reason, "FailedMount");
    }
}

#[test]
fn the_public_ports_replace_what_the_manifest_says() {
    let expected = json!({
        "HOSTNAME": "gs", "REGATTA_POD_UID": "u", "REGATTA_SCRATCH_DIR": "/scratch",
        "PORT": "7001", "REGATTA_PORT_VOICE_CHAT": "7002",
        "REGATTA_PORT_GAME": "7001", "REGATTA_PORT_GAME_TCP": "7001", "REGATTA_PORT_GAME_UDP": "7001",
    });
    let env = json!([{"name": "PORT", "value": "7654"}, {"name": "AGONES_SDK_GRPC_PORT", "value": "9357"}]);
    assert_eq!(variables(json!({"env": env})), Ok(expected));
}

#[test]
fn variables_come_from_fields_and_secrets() {
    let from = |source| variables(json!({"env": [{"name": "V", "valueFrom": source}]})).map(|all| all["V"].clone());
    assert_eq!(from(json!({"fieldRef": {"fieldPath": "metadata.labels['map']"}})), Ok("dust".into()));
    assert_eq!(from(json!({"fieldRef": {"fieldPath": "status.podIP"}})), Ok("192.0.2.1".into()));
    assert_eq!(from(json!({"secretKeyRef": {"name": "keys", "key": "api"}})), Ok("s3cret".into()));
    assert_eq!(
        from(json!({"secretKeyRef": {"name": "keys", "key": "db"}})),
        Err(r#"Secret "keys" has no key "db""#.into())
    );
    assert_eq!(from(json!({"configMapKeyRef": {"name": "none", "key": "k", "optional": true}})), Ok(Value::Null));
    let all = variables(json!({"envFrom": [{"prefix": "KEY_", "secretRef": {"name": "keys"}}]}));
    assert_eq!(all.unwrap()["KEY_api"], "s3cret");
}

#[test]
fn a_secret_that_is_not_text_is_refused_by_name() {
    let one_key = json!({"env": [{"name": "V", "valueFrom": {"secretKeyRef": {"name": "binary", "key": "seed"}}}]});
    for game in [one_key, json!({"envFrom": [{"secretRef": {"name": "binary"}}]})] {
        assert!(variables(game).unwrap_err().starts_with(r#"the key "seed" of Secret "binary" is not UTF-8"#));
    }
}

#[test]
fn a_probe_follows_its_port_to_the_host_and_never_asks_another_programs() {
    let action = |image: &str, probe: Value| {
        let ports = json!([{"containerPort": 80, "hostPort": 7001}]);
        let probes = process(json!({"image": image, "ports": ports, "livenessProbe": probe})).unwrap().probes;
        probes.liveness.map(|probe| probe.action)
    };
    assert_eq!(action("local", json!({"httpGet": {"path": "/gshealthz", "port": 8080}})), Some(Action::SdkHealth));
    assert_eq!(action("local", json!({"tcpSocket": {"port": 80}})), Some(Action::Tcp(7001)));
    assert_eq!(action("local", json!({"tcpSocket": {"port": 22}})), None);
    assert_eq!(action("game:1", json!({"tcpSocket": {"port": 22}})), Some(Action::Tcp(22)));
    assert_eq!(action("game:1", json!({"httpGet": {"path": "/\r\nX: y", "port": 80}})), None);
}

#[test]
fn a_startup_probe_that_does_not_run_still_gives_the_game_its_time() {
    let exec = json!({"exec": {"command": ["true"]}});
    let delay = |startup: &Value, ignored: &str| {
        let game = json!({"startupProbe": startup, "livenessProbe": exec});
        let pod = pod_with(game, json!({"metadata": {"annotations": {keys::IGNORED_FIELDS: ignored}}}));
        launch(&pod).unwrap().processes[0].probes.liveness.as_ref().unwrap().delay.as_secs()
    };
    assert_eq!(
        [delay(&exec, ""), delay(&exec, "game.startupProbe"), delay(&json!({"grpc": {"port": 1}}), "")],
        [0, 30, 30]
    );
}

#[test]
fn a_udp_probe_is_any_pairs_of_digits() {
    let packet = |text: &str| {
        let game = json!({"ports": [{"containerPort": 1, "hostPort": 7001, "protocol": "UDP"}]});
        let pod = pod_with(game, json!({"metadata": {"annotations": {keys::UDP_PROBE: text}}}));
        launch(&pod).ok().map(|mut launch| launch.processes[0].probes.readiness.remove(0).action)
    };
    assert_eq!(packet("FF ff54\n"), Some(Action::Udp { port: 7001, packet: vec![0xff, 0xff, 0x54] }));
    assert_eq!([packet("fff"), packet("ping")], [None, None]);
}

#[test]
fn whatever_cannot_be_honoured_is_named_so_that_it_can_be_ignored() {
    let machine = Machine { uid: 1000, gid: 1000, limits_cpu: false, ..Machine::ideal() };
    let game = json!({
        "resources": {"limits": {"cpu": "1", "memory": "1Gi"}},
        "livenessProbe": {"grpc": {"port": 1}},
        "readinessProbe": {"exec": {"command": ["true"]}},
        "securityContext": {"privileged": true, "allowPrivilegeEscalation": false},
        "volumeMounts": [{"name": "world", "mountPath": "/data"}, {"name": "cache", "mountPath": "/cache"}],
    });
    let volumes = json!([{"name": "world", "nfs": {"server": "a", "path": "/"}}, {"name": "cache"}, {"name": "unused", "csi": {"driver": "b"}}]);
    let spec = json!({"nodeSelector": {"gpu": "yes"}, "securityContext": {"runAsUser": 5}, "volumes": volumes});
    let mut pod = pod_with(game, json!({"spec": spec}));

    let Review { unsupported, ignored } = review(&pod, &machine);
    let fields: Vec<_> = unsupported.iter().map(|entry| entry.split(' ').next().unwrap()).collect();
    assert_eq!(fields, ["game.volumeMounts.world", "game.securityContext.privileged", "securityContext.runAsUser"]);
    assert_eq!(ignored, ["nodeSelector", "game.livenessProbe", "game.resources.limits.cpu"]);

    pod.annotations_mut().insert(keys::IGNORED_FIELDS.into(), format!("{}, game.absent", fields.join(",")));
    let ignored = fields.iter().map(ToString::to_string).chain(ignored).collect();
    assert_eq!(review(&pod, &machine), Review { unsupported: Vec::new(), ignored });
    assert_eq!(launch(&pod).unwrap().processes[0].mounts.len(), 1);
}

#[test]
fn an_image_beside_a_plain_process_gets_no_forwarded_port() {
    let voice = json!({"name": "voice", "image": "voice:1", "ports": [{"containerPort": 1, "hostPort": 7002}]});
    let unsupported =
        review(&pod_with(json!({}), json!({"spec": {"initContainers": [voice]}})), &Machine::ideal()).unsupported;
    assert!(matches!(&unsupported[..], [only] if only.starts_with("voice.ports")), "{unsupported:?}");
}

/// An agent reads the launches of supervisors that were started before an upgrade.
#[test]
fn a_launch_of_the_first_release_is_read() {
    let stored = r#"{"grace": {"secs": 30, "nanos": 0},
        "sdk": {"namespace": "default", "name": "a", "url": {"InFile": "/data/node/api-url"},
            "ca_file": "/data/node/api-ca.crt", "token_file": "/data/node/pods/uid/token"},
        "processes": [{"name": "game", "role": "Main", "restart": "Never", "command": ["game", "$(PORT)"],
            "variables": [{"name": "PORT", "value": "7000", "expands": false}], "working_dir": null,
            "liveness": {"port": null, "http_path": "/gshealthz", "delay": {"secs": 5, "nanos": 0},
                "period": {"secs": 5, "nanos": 0}, "timeout": {"secs": 1, "nanos": 0}, "failure_threshold": 3}}]}"#;

    let launch: Launch = serde_json::from_str(stored).unwrap();

    assert_eq!((launch.grace.as_secs(), launch.processes[0].role), (30, Role::Main));
    assert_eq!(launch.sdk.unwrap().name, "a");
}

/// Supervisors and their launch files outlive an upgrade.
#[test]
fn a_sidecar_keeps_its_stored_role() {
    assert_eq!(json!(Role::Sidecar), "Companion");
}
