use std::time::{Duration, Instant, SystemTime};

use crate::support::{LIMITS, assert_fails, call, number};

const BAD_DESCRIPTOR: u64 = 8;
const BAD_ADDRESS: u64 = 21;
const INVALID_ARGUMENT: u64 = 28;
const NOT_IMPLEMENTED: u64 = 52;

fn system_call(name: &str, arguments: &[i32]) -> String {
    let arguments: String = arguments.iter().map(|argument| format!("(i32.const {argument})")).collect();
    format!("(call ${name} {arguments})")
}

/// The eight bytes at address 0 after a call that must succeed. They start as all ones.
fn written_by(system_call: &str) -> u64 {
    let body = format!(
        "(i64.store (i32.const 0) (i64.const -1))
         (if {system_call} (then unreachable))
         (call $output_i64 (i64.load (i32.const 0)))"
    );
    number(call(&body, b""))
}

/// Polls for timers on the monotonic clock, numbered from 1. The events go to address 0.
fn poll(timers: &[Duration], flags: u16) -> String {
    let mut code = String::new();
    for (index, timer) in timers.iter().enumerate() {
        let at = 1000 + index * 48;
        for (offset, value) in [(0, index as u128 + 1), (16, 1), (24, timer.as_nanos()), (40, flags.into())] {
            code += &format!("(i64.store (i32.const {}) (i64.const {value}))", at + offset);
        }
    }
    format!("(block (result i32) {code} {})", system_call("poll_oneoff", &[1000, 0, timers.len() as i32, 500]))
}

#[test]
fn arguments_environment_and_standard_input_are_empty() {
    assert_eq!(written_by(&system_call("args_sizes_get", &[0, 4])), 0);
    assert_eq!(written_by(&system_call("environ_sizes_get", &[0, 4])), 0);
    assert_eq!(written_by(&system_call("fd_read", &[0, 100, 1, 0])) as u32, 0);
}

#[test]
fn standard_output_is_a_character_device() {
    assert_eq!(written_by(&system_call("fd_fdstat_get", &[1, 0])), 2);
}

#[test]
fn the_clock_tells_the_real_time() {
    let time = Duration::from_nanos(written_by("(call $clock_time_get (i32.const 0) (i64.const 0) (i32.const 0))"));
    assert!(SystemTime::UNIX_EPOCH.elapsed().unwrap().abs_diff(time) < Duration::from_secs(60));
}

#[test]
fn random_bytes_differ_between_instances() {
    let random = system_call("random_get", &[0, 8]);
    assert_ne!(written_by(&random), written_by(&random));
}

#[test]
fn a_poll_sleeps_until_its_earliest_timer() {
    let start = Instant::now();
    let nap = Duration::from_millis(200);
    assert_eq!(written_by(&poll(&[LIMITS.time * 2, nap], 0)), 2);
    assert!(start.elapsed() >= nap);
}

#[test]
fn an_absolute_timer_in_the_past_is_due_at_once() {
    let absolute = 1;
    let both_past = poll(&[Duration::from_millis(900), Duration::from_millis(1)], absolute);
    assert_eq!(number(call(&format!("(drop {both_past}) (call $output_i32 (i32.load (i32.const 500)))"), b"")), 2);
}

#[test]
fn a_sleep_past_the_deadline_fails_without_waiting() {
    let start = Instant::now();
    assert_fails(call(&format!("(drop {})", poll(&[Duration::from_nanos(u64::MAX)], 0)), b""), "time limit");
    assert!(start.elapsed() < LIMITS.time);
}

#[test]
fn refusals_and_mistakes_give_error_numbers() {
    for (name, arguments, errno) in [
        ("fd_prestat_get", &[3, 0][..], BAD_DESCRIPTOR),
        ("fd_fdstat_get", &[3, 0], BAD_DESCRIPTOR),
        ("fd_read", &[3, 0, 0, 0], BAD_DESCRIPTOR),
        ("fd_write", &[3, 0, 0, 0], BAD_DESCRIPTOR),
        ("fd_sync", &[3], BAD_DESCRIPTOR),
        ("fd_sync", &[1], NOT_IMPLEMENTED),
        ("fd_write", &[1, -1, 1, 0], BAD_ADDRESS),
        ("fd_write", &[1, 0, -1, 0], INVALID_ARGUMENT),
        ("random_get", &[1, -1], BAD_ADDRESS),
        ("args_sizes_get", &[65533, 0], BAD_ADDRESS),
        ("poll_oneoff", &[0, 0, 0, 0], INVALID_ARGUMENT),
    ] {
        let body = format!("(call $output_i32 {})", system_call(name, arguments));
        assert_eq!(number(call(&body, b"")), errno, "{body}");
    }
}
