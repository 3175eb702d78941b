use std::{
    collections::BTreeMap,
    fs::{self, File},
};

use proptest::prelude::*;
use serde_json::{Value, json};

use super::{body::only_document, file::objects, *};

const CLEAN: &str = "kind: Fleet\nmetadata:\n  name: größe\nspec:\n  script: |\n    one\n    two\n";

fn fleet() -> Value {
    json!({"kind": "Fleet", "metadata": {"name": "größe"}, "spec": {"script": "one\ntwo\n"}})
}

fn utf16(text: &str, bytes: fn(u16) -> [u8; 2]) -> Vec<u8> {
    text.encode_utf16().flat_map(bytes).collect()
}

fn read(bytes: impl AsRef<[u8]>) -> Vec<(u64, Value)> {
    objects(bytes.as_ref()).unwrap().0.into_iter().map(|node| (node.lines.first, node.value)).collect()
}

fn first_error(bytes: impl AsRef<[u8]>) -> String {
    objects(bytes.as_ref()).map_or_else(|error| error.to_string(), |(_, warnings)| warnings[0].to_string())
}

#[test]
fn however_it_was_saved_it_reads_the_same() {
    let windows = format!("\u{feff}{}", CLEAN.replace('\n', "\r\n"));
    let comments = "# note\n".repeat(100);
    for saved in [
        CLEAN.into(),
        CLEAN.replace('\n', "\r").into_bytes(),
        utf16(&windows, u16::to_le_bytes),
        utf16(&windows, u16::to_be_bytes),
        windows.into_bytes(),
        format!("---\n{comments}---\n{CLEAN}---\n...\n").into_bytes(),
        CLEAN.replace("metadata:\n", &format!("metadata: # why\n{comments}")).into_bytes(),
        format!("{:#}", fleet()).replace("  ", "\t").into_bytes(),
        utf16(&format!("\u{feff}{}", fleet()), u16::to_le_bytes),
    ] {
        let values: Vec<_> = read(&saved).into_iter().map(|(_, value)| value).collect();
        assert_eq!(values, [fleet()], "{}", saved.escape_ascii());
    }
}

