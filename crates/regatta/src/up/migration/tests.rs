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
fn a_liveness_probe_goes_on_only_if_it_ran() {
    let own = json!([{"name": "admin", "containerPort": 90, "hostPort": 9000}, {"containerPort": 91}]);
    for (probe, ran) in [
        (json!({"tcpSocket": {"port": 80}}), true),
        (json!({"httpGet": {"port": "admin", "httpHeaders": []}}), true),
        (json!({"httpGet": {"port": 8080, "path": "gshealthz"}}), true),
        (json!({"httpGet": {"port": 8080, "path": "/other"}}), false),
        (json!({"httpGet": {"port": 80, "scheme": "HTTPS"}}), false),
        (json!({"tcpSocket": {"port": 80, "host": "localhost"}}), false),
        (json!({"tcpSocket": {"port": 81}}), false),
        (json!({"tcpSocket": {"port": 91}}), false),
        (json!({"exec": {"command": ["true"]}}), false),
        (json!({"grpc": {"port": 80}}), false),
    ] {
        let [_, ignored] = annotations(json!({"ports": own, "livenessProbe": probe}));
        assert_eq!(ignored, if ran { "" } else { "game.livenessProbe" }, "{probe}");
    }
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
