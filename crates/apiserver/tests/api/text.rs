//! Bodies are read however they were saved, and what they hold stays text.

use regatta_apiserver::ApiServer;
use serde_json::json;

use crate::support::{APPLY, Endpoint, merged, named, names, widget, with_widgets};

#[tokio::test]
async fn a_body_from_windows_is_read_and_a_mistake_in_one_has_a_line() {
    let server = with_widgets().start().await.unwrap();
    let widgets = Endpoint::custom(&server.client(), "default", "widgets");
    let utf16 = |text: String| Vec::from_iter(format!("\u{feff}{text}\r\n").encode_utf16().flat_map(u16::to_le_bytes));
    widgets.send("POST", "", "application/json", utf16(widget("a").to_string())).await.ok();

    let yaml = format!("---\r\n# b\r\n---\r\n{}\r\n---", widget("b"));
    widgets.send("PATCH", "/b?fieldManager=m", APPLY, utf16(yaml)).await.ok();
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
