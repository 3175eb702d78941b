use std::fs;

use futures::join;
use k8s_openapi::api::core::v1::{PersistentVolumeClaim, Pod, Secret};
use kube::ResourceExt;
use regatta_api::GameServer;
use serde_json::json;
use tokio::process::Command;

use super::Machine;
use crate::{daemon::Daemon, world::merged};

pub(super) async fn all(machine: &Machine) {
    join!(a_game_sees_none_of_regattas_files(machine), another_user_cannot_call_the_sdk(machine));
}

pub(super) async fn a_game_sees_none_of_regattas_files(machine: &Machine) {
    let Machine { daemon, world, .. } = machine;
    let text = r#"echo mine > "$REGATTA_SCRATCH_DIR/save"; cat "$REGATTA_SCRATCH_DIR/save"; echo "$$$$""#;
    let neighbour = machine.run("neighbour", text, json!({}), json!({})).await;
    assert_eq!(neighbour[0], "mine");
    let home = daemon.path("").display().to_string();
    let theirs = format!("{home}data/node/pods/{}", world.get::<Pod>("neighbour").await.uid().unwrap());
    fs::write(daemon.path("beside"), "anyone may read this").unwrap();
    let pid = daemon.pid().as_raw_pid();
    let mut files = vec![
        format!("{home}beside"),
        format!("{home}data/kubeconfig"),
        format!("{home}data/api/token.key"),
        format!("{theirs}/token"),
        format!("{theirs}/scratch/save"),
        format!("/proc/{}/root{theirs}/scratch/save", neighbour[1]),
        format!("/proc/{pid}/root{home}data/kubeconfig"),
        format!("/proc/{pid}/environ"),
        // To open this takes the right to trace.
        format!("/proc/{pid}/mem"),
    ];
    assert!(files[..5].iter().all(|file| fs::exists(file).unwrap()));
    files.extend(["$REGATTA_SCRATCH_DIR/../token".into(), "/proc/$PPID/mem".into()]);
    let text = format!(
        r#"umount -l {home}data 2>/dev/null
        for file in {}; do (exec < "$file") 2>/dev/null && echo "$file"; done"#,
        files.join(" ")
    );
    // A container gets the folder around the data folder, as by a careless manifest.
    let (container, pod) = match machine.has_containers() {
        true => (
            json!({"volumeMounts": [{"name": "home", "mountPath": home}]}),
            json!({"volumes": [{"name": "home", "hostPath": {"path": home}}]}),
        ),
        false => (json!({}), json!({})),
    };

    assert_eq!(machine.run("nosy", &text, container, pod).await, files[..1]);
}

async fn another_user_cannot_call_the_sdk(machine: &Machine) {
    let call = "http://127.0.0.1:$AGONES_SDK_HTTP_PORT/gameserver";
    let client = if machine.has_containers() { "wget -qO-" } else { "curl -s --noproxy '*'" };
    let text = format!("echo $AGONES_SDK_HTTP_PORT; {client} {call} | grep -o guarded | head -n 1");
    // A container's SDK gets a number that nothing else on the machine has.
    let sdk = json!({"sdkServer": {"httpPort": machine.daemon.ports.end()}});
    machine.world.create::<GameServer>("guarded", merged(machine.spec(&text, json!({}), json!({})), sdk)).await;
    let printed = machine.printed("guarded").await;
    assert_eq!(printed[1], "guarded");

    let url = format!("http://127.0.0.1:{}/shutdown", printed[0]);
    let mut curl = Command::new("curl");
    let refused = curl.args(["-s", "--noproxy", "*", "-d", "{}", &url]).uid(61_235).gid(61_235).output().await.unwrap();

    // Refused, closed or reset.
    assert!(matches!(refused.status.code(), Some(7 | 52 | 55 | 56)), "{refused:?}");
    assert!(!machine.world.get::<GameServer>("guarded").await.state().is_final());
}

