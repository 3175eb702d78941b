use super::*;
use crate::fixtures::{merged, server_spec};

/// Admits `object` as the API server would, and gives what is stored or each cause as `field reason`.
fn admit<K: Admitted>(object: Value, stored: Option<&Value>) -> Result<Value, Vec<String>> {
    let object = mutate::<K>(&object, stored).unwrap_or(object);
    let causes = |status: Box<Status>| {
        assert_eq!(status.code, 422);
        let causes = status.details.unwrap().causes.into_iter();
        causes.map(|cause| format!("{} {}", cause.field, cause.reason.trim_start_matches("FieldValue"))).collect()
    };
    validate::<K>(&object, stored).map(|_| object).map_err(causes)
}

fn server(spec: Value) -> Value {
    merged(json!({"metadata": {"name": "gs"}, "spec": server_spec("game:1")}), json!({"spec": spec}))
}

fn fleet(spec: Value) -> Value {
    merged(
        json!({"metadata": {"name": "fleet"}, "spec": {"template": {"spec": server_spec("game:1")}}}),
        json!({"spec": spec}),
    )
}

fn autoscaler(policy: Value) -> Result<Value, Vec<String>> {
    admit::<FleetAutoscaler>(
        json!({"metadata": {"name": "fas"}, "spec": {"fleetName": "fleet", "policy": policy}}),
        None,
    )
}

#[test]
fn only_a_sets_server_may_come_with_its_ports_assigned() {
    let ports = json!([{"containerPort": 1, "hostPort": 7000}, {"portPolicy": "Passthrough", "containerPort": 7001, "hostPort": 7001}]);
    let owned_by = |kind| {
        let owner = json!({"apiVersion": "agones.dev/v1", "kind": kind, "name": "a", "uid": "a", "controller": true});
        let made = json!({"metadata": {"ownerReferences": [owner]}, "status": {"state": "Creating"}});
        admit::<GameServer>(merged(server(json!({"ports": ports})), made), None).is_ok()
    };
    assert_eq!([owned_by("GameServerSet"), owned_by("Job")], [true, false]);
}

#[test]
fn a_new_server_gets_its_defaults_finalizer_and_first_status() {
    let spec = json!({"ports": [{"containerPort": 7654}], "container": "wrong", "counters": {"rooms": {"count": 2}}});
    let stored = admit::<GameServer>(server(spec), None).unwrap();

    assert_eq!(stored["metadata"]["finalizers"], json!(["agones.dev/controller"]));
    let port = json!({"portPolicy": "Dynamic", "range": "default", "protocol": "UDP", "container": "game", "containerPort": 7654});
    assert_eq!(stored["spec"]["ports"][0], port);
    assert_eq!(stored["spec"]["health"], json!({"periodSeconds": 5, "initialDelaySeconds": 5, "failureThreshold": 3}));
    assert_eq!(stored["spec"]["sdkServer"], json!({"logLevel": "Info", "grpcPort": 9357, "httpPort": 9358}));
    let status = json!({
        "state": "PortAllocation", "address": "", "addresses": [], "nodeName": "", "ports": [], "reservedUntil": null,
        "players": {"count": 0, "capacity": 0, "ids": null},
        "counters": {"rooms": {"count": 2, "capacity": 1000}},
        "eviction": {"safe": "Never"},
    });
    assert_eq!(stored["status"], status);
}

#[test]
fn a_go_clients_zero_values_count_as_unset() {
    let mut object = server(json!({"scheduling": "", "ports": null, "health": {}}));
    object["status"] = json!({"state": "", "ports": null, "address": ""});
    let stored = admit::<GameServer>(object, None).unwrap();
    assert_eq!((&stored["status"]["state"], &stored["spec"]["scheduling"]), (&json!("Creating"), &json!("Packed")));
}

#[test]
fn every_broken_rule_of_a_server_is_named_in_agones_order() {
    let resources = json!({"requests": {"cpu": "30m", "memory": "lots"}, "limits": {"cpu": "-50m"}});
    let mut object = server(json!({
        "ports": [{"hostPort": 7000}, {"portPolicy": "Passthrough", "containerPort": 1}],
        "template": {
            "metadata": {"labels": {"bad key": "x"}},
            "spec": {"containers": [{"name": "a", "resources": resources}, {"name": "b"}]},
        },
    }));
    object["metadata"]["name"] = "n".repeat(64).into();
    let expected = [
        "metadata.name TooLong",
        "spec.container Required",
        "spec.container Invalid",
        "spec.ports[0].containerPort Required",
        "spec.ports[0].hostPort Forbidden",
        "spec.ports[1].containerPort Required",
        "spec.template.spec.containers[0].resources.limits[cpu] Invalid",
        "spec.template.spec.containers[0].resources.requests Invalid",
        "spec.template.spec.containers[0].resources.requests[memory] Invalid",
        "spec.template.metadata.labels Invalid",
    ];
    assert_eq!(admit::<GameServer>(object, None).unwrap_err(), expected);
}

