use std::{fs, os::unix::fs::PermissionsExt, path::Path};

use futures::join;
use k8s_openapi::api::core::v1::{ConfigMap, PersistentVolumeClaim, Pod, Secret};
use regatta_api::GameServer;
use serde_json::{Value, json};

use super::Machine;

pub(super) async fn all(machine: &Machine) {
    join!(
        files_appear_where_they_are_mounted_and_only_for_the_game(machine),
        containers_share_an_empty_dir(machine),
        a_claim_and_a_host_path_outlast_their_server(machine),
        no_volume_leads_into_the_data_folder(machine),
    );
}

fn mount(name: &str, path: &str) -> Value {
    json!({"name": name, "mountPath": path})
}

async fn files_appear_where_they_are_mounted_and_only_for_the_game(machine: &Machine) {
    let map =
        json!({"metadata": {"name": "rules"}, "data": {"server.cfg": "sv_map dm1\n"}, "binaryData": {"map": "/wo="}});
    machine.world.post::<ConfigMap>("", map).await.unwrap();
    let secret = json!({"metadata": {"name": "keys"}, "stringData": {"api": "s3cret\n"}});
    machine.world.post::<Secret>("", secret).await.unwrap();
    let items = json!([
        {"path": "name", "fieldRef": {"fieldPath": "metadata.name"}},
        {"path": "limits/memory", "resourceFieldRef": {"containerName": "game", "resource": "limits.memory", "divisor": "1Mi"}},
    ]);
    let volumes = json!([
        {"name": "rules", "configMap": {"name": "rules"}},
        {"name": "keys", "secret": {"secretName": "keys", "defaultMode": 0o400}},
        {"name": "pod", "downwardAPI": {"items": items}},
    ]);
    let one_file = json!({"name": "rules", "mountPath": "/etc/regatta-test.cfg", "subPath": "server.cfg"});
    let mounts = [
        mount("rules", "/regatta-test/rules"),
        mount("keys", "/usr/regatta-test"),
        mount("pod", "/regatta-test/rules/pod"),
        one_file,
    ];
    let text = "cd /regatta-test; cat rules/server.cfg /etc/regatta-test.cfg /usr/regatta-test/api; wc -c < rules/map
        stat -c %a /usr/regatta-test/api; cat rules/pod/name; echo; cat rules/pod/limits/memory; echo
        touch rules/new 2>/dev/null || echo read-only; test -s /etc/passwd && echo the rest is there";
    let container = json!({"volumeMounts": mounts, "resources": {"limits": {"memory": "64Mi"}}});

    let printed = machine.run("configured", text, container, json!({"volumes": volumes})).await;

    let expected =
        ["sv_map dm1", "sv_map dm1", "s3cret", "2", "400", "configured", "64", "read-only", "the rest is there"];
    assert_eq!(printed, expected);
    for path in ["/regatta-test", "/usr/regatta-test", "/etc/regatta-test.cfg"] {
        assert!(!Path::new(path).exists(), "{path}");
    }
}

async fn containers_share_an_empty_dir(machine: &Machine) {
    let mounts = json!([mount("disk", "/regatta-test/disk"), mount("memory", "/regatta-test/memory")]);
    let write = "cd /regatta-test; echo on disk > disk/note; echo in memory > memory/note";
    let pod = json!({
        "volumes": [{"name": "disk", "emptyDir": {}}, {"name": "memory", "emptyDir": {"medium": "Memory", "sizeLimit": "1Mi"}}],
        "initContainers": [{"name": "prepare", "image": machine.image, "command": ["sh", "-c", write], "volumeMounts": mounts}],
    });
    let text =
        "cd /regatta-test; cat disk/note memory/note; head -c 2000000 /dev/zero 2>/dev/null > memory/more || echo full";

    assert_eq!(
        machine.run("sharing", text, json!({"volumeMounts": mounts}), pod).await,
        ["on disk", "in memory", "full"]
    );
}

async fn a_claim_and_a_host_path_outlast_their_server(machine: &Machine) {
    let spec = json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}});
    machine.world.create::<PersistentVolumeClaim>("worlds", spec).await;
    let logs = machine.daemon.path("logs");
    fs::create_dir(&logs).unwrap();
    fs::set_permissions(&logs, PermissionsExt::from_mode(0o777)).unwrap();
    let volumes = json!([
        {"name": "worlds", "persistentVolumeClaim": {"claimName": "worlds"}},
        {"name": "logs", "hostPath": {"path": logs, "type": "Directory"}},
    ]);
    let world = json!({"name": "worlds", "mountPath": "/regatta-test/world", "subPathExpr": "$(WORLD)"});
    let play = async |name: &str, world_name: &str| {
        let env = json!([{"name": "WORLD", "value": world_name}]);
        let container = json!({"env": env, "volumeMounts": [world, mount("logs", "/regatta-test/logs")]});
        let text = "cd /regatta-test; echo $HOSTNAME | tee -a logs/all >> world/visitors; cat world/visitors";
        let printed = machine.run(name, text, container, json!({"volumes": volumes})).await;
        machine.world.api::<GameServer>().delete(name, &Default::default()).await.unwrap();
        machine.world.gone::<Pod>(name).await;
        printed
    };

    assert_eq!(play("first", "north").await, ["first"]);
    assert_eq!(play("second", "south").await, ["second"]);
    assert_eq!(play("third", "north").await, ["first", "third"]);
    assert_eq!(fs::read_to_string(logs.join("all")).unwrap(), "first\nsecond\nthird\n");
}

async fn no_volume_leads_into_the_data_folder(machine: &Machine) {
    let link = machine.daemon.path("link");
    std::os::unix::fs::symlink(machine.daemon.path("data/api"), &link).unwrap();
    let pod = json!({"volumes": [{"name": "keys", "hostPath": {"path": link}}]});
    let spec = machine.spec("", json!({"volumeMounts": [mount("keys", "/regatta-test")]}), pod);
    machine.world.create::<GameServer>("linked", spec).await;

    let cause = machine.world.event::<GameServer>("linked", "Unhealthy").await;

    assert!(cause.ends_with("is in the data folder, which games cannot see"), "{cause}");
}

mod containers {
    use super::*;
    use crate::daemon::Daemon;

    #[tokio::test]
    #[ignore = "needs root"]
    async fn a_game_that_fills_an_empty_dir_past_its_limit_is_evicted() {
        let machine = Machine::with_processes(Daemon::new()).await;
        let volumes = json!([{"name": "cache", "emptyDir": {"sizeLimit": "1Mi"}}]);
        // Its server must end at once, though the game takes its time.
        let pod = json!({"volumes": volumes, "terminationGracePeriodSeconds": 600});
        let container = json!({"volumeMounts": [mount("cache", "/regatta-test")]});
        machine.run("leaky", "trap '' TERM; head -c 2000000 /dev/urandom > /regatta-test/junk", container, pod).await;

        let cause = machine.world.event::<GameServer>("leaky", "Unhealthy").await;

        assert_eq!(cause, "The Pod ended as Evicted. The volume cache is past its sizeLimit of 1048576 bytes.");
    }
}
