//! The YAML parser's dialect, limits and error messages.

use std::path::Path;

use serde_saphyr::{
    DuplicateKeyPolicy, Error as YamlError, MergeKeyPolicy, MessageFormatter, UserMessageFormatter,
    budget::BudgetBreach,
};

use crate::{error::Error, json::MAX_NODES, node::Node, quote::without_value};

pub(crate) const MAX_FILE_MIB: usize = 16;
/// A definition with a Pod template in its schema needs 34.
///
/// The parser recurses. In a debug build a level takes over 40 KiB, and an ordinary thread's stack has 2 MiB.
const MAX_DEPTH: usize = 40;

/// What a text may come to, once its aliases are expanded.
#[derive(Clone, Copy)]
pub(crate) struct Budget {
    nodes: usize,
    text_kib: usize,
    /// What aliases may add to one document. The parser counts a list's or a mapping's end too.
    aliased_nodes: usize,
}

impl Budget {
    pub(crate) const OF_FILE: Self = Self { nodes: MAX_NODES, text_kib: MAX_FILE_MIB << 10, aliased_nodes: 100_000 };

    /// A port counts the bytes that were sent, so a body must stay in proportion to them.
    pub(crate) fn of_body(bytes: usize) -> Self {
        Self {
            nodes: Self::OF_FILE.nodes.min(1000 + bytes),
            text_kib: Self::OF_FILE.text_kib.min(16 + bytes / 128),
            aliased_nodes: 10_000,
        }
    }
}

pub(crate) fn documents(text: &str, budget: Budget) -> Result<Vec<Node>, Error> {
    // Nodes and text count again at each alias, which bounds the rest.
    let limits = serde_saphyr::budget! {
        max_nodes: budget.nodes,
        max_total_scalar_bytes: budget.text_kib << 10,
        max_depth: MAX_DEPTH,
        max_events: 4 * MAX_NODES,
        max_documents: MAX_NODES,
        max_anchors: MAX_NODES,
        max_aliases: MAX_NODES,
        enforce_alias_anchor_ratio: false,
    };
    let options = serde_saphyr::options! {
        budget: limits,
        alias_limits: serde_saphyr::alias_limits! { max_total_replayed_events: budget.aliased_nodes },
        // `Node` resolves both.
        duplicate_keys: DuplicateKeyPolicy::PassThrough,
        merge_keys: MergeKeyPolicy::AsOrdinary,
        // Kubernetes reads `defaultMode: 0644` as octal.
        legacy_octal_numbers: true,
        emit_comments: false,
        // A snippet would copy the lines around a mistake, which may hold a Secret, into logs.
        with_snippet: false,
    };
    serde_saphyr::from_multiple_with_options(text, options).map_err(|error| describe(&error, budget))
}

/// The failure of a library that read `file` with this parser, without the lines and values that it would quote.
pub fn yaml_error(error: &YamlError, file: &Path) -> Error {
    describe(error.without_snippet(), Budget::OF_FILE).in_file(Some(file.into()))
}

fn describe(error: &YamlError, budget: Budget) -> Error {
    Error::new(error.location().map(|location| location.line()), cause(error, budget))
}

fn cause(error: &YamlError, budget: Budget) -> String {
    let expanded = "once its aliases are expanded";
    match error {
        YamlError::AliasError { error, .. } => cause(error, budget),
        YamlError::Budget { breach, .. } => match breach {
            BudgetBreach::Depth { .. } => format!("YAML may nest at most {MAX_DEPTH} deep"),
            BudgetBreach::ScalarBytes { .. } | BudgetBreach::RecordedAnchorBytes { .. } => {
                format!("it holds more than {} KiB of text {expanded}", budget.text_kib)
            }
            _ => format!("it holds more than {} keys and values {expanded}", budget.nodes),
        },
        YamlError::AliasReplayLimitExceeded { .. } => {
            format!("its aliases stand for more than {} keys and values", budget.aliased_nodes)
        }
        // Either may be a password that lacks its quotes.
        YamlError::UnsupportedTag { .. } => "the tag is unknown; quote a value that begins with `!`".into(),
        YamlError::NonFiniteFloat { .. } => "the number is not finite; quote it if it is text".into(),
        // A key may be one too: `{token:value}` lacks a space, and has no value.
        YamlError::DuplicateMappingKey { .. } => "a key is repeated; remove one, or put a space after its colon".into(),
        YamlError::SerdeUnknownField { .. } => "the key is unknown".into(),
        YamlError::TaggedEnumMismatch { .. } => "the tag does not fit; quote a value that begins with `!`".into(),
        other => without_value(&UserMessageFormatter.format_message(other)),
    }
}
