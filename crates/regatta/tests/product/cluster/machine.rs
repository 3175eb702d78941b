//! What can be done to a node of the cluster that xtask starts.

use std::{env, process::Stdio, thread};

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::{coordination::v1::Lease, core::v1::Node};
use kube::{Api, ResourceExt};
use regatta_apiserver::wait::until;
use serde_json::json;
use tokio::{
    io::{AsyncBufReadExt, BufReader, copy, sink},
    process::{Child, Command},
};

use super::{SCRIPT, config, kubeconfig, run, world_in};

/// A kubelet renews its Lease this often.
const HEARTBEAT_INTERVAL: SignedDuration = SignedDuration::from_secs(10);

pub(crate) struct Machine {
    /// That of its Node.
    pub(crate) name: String,
    nodes: Api<Node>,
}

impl Machine {
    pub(crate) async fn all() -> Vec<Self> {
        let nodes = Api::<Node>::all(config().await.try_into().unwrap());
        let listed = nodes.list(&Default::default()).await.unwrap();
        listed.iter().map(|node| Self { name: node.name_any(), nodes: nodes.clone() }).collect()
    }

    pub(crate) async fn node(&self) -> Node {
        self.nodes.get(&self.name).await.unwrap()
    }

    /// As Kubernetes sees it.
    pub(crate) async fn is_ready(&self) -> bool {
        let conditions = self.node().await.status.unwrap().conditions.unwrap();
        conditions.iter().any(|condition| condition.type_ == "Ready" && condition.status == "True")
    }

    /// Waits until it takes new Pods. A node that was away may still count as Ready, and loses its taints only later.
    pub(crate) async fn recovers(&self) {
        let leases = world_in("kube-node-lease").await;
        until(&format!("{} is Ready, untainted and on time", self.name), async || {
            let renewed = leases.get::<Lease>(&self.name).await.spec.and_then(|spec| spec.renew_time);
            renewed.is_some_and(|time| Timestamp::now().duration_since(time.0) < HEARTBEAT_INTERVAL)
                && self.is_ready().await
                && json!(self.node().await.spec)["taints"][0].is_null()
        })
        .await;
    }

    pub(crate) async fn address(&self) -> String {
        self.node().await.status.unwrap().addresses.unwrap().remove(0).address
    }

    /// The words to put before a command, so that it runs in this machine's network.
    pub(crate) fn launcher(&self) -> [String; 3] {
        [script(), "run-on".into(), self.number().into()]
    }

    pub(crate) async fn cut_off(&self) {
        run(&script(), &["link", self.number(), "down"]).await;
    }

    pub(crate) async fn reconnect(&self) {
        run(&script(), &["link", self.number(), "up"]).await;
    }

    pub(crate) async fn power_off(&self) {
        run(&script(), &["power", self.number(), "off"]).await;
    }

    pub(crate) async fn power_on(&self) {
        run(&script(), &["power", self.number(), "on"]).await;
    }

    pub(crate) async fn taint(&self, key: &str) {
        run("kubectl", &["taint", "node", &self.name, &format!("{key}:NoSchedule")]).await;
    }

    pub(crate) async fn untaint(&self, key: &str) {
        run("kubectl", &["taint", "node", &self.name, &format!("{key}-")]).await;
    }

    /// Gives the running `kubectl drain`, as soon as that has cordoned the node.
    pub(crate) async fn drain(&self) -> Child {
        let mut kubectl = Command::new("kubectl");
        kubectl.args(["--kubeconfig", &kubeconfig(), "drain", &self.name, "--delete-emptydir-data"]);
        // It complains of each eviction that a budget refuses.
        let mut drain = kubectl.stdout(Stdio::piped()).stderr(Stdio::null()).kill_on_drop(true).spawn().unwrap();
        let (mut output, mut line) = (BufReader::new(drain.stdout.take().unwrap()), String::new());
        output.read_line(&mut line).await.unwrap();
        assert_eq!(line.trim(), format!("node/{} cordoned", self.name));
        tokio::spawn(async move { copy(&mut output, &mut sink()).await });
        drain
    }

    pub(crate) async fn uncordon(&self) {
        self.nodes.uncordon(&self.name).await.unwrap();
    }

    fn number(&self) -> &str {
        self.name.trim_start_matches("node-")
    }
}

/// A test that fails must not take the next ones with it.
impl Drop for Machine {
    fn drop(&mut self) {
        if thread::panicking() {
            let sound = json!({"spec": {"unschedulable": null, "taints": null}}).to_string();
            let attempt = |program: &str, arguments: &[&str]| {
                _ = std::process::Command::new(program).args(arguments).env("KUBECONFIG", kubeconfig()).output();
            };
            attempt(&script(), &["power", self.number(), "on"]);
            attempt(&script(), &["link", self.number(), "up"]);
            attempt("kubectl", &["patch", "node", &self.name, "--type=merge", "--patch", &sound]);
        }
    }
}

fn script() -> String {
    env::var(SCRIPT).expect("run this test with `cargo xtask e2e`")
}
