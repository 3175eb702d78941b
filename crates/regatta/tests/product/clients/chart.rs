//! What Helm makes of the chart, with no cluster.

use std::{fs, path::Path, process::Command};

use serde_json::{Value, json};

const CHART: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../charts/regatta");

/// Its output, or its errors.
fn helm(arguments: &[&str], values: &Value) -> Result<String, String> {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, values.to_string()).unwrap();
    let mut helm = Command::new("helm");
    let output = helm.args(arguments).arg("-f").arg(file.path()).env("KUBECONFIG", "/dev/null").output().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    if output.status.success() { Ok(text(output.stdout)) } else { Err(text(output.stderr)) }
}

fn template(values: &Value) -> Result<String, String> {
    helm(&["template", "regatta", CHART], values)
}

fn notes(values: &Value) -> String {
    let output = helm(&["install", "regatta", CHART, "--dry-run=client"], values).unwrap();
    output.split_once("\nNOTES:").unwrap().1.into()
}

/// The values in which each dotted path has its value.
fn set(settings: &[(&str, Value)]) -> Value {
    let mut values = json!({});
    for (path, value) in settings {
        *path.split('.').fold(&mut values, |parent, key| &mut parent[key]) = value.clone();
    }
    values
}

struct Rendered(Vec<Value>);

impl Rendered {
    fn with(settings: &[(&str, Value)]) -> Self {
        let text = template(&set(settings)).unwrap();
        let (documents, repeated_keys) =
            regatta_manifest::read_with_warnings(Ok(text.as_bytes()), Path::new("-")).unwrap();
        assert!(repeated_keys.is_empty(), "{repeated_keys:?}");
        Self(documents.iter().map(|document| document.value().clone()).collect())
    }

    fn get(&self, kind: &str, name: &str) -> &Value {
        let found = self.0.iter().find(|object| object["kind"] == kind && object["metadata"]["name"] == name);
        found.unwrap_or(&Value::Null)
    }

    fn pod(&self, deployment: &str) -> &Value {
        &self.get("Deployment", deployment)["spec"]["template"]["spec"]
    }

    fn replica(&self) -> &Value {
        &self.pod("regatta")["containers"][0]
    }

    fn has_flag(&self, flag: &str) -> bool {
        self.replica()["args"].as_array().unwrap().contains(&flag.into())
    }
}

#[test]
#[ignore = "needs helm"]
fn it_renders_the_same_bytes_each_time_and_is_of_this_version() {
    let first = template(&json!({})).unwrap();
    assert!(first == template(&json!({})).unwrap());
    assert!(first.contains(concat!("localhost/regatta:", env!("CARGO_PKG_VERSION"))));
}

#[test]
#[ignore = "needs helm"]
fn on_the_host_network_replicas_take_the_given_ports_and_need_no_spare_node() {
    let settings = [
        ("agones.extensions", json!({"hostNetwork": true, "webhooks": {"port": 9443}, "http": {"port": 9080}})),
        ("agones.allocator.service.http.targetPort", json!(9444)),
    ];
    let chart = Rendered::with(&settings);
    let deployment = &chart.get("Deployment", "regatta")["spec"];

    assert_eq!(chart.pod("regatta")["hostNetwork"], true);
    assert_eq!(chart.pod("regatta")["dnsPolicy"], "ClusterFirstWithHostNet");
    assert_eq!(chart.pod("regatta-ping")["hostNetwork"], Value::Null);
    assert_eq!(deployment["strategy"]["rollingUpdate"], json!({"maxSurge": 0, "maxUnavailable": 1}));
    assert_eq!(deployment["template"]["metadata"]["annotations"]["prometheus.io/port"], "9080");
    for (index, (name, port)) in [("https", 9443), ("health", 9080), ("allocator", 9444)].into_iter().enumerate() {
        assert!(chart.has_flag(&format!("--{name}-port={port}")), "{name}");
        assert_eq!(chart.replica()["ports"][index], json!({"name": name, "containerPort": port}));
    }

    let mut values = set(&settings);
    assert!(!notes(&values).contains("WARNING"));
    values["agones"]["allocator"]["disableMTLS"] = true.into();
    assert!(notes(&values).contains("WARNING: whoever reaches port 9444"));
}

