//! A client on which a test makes things go wrong.
//!
//! The faults sit between that one client and the server, which never knows of them.

mod requests;
mod watches;

use std::{io, sync::Arc};

use kube::{Resource, client::Body};
use parking_lot::Mutex;
use regatta_determinism::HashMap;

use self::{requests::InjectedFault, watches::connection_reset};
use crate::{
    Verb,
    resource_ids::resource_id,
    rest::{Api, ApiResponse, Origin, Query, Route, response},
};

pub use self::{requests::Requests, watches::Watches};

/// Controls the client that [`ApiServer::faulty_client`](crate::ApiServer::faulty_client) returned
/// with it, and that client's clones. Until it is told otherwise, nothing goes wrong.
///
/// ```
/// use k8s_openapi::api::core::v1::Namespace;
/// use regatta_apiserver::{ApiServer, Verb};
///
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// let server = ApiServer::builder().start().await?;
/// let (client, faults) = server.faulty_client();
/// let namespaces = kube::Api::<Namespace>::all(client);
///
/// let gets = faults.requests::<Namespace>(Verb::Get);
/// gets.fail(1, 503);
/// assert!(namespaces.get("default").await.is_err());
/// assert!(namespaces.get("default").await.is_ok());
/// assert_eq!(gets.count(), 2);
/// # Ok(()) }
/// ```
#[derive(Clone, Debug)]
pub struct Faults(Arc<Mutex<Controls>>);

/// Marks a request that the kit makes for itself, and that a test does not expect.
#[derive(Clone)]
pub(crate) struct Unfaulted;

/// By resource id.
#[derive(Debug, Default)]
struct Controls {
    requests: HashMap<(Arc<str>, Verb), Requests>,
    watches: HashMap<Arc<str>, Watches>,
}

impl Faults {
    pub(crate) fn new() -> Self {
        Self(Arc::default())
    }

    /// The requests with this verb for a kind, in every namespace. Those for its subresources, such
    /// as `/status`, and for its metadata alone are among them.
    pub fn requests<K: Resource<DynamicType = ()>>(&self, verb: Verb) -> Requests {
        self.requests_for(id_of::<K>(), verb)
    }

    /// The watches of a kind, both those that are open and those to come.
    pub fn watches<K: Resource<DynamicType = ()>>(&self) -> Watches {
        self.watches_for(id_of::<K>())
    }

    fn requests_for(&self, resource: Arc<str>, verb: Verb) -> Requests {
        self.0.lock().requests.entry((resource, verb)).or_insert_with(Requests::new).clone()
    }

    fn watches_for(&self, resource: Arc<str>) -> Watches {
        self.0.lock().watches.entry(resource).or_insert_with(Watches::new).clone()
    }

    /// Takes a request to the server and its reply back, unless a fault gets in the way.
    pub(crate) async fn relay(&self, api: &Api, request: http::Request<Body>) -> io::Result<ApiResponse> {
        let query = Query::parse(request.uri().query().unwrap_or_default());
        let route = Route::parse(request.method(), request.uri().path(), &query);
        let is_unfaulted = request.extensions().get::<Unfaulted>().is_some();
        let answer = api.handle(request, Origin::InProcess);
        let (Ok(Some(route)), false) = (route, is_unfaulted) else { return Ok(answer.await) };

        let resource = resource_id(&route.group, &route.plural);
        let requests = self.requests_for(resource.clone(), route.verb);
        let watches = self.watches_for(resource);
        let answer = async {
            match route.verb {
                Verb::Watch => watches.open(&query, answer).await,
                Verb::List => watches.list(answer).await,
                _ => answer.await,
            }
        };
        let outcome = match requests.next_fault() {
            None => Ok(answer.await),
            Some(InjectedFault::Status(status)) => Ok(response::error(&status)),
            Some(InjectedFault::LostReply) => {
                drop(answer.await);
                Err(connection_reset())
            }
        };
        requests.count_answer();
        outcome
    }
}

fn id_of<K: Resource<DynamicType = ()>>() -> Arc<str> {
    resource_id(&K::group(&()), &K::plural(&()))
}