pub(super) async fn a_security_context_holds(machine: &Machine) {
    let client = if machine.has_containers() { "wget -qO-" } else { "curl -s --noproxy '*'" };
    let text = format!(
        r#"id -u; id -G; grep -E '^(THP_enabled|CapEff|NoNewPrivs)' /proc/self/status; cat /keys/api; touch "$REGATTA_SCRATCH_DIR/x"
        echo saved >> /regatta-test/map/blocks; cat /regatta-test/map/blocks > /dev/stdout
        {client} http://127.0.0.1:$AGONES_SDK_HTTP_PORT/gameserver | grep -o restricted | head -n 1"#
    );
    let secret = json!({"metadata": {"name": "restricted"}, "stringData": {"api": "s3cret\n"}});
    machine.world.post::<Secret>("", secret).await.unwrap();
    machine.world.create::<PersistentVolumeClaim>("imported", json!({})).await;
    let import = json!({"volumeMounts": [{"name": "world", "mountPath": "/regatta-test"}]});
    let claim = json!({"volumes": [{"name": "world", "persistentVolumeClaim": {"claimName": "imported"}}]});
    machine.run("import", "umask 77; cd /regatta-test; mkdir map; echo imported > map/blocks", import, claim).await;
    let context = json!({"allowPrivilegeEscalation": false, "capabilities": {"drop": ["ALL"]}});
    let container = json!({"securityContext": context, "volumeMounts": [{"name": "keys", "mountPath": "/keys"}, {"name": "world", "mountPath": "/regatta-test"}]});
    let pod = json!({
        "securityContext": {"runAsNonRoot": true, "runAsUser": 1000, "runAsGroup": 1001, "fsGroup": 2000},
        "volumes": [{"name": "keys", "secret": {"secretName": "restricted", "defaultMode": 0o400}}, {"name": "world", "persistentVolumeClaim": {"claimName": "imported"}}],
    });
    // Regatta does without huge pages, but a game has what any other program has.
    let own_status = std::fs::read_to_string("/proc/self/status").unwrap();
    let huge_pages = own_status.lines().find(|line| line.starts_with("THP_enabled")).unwrap();
    assert_eq!(
        machine.run("restricted", &text, container, pod).await,
        [
            "1000",
            "1001 2000",
            huge_pages,
            "CapEff:\t0000000000000000",
            "NoNewPrivs:\t1",
            "s3cret",
            "imported",
            "saved",
            "restricted"
        ]
    );

    if machine.has_containers() {
        let text = "touch /x; unshare -U true; id -u";
        let read_only = json!({"securityContext": {"readOnlyRootFilesystem": true}});
        let printed = machine.run("read-only", text, read_only, json!({})).await;
        assert!(printed[0].ends_with("Read-only file system") && printed[1].ends_with("not permitted"), "{printed:?}");
    }
}

#[tokio::test]
async fn a_daemon_that_lives_in_its_data_folder_gives_games_a_home_that_lasts() {
    let mut daemon = Daemon::new();
    fs::create_dir(daemon.path("data")).unwrap();
    let mut command = daemon.command(&[]);
    command.current_dir(daemon.path("data")).env("HOME", daemon.path("data"));
    daemon.spawn(command);
    daemon.printed("Regatta is up").await;
    let machine = Machine { world: daemon.connect().await, daemon, image: "local".into() };

    let text = "echo saved > world; cat ~/world; test -r ../../kubeconfig && cat ../../kubeconfig 2>/dev/null";
    assert_eq!(machine.run("saver", text, json!({}), json!({})).await, ["saved"]);

    assert_eq!(fs::read_to_string(machine.daemon.path("data/node/home/world")).unwrap(), "saved\n");

    let inside = machine.spec("", json!({"workingDir": machine.daemon.path("data")}), json!({}));
    machine.world.create::<GameServer>("inside", inside).await;
    let cause = machine.world.event::<GameServer>("inside", "Unhealthy").await;
    assert!(cause.ends_with("it is in the data folder, which games cannot see"), "{cause}");
}

mod containers {
    use std::process::Command;

    use k8s_openapi::api::core::v1::Node;
    use kube::Api;

    use super::*;

    /// A daemon that can make no mount namespace, started through `wrapper`.
    async fn without_namespaces(wrapper: &[&str]) -> Machine {
        let mut daemon = Daemon::new();
        let inner = daemon.command(&[]);
        let forbid = r#"echo 0 > /proc/sys/user/max_mnt_namespaces; exec "$@""#;
        let mut command = Command::new("unshare");
        command.args(["--map-root-user", "sh", "-ec", forbid, "sh"]).args(wrapper);
        command.arg(inner.get_program()).args(inner.get_args()).current_dir(daemon.path(""));
        command.envs(inner.get_envs().filter_map(|(name, value)| Some((name, value?))));
        daemon.spawn(command);
        daemon.printed("Regatta is up").await;
        Machine { world: daemon.connect().await, daemon, image: "local".into() }
    }

    #[tokio::test]
    #[ignore = "needs root and Landlock"]
    async fn landlock_alone_hides_the_data_folder_and_volumes_are_refused() {
        let machine = without_namespaces(&[]).await;
        a_game_sees_none_of_regattas_files(&machine).await;

        let mounts = json!({"volumeMounts": [{"name": "cache", "mountPath": "/cache"}]});
        let spec = machine.spec("", mounts, json!({"volumes": [{"name": "cache"}]}));
        machine.world.create::<GameServer>("cached", spec).await;
        assert!(machine.world.event::<Pod>("cached", "Unsupported").await.contains("game.volumeMounts.cache"));
    }

    #[tokio::test]
    #[ignore = "needs root and strace"]
    async fn with_neither_a_game_still_runs_and_the_start_and_doctor_say_so() {
        let no_landlock = "strace -Dfqq -o /dev/null --seccomp-bpf -e trace=landlock_create_ruleset \
            -e inject=landlock_create_ruleset:error=ENOSYS";
        let machine = without_namespaces(&Vec::from_iter(no_landlock.split_whitespace())).await;

        assert_eq!(machine.run("exposed", "echo up", json!({}), json!({})).await, ["up"]);

        let warning = "Games are not isolated";
        machine.daemon.printed(warning).await;
        let node = Api::<Node>::all(machine.world.client.clone()).get("local").await.unwrap();
        assert!(json!(node.status).to_string().contains(warning));
        let mut doctor = machine.daemon.program();
        let doctor = doctor.arg("doctor").env("KUBECONFIG", machine.daemon.kubeconfig()).output().unwrap();
        assert!(String::from_utf8_lossy(&doctor.stdout).contains(warning), "{doctor:?}");
    }
}
