use k8s_openapi::api::core::v1::{ConfigMap, Namespace};
use kube::{Api, api::Patch};
use regatta_apiserver::{ApiServer, Faults, wait};
use regatta_runtime::{Client, Controller, Key, Manager, Object, Outcome};
use serde_json::{Value, json};
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt},
    sync::mpsc,
};

/// An API server, and managers for which a test can make things go wrong.
pub(crate) struct Rig {
    pub(crate) server: ApiServer,
    pub(crate) faults: Faults,
    faulty: kube::Client,
}

impl Rig {
    pub(crate) async fn new() -> Self {
        let server = ApiServer::builder().start().await.unwrap();
        let (faulty, faults) = server.faulty_client();
        Self { server, faults, faulty }
    }

    pub(crate) fn manager(&self) -> Manager {
        Manager::new(self.client())
    }

    pub(crate) fn client(&self) -> kube::Client {
        self.faulty.clone()
    }

    /// Makes a namespace, and in it a ConfigMap of the same name.
    pub(crate) async fn create_namespace(&self, name: &str) {
        let metadata = json!({"metadata": {"name": name}});
        let namespaces = Api::<Namespace>::all(self.server.client());
        let maps = Api::<ConfigMap>::namespaced(self.server.client(), name);
        namespaces.create(&Default::default(), &serde_json::from_value(metadata.clone()).unwrap()).await.unwrap();
        maps.create(&Default::default(), &serde_json::from_value(metadata).unwrap()).await.unwrap();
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
        tokio::time::timeout(wait::TIMEOUT, self.0.recv()).await.expect("nothing happened").unwrap()
    }
}

/// Adds `controller` with a reconciler that only notes the name of each key.
pub(crate) fn note_runs<K: Object>(manager: &mut Manager, controller: Controller<K>) -> Journal<String> {
    let (note, runs) = Journal::new();
    manager.add(controller, move |key: Key, _: Client| {
        // The test may have stopped listening.
        _ = note.send(key.name().to_owned());
        async { Ok(Outcome::Done) }
    });
    runs
}

/// The status code and the body of the reply.
pub(crate) async fn exchange(
    mut stream: impl AsyncRead + AsyncWrite + Unpin,
    request_line: &str,
    body: &str,
) -> (u16, String) {
    let request = format!("{request_line} HTTP/1.0\r\nContent-Length: {}\r\n\r\n{body}", body.len());
    stream.write_all(request.as_bytes()).await.unwrap();
    let mut reply = String::new();
    stream.read_to_string(&mut reply).await.unwrap();
    (reply[9..12].parse().unwrap(), reply.split_once("\r\n\r\n").unwrap().1.into())
}
