//! The autoscaler that stands for `--goal`. It has its Fleet's name.

use anyhow::ensure;
use http::Method;
use regatta_api::keys;
use regatta_orchestrator::Goal;
use serde_json::{Value, json};

use super::manifest::{Game, MANAGED_BY, is_managed};
use crate::{
    apply,
    kinds::{AUTOSCALER, FLEET},
    output::say,
    session::{Session, name_of, none_on},
};

#[derive(Clone, Copy)]
pub(super) struct Autoscaler {
    pub(super) goal: Goal,
    pub(super) buffer_size: i64,
    pub(super) max_replicas: i64,
}

impl Autoscaler {
    pub(super) fn manifest(self, game: &Game) -> Value {
        let annotations = json!({keys::GOAL: self.goal.to_string()});
        let mut metadata = json!({"name": game.name, "namespace": game.namespace, "annotations": annotations});
        regatta_manifest::drop_nulls(&mut metadata);
        let buffer = json!({"bufferSize": self.buffer_size, "maxReplicas": self.max_replicas});
        let spec = json!({"fleetName": game.name, "policy": {"type": "Buffer", "buffer": buffer}});
        json!({"apiVersion": AUTOSCALER.api_version, "kind": AUTOSCALER.name, "metadata": metadata, "spec": spec})
    }

    /// Marked, so that the next `run` may replace it, and owned by the Fleet, so that it goes with that.
    pub(super) async fn apply(self, session: &Session, game: &Game) -> anyhow::Result<()> {
        let uid = session.get(&FLEET, &game.name).await?["metadata"]["uid"].take();
        let mut object = self.manifest(game);
        object["metadata"]["labels"] = json!({MANAGED_BY.0: MANAGED_BY.1});
        object["metadata"]["ownerReferences"] =
            json!([{"apiVersion": FLEET.api_version, "kind": FLEET.name, "name": game.name, "uid": uid}]);
        let write = apply::apply(session, &session.path(&AUTOSCALER, &game.name)?, &object).await?;
        say(format_args!("{} {}", AUTOSCALER.tag(&game.name), write.word));
        Ok(())
    }
}

/// Two autoscalers would undo each other's work.
pub(super) async fn ensure_no_other(session: &Session, fleet: &str) -> anyhow::Result<()> {
    for autoscaler in session.list(&AUTOSCALER, Some(&session.namespace), &[]).await?.items {
        let name = name_of(&autoscaler);
        let is_in_the_way =
            if name == fleet { !is_managed(&autoscaler) } else { autoscaler["spec"]["fleetName"] == fleet };
        ensure!(
            !is_in_the_way,
            "the autoscaler {name:?} came from a manifest, and --goal would clash with it; give it the annotation {}, or delete it",
            keys::GOAL
        );
    }
    Ok(())
}

/// Whether an earlier `run` has left one. Whoever passes no `--goal` needs no right to autoscalers.
pub(super) async fn exists(session: &Session, fleet: &str) -> anyhow::Result<bool> {
    let found = none_on(403, session.find(&session.path(&AUTOSCALER, fleet)?).await)?;
    Ok(found.flatten().as_ref().is_some_and(is_managed))
}

pub(super) async fn delete(session: &Session, fleet: &str) -> anyhow::Result<()> {
    none_on(404, session.send(Method::DELETE, &session.path(&AUTOSCALER, fleet)?, None).await)?;
    say(format_args!("{} deleted, since --goal was left out", AUTOSCALER.tag(fleet)));
    Ok(())
}
