//! Tells what a line of a program's output is, by the habits of common runtimes and engines.

/// Lowercase, like the lists below.
const FATAL: &[&str] = &[
    "panicked at",
    "panic: ",
    "fatal error",
    "fatalerror",
    "fatal python error",
    "fatal: ",
    "[fatal]",
    "assertion failed",
    "' failed.",
    "unhandled exception",
    "exception in thread",
    "terminate called",
    "has overflowed its stack",
];
const SIGNAL: &[&str] = &["caught fatal signal", "crashed with signal", "unhandled exception: sig", "got a sig"];
const COMPLAINT: &[&str] =
    &["error", "fatal", "failed", "cannot", "can't", "could not", "couldn't", "unable to", "invalid", "unrecognized"];
const USAGE_STARTS: &[&str] = &["usage:", "usage of ", "options:", "allowed options:"];
const FRAME_STARTS: &[&str] = &["at ", "at: ", "file \"", "0x", "goroutine ", "created by ", "stack backtrace:"];
/// What runtimes and shells print around every crash, whatever its cause.
const BOILERPLATE: &[&str] = &[
    "node.js v",
    "(use `node ",
    "rust_backtrace=",
    "exit status ",
    "(core dumped)",
    "for more information",
    "stack frames.",
    "[callstack]",
    "malloc size=",
    "commonunixcrashhandler",
    "=== critical error: ===",
    "fatal error!",
    "engine crash handling finished",
];
const PYTHON_TRACEBACK: &str = "traceback (most recent call last):";

/// A report, such as a trace or a usage text, is over after this many messages in a row.
const MAX_MESSAGES_IN_REPORT: usize = 3;

/// In the order of how much it tells.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Kind {
    /// A frame, an option of a usage text or the like. Every other line is a message.
    Detail,
    Plain,
    /// The first line of a usage text.
    Usage,
    /// The line above a usage text or a stack trace, whatever it says.
    Heading,
    Complaint,
    Exception,
    Signal,
    /// A panic, a failed assertion or an exception that nothing caught. It may be what raised a later signal.
    Fatal,
}

pub(super) struct Line {
    pub(super) kind: Kind,
    /// Safe to print.
    pub(super) text: String,
}

impl Line {
    /// Rust, Unreal and C++ give the place or the type first, and the message on the next line.
    pub(super) fn is_continued_by(&self, next: &Line) -> bool {
        let is_unreal_place = self.text.contains("[Line: ") && !self.text.contains("Assertion failed");
        self.kind == Kind::Fatal && (self.text.ends_with(':') || is_unreal_place || next.text.starts_with("what():"))
    }
}

/// Leaves out lines with no letter or digit.
pub(super) fn classify(output: &[&str]) -> Vec<Line> {
    let mut lines: Vec<Line> = Vec::new();
    let mut messages_since_report = MAX_MESSAGES_IN_REPORT;
    let mut is_in_traceback = false;
    for raw in output {
        let printable = printable(raw);
        let text = printable.trim();
        if !text.contains(char::is_alphanumeric) {
            continue;
        }
        let lowercase = text.to_lowercase();
        let is_indented = raw.starts_with('\t') || printable.starts_with("  ") || text.starts_with(['-', '#']);
        let is_in_report = messages_since_report < MAX_MESSAGES_IN_REPORT;
        let is_frame = is_frame(&lowercase);

        let kind = match kind_by_words(text, &lowercase) {
            _ if is_frame || (is_in_report && is_indented) => Kind::Detail,
            Kind::Plain | Kind::Complaint if is_in_traceback => Kind::Exception,
            Kind::Plain | Kind::Usage if is_in_report && text.ends_with(':') => Kind::Detail,
            kind => kind,
        };
        if let Some(above) = lines.last_mut() {
            // Go gives a frame two lines: the function, and below it the file.
            if is_indented && text.contains(".go:") && above.kind < Kind::Exception {
                above.kind = Kind::Detail;
            } else if above.kind == Kind::Plain && !is_in_traceback && (is_frame || kind == Kind::Usage) {
                above.kind = Kind::Heading;
            }
        }
        is_in_traceback = lowercase.ends_with(PYTHON_TRACEBACK) || (is_in_traceback && is_indented);
        messages_since_report =
            if matches!(kind, Kind::Plain | Kind::Complaint) { messages_since_report + 1 } else { 0 };
        lines.push(Line { kind, text: text.into() });
    }
    lines
}

fn kind_by_words(text: &str, lowercase: &str) -> Kind {
    let has = |phrases: &[&str]| phrases.iter().any(|phrase| lowercase.contains(phrase));
    if has(BOILERPLATE) || lowercase.ends_with(PYTHON_TRACEBACK) {
        Kind::Detail
    } else if has(SIGNAL) {
        Kind::Signal
    } else if has(FATAL) && !has(&["non-fatal", "nonfatal"]) {
        Kind::Fatal
    } else if USAGE_STARTS.iter().any(|start| lowercase.starts_with(start)) {
        Kind::Usage
    } else if names_an_exception(text) {
        Kind::Exception
    } else if has(COMPLAINT) {
        Kind::Complaint
    } else {
        Kind::Plain
    }
}

fn is_frame(lowercase: &str) -> bool {
    let is_numbered = lowercase.starts_with('#') && lowercase.contains(" 0x");
    is_numbered || lowercase.contains(") (at ") || FRAME_STARTS.iter().any(|start| lowercase.starts_with(start))
}

/// As in `TypeError: x`, `Error [ERR_X]: x` and a bare `java.lang.NullPointerException`.
fn names_an_exception(text: &str) -> bool {
    let mut names = ["Error", "Exception"].into_iter().flat_map(|suffix| text.match_indices(suffix));
    names.any(|(start, suffix)| {
        let rest = &text[start + suffix.len()..];
        rest.is_empty() || rest.starts_with(':') || rest.starts_with(" [")
    })
}

/// Without colours, and with a space for each character that could move the cursor or turn the text around.
fn printable(raw: &str) -> String {
    let mut pieces = raw.split("\x1b[");
    let first = pieces.next();
    // A terminal's control sequence ends with its first character from this range.
    let others = pieces.map(|piece| piece.split_once(|end| ('@'..='~').contains(&end)).map_or("", |(_, rest)| rest));
    let is_unsafe = |it: char| it.is_control() || matches!(it, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    String::from_iter(first.into_iter().chain(others)).replace(is_unsafe, " ")
}
