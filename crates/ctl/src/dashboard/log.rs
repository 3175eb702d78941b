//! The end of a server's log, as plain text.

use std::pin::pin;

use anstream::adapter::strip_str;
use anyhow::Context;
use futures::{AsyncBufRead, AsyncBufReadExt};
use regatta_api::GameServerRecord;
use regatta_manifest::escape_controls;
use serde::Serialize;

use super::directory::Entry;
use crate::{
    logs::{self, kept},
    session::Session,
};

const MAX_LINES: usize = 500;
const MAX_BYTES: usize = 256 << 10;

#[derive(Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Tail {
    text: String,
    /// Whether the log has earlier lines.
    is_cut: bool,
}

/// The API's own `limitBytes` would keep the oldest of the lines, so the bytes are bounded here.
pub(super) async fn read(session: &Session, entry: &Entry) -> anyhow::Result<Tail> {
    // One more tells whether there are more.
    let lines = (MAX_LINES + 1).to_string();
    let query = [("tailLines", lines.as_str())];
    if let Some(server) = entry.live() {
        match logs::open(session, server, None, &query).await {
            Ok(log) => return tail(log).await,
            Err(error) if entry.record.is_none() => return Err(error),
            // A server can outlast its Pod.
            Err(_) => {}
        }
    }
    let record: &GameServerRecord = entry.record.as_ref().context("the server has ended, and no log of it is kept")?;
    match session.is_standalone().await? {
        true => tail(kept::open_whole(session, record, None, &query).await?).await,
        false => tail(kept::read_tail(session, record, None).await?.as_slice()).await,
    }
}

async fn tail(log: impl AsyncBufRead) -> anyhow::Result<Tail> {
    let mut log = pin!(log);
    let mut bytes = Vec::new();
    loop {
        let chunk = log.fill_buf().await.context("the log broke off")?;
        let length = chunk.len();
        if length == 0 {
            return Ok(Tail::of(&bytes));
        }
        bytes.extend_from_slice(chunk);
        log.consume_unpin(length);
        if bytes.len() > 4 * MAX_BYTES {
            bytes.drain(..bytes.len() - 2 * MAX_BYTES);
        }
    }
}

impl Tail {
    fn of(bytes: &[u8]) -> Self {
        let start = bytes.len().saturating_sub(MAX_BYTES);
        let text = String::from_utf8_lossy(&bytes[start..]);
        let lines = Vec::from_iter(text.lines());
        let is_first_broken = start > 0 && lines.len() > 1;
        let first = lines.len().saturating_sub(MAX_LINES).max(is_first_broken.into());
        Self { text: lines[first..].iter().map(|line| plain(line) + "\n").collect(), is_cut: start > 0 || first > 0 }
    }
}

/// Line by line, so that a code which never ends hides no more than that.
fn plain(line: &str) -> String {
    escape_controls(&strip_str(line).to_string(), |control| control.escape_default().to_string()).into_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_long_log_loses_whole_lines_from_its_start() {
        for (count, length) in [(300, 2_000), (900, 2_000), (MAX_LINES + 1, 4)] {
            let log = String::from_iter((1..=count).map(|number| format!("{number:0length$}\n")));
            let tail = tail(log.as_bytes()).await.unwrap();
            assert!(tail.is_cut && log.ends_with(&tail.text), "{count}");
            assert_eq!(tail.text.len() / (length + 1), MAX_LINES.min(MAX_BYTES / (length + 1)));
            assert!(tail.text.lines().all(|line| line.len() == length));
        }
        assert!(Tail::of(("x".repeat(2 * MAX_BYTES) + "end").as_bytes()).text.ends_with("xend\n"));
    }

    #[test]
    fn colours_go_and_no_code_hides_or_reorders_text() {
        let tail = Tail::of("\x1b[1;31mred\x1b[0m\tplain\r\n\x1b]unended\nann\u{202e}".as_bytes());
        assert_eq!(tail, Tail { text: "red\tplain\n\nann\\u{202e}\n".into(), is_cut: false });
    }
}
