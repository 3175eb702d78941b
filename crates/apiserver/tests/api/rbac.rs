//! Recording a client's rights, and holding it to roles.

use regatta_apiserver::{
    ApiServer, Verb,
    rbac::{Policy, Rbac},
    wait::until,
};
use serde_json::{Value, json};

use crate::support::{Endpoint, GROUP, named, widget, with_widgets};

/// A Role in `default`, with a rule for each group, resource and verbs.
fn role(rules: &[(&str, &str, &str)]) -> Rbac {
    let rule = |(group, resource, verbs): &(&str, &str, &str)| {
        let verbs = Vec::from_iter(verbs.split(' '));
        json!({"apiGroups": [group], "resources": [resource], "verbs": verbs})
    };
    Rbac::new(
        Policy::new().role(serde_json::from_value(json!({"rules": Value::from_iter(rules.iter().map(rule))})).unwrap()),
    )
}

fn maps(rbac: &Rbac, server: &ApiServer) -> Endpoint {
    Endpoint::core(&rbac.client(server.client()), "default", "configmaps")
}

fn map(name: &str, owners: Value) -> Value {
    json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name, "ownerReferences": owners}})
}

async fn owner(server: &ApiServer, blocks: bool) -> Value {
    let widgets = Endpoint::custom(&server.client(), "default", "widgets");
    let owner = widgets.create(widget(if blocks { "blocked" } else { "free" })).await;
    let metadata = &owner["metadata"];
    json!({
        "apiVersion": owner["apiVersion"], "kind": "Widget", "name": metadata["name"], "uid": metadata["uid"],
        "blockOwnerDeletion": blocks,
    })
}

#[tokio::test]
async fn a_recording_gives_the_least_roles_merged_and_sorted() {
    let server = with_widgets().start().await.unwrap();
    let rbac = Rbac::allow_all();
    let client = rbac.client(server.client());
    let widgets = Endpoint::custom(&client, "default", "widgets");
    widgets.apply("/a", "test", widget("a")).await.ok();
    widgets.patch("/a/status", json!({"status": {"size": 1}})).await.ok();
    widgets.patch("/a/scale", json!({"spec": {"replicas": 2}})).await.ok();
    widgets.get("").await.ok();
    widgets.delete("").await.ok();
    let everywhere = Endpoint::new(&client, &format!("/apis/{GROUP}/v1/widgets"));
    everywhere.watch("").await;
    everywhere.get("").await.ok();
    _ = Endpoint::new(&client, "/apis/coordination.k8s.io/v1/namespaces/default/leases").get("/lock").await;
    client.apiserver_version().await.unwrap();

    let header = |kind, namespace| {
        format!("apiVersion: rbac.authorization.k8s.io/v1\nkind: {kind}\nmetadata:\n  name: w\n{namespace}rules:\n")
    };
    let rule = |group, resources, verbs| {
        format!("  - apiGroups: [{group}]\n    resources: [{resources}]\n    verbs: [{verbs}]\n")
    };
    let (cluster, local) = (header("ClusterRole", ""), header("Role", "  namespace: default\n"));
    let (lease, parts) =
        (rule("coordination.k8s.io", "leases", "get"), rule(GROUP, "widgets/scale, widgets/status", "patch"));
    let [reads, writes, both] =
        ["list, watch", "create, patch, deletecollection", "list, watch, create, patch, deletecollection"]
            .map(|verbs| rule(GROUP, "widgets", verbs));
    assert_eq!(rbac.roles("w"), format!("{cluster}{reads}---\n{local}{lease}{writes}{parts}"));
    assert_eq!(rbac.cluster_role("w"), format!("{cluster}{both}{parts}---\n{local}{lease}"));
}

