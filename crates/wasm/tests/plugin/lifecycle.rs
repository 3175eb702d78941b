use std::time::Duration;

use regatta_wasm::Limits;

use crate::support::{LIMITS, assert_fails, load, number, plugin};

/// `$step` appends a digit to a number, and `steps` outputs that number.
const STEPS: &str = r#"
    (global $steps (mut i32) (i32.const 0))
    (func $step (param i32) (global.set $steps (i32.add (i32.mul (global.get $steps) (i32.const 10)) (local.get 0))))
    (func (export "steps") (call $output_i32 (global.get $steps)))
    (func (export "step") (call $step (i32.const 9)))"#;
const START: &str = "(func $start (call $step (i32.const 1))) (start $start)";
const INITIALIZE: &str = r#"(func (export "_initialize") (call $step (i32.const 2)))"#;
const CONSTRUCTORS: &str = r#"(func (export "__wasm_call_ctors") (call $step (i32.const 3)))"#;
const HASKELL: &str = r#"(func (export "hs_init") (param i32 i32) (call $step (i32.const 4)))"#;

#[test]
fn initialisers_run_once_and_in_order() {
    for (initialisers, steps) in [
        (vec![START], 1),
        (vec![CONSTRUCTORS], 3),
        (vec![CONSTRUCTORS, INITIALIZE], 2),
        (vec![HASKELL, INITIALIZE, START], 124),
    ] {
        let mut plugin = plugin(&format!("{STEPS} {}", initialisers.concat()));
        assert_eq!([number(plugin.call("steps", b"")), number(plugin.call("steps", b""))], [steps; 2]);
    }
}

#[test]
fn a_failing_initialiser_fails_the_load() {
    assert_fails(load(r#"(func (export "_initialize") unreachable)"#, LIMITS), "unreachable");
}

#[test]
fn the_instance_outlives_errors_that_leave_it_whole() {
    let mut plugin = plugin(&format!(
        r#"{STEPS} (func (export "report") (call $error_set (call $input))) (func (export "odd") (param i32))"#
    ));
    plugin.call("step", b"").unwrap();
    assert_fails(plugin.call("report", b"no fleet"), "no fleet");
    assert_fails(plugin.call("absent", b""), r#"no function "absent""#);
    assert_fails(plugin.call("memory", b""), r#"no function "memory""#);
    assert_fails(plugin.call("odd", b""), r#""odd" must take no arguments"#);
    assert_eq!(number(plugin.call("steps", b"")), 9);
}

#[test]
fn a_call_cut_short_is_followed_by_a_fresh_instance() {
    for (ending, cause) in [
        ("unreachable", "crashed"),
        ("(loop (br 0))", "time limit"),
        ("(drop (memory.grow (i32.const 100)))", "memory limit"),
        ("(call $proc_exit (i32.const 2))", "status 2"),
    ] {
        let items = format!(
            r#"{STEPS} {INITIALIZE}
               (func (export "fail") (call $step (i32.const 9)) (call $var_set (call $input) (call $input)) {ending})
               (func (export "get") (call $output_block (call $var_get (call $input))))"#
        );
        let mut plugin = load(&items, Limits { time: Duration::from_secs(1), ..LIMITS }).unwrap();
        assert_fails(plugin.call("fail", b"key"), cause);
        assert_eq!(number(plugin.call("steps", b"")), 2, "after {ending}");
        assert_eq!(plugin.call("get", b"key").unwrap(), b"", "after {ending}");
    }
}

#[test]
fn a_clean_exit_gives_its_output_and_ends_the_instance() {
    let exit = "(call $step (i32.const 9)) (call $output_block (call $input)) (call $proc_exit (i32.const 0))";
    let mut plugin = plugin(&format!(r#"{STEPS} (func (export "exit") {exit})"#));
    assert_eq!(plugin.call("exit", b"done").unwrap(), b"done");
    assert_eq!(number(plugin.call("steps", b"")), 0);
}

#[test]
fn a_plugin_can_move_between_threads() {
    let mut plugin = plugin(STEPS);
    plugin.call("step", b"").unwrap();
    assert_eq!(number(std::thread::spawn(move || plugin.call("steps", b"")).join().unwrap()), 9);
}
