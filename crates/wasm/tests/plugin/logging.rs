use std::io::{self, Write};
use std::sync::{Arc, LazyLock, Mutex};
use std::thread::{self, ThreadId};

use tracing::Level;

use crate::support::{call, number, plugin, run};

type Lines = Arc<Mutex<Vec<(ThreadId, String)>>>;

/// One subscriber serves all threads, because tracing caches each call site's interest globally.
static LINES: LazyLock<Lines> = LazyLock::new(|| {
    let lines = Lines::default();
    let shared = lines.clone();
    tracing_subscriber::fmt()
        .with_ansi(false)
        .with_max_level(Level::DEBUG)
        .with_writer(move || Recorder(shared.clone()))
        .init();
    lines
});

struct Recorder(Lines);

impl Write for Recorder {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        let line_of_thread = (thread::current().id(), String::from_utf8_lossy(line).into_owned());
        self.0.lock().expect("not poisoned").push(line_of_thread);
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn logged_by<T>(work: impl FnOnce() -> T) -> (T, Vec<String>) {
    LazyLock::force(&LINES);
    let result = work();
    let mut lines = LINES.lock().expect("not poisoned");
    (result, lines.extract_if(.., |(thread, _)| *thread == thread::current().id()).map(|(_, line)| line).collect())
}

#[test]
fn a_message_keeps_its_level_and_stays_on_one_line() {
    let (_, lines) = logged_by(|| call("(call $log_warn (call $input))", b"one\ntwo").unwrap());
    assert!(matches!(&lines[..], [line] if line.contains("WARN") && line.contains(r#""one\ntwo""#)), "{lines:?}");
}

#[test]
fn the_guest_learns_the_log_level() {
    let (debug, _) = logged_by(|| number(call("(call $output_i32 (call $get_log_level))", b"")));
    assert_eq!(debug, 1);
}

#[test]
fn standard_output_is_logged_at_debug_level() {
    let body = "
        (drop (call $fd_write (i32.const 1) (i32.const 0) (i32.const 1) (i32.const 100)))
        (call $output_i32 (i32.load (i32.const 100)))";
    let items = format!(r#"(data (i32.const 0) "\08\00\00\00" "\06\00\00\00" "hello\n") {}"#, run(body));
    let (written, lines) = logged_by(|| number(plugin(&items).call("run", b"")));
    assert_eq!(written, 6);
    assert!(matches!(&lines[..], [line] if line.contains("DEBUG") && line.contains(r#""hello""#)), "{lines:?}");
}

#[test]
fn each_call_may_log_only_so_much() {
    let mut plugin = plugin(&run(&"(call $log_debug (call $input))".repeat(200)));
    for _ in 0..2 {
        let (_, lines) = logged_by(|| plugin.call("run", &[b'x'; 10_000]).unwrap());
        assert_eq!(lines.len(), 101);
        assert!(lines[100].contains("dropping the rest"));
        assert!(lines.iter().all(|line| line.len() < 3000));
    }
}
