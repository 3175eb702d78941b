//! A world is saved before it is loaded, and a folder that servers share holds up none of them.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    path::{Path, PathBuf},
};

use GameServerState::{Ready, Shutdown, Unhealthy};
use k8s_openapi::api::core::v1::{Namespace, PersistentVolumeClaim, Pod};
use kube::{
    Api, ResourceExt,
    api::{DeleteParams, ListParams},
};
use regatta_api::{Fleet, GameServer, GameServerState, keys};
use regatta_apiserver::wait::{eventually, until};
use rustix::process::Signal;
use serde_json::{Value, json};

use super::script;
use crate::{
    daemon::{BINARY, Daemon},
    world::{Namespaced, World, assert_answers, merged},
};

/// It notes each step in the world's journal. On SIGTERM it saves for `$TENTHS` tenths of a second.
const GAME: &str = r#"
    note() { echo "$HOSTNAME $1" >>"$WORLD/journal"; }
    save() { trap '' TERM; for _ in $(seq $TENTHS); do note saving; sleep 0.1; done; note saved; exit; }
    trap save TERM
    note loaded
    "$REGATTA" demo-game &
    sleep 600 &
    wait
"#;

#[tokio::test]
async fn a_process_has_saved_before_its_successor_starts() {
    Studio::with_processes().await.replaces_servers().await;
}

#[tokio::test]
async fn processes_that_share_a_folder_wait_for_nobody() {
    Studio::with_processes().await.shares_folders().await;
}

mod containers {
    use super::Studio;

    #[tokio::test]
    #[ignore = "needs root, runc, skopeo and pasta"]
    async fn a_container_has_saved_before_its_successor_starts() {
        Studio::with_containers().await.replaces_servers().await;
    }
}

