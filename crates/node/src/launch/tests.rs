use serde_json::{Value, json};

use super::*;

fn pod(mut game: Value) -> Pod {
    game["name"] = "game".into();
    let ports = json!([{"name": "game-tcp", "port": 7001}, {"name": "voice.chat", "port": 7002}, {"name": "game-udp", "port": 7001}]);
    serde_json::from_value(json!({
        "metadata": {"name": "gs", "uid": "u", "labels": {"map": "dust"}, "annotations": {keys::PUBLIC_PORTS: ports.to_string()}},
        "spec": {"initContainers": [{"name": keys::SIDECAR_CONTAINER, "restartPolicy": "Always"}], "containers": [game]},
    }))
    .unwrap()
}

fn process(game: Value) -> Result<Process, Blocked> {
    let images = [("mapped:1".into(), vec!["node".into(), "game.js".into()])].into();
    let host = Host { address: [192, 0, 2, 1].into(), images, variables: Vec::new() };
    let sources = [
        (Source::Secret("keys".into()), [("api".into(), "s3cret".into())].into()),
        (Source::Secret("binary".into()), [("seed".into(), vec![0xff])].into()),
    ]
    .into();
    processes(&pod(game), &host, &sources).map(|mut processes| processes.remove(0))
}

fn variables(mut game: Value) -> Result<Value, String> {
    game["command"] = json!(["game"]);
    let variables = process(game).map_err(|blocked| blocked.message)?.variables;
    Ok(variables.into_iter().map(|variable| (variable.name, variable.value)).collect())
}

#[test]
fn a_mapped_image_wins_over_the_command_and_both_get_the_args() {
    let command = |image| process(json!({"image": image, "command": ["own"], "args": ["-v"]})).unwrap().command;
    assert_eq!(command("mapped:1"), ["node", "game.js", "-v"]);
    assert_eq!(command("mapped:2"), ["own", "-v"]);
}

#[test]
fn with_neither_the_flag_is_named() {
    let blocked = process(json!({"image": "other:1", "args": ["-v"]})).unwrap_err();
    assert!(blocked.message.contains("--image 'other:1=COMMAND'"), "{}", blocked.message);
}

#[test]
fn the_public_ports_replace_what_the_manifest_says() {
    let expected = json!({
        "HOSTNAME": "gs", "REGATTA_POD_UID": "u", "PORT": "7001", "REGATTA_PORT_VOICE_CHAT": "7002",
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
    let port = |probe| {
        let ports = json!([{"containerPort": 80, "hostPort": 7001}]);
        process(json!({"command": ["game"], "ports": ports, "livenessProbe": probe}))
            .unwrap()
            .liveness
            .map(|probe| probe.port)
    };
    assert_eq!(port(json!({"httpGet": {"path": "/gshealthz", "port": 8080}})), Some(None));
    assert_eq!(port(json!({"tcpSocket": {"port": 80}})), Some(Some(7001)));
    assert_eq!(port(json!({"httpGet": {"path": "/live", "port": 8080}})), None);
}

#[test]
fn whatever_a_process_cannot_honour_is_named() {
    let plain = pod(
        json!({"image": "game:1", "resources": {}, "livenessProbe": {"httpGet": {"path": "/gshealthz", "port": 8080}}}),
    );
    assert_eq!(ignored_fields(&plain.spec.unwrap()), [""; 0]);

    let mut demanding = pod(json!({
        "resources": {"limits": {"cpu": "1"}},
        "livenessProbe": {"exec": {"command": ["true"]}},
        "volumeMounts": [{"name": "world", "mountPath": "/data"}],
        "env": [{"name": "CORES", "valueFrom": {"resourceFieldRef": {"resource": "limits.cpu"}}}],
    }))
    .spec
    .unwrap();
    demanding.node_selector = Some([("gpu".into(), "yes".into())].into());
    let of_game =
        ["livenessProbe", "resources", "volumeMounts", "env CORES"].map(|field| format!("{field} of container game"));
    assert_eq!(ignored_fields(&demanding), [&["nodeSelector".to_owned()][..], &of_game].concat());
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
