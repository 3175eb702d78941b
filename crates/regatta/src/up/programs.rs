//! Admission's part in keeping programs.
//!
//! A Fleet that is paused or has no replicas starts no Pod, and its files may be overwritten as soon as its write is
//! answered. So the answer waits for the copy.

use regatta_api::keys;
use regatta_apiserver::Review;
use regatta_node::Agent;

use super::pod_review;

/// Like the review of a Pod, it only warns. A Pod with no program says why it cannot start.
pub(super) async fn keep<E>(mut write: Review, agent: impl Future<Output = Result<Agent, E>>) -> Review {
    let annotations = &write.object["spec"]["template"]["spec"]["template"]["metadata"]["annotations"];
    if annotations[keys::KEPT_PROGRAM].is_string()
        && !write.dry_run
        && let Some(pod) = pod_review::pod_of(&write.object, write.old_object.as_deref())
        // With no agent, the first Pod has the program kept.
        && let Ok(agent) = agent.await
    {
        write.warnings.extend(agent.keep_program(&pod).await);
    }
    write
}