#[tokio::test]
async fn a_pod_waits_for_its_claim_whose_folder_outlasts_the_namespace() {
    let mut studio = Studio::with_processes().await;
    let namespaces = Api::<Namespace>::all(studio.world.client.clone());
    let namespace = serde_json::from_value(json!({"metadata": {"name": "realm"}})).unwrap();
    namespaces.create(&Default::default(), &namespace).await.unwrap();
    studio.world.namespace = "realm".into();
    let world = &studio.world;

    world.create::<GameServer>("first", studio.spec(claim("world"), json!({}), 1)).await;
    let waiting = world.event::<Pod>("first", "FailedScheduling").await;
    assert_eq!(waiting, r#"PersistentVolumeClaim "world" does not exist"#);

    let without =
        json!({"template": {"metadata": {"annotations": {keys::IGNORED_FIELDS: "volumes,game.volumeMounts"}}}});
    world.ready_server("without", merged(studio.spec(claim("world"), json!({}), 1), without)).await;

    let journal = studio.create_claim("world", "ReadWriteOncePod").await;
    world.reaches("first", Ready).await;
    let status = async || json!(world.get::<PersistentVolumeClaim>("world").await.status);
    let status =
        eventually("the claim is bound", async || Some(status().await).filter(|it| it["phase"] == "Bound")).await;
    assert_eq!(status, json!({"phase": "Bound", "accessModes": ["ReadWriteOncePod"], "capacity": {"storage": "1Gi"}}));

    world.create::<GameServer>("second", studio.spec(claim("world"), json!({}), 1)).await;
    assert!(world.event::<Pod>("second", "FailedScheduling").await.ends_with("belongs to Pod first"));
    studio.delete::<GameServer>("first").await;
    world.reaches("second", Ready).await;

    namespaces.delete("realm", &Default::default()).await.unwrap();
    until("the namespace is gone", async || namespaces.get_opt("realm").await.unwrap().is_none()).await;
    assert_eq!(journal.most_at_once(), 1);
    assert!(journal.has("first", "saved") && journal.has("second", "saved"));
}

struct Studio {
    daemon: Daemon,
    world: World,
    /// What differs between a process and a container.
    container: Value,
    /// The path of `regatta`, as the game sees it.
    program: &'static str,
}

impl Studio {
    async fn with_processes() -> Self {
        let (daemon, world) = Daemon::started(&[]).await;
        fs::create_dir(daemon.path("world")).unwrap();
        Self { daemon, world, container: json!({}), program: BINARY }
    }

    async fn with_containers() -> Self {
        let studio = Self::with_processes().await;
        Self { container: json!({"image": studio.daemon.demo_image()}), program: "regatta", ..studio }
    }

    /// Every way in which one server follows another.
    async fn replaces_servers(mut self) {
        tokio::join!(
            self.rolls_out_and_back(),
            self.recreates_several(),
            self.replaces_what_ends(),
            self.applies_a_deleted_fleet_again(),
            self.hands_a_world_to_another_fleet(),
        );
        self.restarts_in_a_save().await;
    }

    async fn rolls_out_and_back(&self) {
        let journal = self.create_claim("rolled", "ReadWriteOnce").await;
        self.create_fleet("rolled", 1, "RollingUpdate", self.spec(claim("rolled"), json!({}), 8)).await;
        let first = self.next_server("rolled", &[]).await;

        self.roll("rolled").await;
        let second = self.next_server("rolled", &[&first]).await;
        self.world.patch::<Fleet>("rolled", json!({"metadata": {"annotations": {keys::UNDO: "previous"}}})).await;
        self.next_server("rolled", &[&first, &second]).await;

        journal.assert_saved_in_turn(&[&first, &second]);
    }

    /// Its two servers share the folder, so only the strategy makes the new ones wait.
    async fn recreates_several(&self) {
        let (volume, journal) = self.host_path("recreated");
        self.create_fleet("recreated", 2, "Recreate", self.spec(volume, json!({}), 8)).await;
        let old = self.world.settles("recreated", 2, 0).await;

        self.roll("recreated").await;
        let new = self.next_server("recreated", &[&old[0], &old[1]]).await;
        self.next_server("recreated", &[&old[0], &old[1], &new]).await;

        for server in &old {
            journal.shows(server, "saved").await;
        }
        assert_eq!(journal.most_at_once(), 2);
    }

    async fn replaces_what_ends(&self) {
        let (volume, journal) = self.host_path("ending");
        self.create_fleet("ending", 1, "RollingUpdate", self.spec(volume, json!({}), 5)).await;

        let deleted = self.next_server("ending", &[]).await;
        self.delete::<GameServer>(&deleted.name_any()).await;
        let finished = self.next_server("ending", &[&deleted]).await;
        self.end(&finished, Shutdown).await;
        let unhealthy = self.next_server("ending", &[&deleted, &finished]).await;
        self.end(&unhealthy, Unhealthy).await;
        let forced = self.next_server("ending", &[&deleted, &finished, &unhealthy]).await;
        let forced_pod = self.world.get::<Pod>(&forced.name_any()).await;
        self.world.api::<Pod>().delete(&forced.name_any(), &DeleteParams::default().grace_period(0)).await.unwrap();
        self.next_server("ending", &[&deleted, &finished, &unhealthy, &forced]).await;

        until("the last game to end has exited", async || !self.runs(&forced_pod)).await;
        // A forced delete leaves too little time for a save on a busy machine.
        journal.assert_saved_in_turn(&[&deleted, &finished, &unhealthy]);
    }

    async fn applies_a_deleted_fleet_again(&self) {
        let (volume, journal) = self.host_path("again");
        let spec = self.spec(volume, json!({}), 8);
        self.create_fleet("again", 1, "RollingUpdate", spec.clone()).await;
        let old = self.next_server("again", &[]).await;

        self.delete::<Fleet>("again").await;
        self.create_fleet("again", 1, "RollingUpdate", spec).await;
        self.next_server("again", &[&old]).await;

        journal.assert_saved_in_turn(&[&old]);
    }

    async fn hands_a_world_to_another_fleet(&self) {
        let (volume, journal) = self.host_path("handed");
        let spec = self.spec(volume, json!({}), 15);
        self.create_fleet("giver", 1, "RollingUpdate", spec.clone()).await;
        let old = self.next_server("giver", &[]).await;

        self.delete::<Fleet>("giver").await;
        journal.shows(&old, "saving").await;
        self.create_fleet("taker", 1, "RollingUpdate", spec).await;
        self.next_server("taker", &[]).await;

        journal.assert_saved_in_turn(&[&old]);
    }

    async fn restarts_in_a_save(&mut self) {
        let journal = self.create_claim("restarted", "ReadWriteOnce").await;
        self.create_fleet("restarted", 1, "Recreate", self.spec(claim("restarted"), json!({}), 30)).await;
        let old = self.next_server("restarted", &[]).await;

        self.roll("restarted").await;
        journal.shows(&old, "saving").await;
        self.daemon.stop(Signal::KILL).await;
        self.world = self.daemon.start(&[]).await;
        self.next_server("restarted", &[&old]).await;

        journal.assert_saved_in_turn(&[&old]);
    }

    async fn shares_folders(&self) {
        self.create_claim("shared", "ReadWriteOnce").await;
        tokio::join!(
            self.refills_and_rolls("logs", self.host_path("logs").0, json!({})),
            self.refills_and_rolls("each", claim("shared"), json!({"subPathExpr": "$(POD_NAME)"})),
            self.refills_and_rolls("maps", claim("shared"), json!({"readOnly": true})),
        );
    }

    /// No game of this Fleet finishes its save within the test.
    async fn refills_and_rolls(&self, fleet: &str, volume: Value, mount: Value) {
        self.create_fleet(fleet, 2, "RollingUpdate", self.spec(volume, mount, 6000)).await;
        self.world.settles(fleet, 2, 0).await;
        let playing = self.world.allocate(fleet).await;

        let deleted = self.next_server(fleet, &[&playing]).await;
        self.delete::<GameServer>(&deleted.name_any()).await;
        let replacement = self.next_server(fleet, &[&playing, &deleted]).await;
        self.roll(fleet).await;
        let rolled = self.next_server(fleet, &[&playing, &deleted, &replacement]).await;

        assert_eq!(rolled.labels()["build"], "next");
        assert!(self.world.get::<Pod>(&deleted.name_any()).await.metadata.deletion_timestamp.is_some());
        assert_answers(&playing).await;
    }

    /// The spec of a server that has `volume` as its world, and takes so many tenths of a second to save.
    fn spec(&self, volume: Value, mount: Value, tenths: u32) -> Value {
        let place = self.daemon.path("world");
        let container = json!({
            "env": [
                {"name": "WORLD", "value": place},
                {"name": "REGATTA", "value": self.program},
                {"name": "TENTHS", "value": tenths.to_string()},
                {"name": "POD_NAME", "valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}}},
            ],
            "volumeMounts": [merged(json!({"name": "world", "mountPath": place}), mount)],
        });
        let pod = json!({"volumes": [merged(json!({"name": "world"}), volume)], "terminationGracePeriodSeconds": 600});
        merged(script(GAME, merged(container, self.container.clone())), json!({"template": {"spec": pod}}))
    }

    fn host_path(&self, name: &str) -> (Value, Journal) {
        let folder = self.daemon.path(name);
        fs::create_dir(&folder).unwrap();
        (json!({"hostPath": {"path": folder}}), Journal::within(&folder))
    }

    async fn create_claim(&self, name: &str, mode: &str) -> Journal {
        let spec = json!({"accessModes": [mode], "resources": {"requests": {"storage": "1Gi"}}});
        self.world.create::<PersistentVolumeClaim>(name, spec).await;
        Journal::within(&self.daemon.path(&format!("data/node/claims/{}/{name}", self.world.namespace)))
    }

    async fn create_fleet(&self, name: &str, replicas: usize, strategy: &str, spec: Value) {
        let fleet = json!({"replicas": replicas, "strategy": {"type": strategy}, "template": {"spec": spec}});
        self.world.create::<Fleet>(name, fleet).await;
    }

    async fn roll(&self, fleet: &str) {
        let build = json!({"spec": {"template": {"metadata": {"labels": {"build": "next"}}}}});
        self.world.patch::<Fleet>(fleet, build).await;
    }

    /// Writes what its SDK server would.
    async fn end(&self, server: &GameServer, state: GameServerState) {
        self.world.patch::<GameServer>(&server.name_any(), json!({"status": {"state": state}})).await;
    }

    async fn delete<K: Namespaced>(&self, name: &str) {
        self.world.api::<K>().delete(name, &Default::default()).await.unwrap();
    }

    fn runs(&self, pod: &Pod) -> bool {
        self.daemon.path("data/node/pods").join(pod.uid().unwrap()).exists()
    }

    /// Waits for a Ready server of the Fleet that is none of `known`.
    async fn next_server(&self, fleet: &str, known: &[&GameServer]) -> GameServer {
        let of_fleet = ListParams::default().labels(&format!("{}={fleet}", keys::FLEET));
        eventually(&format!("{fleet} has a Ready server after {} others", known.len()), async || {
            let mut servers = self.world.api::<GameServer>().list(&of_fleet).await.unwrap().into_iter();
            servers.find(|server| server.state() == Ready && known.iter().all(|known| known.uid() != server.uid()))
        })
        .await
    }
}

fn claim(name: &str) -> Value {
    json!({"persistentVolumeClaim": {"claimName": name}})
}

/// What the games did with one world, as lines of `SERVER STEP`.
struct Journal(PathBuf);

impl Journal {
    fn within(folder: &Path) -> Self {
        Self(folder.join("journal"))
    }

    fn text(&self) -> String {
        fs::read_to_string(&self.0).unwrap_or_default()
    }

    fn has(&self, server: &str, step: &str) -> bool {
        self.text().contains(&format!("{server} {step}\n"))
    }

    async fn shows(&self, server: &GameServer, step: &str) {
        until(&format!("the journal shows {step:?}"), async || self.has(&server.name_any(), step)).await;
    }

    /// A server has the world open from its first line to its last.
    fn most_at_once(&self) -> usize {
        let text = self.text();
        let writers = Vec::from_iter(text.lines().filter_map(|line| line.split(' ').next()));
        let last_lines = BTreeMap::from_iter(writers.iter().zip(0..));
        let mut open = BTreeSet::new();
        let counts = writers.iter().zip(0..).map(|(writer, line)| {
            open.insert(writer);
            open.retain(|server| last_lines[server] >= line);
            open.len()
        });
        counts.max().unwrap_or(0)
    }

    #[track_caller]
    fn assert_saved_in_turn(&self, servers: &[&GameServer]) {
        let have_saved = servers.iter().all(|server| self.has(&server.name_any(), "saved"));
        assert!(have_saved && self.most_at_once() == 1, "{}", self.text());
    }
}
