//! Finds, in the end of a program's output, the line that says why it ended.
//!
//! The last lines seldom do: they are the frames of a stack trace, or the options of a usage text.

mod line;
#[cfg(test)]
mod tests;

use line::{Kind, Line};

/// Bounds the work. A dump of every thread can be long.
const MAX_LINES: usize = 2000;
/// Of one line. An excerpt has at most three.
const MAX_PART_BYTES: usize = 200;

/// What the end of `output` says of the program's end, as one short line that is safe to print.
///
/// That is the cause, and the last words after it. With no cause near the end, it is the last three lines.
pub fn excerpt(output: &str) -> Option<String> {
    let mut last_lines = Vec::from_iter(output.lines().rev().take(MAX_LINES));
    last_lines.reverse();
    let lines = line::classify(&last_lines);
    let excerpt = match find_cause(&lines) {
        Some(position) => describe(&lines[position], &lines[position + 1..]),
        None => Vec::from_iter(lines[lines.len().saturating_sub(3)..].iter().map(shortened)).join(" | "),
    };
    Some(excerpt).filter(|excerpt| !excerpt.is_empty())
}

/// The most telling line that is near enough to the end, and of those the latest.
fn find_cause(lines: &[Line]) -> Option<usize> {
    let mut cause: Option<usize> = None;
    let messages = lines.iter().enumerate().rev().filter(|(_, line)| line.kind != Kind::Detail);
    for (later_messages, (position, line)) in messages.enumerate() {
        if later_messages < reach(line.kind) && cause.is_none_or(|cause| line.kind > lines[cause].kind) {
            cause = Some(position);
        }
    }
    cause
}

/// Among how many of the last messages a line must be. A program that said more after it has survived it.
fn reach(kind: Kind) -> usize {
    match kind {
        Kind::Detail | Kind::Plain => 0,
        Kind::Usage | Kind::Heading | Kind::Complaint => 5,
        Kind::Exception => 12,
        Kind::Fatal => 25,
        Kind::Signal => 60,
    }
}

fn describe(cause: &Line, mut later: &[Line]) -> String {
    let mut text = shortened(cause);
    if let Some((message, rest)) = later.split_first().filter(|(next, _)| cause.is_continued_by(next)) {
        text = format!("{text} {}", shortened(message));
        later = rest;
    }
    // The choice of the cause is a guess, so it never hides how the output really ends.
    let last_words = later.iter().rfind(|line| !matches!(line.kind, Kind::Detail | Kind::Usage));
    match last_words {
        Some(last_words) => format!("{text} | {}", shortened(last_words)),
        None => text,
    }
}

fn shortened(line: &Line) -> String {
    let kept = &line.text[..line.text.floor_char_boundary(MAX_PART_BYTES)];
    if kept.len() < line.text.len() { format!("{kept}...") } else { kept.into() }
}