#[test]
fn a_field_of_the_wrong_type_hides_no_other_fault_and_causes_no_false_one() {
    let ports = json!([{"portPolicy": "static", "containerPort": 1, "hostPort": 1}, {"name": "no-number"}]);
    let causes =
        admit::<GameServer>(server(json!({"ports": ports, "health": {"periodSeconds": "5"}})), None).unwrap_err();
    let expected = [
        "spec.health.periodSeconds Invalid",
        "spec.ports[0].portPolicy NotSupported",
        "spec.ports[1].containerPort Required",
    ];
    assert_eq!(causes, expected);
    assert_eq!(admit::<Fleet>(json!({"metadata": {}, "spec": {}}), None).unwrap_err(), ["spec.template Required"]);
}

#[test]
fn a_dev_address_needs_an_ip_and_static_ports() {
    let mut object = server(json!({"ports": [{"containerPort": 1}]}));
    object["metadata"]["annotations"] = json!({"agones.dev/dev-address": "my-laptop"});
    let expected = [
        "metadata.annotations.agones.dev/dev-address Invalid",
        "spec.ports[0].hostPort Required",
        "spec.ports[0].portPolicy Required",
    ];
    assert_eq!(admit::<GameServer>(object, None).unwrap_err(), expected);
}

#[test]
fn a_fleet_is_defaulted_but_its_template_stays_as_written() {
    let written = fleet(json!({"template": {"spec": {"ports": [{"containerPort": 1}]}}}));
    let spec = &admit::<Fleet>(written.clone(), None).unwrap()["spec"];
    assert_eq!(spec["template"], written["spec"]["template"]);
    assert_eq!((&spec["replicas"], &spec["scheduling"]), (&json!(0), &json!("Packed")));
    let steps = json!({"maxSurge": "25%", "maxUnavailable": "25%"});
    assert_eq!(spec["strategy"], json!({"type": "RollingUpdate", "rollingUpdate": steps}));
}

#[test]
fn an_update_without_replicas_keeps_the_count_and_defaults_nothing_else() {
    let stored = admit::<Fleet>(fleet(json!({"replicas": 7})), None).unwrap();
    let updated = admit::<Fleet>(fleet(json!({"strategy": {"type": "Recreate"}})), Some(&stored)).unwrap();
    assert_eq!((&updated["spec"]["replicas"], &updated["spec"]["scheduling"]), (&json!(7), &Value::Null));
    assert_eq!(admit::<Fleet>(fleet(json!({})), Some(&stored)).unwrap_err(), ["spec.strategy.type NotSupported"]);
}

#[test]
fn rollout_steps_must_be_able_to_move() {
    let causes =
        admit::<Fleet>(fleet(json!({"strategy": {"rollingUpdate": {"maxSurge": 0, "maxUnavailable": "100%"}}})), None);
    let expected =
        ["spec.strategy.rollingUpdate.maxUnavailable Invalid", "spec.strategy.rollingUpdate.maxSurge Invalid"];
    assert_eq!(causes.unwrap_err(), expected);
}

#[test]
fn a_sets_template_cannot_change() {
    let set = |replicas, image| json!({"metadata": {}, "spec": {"replicas": replicas, "template": {"spec": server_spec(image)}}});
    assert!(admit::<GameServerSet>(set(2, "game:1"), Some(&set(1, "game:1"))).is_ok());
    assert_eq!(
        admit::<GameServerSet>(set(1, "game:2"), Some(&set(1, "game:1"))).unwrap_err(),
        ["spec.template Invalid"]
    );
}

