use std::time::{Duration, Instant};

use regatta_wasm::Limits;

use crate::support::{LIMITS, assert_fails, call, load, number, plugin, run};

const BRIEF: Limits = Limits { time: Duration::from_millis(500), memory: 64 << 20 };

#[test]
fn endless_work_is_stopped_on_time() {
    for body in [
        "(loop (br 0))",
        "(return_call $run)",
        "(loop (memory.fill (i32.const 0) (i32.const 1) (i32.const 65536)) (br 0))",
        "(loop (call $free (call $alloc (i64.const 4000000))) (br 0))",
        "(loop (drop (call $random_get (i32.const 0) (i32.const 65536))) (br 0))",
    ] {
        let mut plugin = load(&format!(r#"(func $run (export "run") {body})"#), BRIEF).unwrap();
        let start = Instant::now();
        assert_fails(plugin.call("run", b""), "time limit of 500ms");
        assert!((BRIEF.time..BRIEF.time * 10).contains(&start.elapsed()), "{body} took {:?}", start.elapsed());
    }
}

#[test]
fn endless_start_up_is_stopped() {
    for items in ["(func $spin (loop (br 0))) (start $spin)", r#"(func (export "_initialize") (loop (br 0)))"#] {
        assert_fails(load(items, BRIEF), "time limit");
    }
}

#[test]
fn each_call_gets_the_whole_time_limit() {
    let mut plugin = load(&format!(r#"{} (func (export "spin") (loop (br 0)))"#, run("")), BRIEF).unwrap();
    std::thread::sleep(BRIEF.time);
    assert_eq!(plugin.call("run", b"").unwrap(), b"");
    let start = Instant::now();
    assert_fails(plugin.call("spin", b""), "time limit");
    assert!(start.elapsed() >= BRIEF.time);
}

#[test]
fn long_work_finishes_under_the_largest_limits() {
    let body = "(local $count i32)
        (loop (br_if 0 (i32.lt_u (local.tee $count (i32.add (local.get $count) (i32.const 1))) (i32.const 100000))))
        (call $output_i32 (local.get $count))";
    let mut plugin = load(&run(body), Limits { time: Duration::MAX, memory: usize::MAX }).unwrap();
    assert_eq!(number(plugin.call("run", b"")), 100_000);
}

#[test]
fn endless_recursion_is_a_trap() {
    assert_fails(plugin(r#"(func $run (export "run") (call $run))"#).call("run", b""), "call stack exhausted");
}

#[test]
fn a_module_that_declares_too_much_does_not_load() {
    for items in ["(memory 16)", "(memory 8) (memory 8)", "(table 1000000 funcref)"] {
        assert_fails(load(items, LIMITS), "memory limit of 1048576 bytes");
    }
}

#[test]
fn every_kind_of_memory_is_limited() {
    for body in [
        "(drop (memory.grow (i32.const 16)))",
        "(drop (table.grow (ref.null func) (i32.const 1000000)))",
        "(drop (call $alloc (i64.const -1)))",
        "(loop (drop (call $alloc (i64.const 1))) (br 0))",
        "(drop (memory.grow (i32.const 8))) (drop (call $alloc (i64.const 500000)))",
    ] {
        assert_fails(plugin(&format!("(table 0 funcref) {}", run(body))).call("run", b""), "memory limit");
    }
    assert_fails(call("", &vec![0; LIMITS.memory]), "memory limit");
}

#[test]
fn variables_add_up_across_calls_unless_replaced() {
    let mut plugin = plugin(&run("(call $var_set (call $input) (call $alloc (i64.const 300000)))"));
    for key in [b"a", b"a", b"a", b"a", b"b"] {
        plugin.call("run", key).unwrap();
    }
    assert_fails(plugin.call("run", b"c"), "memory limit");
}

#[test]
fn blocks_are_released_when_freed_and_between_calls() {
    let mut plugin = plugin(&run("
        (call $free (call $alloc (i64.const 900000)))
        (call $output_i64 (call $length (call $alloc (i64.const 900000))))"));
    for _ in 0..3 {
        assert_eq!(number(plugin.call("run", b"")), 900_000);
    }
}

#[test]
fn growth_that_spans_a_look_at_the_clock_is_charged_once() {
    let body = "(drop (memory.grow (i32.const 100))) (call $output_i32 (memory.size))";
    let mut plugin = load(&run(body), Limits { memory: 102 << 16, ..LIMITS }).unwrap();
    assert_eq!(number(plugin.call("run", b"")), 101);
}

#[test]
fn growth_past_a_declared_maximum_is_the_guests_to_handle() {
    let items = format!("(memory $small 1 2) {}", run("(call $output_i32 (memory.grow $small (i32.const 100)))"));
    assert_eq!(number(plugin(&items).call("run", b"")), u64::from(u32::MAX));
}
