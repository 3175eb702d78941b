use std::collections::BTreeMap;
use std::time::Duration;

use regatta_wasm::{Error, Limits, Plugin};

pub(crate) const LIMITS: Limits = Limits { time: Duration::from_secs(60), memory: 1 << 20 };

const IMPORTS: &str = r#"
    (import "extism:host/env" "alloc" (func $alloc (param i64) (result i64)))
    (import "extism:host/env" "config_get" (func $config_get (param i64) (result i64)))
    (import "extism:host/env" "error_set" (func $error_set (param i64)))
    (import "extism:host/env" "free" (func $free (param i64)))
    (import "extism:host/env" "get_log_level" (func $get_log_level (result i32)))
    (import "extism:host/env" "http_request" (func $http_request (param i64 i64) (result i64)))
    (import "extism:host/env" "input_length" (func $input_length (result i64)))
    (import "extism:host/env" "input_load_u64" (func $input_load_u64 (param i64) (result i64)))
    (import "extism:host/env" "input_load_u8" (func $input_load_u8 (param i64) (result i32)))
    (import "extism:host/env" "input_offset" (func $input (result i64)))
    (import "extism:host/env" "length" (func $length (param i64) (result i64)))
    (import "extism:host/env" "load_u64" (func $load_u64 (param i64) (result i64)))
    (import "extism:host/env" "load_u8" (func $load_u8 (param i64) (result i32)))
    (import "extism:host/env" "log_debug" (func $log_debug (param i64)))
    (import "extism:host/env" "log_warn" (func $log_warn (param i64)))
    (import "extism:host/env" "output_set" (func $output_set (param i64 i64)))
    (import "extism:host/env" "store_u64" (func $store_u64 (param i64 i64)))
    (import "extism:host/env" "store_u8" (func $store_u8 (param i64 i32)))
    (import "extism:host/env" "var_get" (func $var_get (param i64) (result i64)))
    (import "extism:host/env" "var_set" (func $var_set (param i64 i64)))
    (import "wasi_snapshot_preview1" "args_sizes_get" (func $args_sizes_get (param i32 i32) (result i32)))
    (import "wasi_snapshot_preview1" "clock_time_get" (func $clock_time_get (param i32 i64 i32) (result i32)))
    (import "wasi_snapshot_preview1" "environ_sizes_get" (func $environ_sizes_get (param i32 i32) (result i32)))
    (import "wasi_snapshot_preview1" "fd_fdstat_get" (func $fd_fdstat_get (param i32 i32) (result i32)))
    (import "wasi_snapshot_preview1" "fd_prestat_get" (func $fd_prestat_get (param i32 i32) (result i32)))
    (import "wasi_snapshot_preview1" "fd_read" (func $fd_read (param i32 i32 i32 i32) (result i32)))
    (import "wasi_snapshot_preview1" "fd_sync" (func $fd_sync (param i32) (result i32)))
    (import "wasi_snapshot_preview1" "fd_write" (func $fd_write (param i32 i32 i32 i32) (result i32)))
    (import "wasi_snapshot_preview1" "poll_oneoff" (func $poll_oneoff (param i32 i32 i32 i32) (result i32)))
    (import "wasi_snapshot_preview1" "proc_exit" (func $proc_exit (param i32)))
    (import "wasi_snapshot_preview1" "random_get" (func $random_get (param i32 i32) (result i32)))
"#;

const HELPERS: &str = r#"
    (memory (export "memory") 1)
    (func $output_block (param $block i64) (call $output_set (local.get $block) (call $length (local.get $block))))
    (func $block_of (param $number i64) (result i64) (local $block i64)
        (call $store_u64 (local.tee $block (call $alloc (i64.const 8))) (local.get $number))
        (local.get $block))
    (func $output_i64 (param i64) (call $output_block (call $block_of (local.get 0))))
    (func $output_i32 (param i32) (call $output_i64 (i64.extend_i32_u (local.get 0))))
"#;

/// A module of `items`, with one page of memory and the imports and helpers above.
pub(crate) fn module(items: &str) -> Vec<u8> {
    wat::parse_str(format!("(module {IMPORTS} {HELPERS} {items})")).expect("valid text format")
}

/// An exported function `run`.
pub(crate) fn run(body: &str) -> String {
    format!(r#"(func (export "run") {body})"#)
}

pub(crate) fn load(items: &str, limits: Limits) -> Result<Plugin, Error> {
    Plugin::new(&module(items), BTreeMap::from([("colour".to_owned(), "teal".to_owned())]), limits)
}

pub(crate) fn plugin(items: &str) -> Plugin {
    load(items, LIMITS).expect("the module loads")
}

pub(crate) fn call(body: &str, input: &[u8]) -> Result<Vec<u8>, Error> {
    plugin(&run(body)).call("run", input)
}

/// Decodes what `$output_i64` or `$output_i32` wrote.
#[track_caller]
pub(crate) fn number(output: Result<Vec<u8>, Error>) -> u64 {
    u64::from_le_bytes(output.expect("the call succeeds").try_into().expect("eight bytes"))
}

#[track_caller]
pub(crate) fn assert_fails<T>(result: Result<T, Error>, cause: &str) {
    let error = result.err().expect("an error").to_string();
    assert!(error.contains(cause), "{error:?} lacks {cause:?}");
}
