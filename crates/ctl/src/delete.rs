//! `regatta delete`.

use std::{path::PathBuf, time::Duration};

use anyhow::{Context, ensure};
use clap::{ArgAction, Args};
use http::Method;
use regatta_api::keys;
use serde_json::{Value, json};
use tokio::time::sleep;

use crate::{
    Target, UsageError,
    files::{self, Place, Places},
    kinds::{self, FLEET, Kind, NAMESPACE, SERVER, SET},
    output::{counted, note, say},
    session::{Session, name_of, none_on},
};

const POLL: Duration = Duration::from_millis(250);
const POLLS_BEFORE_HINT: u32 = 60;

#[derive(Args)]
pub struct Options {
    /// fleets, servers, sets or autoscalers, and then their names. Or KIND/NAME
    #[arg(value_name = "KIND", required_unless_present = "files", conflicts_with = "files")]
    words: Vec<String>,

    /// A manifest, a folder of them, or - for standard input; may be repeated
    #[arg(short, long = "filename", value_name = "FILE")]
    files: Vec<PathBuf>,

    /// End the matches, instead of waiting for them
    #[arg(long)]
    now: bool,

    /// Succeed for an object that does not exist
    #[arg(long)]
    ignore_not_found: bool,

    /// Return only once the objects are gone
    #[arg(long, value_name = "BOOL", action = ArgAction::Set, default_value_t = true)]
    #[arg(num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    wait: bool,

    #[command(flatten)]
    target: Target,
}

impl Options {
    pub(crate) async fn run(self) -> anyhow::Result<()> {
        let by_name = self.by_name()?;
        let session = self.target.connect()?;
        let named = match by_name {
            Some((kind, names)) => {
                let place = || Place { kind: kind.clone(), namespace: Some(session.namespace.clone()) };
                names.into_iter().map(|name| (place(), name.into())).collect()
            }
            None => self.in_manifests(&session).await?,
        };
        session.announce();
        let mut found = Vec::new();
        let mut missing = Vec::new();
        for (place, name) in named {
            let path = place.kind.object(place.namespace.as_deref(), &name)?;
            let tag = place.kind.tag(&name) + &session.namespace_suffix(place.namespace.as_deref());
            match session.find(&path).await? {
                Some(object) => found.push(Found { place, path, tag, object }),
                None => missing.push(match &place.namespace {
                    Some(namespace) => session.within(namespace).missing(&place.kind, &name).await.to_string(),
                    None => format!("no {} {name:?} in {}", place.kind.name, session.title),
                }),
            }
        }

        let (draining, others): (Vec<_>, Vec<_>) =
            found.iter().partition(|found| !self.now && [FLEET, SET, SERVER].contains(&found.place.kind));
        for found in &draining {
            found.drain(&session).await?;
        }
        // The rest comes after them, since matches may need it: their namespace, or their service account.
        for found in draining {
            if self.wait {
                found.until_drained(&session).await?;
                found.place.say(&session, name_of(&found.object), "deleted");
            } else {
                say(format_args!("{} will be deleted when its matches are over", found.tag));
            }
        }
        for found in &others {
            if !self.now {
                found.ensure_ends_no_match(&session).await?;
            }
            found.delete(&session).await?;
        }
        for found in others.iter().filter(|_| self.wait) {
            while found.current(&session).await?.is_some() {
                sleep(POLL).await;
            }
        }
        ensure!(missing.is_empty() || self.ignore_not_found, missing.join(". "));
        Ok(())
    }

    fn by_name(&self) -> anyhow::Result<Option<(Kind, Vec<&str>)>> {
        if !self.files.is_empty() {
            return Ok(None);
        }
        let (kind, names) = kinds::objects(&self.words)?;
        ensure!(
            !names.is_empty(),
            UsageError::new(format!("name the {0} to delete; `regatta get {0}` lists them", kind.plural))
        );
        Ok(Some((kind, names)))
    }

    async fn in_manifests(&self, session: &Session) -> anyhow::Result<Vec<(Place, String)>> {
        let mut places = Places::new(session, self.target.namespace.as_deref());
        let mut named = Vec::new();
        for document in files::read_all(&self.files)? {
            let name = name_of(document.value());
            ensure!(!name.is_empty(), document.refuse("the object has no metadata.name, so it cannot be deleted"));
            named.push((places.of(&document).await?, name.into()));
        }
        Ok(named)
    }
}

/// An object to delete, as it was when the command began.
struct Found {
    place: Place,
    path: String,
    /// What to call it.
    tag: String,
    object: Value,
}

impl Found {
    /// The orchestrator does the rest, so it goes on if this command is interrupted.
    async fn drain(&self, session: &Session) -> anyhow::Result<()> {
        let patch = json!({"metadata": {"annotations": {keys::DELETE_WHEN_DRAINED: "true"}}});
        none_on(404, session.merge(&self.path, &patch).await)?;
        if let matches @ 1.. = matches_in(&self.object) {
            let tag = &self.tag;
            let servers = counted(matches, "server");
            note(format_args!("{tag} is closed to allocation, and waits for {servers} in use; --now ends the play."));
        }
        Ok(())
    }

