use crate::support::{assert_fails, call, number, plugin, run};

#[test]
fn input_is_read_by_byte_and_by_word() {
    let input = b"abcdefghi";
    assert_eq!(number(call("(call $output_i64 (call $input_length))", input)), 9);
    assert_eq!(number(call("(call $output_i32 (call $input_load_u8 (i64.const 8)))", input)), u64::from(b'i'));
    assert_eq!(call("(call $output_i64 (call $input_load_u64 (i64.const 1)))", input).unwrap(), b"bcdefghi");
}

#[test]
fn blocks_are_read_and_written_at_an_offset() {
    let body = "
        (call $store_u8 (i64.add (call $input) (i64.const 2)) (call $load_u8 (call $input)))
        (call $output_i64 (call $load_u64 (i64.add (call $input) (i64.const 1))))";
    assert_eq!(call(body, b"abcdefghi").unwrap(), b"badefghi");
}

#[test]
fn empty_input_and_output_are_valid() {
    assert_eq!(call("(call $output_block (call $input))", b"").unwrap(), b"");
}

#[test]
fn output_survives_being_freed() {
    assert_eq!(call("(call $output_block (call $input)) (call $free (call $input))", b"kept").unwrap(), b"kept");
}

#[test]
fn access_outside_a_block_fails() {
    for body in [
        "(drop (call $load_u8 (i64.const 0)))",
        "(drop (call $load_u64 (call $input)))",
        "(drop (call $load_u64 (i64.const -1)))",
        "(call $store_u64 (call $input) (i64.const 0))",
        "(call $free (call $input)) (drop (call $load_u8 (call $input)))",
        "(call $output_set (call $input) (i64.const -1))",
    ] {
        assert_fails(call(body, b"abc"), "no Extism block holds");
    }
    assert_fails(call("(drop (call $input_load_u8 (i64.const 3)))", b"abc"), "past the end of the input");
    assert_fails(call("(drop (call $input_load_u64 (i64.const -1)))", b"abc"), "past the end of the input");
}

#[test]
fn config_is_looked_up_by_key() {
    let body = "(call $output_block (call $config_get (call $input)))";
    assert_eq!(call(body, b"colour").unwrap(), b"teal");
    assert_eq!(number(call("(call $output_i64 (call $config_get (call $input)))", b"absent")), 0);
}

#[test]
fn variables_last_between_calls_until_removed() {
    let mut plugin = plugin(
        r#"(func (export "set") (call $var_set (call $block_of (i64.const 1)) (call $input)))
           (func (export "get") (call $output_block (call $var_get (call $block_of (i64.const 1)))))"#,
    );
    for value in [&b"first"[..], b"second", b""] {
        plugin.call("set", value).unwrap();
        assert_eq!(plugin.call("get", b"").unwrap(), value);
    }
}

#[test]
fn a_reported_error_fails_the_call_however_it_ends() {
    for ending in ["", "unreachable", "(call $proc_exit (i32.const 2))"] {
        let body = format!("(call $error_set (call $input)) {ending}");
        assert_fails(call(&body, b"no fleet"), "reported an error: no fleet");
    }
}

#[test]
fn a_reported_error_is_cut_short() {
    let error = call("(call $error_set (call $input))", &[b'x'; 100_000]).unwrap_err();
    assert!(error.to_string().len() < 3000);
}

#[test]
fn a_status_fails_the_call_only_without_output() {
    assert_fails(call("(result i32) (i32.const 3)", b""), "status 3");
    assert_eq!(call("(result i32) (call $output_block (call $input)) (i32.const 3)", b"yes").unwrap(), b"yes");
}

#[test]
fn output_and_error_do_not_reach_the_next_call() {
    let noisy = run("(call $output_block (call $input)) (call $error_set (call $input))");
    let mut plugin = plugin(&format!(r#"{noisy} (func (export "quiet"))"#));
    assert_fails(plugin.call("run", b"stale"), "stale");
    assert_eq!(plugin.call("quiet", b"input").unwrap(), b"");
}

#[test]
fn http_is_refused() {
    assert_fails(call("(drop (call $http_request (call $input) (i64.const 0)))", b"{}"), "no hosts are allowed");
}
