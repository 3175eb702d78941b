use std::{
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
    time::Duration,
};

use futures::StreamExt;
use http_body_util::{BodyExt, StreamBody};
use hyper::body::Frame;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::{Api, api::Patch, client::Body};
use regatta_apiserver::ApiServer;
use regatta_runtime::{Client, Controller, Key, Manager, Object, Outcome};
use serde_json::{Value, json};
use tokio::sync::{mpsc, watch};

const PATIENCE: Duration = Duration::from_secs(60);

/// An API server, and managers whose watches a test can count and hold back.
pub(crate) struct Rig {
    pub(crate) server: ApiServer,
    pub(crate) watches_flow: watch::Sender<bool>,
    watches: Arc<AtomicUsize>,
}

impl Rig {
    pub(crate) async fn new() -> Self {
        Self {
            server: ApiServer::builder().start().await.unwrap(),
            watches_flow: watch::Sender::new(true),
            watches: Arc::default(),
        }
    }

    pub(crate) fn manager(&self) -> Manager {
        Manager::new(self.client())
    }

    pub(crate) fn client(&self) -> kube::Client {
        let (direct, flow, watches) = (self.server.client(), self.watches_flow.subscribe(), self.watches.clone());
        let service = tower::service_fn(move |request: http::Request<Body>| {
            let is_watch = request.uri().query().is_some_and(|query| query.contains("watch=true"));
            watches.fetch_add(is_watch.into(), Ordering::SeqCst);
            let (direct, flow) = (direct.clone(), flow.clone());
            async move {
                let held_back = move |chunk: kube::Result<_>| {
                    let mut flow = flow.clone();
                    async move {
                        _ = flow.wait_for(|flows| *flows || !is_watch).await;
                        chunk.map(Frame::data)
                    }
                };
                let response = direct.send(request).await?;
                Ok::<_, kube::Error>(
                    response.map(|body| StreamBody::new(body.into_data_stream().then(held_back).boxed())),
                )
            }
        });
        kube::Client::new(service, "default")
    }

    pub(crate) fn watch_count(&self) -> usize {
        self.watches.load(Ordering::SeqCst)
    }

    pub(crate) fn api<K: Object + kube::Resource<Scope = k8s_openapi::NamespaceResourceScope>>(&self) -> Api<K> {
        Api::namespaced(self.server.client(), "default")
    }

    pub(crate) async fn create(&self, name: &str, mut map: Value) -> ConfigMap {
        map["metadata"]["name"] = name.into();
        self.api().create(&Default::default(), &serde_json::from_value(map).unwrap()).await.unwrap()
    }

    pub(crate) async fn patch(&self, name: &str, patch: Value) {
        self.api::<ConfigMap>().patch(name, &Default::default(), &Patch::Merge(patch)).await.unwrap();
    }
}

pub(crate) fn start(manager: Manager) {
    tokio::spawn(manager.run(std::future::pending()));
}

pub(crate) fn key(name: &str) -> Key {
    Key::new("default", name)
}

pub(crate) fn with_data(field: &str, value: &str) -> Value {
    json!({"data": {field: value}})
}

/// What a controller or an observer has done, in order.
pub(crate) struct Journal<T>(mpsc::UnboundedReceiver<T>);

impl<T> Journal<T> {
    pub(crate) fn new() -> (mpsc::UnboundedSender<T>, Self) {
        let (sender, receiver) = mpsc::unbounded_channel();
        (sender, Self(receiver))
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(crate) async fn next(&mut self) -> T {
        tokio::time::timeout(PATIENCE, self.0.recv()).await.expect("nothing happened").unwrap()
    }
}

/// Adds `controller` with a reconciler that only notes the name of each key.
pub(crate) fn note_runs<K: Object>(manager: &mut Manager, controller: Controller<K>) -> Journal<String> {
    let (note, runs) = Journal::new();
    manager.add(controller, move |key: Key, _: Client| {
        _ = note.send(key.name().to_owned());
        async { Ok(Outcome::Done) }
    });
    runs
}

pub(crate) async fn until(mut holds: impl AsyncFnMut() -> bool) {
    let wait = async {
        while !holds().await {
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
    };
    tokio::time::timeout(PATIENCE, wait).await.expect("the condition never held");
}