    async fn until_drained(&self, session: &Session) -> anyhow::Result<()> {
        let tag = &self.tag;
        let mut idle_polls = 0;
        let lost = || format!("cannot wait for {tag}, which will still be deleted when its matches are over");
        while let Some(object) = self.current(session).await.with_context(lost)? {
            let is_deleted = object["metadata"]["deletionTimestamp"].is_string();
            ensure!(is_deleted || is_draining(&object), "the deletion of {tag} was called off");
            idle_polls += u32::from(matches_in(&object) == 0 && !is_deleted);
            if idle_polls == POLLS_BEFORE_HINT {
                note(format_args!("{tag} still waits for its servers to stop, or for Regatta to act; --now does not."));
                idle_polls += 1;
            }
            sleep(POLL).await;
        }
        Ok(())
    }

    async fn ensure_ends_no_match(&self, session: &Session) -> anyhow::Result<()> {
        let takes_servers = match self.place.kind == NAMESPACE {
            true => {
                let servers = session.list(&SERVER, Some(name_of(&self.object)), &[]).await?.items;
                servers.iter().any(|server| server["metadata"]["deletionTimestamp"].is_null())
            }
            false => carries_servers(&self.object),
        };
        let advice = "delete the Fleets or servers that depend on it, or pass --now";
        ensure!(!takes_servers, "deleting {} could end matches; {advice}", self.tag);
        Ok(())
    }

    async fn delete(&self, session: &Session) -> anyhow::Result<()> {
        let options = json!({"kind": "DeleteOptions", "apiVersion": "v1", "propagationPolicy": "Background"});
        none_on(404, session.send(Method::DELETE, &self.path, Some(("application/json", &options))).await)?;
        self.place.say(session, name_of(&self.object), "deleted");
        if let matches @ 1.. = matches_in(&self.object) {
            note(format_args!("That ends the play on {} in use.", counted(matches, "server")));
        }
        Ok(())
    }

    /// `None` once it is gone, even if another object has taken its name.
    async fn current(&self, session: &Session) -> anyhow::Result<Option<Value>> {
        let uid = &self.object["metadata"]["uid"];
        Ok(session.find(&self.path).await?.filter(|object| object["metadata"]["uid"] == *uid))
    }
}

/// Cancels the deletion of an object that was applied, which says that it is wanted. False if it has gone already.
pub(crate) async fn cancel_deletion(session: &Session, path: &str, name: &str) -> anyhow::Result<bool> {
    let patch = json!({"metadata": {"annotations": {keys::DELETE_WHEN_DRAINED: null}}});
    let is_there = none_on(404, session.merge(path, &patch).await)?.is_some();
    if is_there {
        note(format_args!("{name:?} was waiting to be deleted. That is called off."));
    }
    Ok(is_there)
}

pub(crate) fn is_draining(object: &Value) -> bool {
    object["metadata"]["annotations"][keys::DELETE_WHEN_DRAINED] == "true"
}

/// Whether games end with an object of one of Kubernetes' own kinds.
fn carries_servers(object: &Value) -> bool {
    match object["kind"].as_str() {
        Some("Pod") => object["metadata"]["labels"][keys::ROLE] == keys::ROLE_GAME_SERVER,
        Some("CustomResourceDefinition") => object["spec"]["group"] == "agones.dev",
        Some("Node") => true,
        _ => false,
    }
}

fn matches_in(object: &Value) -> i64 {
    let status = &object["status"];
    let counts = ["allocatedReplicas", "reservedReplicas"].map(|field| status[field].as_i64().unwrap_or(0));
    counts.iter().sum::<i64>() + i64::from(status["state"] == "Allocated" || status["state"] == "Reserved")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_games_pod_a_node_and_the_definitions_of_servers_carry_them() {
        for (object, expected) in [
            (json!({"kind": "Pod", "metadata": {"labels": {keys::ROLE: keys::ROLE_GAME_SERVER}}}), true),
            (json!({"kind": "Pod"}), false),
            (json!({"kind": "CustomResourceDefinition", "spec": {"group": "agones.dev"}}), true),
            (json!({"kind": "CustomResourceDefinition", "spec": {"group": "example.com"}}), false),
            (json!({"kind": "Node"}), true),
            (json!({"kind": "ConfigMap"}), false),
        ] {
            assert_eq!(carries_servers(&object), expected, "{object}");
        }
    }

    #[test]
    fn reserved_servers_count_as_matches() {
        let statuses =
            [json!({"allocatedReplicas": 2, "reservedReplicas": 1}), json!({"state": "Reserved"}), json!({})];
        assert_eq!(statuses.map(|status| matches_in(&json!({"status": status}))), [3, 1, 0]);
    }
}