#[test]
#[ignore = "needs helm"]
fn pods_go_only_to_nodes_that_can_run_them_whatever_else_they_ask_for() {
    const REQUIRED: &str = "requiredDuringSchedulingIgnoredDuringExecution";
    let rule = |key, values: &[&str]| json!({"key": key, "operator": "In", "values": values});
    let terms =
        |chart: &Rendered, name| chart.pod(name)["affinity"]["nodeAffinity"][REQUIRED]["nodeSelectorTerms"].clone();
    let linux = rule("kubernetes.io/os", &["linux"]);

    let plain = Rendered::with(&[]);
    assert!(plain.has_flag("--sidecar-architectures=amd64"));
    for name in ["regatta", "regatta-ping"] {
        assert_eq!(terms(&plain, name), json!([{"matchExpressions": [linux, rule("kubernetes.io/arch", &["amd64"])]}]));
    }

    let (a, b) = (rule("pool", &["a"]), rule("metadata.name", &["b"]));
    let own = json!([{"matchExpressions": [a]}, {"matchFields": [b]}, {}]);
    let own = json!({"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": own}}});
    let chart = Rendered::with(&[
        ("architectures", json!(["amd64", "arm64"])),
        ("agones.requireDedicatedNodes", json!(true)),
        ("agones.controller.affinity", own.clone()),
        ("agones.ping.affinity", own),
    ]);
    let either = rule("kubernetes.io/arch", &["amd64", "arm64"]);
    let dedicated = json!({"key": "agones.dev/agones-system", "operator": "Exists"});
    let combined = json!([
        {"matchExpressions": [a, linux, either, dedicated]},
        {"matchExpressions": [linux, either, dedicated], "matchFields": [b]},
        {},
    ]);
    assert!(chart.has_flag("--sidecar-architectures=amd64,arm64"));
    for name in ["regatta", "regatta-ping"] {
        assert_eq!(terms(&chart, name), combined);
        assert_eq!(chart.pod(name)["affinity"]["podAntiAffinity"], plain.pod(name)["affinity"]["podAntiAffinity"]);
    }
}

#[test]
#[ignore = "needs helm"]
fn a_releases_chart_names_its_registry_and_architectures() {
    let folder = tempfile::tempdir().unwrap();
    let mut pack = Command::new(format!("{CHART}/../../deploy/pack"));
    assert!(
        pack.arg("chart")
            .arg(folder.path())
            .args(["registry.example/games", "amd64,arm64"])
            .status()
            .unwrap()
            .success()
    );
    let packed = folder.path().join(concat!("regatta-", env!("CARGO_PKG_VERSION"), ".tgz"));

    let text = helm(&["template", packed.to_str().unwrap()], &json!({})).unwrap();
    assert!(text.contains("--sidecar-architectures=amd64,arm64\n") && text.contains("registry.example/games/regatta:"));
}

#[test]
#[ignore = "needs helm"]
fn it_is_a_subchart_that_a_condition_turns_on_and_off() {
    let parent = tempfile::tempdir().unwrap();
    let dependency = json!({"name": "regatta", "version": "*", "condition": "regatta.enabled"});
    let manifest = json!({"apiVersion": "v2", "name": "studio", "version": "1.0.0", "dependencies": [dependency]});
    fs::write(parent.path().join("Chart.yaml"), manifest.to_string()).unwrap();
    fs::create_dir(parent.path().join("charts")).unwrap();
    std::os::unix::fs::symlink(CHART, parent.path().join("charts/regatta")).unwrap();
    let render = |values| {
        helm(&["template", parent.path().to_str().unwrap()], &json!({"global": {"region": "eu"}, "regatta": values}))
    };

    assert!(render(json!({"enabled": true})).unwrap().contains("kind: Deployment"));
    assert!(!render(json!({"enabled": false})).unwrap().contains("kind: Deployment"));
    let refusal = render(json!({"enabled": true, "agones": {"registerWebhooks": false}})).unwrap_err();
    assert!(refusal.contains("agones.registerWebhooks"), "{refusal}");
}

