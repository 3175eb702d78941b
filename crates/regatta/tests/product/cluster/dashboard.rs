//! The browser checks of `tests/dashboard`, which find the cluster as these tests do.

use tokio::process::Command;

use super::healthy_pair;
use crate::daemon::BINARY;

const CHECKS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/dashboard");

/// Runs those with one of these words in their names, or all.
async fn check(words: &[&str]) {
    healthy_pair().await;
    let mut node = Command::new("node");
    node.args(["--test-reporter=spec", "run.js"]).args(words).current_dir(CHECKS).env("REGATTA_BINARY", BINARY);
    let status = node.status().await.expect("cannot run Node.js");
    assert!(status.success(), "the dashboard's checks did not pass; they need `npm ci` in {CHECKS}");
}

#[tokio::test]
#[ignore = "needs a cluster, Chromium, Firefox, and `npm ci` in tests/dashboard"]
async fn accounts_that_lack_rights_or_lose_their_credential_are_told_so() {
    check(&["accounts:"]).await;
}

/// One of them cordons a node.
#[tokio::test]
#[ignore = "needs a cluster, Chromium, Firefox, and `npm ci` in tests/dashboard"]
async fn every_view_works_on_several_nodes() {
    check(&[]).await;
}
