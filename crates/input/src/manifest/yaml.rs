//! The YAML parser's dialect, limits and complaints.

use std::{panic, thread};

use serde_saphyr::{Error as YamlError, MessageFormatter, UserMessageFormatter, budget::BudgetBreach};

use super::{LARGEST_FILE_MIB, node::Node};
use crate::{Error, MOST_NODES};

/// As deep as JSON may be.
const DEEPEST: usize = 127;
/// The parser recurses, and in a debug build 64 levels overflow the 2 MiB of an ordinary thread.
const STACK_BYTES: usize = 32 << 20;

pub(super) fn documents(text: &str) -> Result<Vec<Node>, Error> {
    thread::scope(|scope| {
        let parser = thread::Builder::new().stack_size(STACK_BYTES).spawn_scoped(scope, || parse(text));
        parser.map_err(|error| Error::new(None, error))?.join().unwrap_or_else(|cause| panic::resume_unwind(cause))
    })
}

fn parse(text: &str) -> Result<Vec<Node>, Error> {
    // Nodes and text count again at each alias. That bounds the rest, so nothing else needs a limit.
    let budget = serde_saphyr::budget! {
        max_nodes: MOST_NODES,
        max_total_scalar_bytes: LARGEST_FILE_MIB << 20,
        max_depth: DEEPEST,
        max_events: 4 * MOST_NODES,
        max_documents: MOST_NODES,
        max_anchors: MOST_NODES,
        max_aliases: MOST_NODES,
        max_merge_keys: MOST_NODES,
        enforce_alias_anchor_ratio: false,
    };
    let options = serde_saphyr::options! {
        budget: budget,
        // Kubernetes reads `defaultMode: 0644` as octal.
        legacy_octal_numbers: true,
        emit_comments: false,
        // A snippet would copy the lines around a mistake, which may hold a Secret, into logs.
        with_snippet: false,
    };
    serde_saphyr::from_multiple_with_options(text, options)
        .map_err(|error| Error::new(error.location().map(|location| location.line()), cause(&error)))
}

fn cause(error: &YamlError) -> String {
    let expanded = "once its aliases are expanded";
    match error {
        YamlError::AliasError { error, .. } => cause(error),
        YamlError::Budget { breach: BudgetBreach::Depth { .. }, .. } => format!("YAML may nest at most {DEEPEST} deep"),
        YamlError::Budget {
            breach: BudgetBreach::ScalarBytes { .. } | BudgetBreach::RecordedAnchorBytes { .. },
            ..
        } => {
            format!("it holds more than {LARGEST_FILE_MIB} MiB of text {expanded}")
        }
        YamlError::Budget { .. } | YamlError::AliasReplayLimitExceeded { .. } => {
            format!("it holds more than {MOST_NODES} keys and values {expanded}")
        }
        other => UserMessageFormatter.format_message(other).into_owned(),
    }
}
