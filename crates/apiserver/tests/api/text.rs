//! What a body holds stays text, and a refusal repeats little of it.

use regatta_apiserver::ApiServer;
use serde_json::json;

use crate::support::{APPLY, Endpoint, merged, named, names, widget, with_widgets};

#[tokio::test]
async fn a_body_from_windows_is_read_and_a_mistake_in_one_has_a_line() {
    let server = with_widgets().start().await.unwrap();
    let widgets = Endpoint::custom(&server.client(), "default", "widgets");
    widgets.send("POST", "", "application/json", format!("{}\r\n", widget("a"))).await.ok();

    let yaml = format!("\u{feff}---\r\n# b\r\n---\r\n{}\r\n---", widget("b"));
    widgets.send("PATCH", "/b?fieldManager=m", APPLY, yaml).await.ok();
    assert_eq!(names(&widgets.get("").await.ok()), ["a", "b"]);

    let answer = widgets.send("POST", "", "application/yaml", "kind: Widget\nspec: {}\nspec: {}").await;
    assert!(answer.code == 400 && answer.message().contains("line 3: duplicate"), "{answer:?}");
}

#[tokio::test]
async fn tables_and_refusals_carry_no_control_codes() {
    let server = ApiServer::builder().start().await.unwrap();
    let events = Endpoint::core(&server.client(), "default", "events");
    let stored = events.create(merged(named("a\x1b[2J"), json!({"message": "one\r\ntwo\u{9b}"}))).await;
    assert_eq!(stored["message"], "one\r\ntwo\u{9b}");

    let table = events.accepting("application/json;as=Table;v=v1;g=meta.k8s.io").get("").await.ok();
    let cells = &table["rows"][0]["cells"];
    assert_eq!([&cells[0], &cells[6]], [r"a\u{1b}[2J", r"one\r\ntwo\u{9b}"]);
    assert_eq!(events.get("?fieldSelector=%1B[2J=a").await.message(), r"field label not supported: \u{1b}[2J");
}

#[tokio::test]
async fn a_name_is_no_sql_and_no_path_and_a_uid_is_the_servers_to_choose() {
    let folder = tempfile::tempdir().unwrap();
    let start = async || ApiServer::builder().data_dir(folder.path()).start().await.unwrap();
    let server = start().await;
    let maps = Endpoint::core(&server.client(), "default", "configmaps");
    let (sql, path) = ("'); DROP TABLE objects; --", "../../escaped");
    for name in [sql, path, "..", "$(id)", "a\0"] {
        assert_eq!(maps.post("", named(name)).await.faults(), ["metadata.name FieldValueInvalid"]);
    }
    let created = maps.create(json!({"metadata": {"name": "a", "uid": path, "annotations": {"a": sql}}})).await;
    assert!(uuid::Uuid::try_parse(created["metadata"]["uid"].as_str().unwrap()).is_ok());
    server.shutdown().await;

    let server = start().await;
    assert_eq!(Endpoint::core(&server.client(), "default", "configmaps").get("/a").await.ok(), created);
}

#[tokio::test]
async fn no_refusal_quotes_a_secret() {
    let server = ApiServer::builder().start().await.unwrap();
    let secrets = Endpoint::core(&server.client(), "default", "secrets");
    secrets.create(named("stored")).await;
    for (fields, place) in [
        (json!({"stringData": {"pin": 424242}}), "stringData[pin]"),
        (json!({"stringData": {"pin:424242": null}}), "stringData[pin:...]"),
        (json!({"stringData": {"pin=424242": ""}}), "data[pin=...]"),
        (json!({"stringData": "424242"}), "stringData"),
        (json!({"data": {"pin": "424242!"}}), "data[pin]"),
        (json!({"data": ["424242"]}), "data"),
    ] {
        let mut secret = fields.clone();
        json_patch::merge(&mut secret, &json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "stored"}}));
        for answer in [secrets.post("", secret.clone()).await, secrets.apply("/stored", "m", secret).await] {
            assert!(answer.message().contains(place) && !answer.body.to_string().contains("4242"), "{answer:?}");
        }
        assert!(!secrets.patch("/stored", fields).await.body.to_string().contains("4242"));
    }
}

#[tokio::test]
async fn a_refusal_quotes_a_bounded_part_of_a_long_name_and_keeps_the_cause() {
    let server = ApiServer::builder().start().await.unwrap();
    let maps = Endpoint::core(&server.client(), "default", "configmaps");
    let answer = maps.post("", named(&"n".repeat(1 << 20))).await;
    assert_eq!(answer.faults(), ["metadata.name FieldValueInvalid"]);
    assert!(answer.body.to_string().len() < 4 << 10 && answer.message().contains("is invalid: metadata.name"));
}