#[tokio::test]
async fn a_forbidden_request_gets_kubernetes_answer_and_changes_nothing() {
    let server = ApiServer::builder().start().await.unwrap();
    let rbac = role(&[("", "configmaps", "get delete")]);
    let client = rbac.client(server.client());

    let refusal = maps(&rbac, &server).post("", named("a")).await;
    let expected = r#"configmaps is forbidden: User "test" cannot create resource "configmaps" in API group "" in the namespace "default""#;
    assert_eq!((refusal.code, refusal.message()), (403, expected));
    assert_eq!(maps(&rbac, &server).get("/a").await.code, 404);
    assert_eq!(maps(&rbac, &server).delete("").await.code, 403);
    assert_eq!(Endpoint::core(&client, "other", "configmaps").get("/a").await.code, 403);
    assert_eq!(Endpoint::new(&client, "/metrics").get("").await.code, 403);

    let denied = ["get /metrics", "create configmaps in default", "deletecollection configmaps in default"];
    assert_eq!(rbac.take_denied(), [&denied[..], &[r#"get configmaps "a" in other"#]].concat());
    assert_eq!(rbac.unused(), ["delete configmaps in default"]);
}

#[tokio::test]
#[should_panic(expected = "resources: [configmaps]\n    verbs: [list]")]
async fn a_refusal_that_is_swallowed_fails_the_test_at_its_end() {
    let server = ApiServer::builder().start().await.unwrap();
    let rbac = role(&[]);
    _ = maps(&rbac, &server).get("").await;
}

#[tokio::test]
#[should_panic(expected = "the roles forbid:\n  list configmaps in default")]
async fn a_refusal_ends_a_wait_at_once() {
    let server = ApiServer::builder().start().await.unwrap();
    let rbac = role(&[]);
    let maps = maps(&rbac, &server);
    until("it may list", async || maps.get("").await.code == 200).await;
}

#[tokio::test]
async fn a_client_does_not_outlive_its_checks() {
    let server = ApiServer::builder().start().await.unwrap();
    let client = Rbac::allow_all().client(server.client());
    assert!(client.apiserver_version().await.unwrap_err().to_string().contains("Rbac was dropped"));
}

#[tokio::test]
async fn a_rule_with_names_allows_a_list_that_selects_one_and_the_recording_keeps_it() {
    let server = ApiServer::builder().start().await.unwrap();
    let rule = json!({"apiGroups": [""], "resources": ["configmaps"], "resourceNames": ["a", "b"], "verbs": ["*"]});
    let rbac = Rbac::new(Policy::new().cluster_role(serde_json::from_value(json!({"rules": [rule]})).unwrap()));
    let maps = maps(&rbac, &server);

    maps.get("?fieldSelector=metadata.name%3Da").await.ok();
    // A POST has no name, but an apply has.
    assert_eq!(maps.post("", named("a")).await.code, 403);
    maps.apply("/a", "test", map("a", json!([]))).await.ok();
    assert_eq!(maps.get("").await.code, 403);
    assert_eq!(maps.delete("?fieldSelector=metadata.name%3Da").await.code, 403);

    assert_eq!(rbac.take_denied().len(), 3);
    assert!(rbac.roles("r").ends_with("resourceNames: [a]\n    verbs: [list, create, patch]\n"), "{}", rbac.roles("r"));
    assert_eq!(rbac.unused(), [r#"* configmaps "b""#]);
}

#[tokio::test]
async fn an_apply_needs_create_only_for_a_new_object_and_faults_see_only_the_apply() {
    let server = ApiServer::builder().start().await.unwrap();
    Endpoint::core(&server.client(), "default", "configmaps").create(named("old")).await;
    let rbac = role(&[("", "configmaps", "patch")]);
    let (faulty, faults) = server.faulty_client();
    let [gets, patches] =
        [Verb::Get, Verb::Patch].map(|verb| faults.requests::<k8s_openapi::api::core::v1::ConfigMap>(verb));
    gets.fail(1, 500);
    patches.conflict(1);
    let maps = Endpoint::core(&rbac.client(faulty), "default", "configmaps");

    assert_eq!(maps.apply("/old", "test", map("old", json!([]))).await.code, 409);
    assert_eq!(maps.apply("/old", "test", map("old", json!([]))).await.code, 200);
    assert_eq!(maps.apply("/new", "test", map("new", json!([]))).await.code, 403);

    assert_eq!(rbac.take_denied(), [r#"create configmaps "new" in default"#]);
    assert_eq!((gets.count(), patches.count()), (0, 2));
}

#[tokio::test]
async fn blocking_an_owner_needs_its_finalizers_and_changing_owners_needs_delete() {
    let server = with_widgets().start().await.unwrap();
    let (free, blocked) = (owner(&server, false).await, owner(&server, true).await);
    let writer = || role(&[("", "configmaps", "create update patch")]);
    let rbac = writer();
    let checked = maps(&rbac, &server);

    let stored = checked.create(map("a", json!([free]))).await;
    checked.put("/a", stored).await.ok();
    checked.apply("/a", "test", map("a", json!([free]))).await.ok();
    assert_eq!(checked.post("", map("b", json!([blocked]))).await.code, 403);
    assert_eq!(rbac.take_denied(), [format!(r#"update widgets/finalizers.{GROUP} "blocked" in default"#)]);

    let removal = json!([{"op": "remove", "path": "/metadata/ownerReferences"}]).to_string();
    assert_eq!(checked.send("PATCH", "/a", "application/json-patch+json", removal).await.code, 403);
    assert_eq!(checked.patch("/a", map("a", Value::Null)).await.code, 403);
    assert_eq!(checked.put("/a", named("a")).await.code, 403);
    assert_eq!(checked.apply("/a", "test", map("a", json!([blocked]))).await.code, 403);
    assert_eq!(rbac.take_denied(), [r#"delete configmaps "a" in default"#]);

    let lax = writer().ignore_owner_references();
    maps(&lax, &server).create(map("b", json!([blocked]))).await;
    // It blocks already.
    checked.apply("/b", "test", map("b", json!([blocked]))).await.ok();
}

const MANIFEST: &str = r#"
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: reader}
rules: [{apiGroups: [""], resources: [pods], verbs: [get]}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: reader}
rules: [{apiGroups: [""], resources: [secrets], verbs: [get]}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: own}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: reader}
subjects: [{kind: ServiceAccount, name: ann}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: guest, namespace: games}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: reader}
subjects: [{kind: ServiceAccount, name: ann, namespace: system}, {kind: ServiceAccount, name: bob}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: all}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: reader}
subjects: [{kind: Group, name: "system:serviceaccounts:monitoring"}]
"#;

#[test]
fn a_manifest_grants_what_its_bindings_give_to_the_account() {
    let rights = |namespace, account| Rbac::new(Policy::from_yaml(MANIFEST, namespace, account).unwrap()).unused();
    assert_eq!(rights("system", "ann"), ["get pods in games", "get secrets in system"]);
    assert_eq!(rights("monitoring", "cat"), ["get pods"]);

    let refusal = |yaml: &str, account| Policy::from_yaml(yaml, "system", account).unwrap_err().to_string();
    assert!(refusal(MANIFEST, "bob").contains(r#"none of its roles to the service account "bob""#));
    assert!(refusal(&MANIFEST.replace("verbs: [get]", "verbs: get"), "ann").contains("verbs"));
    let aggregated = MANIFEST.replace("kind: ClusterRole\n", "kind: ClusterRole\naggregationRule: {}\n");
    assert!(refusal(&aggregated, "ann").contains("aggregated"));
}
