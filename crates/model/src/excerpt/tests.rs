use super::*;

/// After a harmless error and much ordinary output, as in a real log.
#[track_caller]
fn check(end: &str, expected: &str) {
    let ticks = "tick\n".repeat(30);
    let output = format!("Error: no stats server\n    at report (/game/stats.js:4:9)\n{ticks}{end}");
    assert_eq!(excerpt(&output).unwrap(), expected);
}

#[test]
fn node_has_its_error_above_the_frames() {
    check(
        "/game/a.js:2\nreturn p.team.score\n              ^\n\n\
         TypeError: Cannot read properties of undefined (reading 'score')\n    at score (/game/a.js:2:33)\n    \
         at listOnTimeout (node:internal/timers:581:17)\n\nNode.js v20.20.2\n",
        "TypeError: Cannot read properties of undefined (reading 'score')",
    );
    check(
        "node:internal/modules/cjs/loader:1210\n  throw err;\n  ^\n\nError: Cannot find module 'ws'\nRequire stack:\n\
         - /game/a.js\n    at Module._load (node:internal/modules/cjs/loader:1038:27) {\n  \
         code: 'MODULE_NOT_FOUND',\n  requireStack: [ '/game/a.js' ]\n}\n\nNode.js v20.20.2\n",
        "Error: Cannot find module 'ws'",
    );
}

#[test]
fn python_has_its_exception_below_the_last_traceback() {
    let traceback = "Traceback (most recent call last):\n  File \"a.py\", line 1, in <module>\n    raise Error\n";
    check(
        &format!(
            "{traceback}KeyError: 'a'\n\nThe above exception was the direct cause of the following exception:\n\n\
             {traceback}maps.Missing: dust\n"
        ),
        "maps.Missing: dust",
    );
    check(
        "Fatal Python error: Segmentation fault\n\nCurrent thread 0x00007f33d0096b80 (most recent call first):\n  \
         File \"<string>\", line 1 in <module>\n",
        "Fatal Python error: Segmentation fault",
    );
}

#[test]
fn a_panic_is_shown_with_its_message() {
    check(
        "\nthread 'main' panicked at src/main.rs:2:5:\nno spawn point\nstack backtrace:\n   0: rust_begin_unwind\n   \
         1: game::main\n             at ./src/main.rs:2:5\nnote: Some details are omitted, run with \
         `RUST_BACKTRACE=full` for a verbose backtrace.\n",
        "thread 'main' panicked at src/main.rs:2:5: no spawn point",
    );
    let goroutines = "goroutine 7 [select]:\nmain.(*Room).tick(0xc000012345)\n\t/game/room.go:8 +0x1d\n\n".repeat(100);
    check(
        &format!("panic: runtime error: index out of range [5] with length 3\n\n{goroutines}exit status 2\n"),
        "panic: runtime error: index out of range [5] with length 3",
    );
    check(
        "terminate called after throwing an instance of 'std::out_of_range'\n  what():  map::at\nAborted (core dumped)",
        "terminate called after throwing an instance of 'std::out_of_range' what():  map::at",
    );
}

#[test]
fn java_and_dotnet_have_their_exception_above_the_frames() {
    check(
        "Exception in thread \"main\" java.lang.IllegalStateException: bad config\n\tat A.main(A.java:1)\n\
         Caused by: java.lang.NumberFormatException: x\n\tat A.parse(A.java:9)\n\t... 1 more\n",
        "Exception in thread \"main\" java.lang.IllegalStateException: bad config | \
         Caused by: java.lang.NumberFormatException: x",
    );
    check(
        "Unhandled exception. System.InvalidOperationException: No team\r\n   at Game.Start() in Game.cs:line 7\r\n",
        "Unhandled exception. System.InvalidOperationException: No team",
    );
}

#[test]
fn engines_have_their_fatal_line_above_much_else() {
    let frames = "#1  0x007faa23328da6 in Room::Tick()\n".repeat(22);
    check(
        &format!(
            "NullReferenceException: handled\nRoom.Join () (at Assets/Room.cs:9)\n\
             Caught fatal signal - signo:11 code:1 errno:0 addr:0x20\nObtained 22 stack frames.\n{frames}"
        ),
        "Caught fatal signal - signo:11 code:1 errno:0 addr:0x20",
    );
    let handler = "Malloc Size=65538 LargeMemoryPoolOffset=65554\nCommonUnixCrashHandler: Signal=11\n\
                   [2030.01.01-00.00.00:014][  0]LogCore: === Critical error: ===\n\
                   Unhandled Exception: SIGSEGV: invalid attempt to read memory at address 0x0\n\n\
                   [2030.01.01-00.00.00:014][  0]LogCore: Fatal error!\n\n0x0000000003a2a312 Game!Tick()\n\
                   Engine crash handling finished; re-raising signal 11 for the default handler. Good bye.\n";
    let signal = "Unhandled Exception: SIGSEGV: invalid attempt to read memory at address 0x0";
    check(&format!("Signal 11 caught.\n{handler}"), signal);
    check(
        &format!("LowLevelFatalError [File:Unknown] [Line: 136] \nNo such map\nSignal 11 caught.\n{handler}"),
        &format!("LowLevelFatalError [File:Unknown] [Line: 136] No such map | {signal}"),
    );
}

#[test]
fn a_usage_text_has_its_complaint_above_or_below() {
    let options = "  --port <value>    Fails with an error if it is taken\n".repeat(40);
    for (end, expected) in [
        (
            "error: unexpected '--bad'\n\nUsage: game\n\nFor more information, try '--help'.",
            "error: unexpected '--bad'",
        ),
        (&format!("ERROR[Main]: Unknown \"--bad\"\nAllowed options:\n{options}"), "ERROR[Main]: Unknown \"--bad\""),
        (&format!("flag provided but not defined: -x\nUsage of game:\n{options}"), "flag provided but not defined: -x"),
        ("usage: a.py [-h]\na.py: error: unrecognized arguments: -x", "a.py: error: unrecognized arguments: -x"),
    ] {
        check(end, expected);
    }
    assert_eq!(excerpt(&format!("usage: game PORT\n\nOptions:\n{options}")).unwrap(), "usage: game PORT");
}

#[test]
fn an_error_that_the_game_survived_does_not_hide_the_end() {
    check("round over\n\nbye", "tick | round over | bye");
    check(&"    indented\n".repeat(9), "indented | indented | indented");
    check("could not open 'nope.map'\nfailed to load map\n", "failed to load map");
    check("failed to save\nclosing\nbye\n", "failed to save | bye");
}

#[test]
fn it_is_one_short_line_that_is_safe_to_print() {
    check("\x1b[1;31merror\x1b[0m: a\rb\x07\u{202e}c\x1b", "error: a b  c");
    let long = excerpt(&format!("x{}\n", "é".repeat(9000)).repeat(9)).unwrap();
    assert!(long.len() < 4 * MAX_PART_BYTES && long.ends_with("é..."), "{long}");
    assert_eq!([excerpt(""), excerpt("\n \n")], [None, None]);
}
