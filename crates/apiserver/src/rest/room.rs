//! How much the server takes on at once.

use regatta_http::{Intake, Quota};

use crate::json::MAX_BYTES;

/// Each game's SDK server holds one.
const MAX_WATCHES: usize = 1 << 15;

pub(crate) struct Room {
    /// For every request but an open watch.
    pub(super) intake: Intake,
    pub(super) watches: Quota,
}

impl Room {
    pub(crate) fn for_network() -> Self {
        Self { intake: Intake::new(MAX_BYTES >> 20), watches: Quota::new(MAX_WATCHES) }
    }

    /// The embedding program's controllers must get through whatever the network does.
    pub(crate) fn unlimited() -> Self {
        Self { intake: Intake::with_room(MAX_BYTES >> 20, usize::MAX, usize::MAX), watches: Quota::new(usize::MAX) }
    }
}

#[cfg(test)]
mod tests {
    use bytes::Bytes;
    use http_body_util::Full;
    use regatta_http::Listener;
    use tokio::net::{TcpListener, TcpStream};

    use super::*;
    use crate::{
        ApiServer,
        auth::Caller,
        rest::{Api, Origin},
    };

    #[tokio::test]
    async fn watches_and_other_requests_each_have_their_room_and_the_embedder_needs_none() {
        let server = ApiServer::builder().start().await.unwrap();
        let api = Api {
            registry: server.api.registry.clone(),
            tokens: server.tokens(),
            pod_logs: None,
            network_room: Room { intake: Intake::with_room(1, 1, 100), watches: Quota::new(1) },
            in_process_room: Room::unlimited(),
            stop: Default::default(),
        };
        let mut listener = Listener::sharing(TcpListener::bind("127.0.0.1:0").await.unwrap(), 2);
        let _client = TcpStream::connect(listener.address().unwrap()).await.unwrap();
        let (_, visit) = listener.accept().await;
        let get = async |query: &str, origin| {
            let request = http::Request::get(format!("/api/v1/pods?{query}"));
            let request = request.header("authorization", format!("Bearer {}", api.tokens.sign(&Caller::Admin)));
            api.handle(request.body(Full::<Bytes>::default()).unwrap(), origin).await
        };

        let mut unread = Vec::new();
        for query in ["watch=true", ""] {
            let first = get(query, Origin::Network(&visit)).await;
            let refused = get(query, Origin::Network(&visit)).await;
            assert_eq!(
                [first.status(), refused.status(), get(query, Origin::InProcess).await.status()],
                [200, 429, 200]
            );
            assert_eq!(refused.headers()["retry-after"], "1");
            drop(first);
            unread.push(get(query, Origin::Network(&visit)).await);
        }
        assert!(unread.iter().all(|response| response.status() == 200));
    }
}
