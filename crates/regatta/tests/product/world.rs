//! What a studio, a matchmaker and a player can do, in one namespace of any installation.

use k8s_openapi::{
    NamespaceResourceScope,
    api::core::v1::{Event, Pod},
};
use kube::{
    Api, ResourceExt,
    api::{ListParams, LogParams, Patch},
    core::Status,
};
use regatta_api::{
    Fleet, FleetAutoscaler, GameServer, GameServerAllocation, GameServerState,
    allocation::{AllocationState, GameServerAllocationStatus},
    keys,
};
use regatta_apiserver::wait::{self, eventually, until};
use regatta_runtime::Object;
use serde_json::{Value, json};
use tokio::{net::UdpSocket, time::timeout};

pub(crate) fn merged(mut base: Value, changes: Value) -> Value {
    json_patch::merge(&mut base, &changes);
    base
}

pub(crate) trait Namespaced: Object + kube::Resource<Scope = NamespaceResourceScope> {}
impl<K: Object + kube::Resource<Scope = NamespaceResourceScope>> Namespaced for K {}

#[derive(Clone)]
pub(crate) struct World {
    pub(crate) client: kube::Client,
    pub(crate) namespace: String,
    /// The container of the demo game, but for its name.
    demo: Value,
}

impl World {
    pub(crate) fn new(client: kube::Client, namespace: &str, demo: Value) -> Self {
        Self { client, namespace: namespace.into(), demo }
    }

    pub(crate) fn api<K: Namespaced>(&self) -> Api<K> {
        Api::namespaced(self.client.clone(), &self.namespace)
    }

    pub(crate) fn demo_container(&self, name: &str) -> Value {
        merged(self.demo.clone(), json!({"name": name}))
    }

    /// A container that does nothing for this long.
    pub(crate) fn idle_container(&self, name: &str, seconds: u32) -> Value {
        let mut container = self.demo_container(name);
        container["args"].as_array_mut().unwrap().push(format!("--idle={seconds}").into());
        container
    }

    /// A Ready server with no Pod.
    pub(crate) async fn dev_server(&self, name: &str, labels: Value) {
        let spec = self.demo_spec(json!({"ports": [{"portPolicy": "Static", "hostPort": 7654}]}));
        let metadata = json!({"name": name, "labels": labels, "annotations": {keys::DEV_ADDRESS: "192.0.2.1"}});
        self.post::<GameServer>("", json!({"metadata": metadata, "spec": spec})).await.unwrap();
        self.can_allocate(json!({"selectors": [{"matchLabels": labels}]})).await;
    }

    /// Waits until a request with this spec would get a server. The allocator learns of one a moment after the API.
    pub(crate) async fn can_allocate(&self, spec: Value) {
        until("the server can be allocated", async || self.dry_run(&spec).await.state == AllocationState::Allocated)
            .await;
    }

    pub(crate) async fn dry_run(&self, spec: &Value) -> GameServerAllocationStatus {
        self.post::<GameServerAllocation>("dryRun=All", json!({"spec": spec})).await.unwrap().status.unwrap()
    }

    /// A Fleet without Pods, many of which would swamp a small node and the other tests.
    pub(crate) async fn create_dev_fleet(&self, name: &str, replicas: usize, changes: Value) {
        let spec =
            self.demo_spec(json!({"ports": [{"portPolicy": "Static", "containerPort": 7654, "hostPort": 7654}]}));
        let template =
            json!({"metadata": {"annotations": {keys::DEV_ADDRESS: "192.0.2.1"}}, "spec": merged(spec, changes)});
        self.create::<Fleet>(name, json!({"replicas": replicas, "template": template})).await;
    }

    /// The spec of a server of the demo game, with `changes` merged in.
    pub(crate) fn demo_spec(&self, changes: Value) -> Value {
        let spec = json!({
            "ports": [{"name": "default", "containerPort": 7654}],
            "template": {"spec": {"containers": [self.demo_container("game")]}},
        });
        merged(spec, changes)
    }

    /// The same, with a flag for the game.
    pub(crate) fn demo_spec_with_flag(&self, flag: &str) -> Value {
        let mut spec = self.demo_spec(json!({}));
        spec["template"]["spec"]["containers"][0]["args"].as_array_mut().unwrap().push(flag.into());
        spec
    }

    /// Sends the JSON as it is, so that it may be invalid.
    pub(crate) async fn post<K: Namespaced>(&self, query: &str, mut object: Value) -> Result<K, Box<Status>> {
        object["apiVersion"] = K::api_version(&()).into();
        object["kind"] = K::kind(&()).into();
        let request = http::Request::post(format!("{}?{query}", self.api::<K>().resource_url()));
        let request =
            request.header("content-type", "application/json; charset=utf-8").body(object.to_string().into_bytes());
        self.client.request(request.unwrap()).await.map_err(|error| match error {
            kube::Error::Api(status) => status,
            other => panic!("{other}"),
        })
    }

    pub(crate) async fn create<K: Namespaced>(&self, name: &str, spec: Value) -> K {
        self.post("", json!({"metadata": {"name": name}, "spec": spec})).await.unwrap()
    }

    pub(crate) async fn get<K: Namespaced>(&self, name: &str) -> K {
        self.api().get(name).await.unwrap()
    }

    pub(crate) async fn list<K: Namespaced>(&self) -> Vec<K> {
        self.api().list(&ListParams::default()).await.unwrap().items
    }