#[test]
fn autoscaler_policies_are_checked_by_type() {
    let buffer = json!({"bufferSize": 2, "maxReplicas": 9});
    let schedule = |fields| merged::<Value>(json!({"policy": {"type": "Buffer", "buffer": buffer}}), fields);
    let cases = [
        (json!({"type": "Counter", "buffer": buffer}), vec!["counter Required"]),
        (
            json!({"type": "Buffer", "buffer": {"bufferSize": 5, "minReplicas": 4, "maxReplicas": 3}}),
            vec!["buffer.minReplicas Invalid", "buffer.maxReplicas Invalid", "buffer.minReplicas Invalid"],
        ),
        (
            json!({"type": "List", "list": {"key": "k", "bufferSize": "10%", "maxCapacity": 9}}),
            vec!["list.minCapacity Invalid"],
        ),
        (
            json!({"type": "Webhook", "webhook": {"url": "scale", "caBundle": "$CA"}}),
            vec!["webhook.url Invalid", "webhook.caBundle Invalid"],
        ),
        (json!({"type": "Wasm", "wasm": {"from": {"url": {}}}}), vec!["wasm.from.url Required"]),
        (json!({"type": "Chain", "chain": []}), vec!["chain Required"]),
        (
            json!({"type": "Chain", "chain": [{"type": "Buffer", "buffer": buffer}, {"type": "Chain"}]}),
            vec!["chain[1].id Invalid", "chain[1].type Invalid"],
        ),
        (
            json!({"type": "Schedule", "schedule": schedule(json!({
                "between": {"start": "soon", "end": "2001-01-01T00:00:00Z"},
                "activePeriod": {"timezone": "Mars/Olympus", "startCron": "61 * * * *", "duration": "2 days"},
            }))}),
            vec![
                "schedule.between.start Invalid",
                "schedule.between.end Invalid",
                "schedule.activePeriod.timezone Invalid",
                "schedule.activePeriod.startCron Invalid",
                "schedule.activePeriod.duration Invalid",
            ],
        ),
    ];
    for (policy, expected) in cases {
        let expected: Vec<_> = expected.iter().map(|cause| format!("spec.policy.{cause}")).collect();
        assert_eq!(autoscaler(policy).unwrap_err(), expected);
    }

    for cron in ["0 1 * * 0", "5/15 * ? JAN-MAR mon", "@daily", "@every 1h30m"] {
        let period = json!({"activePeriod": {"timezone": "Asia/Tokyo", "startCron": cron, "duration": "2h45m"}});
        let stored = autoscaler(json!({"type": "Schedule", "schedule": schedule(period)})).unwrap();
        assert_eq!(stored["spec"]["sync"], json!({"type": "FixedInterval", "fixedInterval": {"seconds": 30}}));
    }
}

fn annotated(object: &Value, annotations: Value) -> Value {
    merged(object.clone(), json!({"metadata": {"annotations": annotations}}))
}

#[test]
fn a_bad_option_is_refused_by_name_also_when_only_the_annotation_changes() {
    let stored = admit::<Fleet>(fleet(json!({"template": {"spec": {"counters": {"players": {}}}}})), None).unwrap();
    let refused =
        |annotations| admit::<Fleet>(annotated(&stored, annotations), Some(&stored)).err().unwrap_or_default();
    let invalid = |key| vec![format!("metadata.annotations[{key}] Invalid")];

    for (key, bad) in
        [(keys::PAUSED, "yes"), (keys::UNDO, "0"), (keys::MAX_ALLOCATED_TIME, "0s"), (keys::MAX_ALLOCATED_TIME, "60")]
    {
        assert_eq!(refused(json!({key: bad})), invalid(key));
    }
    assert_eq!(
        refused(json!({keys::MAX_IDLE_TIME: "-5m", keys::IDLE_COUNTER: "players"})),
        invalid(keys::MAX_IDLE_TIME)
    );
    assert_eq!(refused(json!({keys::MAX_IDLE_TIME: "5m", keys::IDLE_COUNTER: "player"})), invalid(keys::IDLE_COUNTER));
    assert_eq!(
        refused(json!({keys::MAX_IDLE_TIME: "5m"})),
        ["metadata.annotations[regatta.dev/idle-counter] Required"]
    );
    let good = json!({keys::PAUSED: "false", keys::UNDO: "previous", keys::MAX_IDLE_TIME: "1h30m", keys::IDLE_COUNTER: "players"});
    assert_eq!(refused(good), [""; 0]);

    let scaler = autoscaler(json!({"type": "Buffer", "buffer": {"bufferSize": 1, "maxReplicas": 1}})).unwrap();
    let slow = annotated(&scaler, json!({keys::SCALE_DOWN_DELAY: "soon"}));
    assert_eq!(admit::<FleetAutoscaler>(slow, Some(&scaler)).unwrap_err(), invalid(keys::SCALE_DOWN_DELAY));
}

