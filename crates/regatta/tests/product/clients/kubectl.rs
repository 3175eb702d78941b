use std::process::Stdio;

use regatta_apiserver::wait::until;
use tokio::{
    io::{AsyncBufReadExt, BufReader},
    process::Command,
};

use crate::{daemon::Daemon, terminal::Terminal};

const EXAMPLES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../examples");

struct Kubectl(Daemon);

impl Kubectl {
    fn command(&self, line: &str) -> Command {
        let mut command = Command::new("kubectl");
        command.arg("--cache-dir").arg(self.0.path("cache")).args(shlex::split(line).unwrap());
        command.env("KUBECONFIG", self.0.kubeconfig()).current_dir(EXAMPLES).kill_on_drop(true);
        command
    }

    /// Whether it succeeded, and all that it printed.
    async fn attempt(&self, line: &str) -> (bool, String) {
        let output = self.command(line).output().await.unwrap();
        (output.status.success(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
    }

    async fn prints(&self, line: &str, expected: &str) -> String {
        let (succeeded, printed) = self.attempt(line).await;
        let spaced = printed.split_whitespace().collect::<Vec<_>>().join(" ");
        assert!(
            succeeded && spaced.contains(expected),
            "kubectl {line}\nshould print {expected:?}, but printed:\n{printed}"
        );
        printed
    }
}

#[tokio::test]
#[ignore = "needs kubectl"]
async fn kubectl_drives_a_fleet_through_its_life() {
    let kubectl = Kubectl(Daemon::started(&[]).await.0);
    let mut watch = kubectl.command("get gs -w").stdout(Stdio::piped()).spawn().unwrap();
    let mut watched = BufReader::new(watch.stdout.take().unwrap()).lines();

    kubectl.prints("apply -f fleet.yaml", "fleet.agones.dev/arena created").await;
    kubectl.prints("apply -f fleet.yaml", "fleet.agones.dev/arena unchanged").await;
    kubectl.prints("wait --for=condition=Available fleet/arena --timeout=90s", "condition met").await;
    kubectl.prints("wait --for=condition=Progressing=false fleet/arena --timeout=90s", "condition met").await;
    kubectl.prints("get controllerrevisions -l agones.dev/fleet=arena -o jsonpath={..revision}", "1").await;
    kubectl.prints("get fleet arena --subresource scale -o yaml", "selector: agones.dev/fleet=arena").await;
    kubectl.prints("get fleets", "NAME SCHEDULING DESIRED CURRENT ALLOCATED READY AGE arena Packed 3 3 0 3").await;
    kubectl.prints("explain fleet.spec.template.spec.ports.portPolicy", "Passthrough").await;
    kubectl.prints("explain gsa.spec", "selectors").await;

    let name = kubectl.prints("create -f allocation.yaml -o jsonpath={.status.gameServerName}", "arena-").await;
    kubectl
        .prints("create -f join.yaml -o jsonpath={.status.gameServerName}:{..players.count}", &format!("{name}:1"))
        .await;
    while !watched.next_line().await.unwrap().unwrap().contains("Allocated") {}
    kubectl
        .prints("get gs -l map=harbour", &format!("NAME STATE ADDRESS PORT NODE AGE {name} Allocated 127.0.0.1"))
        .await;
    kubectl.prints("get gs --field-selector status.state=Allocated -o yaml", "map: harbour").await;
    until("the event is there", async || {
        kubectl.attempt(&format!("describe gs {name}")).await.1.contains("GameServerAllocation-Allocator")
    })
    .await;
    kubectl.prints(&format!("describe pod {name}"), "Status: Running").await;
    until("the Pod is measured", async || kubectl.attempt("top pods").await.1.contains(&name)).await;
    kubectl.prints(&format!("top pod {name} --containers"), &format!("{name} game")).await;
    kubectl.prints(&format!("logs {name}"), "listening on UDP port").await;
    kubectl.prints(&format!("logs {name} -c agones-gameserver-sidecar"), "serving the SDK").await;

    kubectl.prints("scale fleet arena --replicas 5", "scaled").await;
    kubectl.prints("wait flt/arena --for=jsonpath={.status.readyReplicas}=4 --timeout=90s", "condition met").await;
    kubectl.prints(r#"patch fleet arena --type merge -p '{"spec": {"replicas": 1}}'"#, "patched").await;
    kubectl.prints("wait flt/arena --for=jsonpath={.status.replicas}=1 --timeout=90s", "condition met").await;

    let (succeeded, refusal) = kubectl
        .attempt(r#"patch fleet arena --type json -p '[{"op": "add", "path": "/spec/replicas", "value": -1}]'"#)
        .await;
    assert!(!succeeded && refusal.contains("spec.replicas: Invalid value: -1"), "{refusal}");

    kubectl.prints("apply -f autoscaler.yaml", "created").await;
    kubectl.prints("wait --for=condition=AbleToScale fleetautoscaler/arena --timeout=90s", "condition met").await;
    kubectl.prints("wait flt/arena --for=jsonpath={.status.readyReplicas}=2 --timeout=90s", "condition met").await;

    kubectl.prints("delete -f fleet.yaml --cascade=foreground", "deleted").await;
    kubectl.prints("get fleets,gss,gs,pods", "No resources found").await;
}

#[tokio::test]
#[ignore = "needs kubectl"]
async fn kubectl_shows_a_warning_for_a_retired_field_and_deletes_a_namespace_with_its_games() {
    let kubectl = Kubectl(Daemon::started(&[]).await.0);
    let request = kubectl.0.path("retired.yaml");
    let manifest = "apiVersion: allocation.agones.dev/v1\nkind: GameServerAllocation\nspec: {required: {players: {minAvailable: 0}}}";
    std::fs::write(&request, manifest).unwrap();

    kubectl.prints("create namespace eu", "created").await;
    kubectl.prints("-n eu create -f fleet.yaml", "created").await;
    kubectl
        .prints("-n eu wait flt/arena --for=jsonpath={.status.readyReplicas}=3 --timeout=90s", "condition met")
        .await;
    kubectl
        .prints(&format!("-n eu create -f {}", request.display()), r#"Warning: unknown field "spec.required.players""#)
        .await;
    kubectl.prints("create -f allocation.yaml -o yaml", "state: UnAllocated").await;

    kubectl.prints("delete namespace eu --timeout=90s", "deleted").await;
    until("the games are gone", async || kubectl.0.descendants().is_empty()).await;
}

#[tokio::test]
#[ignore = "needs kubectl"]
async fn kubectl_applies_a_lone_server_again_and_an_allocation() {
    let kubectl = Kubectl(Daemon::started(&[]).await.0);
    let file = kubectl.0.path("manifest.yaml");
    let apply = format!("apply -f {}", file.display());
    let server = |map| {
        let game = format!(
            "{{name: game, image: regatta-demo, env: [{{name: MAP, value: {map}}}], resources: {{limits: {{cpu: 0.5}}}}}}"
        );
        let spec = format!("{{ports: [{{containerPort: 7654}}], template: {{spec: {{containers: [{game}]}}}}}}");
        format!("apiVersion: agones.dev/v1\nkind: GameServer\nmetadata: {{name: solo}}\nspec: {spec}")
    };
    std::fs::write(&file, server("harbour")).unwrap();
    kubectl.prints(&apply, "created").await;
    kubectl.prints("wait gs/solo --for=jsonpath={.status.state}=Ready --timeout=90s", "condition met").await;

    let stored = "get gs solo -o jsonpath={.metadata.generation}{.spec}";
    let before = kubectl.prints(stored, "hostPort").await;
    assert!(!kubectl.prints(&apply, "solo").await.contains("Warning"));
    assert_eq!(kubectl.prints(stored, "").await, before);

    std::fs::write(&file, server("canyon")).unwrap();
    kubectl.prints(&apply, "Warning: the running game is not changed").await;

    let request = "apiVersion: allocation.agones.dev/v1\nkind: GameServerAllocation\nmetadata: {name: one}";
    std::fs::write(&file, request).unwrap();
    kubectl.prints(&format!("{apply} -o jsonpath={{.status.gameServerName}}"), "solo").await;
}

#[tokio::test]
#[ignore = "needs kubectl"]
async fn kubectl_works_with_a_view_token() {
    let kubectl = Kubectl(Daemon::started(&[]).await.0);
    let viewer = Terminal::of(kubectl.0.kubeconfig(), "default").with_new_token("support", "--role view").await;
    let as_viewer = |line| format!("--kubeconfig {} {line}", viewer.home().join("kubeconfig").display());

    kubectl.prints(&as_viewer("describe node/local namespace/default"), "Non-terminated Pods").await;
    kubectl.prints(&as_viewer("auth can-i get fleets --subresource scale"), "yes").await;
    let (is_allowed, printed) = kubectl.attempt(&as_viewer("auth can-i get pods/solo --subresource status")).await;
    assert!(!is_allowed && printed.contains(r#"pods/status "solo" is forbidden"#), "{printed}");
}
