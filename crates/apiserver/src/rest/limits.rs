//! How much the server takes on at once.

use regatta_http::{BodyLimiter, Quota};

use crate::json::MAX_BYTES;

/// Each game's SDK server holds one.
const MAX_WATCHES: usize = 1 << 15;

pub(crate) struct RequestLimits {
    /// For every request but an open watch.
    pub(super) limiter: BodyLimiter,
    pub(super) watches: Quota,
}

impl RequestLimits {
    pub(crate) fn for_network() -> Self {
        Self { limiter: BodyLimiter::new(MAX_BYTES >> 20), watches: Quota::new(MAX_WATCHES) }
    }

    /// The embedding program's controllers must get through whatever the network does.
    pub(crate) fn unlimited() -> Self {
        Self {
            limiter: BodyLimiter::with_capacity(MAX_BYTES >> 20, usize::MAX, usize::MAX),
            watches: Quota::new(usize::MAX),
        }
    }
}

#[cfg(test)]
mod tests {
    use bytes::Bytes;
    use http_body_util::Full;

    use super::*;
    use crate::{
        ApiServer,
        auth::Caller,
        rest::{Api, Origin},
    };

    #[tokio::test]
    async fn watches_and_other_requests_are_limited_apart_and_the_embedder_is_not_limited() {
        let server = ApiServer::builder().start().await.unwrap();
        let api = Api {
            registry: server.api.registry.clone(),
            tokens: server.tokens(),
            named_tokens: server.api.named_tokens.clone(),
            advertised: server.api.advertised.clone(),
            pod_logs: None,
            pod_metrics: None,
            network_limits: RequestLimits { limiter: BodyLimiter::with_capacity(1, 1, 100), watches: Quota::new(1) },
            in_process_limits: RequestLimits::unlimited(),
            stop: Default::default(),
        };
        let network = || Origin::Network(Ok(Caller::Admin));
        let get = async |query: &str, origin| {
            let request = http::Request::get(format!("/api/v1/pods?{query}"));
            api.handle(request.body(Full::<Bytes>::default()).unwrap(), origin).await
        };

        let mut unread = Vec::new();
        for query in ["watch=true", ""] {
            let first = get(query, network()).await;
            let refused = get(query, network()).await;
            assert_eq!(
                [first.status(), refused.status(), get(query, Origin::InProcess).await.status()],
                [200, 429, 200]
            );
            assert_eq!(refused.headers()["retry-after"], "1");
            drop(first);
            unread.push(get(query, network()).await);
        }
        assert!(unread.iter().all(|response| response.status() == 200));
    }
}
