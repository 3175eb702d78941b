//! A run's history, in words.

use std::collections::BTreeSet;

use serde_json::Value;

use crate::{
    fields::{as_timestamp, fields, parse, title},
    history::{Action, Step, is_background},
};

/// A short story has every fault, and this many of the last other steps.
const LAST_STEPS: usize = 20;
const MAX_FIELDS: usize = 4;
const MAX_VALUE_CHARACTERS: usize = 48;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Length {
    Short,
    Whole,
}

pub(super) fn tell(steps: &[Step], length: Length) -> String {
    let steps = Vec::from_iter(steps.iter().filter(|step| is_worth_telling(step)));
    let first_of_last = if length == Length::Whole { 0 } else { steps.len().saturating_sub(LAST_STEPS) };
    let is_told = |(index, step): &(usize, &&Step)| *index >= first_of_last || matches!(step.action, Action::Fault(_));
    let (mut story, mut next) = (String::new(), 0);
    for (index, step) in steps.iter().enumerate().filter(is_told) {
        if index > next {
            story += &format!("{:14}({} more)\n", "", index - next);
        }
        story += &line(step);
        story.push('\n');
        next = index + 1;
    }
    story
}

fn is_worth_telling(step: &Step) -> bool {
    match &step.action {
        Action::Write { resource, .. } if is_background(resource) => false,
        Action::Write { before: Some(before), after: Some(after), .. } => {
            !changes(&parse(before), &parse(after)).is_empty()
        }
        Action::Write { .. } => true,
        Action::Reply { code, matters, .. } => *matters && *code >= 400,
        Action::Fault(_) | Action::Note(_) => true,
    }
}

pub(crate) fn line(Step { at, actor, action }: &Step) -> String {
    let text = match action {
        Action::Write { before, after, .. } => match [before, after].map(|json| json.as_deref().map(parse)) {
            [Some(before), Some(after)] if is_deleting(&after) && !is_deleting(&before) => {
                format!("begins to delete {}", title(&after))
            }
            [Some(before), Some(after)] => {
                format!("changes {}: {}", title(&after), summarize(changes(&before, &after)))
            }
            [None, after] => format!("creates {}", title(&after.unwrap_or_default())),
            [Some(before), None] => format!("deletes {}", title(&before)),
        },
        Action::Reply { request, code, .. } => format!("gets a {code} for its {request}"),
        Action::Fault(text) | Action::Note(text) => text.clone(),
    };
    let mark = if matches!(action, Action::Fault(_)) { '!' } else { ' ' };
    format!("{:9.3} s {mark} {actor} {text}", at.as_secs_f64())
}

fn is_deleting(object: &Value) -> bool {
    !object["metadata"]["deletionTimestamp"].is_null()
}

/// Those that tell most come first: not the times, not the metadata, and not deep inside.
fn changes(before: &Value, after: &Value) -> Vec<String> {
    let (before, after) = (fields(before), fields(after));
    let is_time = |path| after.get(path).copied().and_then(as_timestamp).is_some();
    let rank = |path: &String| (path.starts_with("metadata."), path.matches(['.', '[']).count());
    let paths = BTreeSet::from_iter(before.keys().chain(after.keys()).map(|path| ((is_time(path), rank(path)), path)));
    let change = |(_, path): (_, &String)| match (before.get(path), after.get(path)) {
        (old, new) if old == new => None,
        (Some(old), Some(new)) => Some(format!("{path} {} → {}", shorten(old), shorten(new))),
        (None, Some(new)) => Some(format!("{path} = {}", shorten(new))),
        (_, None) => Some(format!("no {path}")),
    };
    paths.into_iter().filter_map(change).collect()
}

fn summarize(mut changes: Vec<String>) -> String {
    if changes.len() > MAX_FIELDS {
        let more = changes.split_off(MAX_FIELDS - 1).len();
        changes.push(format!("and {more} more"));
    }
    changes.join(", ")
}

fn shorten(value: &Value) -> String {
    let text = value.to_string();
    if text.chars().count() > MAX_VALUE_CHARACTERS { format!("{text:.MAX_VALUE_CHARACTERS$}…") } else { text }
}
