use super::*;

/// The two annotations that a server with this container gets. Its TCP port 80 and its UDP port 81 are public.
fn annotations(mut game: Value) -> [String; 2] {
    game["name"] = "game".into();
    let ports = json!([{"containerPort": 80, "protocol": "TCP"}, {"containerPort": 81}]);
    let spec = json!({"ports": ports, "template": {"spec": {"containers": [game]}}});
    let mut server = json!({"apiVersion": "agones.dev/v1", "kind": "GameServer", "spec": spec});
    to_format_2(&mut server);
    let annotations = &server["spec"]["template"]["metadata"]["annotations"];
    [keys::LOCAL_IMAGES, keys::IGNORED_FIELDS].map(|key| text(&annotations[key]).to_owned())
}

#[test]
fn only_the_image_of_a_command_becomes_local() {
    for (image, command, local) in
        [("game:1", json!(["./game"]), "game:1"), ("game:1", json!([]), ""), ("local", json!(["./game"]), "")]
    {
        assert_eq!(annotations(json!({"image": image, "command": command})), [local, ""]);
    }
}

#[test]
fn a_field_that_says_nothing_is_as_good_as_absent() {
    let game = json!({
        "resources": {"limits": {}}, "securityContext": {"capabilities": {"add": []}}, "lifecycle": null,
        "volumeMounts": [{"name": "empty", "mountPath": TOKEN_FOLDER}],
    });
    assert_eq!(annotations(game), ["", ""]);
    assert_eq!(annotations(json!({"securityContext": {"runAsUser": 0}})), ["", "game.securityContext"]);
}

#[test]
fn a_probe_is_listed_only_if_it_did_not_run_and_now_would() {
    let own = json!([{"name": "admin", "containerPort": 90, "hostPort": 9000}, {"containerPort": 91}]);
    let [neither, readiness, both] = ["", "game.readinessProbe", "game.livenessProbe,game.readinessProbe"];
    for (probe, listed) in [
        (json!({"tcpSocket": {"port": 80}}), readiness),
        (json!({"httpGet": {"port": "admin", "httpHeaders": []}}), readiness),
        (json!({"httpGet": {"port": 8080, "path": "gshealthz"}}), readiness),
        (json!({"httpGet": {"port": 80, "httpHeaders": [{"name": "A", "value": "b"}]}}), both),
        (json!({"exec": {"command": ["true"]}}), both),
        (json!({"httpGet": {"port": 8080, "path": "/other"}}), neither),
        (json!({"httpGet": {"port": 80, "scheme": "HTTPS"}}), neither),
        (json!({"tcpSocket": {"port": 80, "host": "localhost"}}), neither),
        (json!({"tcpSocket": {"port": 81}}), neither),
        (json!({"tcpSocket": {"port": 91}}), neither),
        (json!({"grpc": {"port": 80}}), neither),
    ] {
        let [_, ignored] = annotations(json!({"ports": own, "livenessProbe": probe, "readinessProbe": probe}));
        assert_eq!(ignored, listed, "{probe}");
    }
}

#[test]
fn a_pod_keeps_its_other_annotations_and_its_sidecar_does_not_count() {
    let limited = |name| json!({"name": name, "resources": {"limits": {"cpu": 1}}});
    let spec = json!({
        "hostUsers": false, "nodeSelector": {"pool": "games"},
        "volumes": [{"name": "world", "persistentVolumeClaim": {"claimName": "world"}}],
        "initContainers": [limited(keys::SIDECAR_CONTAINER), limited("prepare")],
    });
    let mut pod = json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"annotations": {"a": "b"}}, "spec": spec});
    to_format_2(&mut pod);
    let expected = json!({"a": "b", keys::IGNORED_FIELDS: "hostUsers,prepare.resources,volumes"});
    assert_eq!(pod["metadata"]["annotations"], expected);
}

#[test]
fn what_is_not_a_template_of_regatta_stays_as_it_is() {
    let pod = json!({"spec": {"containers": [{"name": "game", "image": "game:1", "command": ["./game"]}]}});
    let revision = |labels, pod| {
        let data = json!({"spec": {"template": {"spec": {"template": pod}}}});
        json!({"apiVersion": "apps/v1", "kind": "ControllerRevision", "metadata": {"labels": labels}, "data": data})
    };
    let of_fleet = json!({keys::FLEET: "arena"});
    for object in [
        json!({"apiVersion": "example.com/v1", "kind": "Pod", "spec": pod["spec"]}),
        revision(json!({}), pod.clone()),
        revision(of_fleet.clone(), json!(7)),
        revision(of_fleet, json!({"metadata": "odd", "spec": pod["spec"]})),
    ] {
        let mut migrated = object.clone();
        to_format_2(&mut migrated);
        assert_eq!(migrated, object);
    }
}
