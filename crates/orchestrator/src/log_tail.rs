//! Reads the end of a crashed game's log, which a kubelet drops with the Pod.

use std::{io, time::Duration};

use futures::AsyncReadExt;
use k8s_openapi::api::core::v1::Pod;
use kube::{Api, ResourceExt, api::LogParams};
use regatta_api::GameServer;
use regatta_runtime::Client;
use tokio::time::timeout;
use tracing::debug;

const MAX_LINES: i64 = 200;
const MAX_BYTES: usize = 32 << 10;
/// A kubelet that is asked for fewer bytes sends the first of them. It counts 16 KiB as a line, so all fit in this.
const MAX_READ_BYTES: i64 = 4 << 20;

/// `None` if the game never ran, or its node does not answer within `limit`.
pub(crate) async fn read(client: &Client, server: &GameServer, limit: Duration) -> Option<Vec<u8>> {
    let pods = Api::<Pod>::namespaced(client.kube().clone(), &server.namespace()?);
    let options = LogParams {
        container: server.spec.container.clone(),
        tail_lines: Some(MAX_LINES),
        limit_bytes: Some(MAX_READ_BYTES),
        ..Default::default()
    };
    let mut log = Vec::new();
    let read = async {
        let mut stream = Box::pin(pods.log_stream(&server.name_any(), &options).await.map_err(io::Error::other)?);
        stream.read_to_end(&mut log).await
    };
    let outcome = timeout(limit, read).await.unwrap_or_else(|elapsed| Err(elapsed.into()));
    outcome.inspect_err(|error| debug!(%error, "cannot read the game's log")).ok()?;
    Some(tail(&log).into())
}

/// Starts with a whole line, unless the last line alone is too long.
fn tail(log: &[u8]) -> &[u8] {
    let Some(cut) = log.len().checked_sub(MAX_BYTES + 1) else { return log };
    let line_end = log[cut..log.len() - 1].iter().position(|byte| *byte == b'\n');
    &log[cut + line_end.unwrap_or(0) + 1..]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_log_loses_its_first_lines() {
        let line = |bytes: usize| "x".repeat(bytes - 1) + "\n";
        let kept = |lines: &[usize]| tail(String::from_iter(lines.iter().copied().map(line)).as_bytes()).len();
        assert_eq!(kept(&[]), 0);
        assert_eq!(kept(&[9, MAX_BYTES - 9]), MAX_BYTES);
        assert_eq!(kept(&[5, 9, MAX_BYTES - 9]), MAX_BYTES);
        assert_eq!(kept(&[MAX_BYTES, 9]), 9);
        assert_eq!(kept(&[9, 2 * MAX_BYTES]), MAX_BYTES);
    }
}