    pub(crate) async fn patch<K: Namespaced>(&self, name: &str, patch: Value) -> K {
        self.api().patch(name, &Default::default(), &Patch::Merge(patch)).await.unwrap()
    }

    pub(crate) async fn gone<K: Namespaced>(&self, name: &str) {
        until(&format!("{name} is gone"), async || self.api::<K>().get_opt(name).await.unwrap().is_none()).await;
    }

    pub(crate) async fn reaches(&self, name: &str, state: GameServerState) -> GameServer {
        let in_state = async || Some(self.get::<GameServer>(name).await).filter(|server| server.state() == state);
        eventually(&format!("{name} is {state}"), in_state).await
    }

    pub(crate) async fn ready_server(&self, name: &str, spec: Value) -> GameServer {
        self.create::<GameServer>(name, spec).await;
        self.reaches(name, GameServerState::Ready).await
    }

    pub(crate) async fn ready_fleet(&self, name: &str, replicas: usize, spec: Value) -> Vec<GameServer> {
        self.create::<Fleet>(name, json!({"replicas": replicas, "template": {"spec": spec}})).await;
        self.settles(name, replicas, 0).await
    }

    /// Waits until the Fleet has these servers and no others, and its status says so.
    pub(crate) async fn settles(&self, fleet: &str, ready: usize, allocated: usize) -> Vec<GameServer> {
        eventually(&format!("{fleet} has {ready} Ready and {allocated} Allocated"), async || {
            let status = self.get::<Fleet>(fleet).await.status?;
            let of_fleet = ListParams::default().labels(&format!("{}={fleet}", keys::FLEET));
            let servers = self.api::<GameServer>().list(&of_fleet).await.unwrap().items;
            let count = |state| servers.iter().filter(|server| server.state() == state && !server.is_leaving()).count();
            let found = [servers.len(), count(GameServerState::Ready), count(GameServerState::Allocated)];
            let reported =
                [status.replicas, status.ready_replicas, status.allocated_replicas].map(|count| count as usize);
            (found == [ready + allocated, ready, allocated] && reported == found).then_some(servers)
        })
        .await
    }

    /// Waits until an object's condition has this reason, and gives its message.
    pub(crate) async fn condition<K: Namespaced>(&self, name: &str, kind: &str, reason: &str) -> String {
        eventually(&format!("{name} has the condition {kind} for the reason {reason}"), async || {
            let object = json!(self.get::<K>(name).await);
            let mut conditions = object["status"]["conditions"].as_array()?.iter();
            let found = conditions.find(|condition| condition["type"] == kind && condition["reason"] == reason)?;
            Some(found["message"].as_str()?.to_owned())
        })
        .await
    }

    /// Makes an autoscaler with the Fleet's name, and an interval of one second.
    pub(crate) async fn autoscale(&self, fleet: &str, policy: Value) {
        let sync = json!({"type": "FixedInterval", "fixedInterval": {"seconds": 1}});
        self.create::<FleetAutoscaler>(fleet, json!({"fleetName": fleet, "policy": policy, "sync": sync})).await;
    }

    pub(crate) async fn request(&self, spec: Value) -> GameServerAllocationStatus {
        self.post::<GameServerAllocation>("", json!({"spec": spec})).await.unwrap().status.unwrap()
    }

    pub(crate) async fn allocate(&self, fleet: &str) -> GameServer {
        let answer = self.request(json!({"selectors": [{"matchLabels": {keys::FLEET: fleet}}]})).await;
        assert_eq!(answer.state, AllocationState::Allocated);
        self.get(&answer.game_server_name).await
    }

    pub(crate) async fn logs(&self, pod: &str, container: &str) -> String {
        let params = LogParams { container: Some(container.into()), ..Default::default() };
        self.api::<Pod>().logs(pod, &params).await.unwrap_or_default()
    }

    /// Waits for an event with this reason, and gives its message. A server and its Pod share a name.
    pub(crate) async fn event<K: Namespaced>(&self, name: &str, reason: &str) -> String {
        eventually(&format!("{name} has the event {reason}"), async || {
            let is_it = |event: &Event| {
                let subject = &event.involved_object;
                (subject.kind.as_deref(), subject.name.as_deref()) == (Some(&K::kind(&())), Some(name))
                    && event.reason.as_deref() == Some(reason)
            };
            self.list::<Event>().await.into_iter().find(is_it)?.message
        })
        .await
    }
}

/// Sends a packet to a game, as a player would, and gives the reply.
pub(crate) async fn tell(server: &GameServer, message: &str) -> String {
    let status = server.status.as_ref().unwrap();
    let socket = UdpSocket::bind("0.0.0.0:0").await.unwrap();
    socket.send_to(message.as_bytes(), (status.address.as_str(), status.ports[0].port)).await.unwrap();
    let mut reply = [0; 512];
    let length = timeout(wait::TIMEOUT, socket.recv(&mut reply)).await.expect("the game did not answer").unwrap();
    String::from_utf8_lossy(&reply[..length]).trim().to_owned()
}

pub(crate) async fn assert_answers(server: &GameServer) {
    assert_eq!(tell(server, "hello").await, format!("{} heard: hello", server.name_any()));
}

pub(crate) fn faulty_fields(refusal: &Status) -> Vec<&str> {
    assert_eq!(refusal.code, 422, "{refusal:?}");
    let mut fields: Vec<_> =
        refusal.details.as_ref().unwrap().causes.iter().map(|cause| cause.field.as_str()).collect();
    fields.sort_unstable();
    fields
}
