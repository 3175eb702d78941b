//! Delaying, breaking and expiring watches.

use std::io;

use bytes::Bytes;
use futures::{Stream, StreamExt, stream};
use http_body_util::BodyExt;
use tokio::sync::watch;

use crate::{
    rest::{
        ApiResponse, Query,
        response::{self, JSON},
        watch::error_event,
    },
    status_error,
};

/// A faulty client's watches of one kind, from [`Faults::watches`](crate::Faults::watches).
///
/// ```
/// # use k8s_openapi::api::core::v1::ConfigMap;
/// # use regatta_apiserver::Faults;
/// # async fn test(faults: Faults, honest: kube::Api<ConfigMap>) -> kube::Result<()> {
/// // The controller never hears of this delete, and must find it out by listing again.
/// let watches = faults.watches::<ConfigMap>();
/// watches.hold();
/// honest.delete("settings", &Default::default()).await?;
/// watches.expire();
/// watches.release();
/// # Ok(()) }
/// ```
#[derive(Clone, Debug)]
pub struct Watches(watch::Sender<WatchFaults>);

/// The faults that the test has injected.
#[derive(Clone, Copy, Debug, Default)]
struct WatchFaults {
    held: bool,
    /// A watch ends when either count has risen since it opened.
    disconnections: u64,
    expiries: u64,
    /// Set from an expiry to the next list, to catch a watcher that was between two requests.
    list_is_due: bool,
}

impl Watches {
    pub(super) fn new() -> Self {
        Self(watch::Sender::default())
    }

    /// Holds back every event until [`release`](Self::release), so that caches go stale. Gets and
    /// lists still tell the truth.
    pub fn hold(&self) {
        self.0.send_modify(|faults| faults.held = true);
    }

    /// Delivers the events that were held back, in order.
    pub fn release(&self) {
        self.0.send_modify(|faults| faults.held = false);
    }

    /// Breaks the connections of the watches that are open. A watcher can resume from the last
    /// version that it saw, and then misses nothing.
    pub fn disconnect(&self) {
        self.0.send_modify(|faults| faults.disconnections += 1);
    }

    /// Ends the open watches with a 410 `Expired`, without the events that were held back. No watch
    /// can resume until the client has listed the kind again.
    pub fn expire(&self) {
        self.0.send_modify(|faults| {
            faults.expiries += 1;
            faults.list_is_due = true;
        });
    }

    pub(super) async fn list(&self, answer: impl Future<Output = ApiResponse>) -> ApiResponse {
        self.0.send_modify(|faults| faults.list_is_due = false);
        answer.await
    }

    pub(super) async fn open(&self, query: &Query, answer: impl Future<Output = ApiResponse>) -> ApiResponse {
        let at_opening = *self.0.borrow();
        let resumes = !query.flag("sendInitialEvents") && query.get("resourceVersion").is_some_and(|v| v != "0");
        let answer = match resumes {
            true if at_opening.list_is_due => return response::whole(JSON, expiry()),
            true => answer.await,
            // It starts with the objects that exist, which is as good as a list.
            false => self.list(answer).await,
        };
        if !answer.status().is_success() {
            return answer;
        }
        response::stream(JSON, self.clone().carry(answer.into_body().into_data_stream(), at_opening))
    }

    fn carry<S>(self, events: S, at_opening: WatchFaults) -> impl Stream<Item = io::Result<Bytes>>
    where
        S: Stream<Item = io::Result<Bytes>> + Unpin,
    {
        stream::unfold(Some((self, events)), move |open| async move {
            let (watches, mut events) = open?;
            let delivery = async {
                let event = events.next().await?;
                watches.until(|faults| !faults.held).await;
                Some(event)
            };
            let is_cut = |faults: &WatchFaults| {
                faults.expiries > at_opening.expiries || faults.disconnections > at_opening.disconnections
            };
            let event = tokio::select! {
                biased;
                faults = watches.until(is_cut) => {
                    let last = if faults.expiries > at_opening.expiries { Ok(expiry()) } else { Err(connection_reset()) };
                    return Some((last, None));
                }
                event = delivery => event?,
            };
            Some((event, Some((watches, events))))
        })
    }

    async fn until(&self, condition: impl Fn(&WatchFaults) -> bool) -> WatchFaults {
        *self.0.subscribe().wait_for(condition).await.expect("`self` is a sender")
    }
}

fn expiry() -> Bytes {
    error_event(&status_error::expired("too old resource version: the test expired this watch"))
}

pub(super) fn connection_reset() -> io::Error {
    io::Error::new(io::ErrorKind::ConnectionReset, "the test broke the connection")
}
