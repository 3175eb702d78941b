use std::collections::BTreeMap;
use std::time::Duration;

use regatta_wasm::{Error, Limits, Plugin};

use crate::support::{LIMITS, assert_fails, call, number};

fn load_text(text: &str) -> Result<Plugin, Error> {
    Plugin::new(&wat::parse_str(text).expect("valid text format"), BTreeMap::new(), LIMITS)
}

#[test]
fn other_files_are_refused() {
    for bytes in [&b""[..], b"<html>", b"(module)"] {
        assert_fails(Plugin::new(bytes, BTreeMap::new(), LIMITS), "does not begin as a .wasm file does");
    }
}

#[test]
fn an_unknown_import_is_named() {
    for kind in ["func", "memory 1"] {
        let text = format!(r#"(module (import "extism:host/user" "lookup" ({kind})))"#);
        assert_fails(load_text(&text), r#"imports "lookup" from "extism:host/user", which this host does not offer"#);
    }
}

#[test]
fn an_import_of_the_wrong_type_is_named() {
    for kind in ["func", "memory 1"] {
        let text = format!(r#"(module (import "extism:host/env" "alloc" ({kind})))"#);
        assert_fails(load_text(&text), r#"imports "alloc" from "extism:host/env" with the wrong type"#);
    }
}

#[test]
fn a_start_function_runs_in_a_module_without_exports() {
    assert_fails(load_text("(module (func $start unreachable) (start $start))"), "crashed");
}

#[test]
fn wasi_needs_an_exported_memory() {
    let text = r#"(module
        (import "wasi_snapshot_preview1" "random_get" (func $random_get (param i32 i32) (result i32)))
        (func (export "_initialize") (drop (call $random_get (i32.const 0) (i32.const 0)))))"#;
    assert_fails(load_text(text), r#"does not export "memory""#);
}

#[test]
fn vector_instructions_are_supported() {
    assert_eq!(number(call("(call $output_i32 (i32x4.extract_lane 3 (i32x4.splat (i32.const 7))))", b"")), 7);
}

#[test]
fn damaged_modules_cause_no_panic() {
    let whole = wat::parse_str(
        r#"(module
            (memory 1)
            (func $start (i32.store (i32.const 0) (i32.const 1)))
            (start $start)
            (func (export "run") (result i32) (i32.load (i32.const 0))))"#,
    )
    .unwrap();
    let limits = Limits { time: Duration::from_secs(1), ..LIMITS };
    for at in 0..whole.len() {
        let with_byte = |byte: u8| [&whole[..at], &[byte], &whole[at + 1..]].concat();
        for damaged in [whole[..at].to_vec(), with_byte(0), with_byte(0x7f), with_byte(0xff)] {
            let result = Plugin::new(&damaged, BTreeMap::new(), limits).and_then(|mut plugin| plugin.call("run", b""));
            assert!(!matches!(result, Err(Error::Interpreter)), "{damaged:?}");
        }
    }
}
