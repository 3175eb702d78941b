//! The controller.
//!
//! A server with no owner has the same name before and after, so it must be gone before it is made
//! again. Its manifest waits in a ConfigMap meanwhile, and a crash at any step loses nothing.

use std::{collections::HashMap, sync::Mutex, time::Duration};

use k8s_openapi::api::core::v1::ConfigMap;
use kube::{ResourceExt, api::ObjectMeta, core::Expression};
use regatta_api::{GameServer, GameServerState, keys};
use regatta_runtime::{
    Apply, Cache, Client, Controller, Event, IgnoreNotFound, Key, Manager, Outcome, ReconcileError, Reconciler, Scope,
    prometheus_client::metrics::{counter::Counter, family::Family},
};
use tokio::time::Instant;

use crate::manifest;

/// On a saved manifest: the UID of the server that it replaces.
const REPLACES: &str = "auto-restart.regatta.dev/replaces";
/// After the server's name, so that no ConfigMap of the user's is mistaken for one of ours.
const SUFFIX: &str = ".auto-restart.regatta.dev";
const MANIFEST: &str = "gameserver.json";

pub(crate) fn install(manager: &mut Manager, cooldown: Duration) {
    let servers = manager.cache::<GameServer>();
    let saved = manager.scoped_cache::<ConfigMap>(Scope::all().labels(Expression::Exists(REPLACES.into())));
    let restarts = Family::default();
    manager.metrics().register("autorestart_gameservers", "Unhealthy servers that were restarted", restarts.clone());

    let server_of = |saved: &ConfigMap| Some(Key::of(saved).sibling(saved.name_any().strip_suffix(SUFFIX)?));
    let controller = Controller::new("auto-restart", &servers).watches(&saved, server_of).workers(4);
    manager.add(controller, Restarter { cooldown, servers, saved, unhealthy_since: Mutex::default(), restarts });
}

struct Restarter {
    cooldown: Duration,
    servers: Cache<GameServer>,
    saved: Cache<ConfigMap>,
    /// With the server's UID. After a restart of this program, the cooldown starts anew.
    unhealthy_since: Mutex<HashMap<Key, (Option<String>, Instant)>>,
    restarts: Family<[(&'static str, String); 2], Counter>,
}

impl Reconciler for Restarter {
    async fn reconcile(&self, key: Key, client: Client) -> Result<Outcome, ReconcileError> {
        if let Some(saved) = self.saved.get(&key.sibling(&format!("{}{SUFFIX}", key.name()))) {
            finish_restart(&client, &key, &saved).await?;
        }
        let cached = self.servers.get(&key).filter(|server| needs_restart(server));
        match self.cooldown_left(&key, cached.as_deref()) {
            None => return Ok(Outcome::Done),
            Some(Duration::ZERO) => {}
            Some(left) => return Ok(Outcome::RequeueAfter(left)),
        }

        let is_the_same = |live: &GameServer| cached.as_ref().is_some_and(|cached| cached.uid() == live.uid());
        if let Some(server) = client.get_live(&key).await?.filter(|live| is_the_same(live) && needs_restart(live)) {
            self.begin_restart(&client, &server).await?;
        }
        Ok(Outcome::Done)
    }
}

impl Restarter {
    fn cooldown_left(&self, key: &Key, unhealthy: Option<&GameServer>) -> Option<Duration> {
        let mut clocks = self.unhealthy_since.lock().unwrap_or_else(|poisoned| poisoned.into_inner());
        // Removed first, so that a server that is no longer Unhealthy leaves no entry.
        let earlier = clocks.remove(key);
        let uid = unhealthy?.uid();
        let since = earlier.filter(|(timed, _)| *timed == uid).map_or_else(Instant::now, |(_, since)| since);
        clocks.insert(key.clone(), (uid, since));
        Some(self.cooldown.saturating_sub(since.elapsed()))
    }

    async fn begin_restart(&self, client: &Client, server: &GameServer) -> Result<(), ReconcileError> {
        if server.owner_references().is_empty() {
            let metadata = ObjectMeta {
                name: Some(format!("{}{SUFFIX}", server.name_any())),
                namespace: server.namespace(),
                labels: Some([(REPLACES.into(), server.uid().unwrap_or_default())].into()),
                ..Default::default()
            };
            let data = Some([(MANIFEST.into(), serde_json::to_string(&manifest::of(server))?)].into());
            client.apply(&ConfigMap { metadata, data, ..Default::default() }, Apply::new().force()).await?;
        }
        // It fails with a conflict if the server has changed since it was read.
        if client.delete(server).await.ignore_not_found()?.is_some() {
            client.record(server, Event::normal("Restarting", format!("It was Unhealthy for {:?}", self.cooldown)));
            let fleet = server.labels().get(keys::FLEET).cloned().unwrap_or_default();
            self.restarts
                .get_or_create(&[("namespace", server.namespace().unwrap_or_default()), ("fleet", fleet)])
                .inc();
        }
        Ok(())
    }
}

/// Reads live, since the two caches may be at different moments, and a wrong guess would lose a server.
async fn finish_restart(client: &Client, key: &Key, saved: &ConfigMap) -> Result<(), ReconcileError> {
    match client.get_live::<GameServer>(key).await? {
        None => {
            // If the manifest is gone by now, the restart is over, and it is the user who has deleted the server.
            let Some(saved) = client.get_live::<ConfigMap>(&Key::of(saved)).await? else { return Ok(()) };
            let text = saved.data.as_ref().and_then(|data| data.get(MANIFEST)).map_or("", String::as_str);
            let mut server: GameServer = serde_json::from_str(text).map_err(ReconcileError::terminal)?;
            // Whoever can write a ConfigMap must not be able to aim this controller elsewhere.
            (server.metadata.namespace, server.metadata.name) = (saved.namespace(), Some(key.name().into()));
            client.create(server).await?;
        }
        Some(old) if old.uid().as_ref() == saved.labels().get(REPLACES) && is_unhealthy_or_going(&old) => return Ok(()),
        // It has been made again, or has recovered.
        Some(_) => {}
    }
    client.delete(saved).await.ignore_not_found()?;
    Ok(())
}

fn needs_restart(server: &GameServer) -> bool {
    server.state() == GameServerState::Unhealthy && server.metadata.deletion_timestamp.is_none()
}

fn is_unhealthy_or_going(server: &GameServer) -> bool {
    server.state() == GameServerState::Unhealthy || server.metadata.deletion_timestamp.is_some()
}