#[test]
#[ignore = "needs helm"]
fn servers_are_selectable_by_the_given_fields() {
    let selectable = |settings: &[_]| {
        let chart = Rendered::with(settings);
        chart.get("CustomResourceDefinition", "gameservers.agones.dev")["spec"]["versions"][0]["selectableFields"]
            .clone()
    };
    assert_eq!(selectable(&[]), json!([{"jsonPath": ".status.state"}, {"jsonPath": ".status.nodeName"}]));
    let address = [("gameservers.selectableFields", json!([".status.address"]))];
    assert_eq!(selectable(&address), json!([{"jsonPath": ".status.address"}]));
    assert_eq!(selectable(&[("gameservers.selectableFields", json!([]))]), json!([]));
}

#[test]
#[ignore = "needs helm"]
fn a_given_variable_replaces_the_charts_own() {
    let filters = |setting| {
        let variables = Rendered::with(&[setting]).replica()["env"].as_array().unwrap().clone();
        Vec::from_iter(variables.iter().filter(|it| it["name"] == "RUST_LOG").map(|it| it["value"].clone()))
    };
    assert_eq!(filters(("agones.controller.env", json!([{"name": "RUST_LOG", "value": "debug"}]))), ["debug"]);
    assert_eq!(filters(("agones.controller.logLevel", json!("warning"))), ["warn,regatta=warn"]);
}

#[test]
#[ignore = "needs helm"]
fn the_sidecars_user_is_set_or_left_to_the_cluster_and_no_other_is_fixed() {
    for (user, flag) in [(json!(1_000_680_000), "1000680000"), (json!("cluster"), "cluster")] {
        let chart = Rendered::with(&[("sidecar.runAsUser", user)]);
        assert!(chart.has_flag(&format!("--sidecar-user={flag}")), "{}", chart.replica());
        assert!(!json!([chart.pod("regatta"), chart.pod("regatta-ping")]).to_string().contains("runAsUser"));
    }
    assert!(template(&set(&[("sidecar.runAsUser", json!(0))])).unwrap_err().contains("runAsUser"));
}

#[test]
#[ignore = "needs helm"]
fn agones_values_for_its_other_parts_reach_regattas() {
    let annotations = json!({"team": "a", "cert-manager.io/inject-ca-from": "ns/old"});
    let variables = json!([{"name": "TZ", "value": "UTC"}]);
    let chart = Rendered::with(&[
        ("agones.controller.replicas", json!(1)),
        ("agones.controller.mutatingWebhook.annotations", annotations.clone()),
        ("agones.extensions.validatingWebhook.annotations", annotations.clone()),
        ("agones.extensions.allocationApiService.annotations", annotations),
        ("agones.ping", json!({"env": variables, "updateStrategy": {"type": "Recreate"}, "pdb": {"enabled": true}})),
        ("agones.metrics.prometheusEnabled", json!(false)),
        ("agones.createPriorityClass", json!(false)),
    ]);

    for (kind, name) in [
        ("MutatingWebhookConfiguration", "regatta"),
        ("ValidatingWebhookConfiguration", "regatta"),
        ("APIService", "v1.allocation.agones.dev"),
    ] {
        assert_eq!(chart.get(kind, name)["metadata"]["annotations"], json!({"team": "a"}), "{kind}");
    }
    let of_replica = &chart.get("Deployment", "regatta")["spec"]["template"]["metadata"]["annotations"];
    assert_eq!(of_replica, &json!({"cluster-autoscaler.kubernetes.io/safe-to-evict": "false"}));
    assert!(chart.has_flag("--no-metrics"));
    assert_eq!(chart.pod("regatta")["priorityClassName"], Value::Null);
    assert_eq!(chart.pod("regatta-ping")["containers"][0]["env"], variables);
    assert_eq!(chart.get("Deployment", "regatta-ping")["spec"]["strategy"]["type"], "Recreate");
    assert_eq!(chart.get("PodDisruptionBudget", "regatta-ping")["spec"]["minAvailable"], 1);
}