#[test]
fn an_unknown_or_misplaced_option_draws_a_warning() {
    let misplaced = fleet(json!({"template": {"metadata": {"annotations": {keys::PAUSED: "true"}}}}));
    let warnings =
        validate::<Fleet>(&annotated(&misplaced, json!({"regatta.dev/pause": "true", "other/key": ""})), None).unwrap();
    assert_eq!(warnings.len(), 2);
    assert!(warnings[0].starts_with(r#"unknown annotation "regatta.dev/pause"; a Fleet can have regatta.dev/paused"#));
    assert!(warnings[1].contains("does nothing where it is"));

    let pod = json!({"spec": {"template": {"metadata": {"annotations": {keys::PAUSED: "true"}}}}});
    let labelled = merged(fleet(json!({"template": pod})), json!({"metadata": {"labels": {keys::PAUSED: "true"}}}));
    assert_eq!(validate::<Fleet>(&labelled, None).unwrap().len(), 2);
}

#[test]
fn a_pods_options_belong_in_its_template_and_must_make_sense_there() {
    let in_pod = |annotations| json!({"template": {"metadata": {"annotations": annotations}}});
    let of_fleet = |annotations| fleet(json!({"template": {"spec": in_pod(annotations)}}));
    let sound = json!({keys::UDP_PROBE: "ff00", keys::LOCAL_IMAGES: "game:1", keys::IGNORED_FIELDS: "game.image, "});
    assert_eq!(validate::<Fleet>(&of_fleet(sound.clone()), None).unwrap(), [""; 0]);
    assert_eq!(validate::<GameServer>(&server(in_pod(sound.clone())), None).unwrap(), [""; 0]);

    for misplaced in [fleet(in_pod(sound.clone())), annotated(&fleet(json!({})), sound)] {
        let warnings = validate::<Fleet>(&misplaced, None).unwrap();
        let home = "it goes in spec.template.spec.template.metadata.annotations";
        assert_eq!(warnings.iter().filter(|warning| warning.ends_with(home)).count(), 3, "{warnings:?}");
    }
    let typos = json!({keys::LOCAL_IMAGES: "game", keys::IGNORED_FIELDS: "volume,gaem.image,game.env.X"});
    assert_eq!(validate::<Fleet>(&of_fleet(typos), None).unwrap().len(), 4);
    assert_eq!(
        admit::<GameServer>(server(in_pod(json!({keys::UDP_PROBE: "ping"}))), None).unwrap_err(),
        ["spec.template.metadata.annotations[regatta.dev/udp-probe] Invalid"]
    );
}

#[test]
fn neither_a_template_nor_an_edit_may_fill_a_server_but_what_is_stored_stays_usable() {
    let log = |kib: usize| json!({"lists": {"log": {"values": ["x".repeat(kib << 10)]}}});
    let small = admit::<GameServer>(server(json!({})), None).unwrap();
    let with_status = |kib| merged::<Value>(small.clone(), json!({"status": log(kib)}));
    assert!(admit::<GameServer>(with_status(1000), Some(&small)).is_ok());
    assert_eq!(admit::<GameServer>(with_status(1100), Some(&small)).unwrap_err(), ["metadata Forbidden"]);
    assert!(admit::<GameServer>(with_status(2000), Some(&with_status(2001))).is_ok());
    assert_eq!(admit::<GameServer>(server(log(400)), None).unwrap_err(), ["spec Forbidden"]);

    let large = |replicas| fleet(json!({"replicas": replicas, "template": {"spec": log(400)}}));
    assert_eq!(admit::<Fleet>(large(1), None).unwrap_err(), ["spec.template Forbidden"]);
    let stored = mutate::<Fleet>(&large(1), None).unwrap();
    assert!(admit::<Fleet>(merged(stored.clone(), json!({"spec": {"replicas": 2}})), Some(&stored)).is_ok());
    let owner = json!({"apiVersion": "agones.dev/v1", "kind": "GameServerSet", "name": "a", "uid": "a"});
    assert!(
        admit::<GameServer>(merged(server(log(400)), json!({"metadata": {"ownerReferences": [owner]}})), None).is_ok()
    );
}
