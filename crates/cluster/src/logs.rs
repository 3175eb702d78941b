//! Serves the kept end of a crashed game's log.

use std::sync::Arc;

use http::StatusCode;
use k8s_openapi::ByteString;
use regatta_api::record::{self, GameServerLog};
use regatta_conventions::names;
use regatta_runtime::{Client, Key};

use crate::{
    authorize::{Action, Authorizer},
    front_proxy::User,
    response::{JsonResponse, StatusError, status_error},
};

pub(crate) const RESOURCE: &str = "gameserverlogs";

pub(crate) struct Logs {
    pub(crate) client: Client,
    pub(crate) authorizer: Arc<Authorizer>,
}

impl Logs {
    pub(crate) async fn get(&self, user: User, namespace: &str, name: &str) -> Result<JsonResponse, StatusError> {
        let not_found = || status_error(StatusCode::NOT_FOUND, "NotFound", format!("no log is kept for {name:?}"));
        let is_valid = names::check_dns_label(namespace).and(names::check_dns_subdomain(name)).is_ok();
        let pod = record::server_of(name).filter(|_| is_valid).ok_or_else(not_found)?;
        self.authorizer.check(user, Action::ReadLog { pod: pod.into() }, namespace).await?;

        let log = self.client.get_live::<GameServerLog>(&Key::new(namespace, name)).await.map_err(|error| {
            status_error(StatusCode::SERVICE_UNAVAILABLE, "ServiceUnavailable", format!("cannot read the log: {error}"))
        })?;
        let ByteString(tail) = log.ok_or_else(not_found)?.spec.tail;
        Ok(regatta_http::response(StatusCode::OK, "text/plain", tail))
    }
}

#[cfg(test)]
mod tests {
    use http_body_util::BodyExt;
    use kube::client::Body;
    use regatta_apiserver::ApiServer;
    use regatta_runtime::Manager;
    use serde_json::{Value, json};

    use super::*;

    /// Kubernetes, where Ann may read the log of the Pod `arena-a`, and nobody may do anything else.
    async fn review(request: http::Request<Body>) -> kube::Result<http::Response<Body>> {
        let mut review: Value = serde_json::from_slice(&request.into_body().collect_bytes().await?).unwrap();
        let allowed = json!({
            "verb": "get", "version": "v1", "resource": "pods", "subresource": "log",
            "namespace": "default", "name": "arena-a",
        });
        let spec = &review["spec"];
        review["status"] = json!({"allowed": spec["user"] == "ann" && spec["resourceAttributes"] == allowed});
        Ok(http::Response::new(review.to_string().into_bytes().into()))
    }

    #[tokio::test]
    async fn only_who_may_read_a_pods_log_gets_the_kept_one() {
        let api = ApiServer::builder().crds(regatta_api::crds()).start().await.unwrap();
        let client = Manager::new(api.client()).client("test");
        for name in ["arena-a-1", "arena-b-1"] {
            let metadata = json!({"name": name, "namespace": "default"});
            let log = json!({"metadata": metadata, "spec": {"tail": ByteString(b"Error: \xff\n".into())}});
            client.create::<GameServerLog>(serde_json::from_value(log).unwrap()).await.unwrap();
        }
        let authorizer = Authorizer::new(kube::Client::new(tower::service_fn(review), "default")).into();
        let logs = Logs { client, authorizer };
        let get = async |user: &str, namespace, name| {
            let user = User { name: user.into(), ..User::default() };
            logs.get(user, namespace, name).await.map_err(|refusal| refusal.code)
        };

        let log = get("ann", "default", "arena-a-1").await.unwrap().collect().await.unwrap().to_bytes();

        assert_eq!(log, b"Error: \xff\n"[..]);
        for (user, namespace, name, code) in [
            ("bob", "default", "arena-a-1", 403),
            ("ann", "default", "arena-b-1", 403),
            ("ann", "other", "arena-a-1", 403),
            ("ann", "default", "arena-a-2", 404),
            ("ann", "default", "arena-a-1%2F", 404),
        ] {
            assert_eq!(get(user, namespace, name).await.err(), Some(code), "{user} {namespace} {name}");
        }
    }
}