#[test]
fn scalars_anchors_and_merge_keys_mean_what_they_do_to_kubectl() {
    let text = "a: &base {mode: 0644, live: yes, day: 2030-01-02}\nb: {<<: *base, live: 'no', 7: ~}";
    let base = json!({"mode": 420, "live": true, "day": "2030-01-02"});
    assert_eq!(read(text)[0].1, json!({"a": base, "b": {"mode": 420, "live": "no", "day": "2030-01-02", "7": null}}));
    assert_eq!(read(format!("a: &a 1\nb: [{}]", "*a, ".repeat(1000)))[0].1["b"], json!(vec![1; 1000]));
    assert_eq!(read(r#"{"a": "\ud83d\ude00\/"}"#)[0].1, json!({"a": "😀/"}));
}

#[test]
fn documents_and_the_items_of_lists_come_in_order_with_their_lines() {
    let text = "# first\nkind: A\n---\n---\nkind: List\nitems:\n- kind: B\n- kind: PodList\n  apiVersion: v1\n  items:\n  - {}\n\
                ---\nkind: List\nitems:\n---\nkind: AllowList\n";
    let kind = |kind| json!({"kind": kind});
    let pod = json!({"kind": "Pod", "apiVersion": "v1"});
    assert_eq!(read(text), [(2, kind("A")), (7, kind("B")), (11, pod), (16, kind("AllowList"))]);
    assert_eq!(read("{\n\"kind\": \"A\"}\n\n{\"kind\": \"B\"}\n"), [(1, kind("A")), (4, kind("B"))]);
    assert_eq!(read("{\"kind\": \"A\"}\n---\n{kind: B}"), [(1, kind("A")), (3, kind("B"))]);
    assert_eq!(read("# nothing\n---\n"), []);
}

#[test]
fn a_mistake_is_named_with_its_line() {
    for (text, start) in [
        (&b"a: 1\nb: gr\xf6\xdfe"[..], "line 2: this is not valid UTF-8"),
        (&utf16("a: 1", u16::to_le_bytes), "line 1: "),
        (b"a: 1\n\0b: 2", "line 2: "),
        (b"a: 1\n<<: 1", "line 2: `<<` takes a mapping"),
        (b"a: 1\nb: 2\na: 3", "line 3: duplicate"),
        (b"a:\n\tb: 1", "line 2: tab"),
        (b"a: 1\nb: *nowhere", "line 2: "),
        (b"{\n\"a\": 1\n\"b\": 2}", "line 3: "),
        (b"{}\n{}\n{\"a\":\n1,}", "line 4: trailing comma"),
        (b"{}\n{\"a\": 1, \"a\": 2}", "line 2: duplicate"),
        (b"a: 1\n---\njust words", "line 3: expected an object"),
    ] {
        assert!(first_error(text).starts_with(start), "{}", first_error(text));
    }
    assert!(only_document(b"a: 1\n---\nb: 2").unwrap_err().to_string().starts_with("line 3: a second document"));
}

#[test]
fn a_files_errors_name_the_file_and_the_field() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("ports.yaml");
    let after_path = |error: Error| error.to_string().strip_prefix(path.to_str().unwrap()).unwrap().to_owned();
    assert!(after_path(read_file(&path).unwrap_err()).starts_with(": No such file"));

    fs::write(&path, "---\n---\nports:\n  - 7000\n  - many\n").unwrap();
    let error = read_file(&path).unwrap()[0].decode::<BTreeMap<String, Vec<u16>>>().unwrap_err();
    assert_eq!(after_path(error), r#":5: ports[1]: invalid type: string "many", expected u16"#);

    File::create(&path).unwrap().set_len(17 << 20).unwrap();
    assert_eq!(after_path(read_file(&path).unwrap_err()), ": the file is larger than 16 MiB");
}

#[test]
fn aliases_and_nesting_cannot_make_a_small_text_large() {
    let level = |n| format!("l{n}: &l{n} [{}]\n", format!("*l{}, ", n - 1).repeat(10));
    let many = format!("l0: &l0 x\n{}", (1..12).map(level).collect::<String>());
    assert!(first_error(many).contains("its aliases stand for more than 100000 keys and values"));
    let long = format!("a: &a {}\nb: [{}]", "x".repeat(1 << 16), "*a, ".repeat(10_000));
    assert!(first_error(long).contains("more than 16384 KiB of text"));
    let body = format!("a: &a {}\nb: [{}]", "x".repeat(1000), "*a, ".repeat(100));
    assert!(objects(body.as_bytes()).is_ok());
    assert!(only_document(body.as_bytes()).unwrap_err().to_string().contains("more than 27 KiB of text"));

    let nested = |levels| format!("{}1{}", "{a: ".repeat(levels), "}".repeat(levels));
    assert_eq!(read(nested(40)).len(), 1);
    assert!(first_error(nested(41)).contains("at most 40 deep"));
    let chained: String = (1..200).map(|n| format!("l{n}: &l{n} [*l{}]\n", n - 1)).collect();
    assert!(first_error(format!("l0: &l0 x\n{chained}")).contains("at most 40 deep"));
}

#[test]
fn a_mappings_own_keys_win_and_then_the_earliest_merged() {
    let text = "a: &a {x: 1, y1: 1}\nb: &b {<<: *a, y1: 2, z: 2}\nc: {x: 3, <<: [*b, {z: 4, w: 4.0}], '<<': 5}";
    let (nodes, warnings) = objects(text.as_bytes()).unwrap();
    assert_eq!((&nodes[0].value["c"], warnings.len()), (&json!({"x": 3, "y1": 2, "z": 2, "w": 4, "<<": 5}), 0));
}

#[test]
fn nested_merge_keys_are_refused_early_however_they_are_padded() {
    let level = |n| format!("a{n}: &a{n} {{<<: [*a{0}, *a{0}]}}\n", n - 1);
    let text = format!("a0: &a0 {{k: v}}\n{}#{}", (1..40).map(level).collect::<String>(), " ".repeat(1 << 20));
    assert!(first_error(&text).contains("its aliases stand for more than 100000"));
    assert!(only_document(text.as_bytes()).unwrap_err().to_string().contains("its aliases stand for more than 10000 "));
}

#[tokio::test]
async fn a_large_body_holds_up_neither_json_nor_a_small_one() {
    let padded = |text: &str| format!("{text}{}", " ".repeat(1 << 20)).into();
    let parse_in_progress = body::LARGE_PARSES.acquire().await.unwrap();
    let mut large = std::pin::pin!(read_body(padded("a: 1")));
    assert!(futures::poll!(&mut large).is_pending());

    assert_eq!(read_body("\u{feff}a: 2".into()).await.unwrap(), json!({"a": 2}));
    assert_eq!(read_body(padded("{\"a\": \"\u{7f}\"}")).await.unwrap(), json!({"a": "\u{7f}"}));

    drop(parse_in_progress);
    assert_eq!(large.await.unwrap(), json!({"a": 1}));
}

#[test]
fn a_mistake_near_a_password_quotes_none_of_it() {
    for text in
        ["a: hunter2\n b: 1", "a: *hunter2", "a: !!int hunter2", "a: \"hunter2", "a: 2e2222", "{} {\"hunter2\"}"]
    {
        let error = first_error(text);
        assert!(!error.contains("hunter") && !error.contains("2e2"), "{error}");
    }
}

fn any_object() -> impl Strategy<Value = Value> {
    let text = || "[\\PC\n\t]{0,4}|yes|null|010|<<|---";
    let scalar = prop_oneof![
        any::<Option<bool>>().prop_map(Value::from),
        any::<i64>().prop_map(Value::from),
        text().prop_map(Value::from)
    ];
    let object =
        move |inner: BoxedStrategy<Value>| prop::collection::btree_map(text(), inner, 0..4).prop_map(Value::from_iter);
    let value = scalar.prop_recursive(3, 16, 4, move |inner: BoxedStrategy<Value>| {
        prop_oneof![prop::collection::vec(inner.clone(), 0..4).prop_map(Value::from), object(inner)]
    });
    object(value.boxed())
}

proptest! {
    #[test]
    fn an_object_reads_back_from_yaml_and_from_json(object in any_object()) {
        for text in [serde_saphyr::to_string(&object).unwrap(), format!("{object:#}")] {
            prop_assert_eq!(&read(&text)[0].1, &object, "{}", text);
        }
    }

    #[test]
    fn any_text_gives_objects_or_a_line_within_it(
        text in r#"([-a1:,?|>#{}\[\]"'é \n\t]|: |- |\n  |&a |\*a|<<: |---\n|!!str |kind: List\n|items:){0,16}"#
    ) {
        let lines = 1..=text.matches('\n').count() as u64 + 2;
        match objects(text.as_bytes()) {
            Ok((nodes, _)) => prop_assert!(nodes.iter().all(|node| node.value.is_object() && lines.contains(&node.lines.first))),
            Err(error) => prop_assert!(lines.clone().any(|line| error.to_string().starts_with(&format!("line {line}: "))), "{}", error),
        }
    }
}

#[test]
fn a_repeated_key_of_a_file_with_credentials_is_not_quoted() {
    let error = serde_saphyr::from_str::<serde_json::Value>("user: {token:hunter2, token:hunter2}").unwrap_err();
    let message = yaml_error(&error, "config".as_ref()).to_string();
    assert!(message.contains("a key is repeated") && !message.contains("hunter2"), "{message}");
}

#[test]
fn a_repeated_key_refuses_an_allocation() {
    let read = |kind| objects(format!("kind: {kind}\nspec: {{}}\nspec: {{}}").as_bytes()).map(drop);
    assert!(read("GameServerAllocation").unwrap_err().to_string().contains(r#"duplicate key "spec""#));
    assert!(read("Fleet").is_ok());
}

#[test]
fn a_comment_in_json_is_named_wherever_it_stands() {
    let read = |text: &str| crate::file::objects(text.as_bytes()).map(drop).map_err(|error| error.to_string());
    for (text, line) in [
        ("// arena\n{\"a\": 1}", 1),
        ("{\r\n  // why\r\n  \"a\": 1\r\n}", 2),
        ("{\"ä\": 1, /* why */ \"b\": 2}", 1),
        ("{\"a\": [\n1 // why\n]}", 2),
        ("{\"a\": 1}\n{\"a\": 2}\n// the end", 3),
    ] {
        assert!(read(text).unwrap_err().starts_with(&format!("line {line}: JSON has no comments")), "{text}");
    }
    for text in ["{\"url\": \"http://a\"}", "{\"path\": /srv}", "url: //a", "{\n  # why\n  \"a\": 1\n}"] {
        assert_eq!(read(text), Ok(()), "{text}");
    }
}
