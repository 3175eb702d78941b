//! How Regatta is doing on Kubernetes.

use serde_json::Value;

use super::report::{Cluster, Report, State};
use crate::{
    kinds::{self, ALLOCATION, DEPLOYMENT, FLEET, LEASE},
    session::{ApiError, Session, none_on},
};

const API_SERVICE: &str = "/apis/apiregistration.k8s.io/v1/apiservices/v1.allocation.agones.dev";
/// Of the chart's Service and Deployment.
const NAME: &str = "regatta";
const LEADER_LEASE: &str = "agones-controller-lock";

/// Returns whether the cluster has Agones' kinds, and so can hold anything.
pub(super) async fn examine(session: &Session, kubernetes: &str, report: &mut Report) -> anyhow::Result<bool> {
    let has_kinds = session.find(&kinds::group_path(&FLEET.api_version)?).await?.is_some();
    // The replicas themselves answer this, and every user may ask.
    match session.find(&kinds::group_path(&ALLOCATION.api_version)?).await {
        Ok(Some(_)) => report.state = State::Running,
        Ok(None) => {
            report.fail(State::NotInstalled, "Regatta is not installed on this cluster; its Helm chart does that")
        }
        Err(error) if ApiError::code(&error).is_some_and(|code| code >= 500) => {
            report.fail(State::Failing, "no replica of Regatta answers, so nothing can be allocated; look at its Pods")
        }
        Err(error) => return Err(error),
    }

    let readable = async |path: &str| anyhow::Ok(none_on(403, session.find(path).await)?.flatten().unwrap_or_default());
    let text = |value: &Value| value.as_str().filter(|text| !text.is_empty()).map(str::to_owned);
    let service = readable(API_SERVICE).await?["spec"]["service"].clone();
    let mut cluster = Cluster { kubernetes: kubernetes.into(), ..Cluster::default() };
    match text(&service["namespace"]) {
        Some(namespace) if service["name"] == NAME => {
            let deployment = readable(&DEPLOYMENT.object(Some(&namespace), NAME)?).await?;
            report.version = text(&deployment["spec"]["template"]["spec"]["containers"][0]["image"]);
            cluster.replicas = deployment["spec"]["replicas"].as_i64();
            cluster.ready_replicas =
                cluster.replicas.map(|_| deployment["status"]["readyReplicas"].as_i64().unwrap_or(0));
            cluster.leader =
                text(&readable(&LEASE.object(Some(&namespace), LEADER_LEASE)?).await?["spec"]["holderIdentity"]);
            cluster.namespace = Some(namespace);
        }
        Some(_) => report.fail(State::NotInstalled, "this cluster runs Agones; `regatta preflight` says how to move"),
        None => {}
    }
    report.cluster = Some(cluster);
    Ok(has_kinds)
}
