//! The commands that need no installation, or that find one on this machine.

use std::{fs, os::unix::fs::symlink};

use k8s_openapi::api::core::v1::{ConfigMap, Pod};
use kube::ResourceExt;
use regatta_api::{Fleet, GameServer, GameServerState, keys};
use regatta_apiserver::wait::until;
use rustix::process::Signal;

use crate::{
    daemon::{BINARY, Daemon},
    terminal::{ROOT, Terminal},
    world::assert_answers,
};

/// Makes the daemon's folder the terminal's default one.
fn share_folder(terminal: &Terminal, daemon: &Daemon) {
    fs::create_dir_all(terminal.home().join(".local/share")).unwrap();
    symlink(daemon.path("data"), terminal.home().join(".local/share/regatta")).unwrap();
}

#[tokio::test]
async fn a_local_daemon_comes_before_the_default_kubeconfig_while_it_runs() {
    let ((mut local, _), (other, _)) = tokio::join!(Daemon::started(&[]), Daemon::started(&[]));
    let terminal = Terminal::new();
    terminal.run("get fleets").await.assert(1, &["no `regatta up` runs here", "KUBECONFIG"]);
    share_folder(&terminal, &local);
    terminal.write(".kube/config", fs::read(other.kubeconfig()).unwrap());
    let apply = format!("apply -f {ROOT}/examples/autoscaler.yaml");

    terminal.run(&apply).await.assert(0, &["Using the local `regatta up`", "created"]);
    terminal.run("get fas --context regatta").await.assert(0, &["No fleetautoscalers"]);
    terminal.run("get fas --context nope").await.assert(1, &[r#"no context "nope""#, r#"["regatta"]"#]);

    local.stop(Signal::TERM).await;
    terminal.run(&apply).await.assert(0, &[r#"Using context "regatta""#, "created"]);
    let stopped = format!("get fas --kubeconfig {}", local.kubeconfig().display());
    terminal.run(&stopped).await.assert(1, &["cannot reach", "check that it runs"]);
}

#[tokio::test]
async fn run_rolls_out_a_new_build_and_keeps_the_size() {
    let (daemon, world) = Daemon::started(&[]).await;
    let terminal = Terminal::new();
    share_folder(&terminal, &daemon);
    terminal.write_script("My Game.sh", &format!("echo first $MAP; exec {BINARY} demo-game"));
    terminal.ok("run --replicas 1 -e MAP=reef -- './My Game.sh'").await;
    terminal.run("logs my-game").await.assert(0, &["first reef"]);
    terminal.write("printed.yaml", terminal.ok("run --print --name copy -e MAP=reef -- './My Game.sh'").await);
    terminal.ok("apply -f printed.yaml").await;
    let pod = async |name| world.get::<Fleet>(name).await.spec.template.spec.template.parse().unwrap();
    let (printed, run) = (pod("copy").await, pod("my-game").await);
    assert_eq!((printed.metadata, printed.spec), (None, run.spec));
    terminal.run("run --name copy -- './My Game.sh'").await.assert(1, &["came from a manifest"]);

    terminal.write_script("My Game.sh", &format!("echo second; exec {BINARY} demo-game"));
    terminal.run("run -- './My Game.sh'").await.assert(0, &["configured", "Keeping My Game.sh"]);

    world.settles("my-game", 1, 0).await;
    terminal.run("logs my-game").await.assert(0, &["second"]);
}

#[tokio::test]
async fn run_does_not_adopt_the_games_of_a_daemon_that_had_other_flags() {
    let (mut daemon, world) = Daemon::started(&["--keep-games"]).await;
    let server = world.ready_server("match", world.demo_spec(serde_json::json!({}))).await;
    daemon.stop(Signal::TERM).await;
    let terminal = Terminal::new();
    share_folder(&terminal, &daemon);

    terminal.run(&format!("run -- {BINARY} demo-game")).await.assert(1, &["still run", "with its flags"]);

    assert_answers(&server).await;
}

#[tokio::test]
async fn run_checks_the_game_before_it_starts_anything() {
    let terminal = Terminal::new();
    terminal.write("plain", "");
    terminal.run("run -- ./absent").await.assert(1, &["no file"]);
    terminal.run("run -- ./plain").await.assert(1, &["chmod +x"]);
    terminal.run("run -- plain").await.assert(1, &["write ./plain"]);
    terminal.run("run --image ./plain").await.assert(1, &["write oci-archive:./plain"]);
    terminal.run("run --image oci-archive:absent").await.assert(1, &["no file"]);
    terminal.run("run --no-sdk --udp-probe ping -- sh").await.assert(2, &["hexadecimal"]);
    terminal.run("run --no-sdk --udp-probe ff --protocol tcp -- sh").await.assert(2, &["needs a UDP port"]);
    assert!(!terminal.home().join(".local").exists());
}

#[tokio::test]
async fn run_sends_an_image_to_the_default_kubeconfig_and_drops_a_probe_that_an_undo_brought_back() {
    let (daemon, world) = Daemon::started(&[]).await;
    let terminal = Terminal::new();
    terminal.write(".kube/config", fs::read(daemon.kubeconfig()).unwrap());
    let run = "run --name arena --replicas 0 --image regatta-demo --no-sdk";
    let probe = async || {
        let template = serde_json::json!(world.get::<Fleet>("arena").await.spec.template.spec.template);
        template["metadata"]["annotations"][keys::UDP_PROBE].as_str().map(str::to_owned)
    };

    terminal.run(&format!("{run} --udp-probe ff00")).await.assert(0, &[r#"Using context "regatta""#]);
    for line in [run, "rollout undo arena", "rollout status arena"] {
        terminal.ok(line).await;
    }
    assert_eq!(probe().await.as_deref(), Some("ff00"));

    terminal.run(run).await.assert(0, &["configured"]);
    assert_eq!(probe().await, None);
}

#[tokio::test]
async fn apply_removes_a_field_that_an_undo_brought_back() {
    let (daemon, world) = Daemon::started(&[]).await;
    let terminal = Terminal::of(daemon.kubeconfig(), "default");
    for (file, counters) in
        [("v1.json", serde_json::json!({"counters": {"rooms": {"capacity": 1}}})), ("v2.json", serde_json::json!({}))]
    {
        let spec = serde_json::json!({"replicas": 0, "template": {"spec": world.demo_spec(counters)}});
        let fleet = serde_json::json!({"apiVersion": "agones.dev/v1", "kind": "Fleet", "metadata": {"name": "arena"}, "spec": spec});
        terminal.write(file, fleet.to_string());
        terminal.ok(&format!("apply -f {file}")).await;
        terminal.ok("rollout status arena").await;
    }
    let counters = async || world.get::<Fleet>("arena").await.spec.template.spec.counters.len();
    terminal.ok("rollout undo arena").await;
    terminal.ok("rollout status arena").await;
    assert_eq!(counters().await, 1);

    terminal.run("diff -f v2.json").await.assert(3, &["rooms"]);
    terminal.run("apply -f v2.json").await.assert(0, &["configured"]);

    assert_eq!(counters().await, 0);
}

#[tokio::test]
async fn run_gives_up_in_time_and_says_what_it_waited_for() {
    let (daemon, world) = Daemon::started(&[]).await;
    let terminal = Terminal::of(daemon.kubeconfig(), "default");
    for (name, flag, awaited) in [("mute", "", "call the SDK's Ready"), ("deaf", "--no-sdk", "bind its port")] {
        let run = format!("run --name {name} --replicas 1 {flag} --timeout 1ms -- sleep 600");
        terminal.run(&run).await.assert(3, &["is not done in time"]);
        let runs =
            |server: &GameServer| server.name_any().starts_with(name) && server.state() == GameServerState::Scheduled;
        until("its game runs", async || world.list::<GameServer>().await.iter().any(runs)).await;
        terminal.run(&run).await.assert(3, &["is not done in time", &format!("waiting for the game to {awaited}")]);
    }
}

#[tokio::test]
async fn a_wrong_command_line_exits_with_2_before_any_installation_is_looked_for() {
    let lines = [
        "get fleats",
        "get fleet/a gs/b",
        "get fleets --ended",
        "get nodes -w",
        "get players -w",
        "delete fleats a",
        "delete fleets",
        "describe fleats a",
        "describe set/a",
        "events fleats/a",
        "logs fas/a",
        "doctor gs/a",
        "rollout status gs/a",
        "scale a b --replicas 1",
        "allocate gs/a",
    ];
    for line in lines {
        Terminal::new().run(line).await.assert(2, &["error: "]);
    }
}

#[tokio::test]
async fn apply_names_the_kinds_that_only_kubernetes_has_and_applies_the_rest() {
    let (daemon, world) = Daemon::started(&[]).await;
    let terminal = Terminal::of(daemon.kubeconfig(), "default");
    let documents =
        [("apps/v1", "Deployment"), ("rbac.authorization.k8s.io/v1", "Role"), ("v1", "ConfigMpa"), ("v1", "ConfigMap")]
            .map(|(version, kind)| format!("{{apiVersion: {version}, kind: {kind}, metadata: {{name: a}}}}"));
    terminal.write("all.yaml", documents.join("\n---\n"));

    let parts = [
        "all.yaml:1: only Kubernetes has the kind Deployment",
        "all.yaml:3: only Kubernetes",
        r#"no kind "ConfigMpa""#,
    ];
    for command in ["diff", "apply"] {
        terminal.run(&format!("{command} -f all.yaml")).await.assert(1, &parts);
    }
    world.get::<ConfigMap>("a").await;
}

#[tokio::test]
async fn a_dry_run_takes_a_namespace_of_the_same_file_as_made() {
    let (daemon, _world) = Daemon::started(&[]).await;
    let terminal = Terminal::of(daemon.kubeconfig(), "games");
    let object = |kind| format!("{{apiVersion: v1, kind: {kind}, metadata: {{name: games}}}}");
    terminal.write("all.yaml", ["Namespace", "ConfigMap"].map(object).join("\n---\n"));
    for _ in 0..2 {
        let created = ["namespace/games created (dry run)", "configmap/games created (dry run)", "cannot check"];
        terminal.run("apply --dry-run -f all.yaml").await.assert(0, &created);
    }
}

#[tokio::test]
async fn the_columns_of_a_watch_stay_where_its_header_has_them() {
    let (daemon, world) = Daemon::started(&[]).await;
    world.dev_server("a", serde_json::json!({})).await;
    let terminal = Terminal::of(daemon.kubeconfig(), "default");
    let mut watch = terminal.start("get servers -w");
    let header = watch.printed(&["NAME"]).await;

    world.ready_fleet("arena", 1, world.demo_spec(serde_json::json!({}))).await;

    let row = watch.printed(&["arena-", " Ready "]).await;
    assert_eq!(
        [row.find("Ready"), row.find("127.0.0.1"), row.rfind("arena")],
        ["STATE", "ADDRESS", "FLEET"].map(|title| header.find(title))
    );
}

#[tokio::test]
async fn validate_needs_no_installation_and_names_every_fault_by_its_line() {
    let terminal = Terminal::new();
    for example in ["allocation", "autoscaler", "cluster-fleet", "fleet", "join"] {
        let ran = terminal.run(&format!("validate -f {ROOT}/examples/{example}.yaml")).await;
        ran.assert(0, &["is valid"]);
        assert_eq!(ran.err, "");
    }
    let fleet = std::fs::read_to_string(format!("{ROOT}/examples/fleet.yaml")).unwrap();
    terminal.write("bare.yaml", fleet.replace("image:", "workingDir:"));
    terminal.run("validate -f bare.yaml").await.assert(0, &["would not start", "image: Required value"]);

    let documents = [
        "apiVersion: v1\nkind: Service\nmetadata: {name: web}",
        "apiVersion: agones.dev/v1\nkind: Fleat",
        "apiVersion: allocation.agones.dev/v1\nkind: GameServerAllocation\nspec:\n  metadata:\n    annotations:\n      \
         regatta.dev/wait: 1h",
        "apiVersion: autoscaling.agones.dev/v1\nkind: FleetAutoscaler\nmetadata: {name: a, namespace: games}\nspec:\n  \
         fleetName: a\n  policy:\n    type: Buffer\n    buffer:\n      bufferSize: 200%\n      maxReplicas: 9",
        "apiVersion: v1\nkind: Configmap\nmetadata: {name: a}",
        "apiVersion: vault.example.com/v1\nkind: Secret\nmetadata: {name: a}",
    ];
    terminal.write("all.yaml", documents.join("\n---\n"));
    terminal.write("torn.yaml", "a: 1\nb: [");

    terminal.run("validate -f torn.yaml -f all.yaml").await.assert(
        3,
        &[
            "torn.yaml:2: ",
            "all.yaml:1: a Service is not checked",
            r#"all.yaml:6: Regatta has no kind "Fleat""#,
            "all.yaml:13: spec.metadata.annotations[regatta.dev/wait]",
            "all.yaml:23: spec.policy.buffer.bufferSize",
            "all.yaml:23: spec.policy.buffer.minReplicas",
            r#"Regatta has no kind "Configmap""#,
            "a Secret is not checked",
            "found 6 faults",
        ],
    );
}

#[tokio::test]
async fn validate_and_apply_and_doctor_name_what_one_machine_cannot_honour() {
    let (daemon, world) = Daemon::started(&[]).await;
    let terminal = Terminal::of(daemon.kubeconfig(), "default");
    let pod =
        r#"{containers: [{name: game, image: local, command: [sleep, "600"], securityContext: {privileged: true}}]}"#;
    let server = format!("{{ports: [{{containerPort: 7654}}], template: {{spec: {pod}}}}}");
    let template = format!("{{replicas: 1, template: {{spec: {server}}}}}");
    let objects = [
        ("v1", "Pod", pod),
        ("agones.dev/v1", "GameServer", &server),
        ("agones.dev/v1", "GameServerSet", &template),
        ("agones.dev/v1", "Fleet", &template),
    ];
    let documents = objects.map(|(version, kind, spec)| {
        format!("apiVersion: {version}\nkind: {kind}\nmetadata: {{name: my-{}}}\nspec: {spec}", kind.to_lowercase())
    });
    terminal.write("all.yaml", documents.join("\n---\n"));

    let warning = "on one machine, this does not start with game.securityContext.privileged";
    let offline = Terminal::new().run(&format!("validate -f {}/all.yaml", terminal.home().display())).await;
    for ran in [offline, terminal.run("apply -f all.yaml").await] {
        assert_eq!((ran.code, ran.err.matches(warning).count()), (0, 4), "{ran:#?}");
    }
    assert!(!terminal.run("scale my-fleet --replicas 2").await.err.contains(warning));

    terminal.run("rollout status my-fleet").await.assert(3, &["Unsupported"]);
    world.event::<Pod>("my-gameserver", "Unsupported").await;
    let status = async || serde_json::json!(world.get::<Pod>("my-gameserver").await.status);
    until("the Pod's status says so too", async || status().await.to_string().contains("Unsupported")).await;
    let named = ["The build sleep 600 fails", r#""my-gameserver" cannot start"#, "regatta.dev/ignored-fields"];
    terminal.run("doctor").await.assert(3, &named);
}

#[tokio::test]
async fn a_repeated_key_is_read_as_kubectl_reads_it_with_a_warning() {
    let terminal = Terminal::new();
    let fleet = fs::read_to_string(format!("{ROOT}/examples/fleet.yaml")).unwrap();
    terminal.write("twice.yaml", fleet.replace("  replicas: 3", "  replicas: -1\n  replicas: 3"));
    terminal.run("validate -f twice.yaml").await.assert(0, &["warning: twice.yaml:9: ", "is valid"]);
}

#[tokio::test]
async fn bash_completes_the_commands() {
    let mut bash = Terminal::new().program("bash");
    let script = r#"source <(regatta completion bash); COMP_WORDS=(regatta rollout un) COMP_CWORD=2
        _regatta regatta un rollout; echo "${COMPREPLY[@]}""#;
    assert_eq!(
        String::from_utf8(bash.current_dir(ROOT).args(["-c", script]).output().unwrap().stdout).unwrap(),
        "undo\n"
    );
}