#[test]
#[ignore = "needs helm"]
fn a_value_that_cannot_be_honoured_fails_by_name_unless_it_asks_for_what_regatta_does() {
    let variable = |name| json!([{"name": name, "value": "1"}]);
    let table = [
        ("agones.cloudProduct", json!("gke-autopilot"), json!("generic")),
        ("agones.registerWebhooks", json!(false), json!(true)),
        ("agones.registerApiService", json!(false), json!(true)),
        (
            "agones.featureGates",
            json!("Example=true&SidecarContainers=False"),
            json!("SidecarContainers=true&PlayerTracking=1"),
        ),
        ("agones.allocator.remoteAllocationTimeout", json!("1m"), json!("10s")),
        ("agones.allocator.totalRemoteAllocationTimeout", json!("5s"), json!("30s")),
        ("agones.controller.generateTLS", json!(false), json!(true)),
        ("agones.extensions.disableSecret", json!(true), json!(false)),
        ("agones.extensions.mutatingWebhook.disableCaBundle", json!(true), json!(false)),
        ("agones.extensions.nodeSelector", json!({"pool": "other"}), json!({"pool": "system"})),
        ("agones.allocator.affinity", json!({"podAffinity": {}}), json!({})),
        ("agones.allocator.labels", json!({"network": "public"}), Value::Null),
        ("agones.allocator.env", variable("HTTPS_PROXY"), variable("TZ")),
        ("agones.ping.env", variable("UDP_RATE_LIMIT"), variable("TZ")),
    ];
    let controller =
        [("agones.controller.nodeSelector", json!({"pool": "system"})), ("agones.controller.env", variable("TZ"))];
    let refused = table.iter().map(|(path, refused, _)| (*path, refused.clone()));
    let accepted = table.iter().map(|(path, _, accepted)| (*path, accepted.clone()));

    let error = template(&set(&Vec::from_iter(refused.chain(controller.clone())))).unwrap_err();
    for (path, ..) in &table {
        assert!(error.contains(&format!("\n- {path}")), "{path}: {error}");
    }
    template(&set(&Vec::from_iter(accepted.chain(controller)))).unwrap();

    for (path, value) in [
        ("agones.featureGates", json!("FleetAutoscaleRequestMetaData=0")),
        ("agones.featureGates", json!("PlayerAllocationFilter=true")),
        ("agones.extensions.webhooks.port", json!(8443)),
        ("agones.allocator.service", json!({"clusterIP": "None", "grpc": {"targetPort": 9000}})),
    ] {
        let error = template(&set(&[(path, value)])).unwrap_err();
        assert!(error.contains(path), "{path}: {error}");
    }
    template(&set(&[("agones.extensions.disableSecret", json!(true)), ("certificate.secretName", json!("own"))]))
        .unwrap();
}

#[test]
#[ignore = "needs helm"]
fn the_notes_name_just_the_values_that_are_set_and_unused() {
    assert!(!notes(&json!({})).contains("does not use"));

    let text = notes(&set(&[
        ("agones.allocator.replicas", json!(3)),
        ("agones.controller", json!({"replicas": 3, "persistentLogs": false, "tlsKey": "secret", "tlsCert": ""})),
        ("fullnameOverride", json!("games")),
    ]));
    let listed = Vec::from_iter(text.split_once("does not use them:").unwrap().1.split_whitespace());
    let unused = ["agones.allocator.replicas", "agones.controller.persistentLogs", "agones.controller.tlsKey"];
    assert_eq!(listed, [&unused[..], &["fullnameOverride"]].concat());
}
