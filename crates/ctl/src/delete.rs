//! `regatta delete`.

use std::{path::PathBuf, time::Duration};

use anyhow::ensure;
use clap::{ArgAction, Args};
use http::Method;
use serde_json::{Value, json};
use tokio::time::sleep;

use crate::{
    Target, apply,
    files::{self, Place, Places},
    kinds,
    output::{counted, note, say},
    session::{Session, name_of},
};

const POLL: Duration = Duration::from_millis(200);

#[derive(Args)]
pub struct Options {
    /// fleets, servers, sets or autoscalers, and then their names. Or KIND/NAME
    #[arg(value_name = "KIND", required_unless_present = "files", conflicts_with = "files")]
    words: Vec<String>,

    /// A manifest, a folder of them, or - for standard input; may be repeated
    #[arg(short, long = "filename", value_name = "FILE")]
    files: Vec<PathBuf>,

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
        let session = self.target.connect().await?;
        let named = self.named(&session).await?;
        session.announce();
        let (mut leaving, mut missing) = (Vec::new(), Vec::new());
        for (place, name) in &named {
            let path = place.kind.object(place.namespace.as_deref(), name)?;
            let Some(object) = session.find(&path).await? else {
                let session = session.within(place.namespace.as_ref().unwrap_or(&session.namespace));
                missing.push(session.missing(&place.kind, name).await.to_string());
                continue;
            };
            let options = json!({"kind": "DeleteOptions", "apiVersion": "v1", "propagationPolicy": "Background"});
            session.send(Method::DELETE, &path, Some(("application/json", &options))).await?;
            say(format_args!("{} deleted{}", place.kind.tag(name), apply::elsewhere(place, &session)));
            if let matches @ 1.. = matches_in(&object) {
                note(format_args!("That ends the play on {}.", counted(matches, "Allocated server")));
            }
            leaving.push((path, object["metadata"]["uid"].clone()));
        }
        for (path, uid) in leaving.iter().filter(|_| self.wait) {
            while session.find(path).await?.is_some_and(|object| object["metadata"]["uid"] == *uid) {
                sleep(POLL).await;
            }
        }
        ensure!(missing.is_empty() || self.ignore_not_found, missing.join(". "));
        Ok(())
    }

    async fn named(&self, session: &Session) -> anyhow::Result<Vec<(Place, String)>> {
        if self.files.is_empty() {
            let (kind, names) = kinds::objects(&self.words)?;
            ensure!(!names.is_empty(), "name the {0} to delete; `regatta get {0}` lists them", kind.plural);
            let place = || Place { kind: kind.clone(), namespace: Some(session.namespace.clone()) };
            return Ok(names.into_iter().map(|name| (place(), name.into())).collect());
        }
        let (mut places, mut named) = (Places::new(session, self.target.namespace.as_deref()), Vec::new());
        for document in files::read_all(&self.files)? {
            let name = name_of(document.value());
            ensure!(!name.is_empty(), document.refuse("the object has no metadata.name, so it cannot be deleted"));
            named.push((places.of(&document).await?, name.into()));
        }
        Ok(named)
    }
}

fn matches_in(object: &Value) -> i64 {
    object["status"]["allocatedReplicas"].as_i64().unwrap_or((object["status"]["state"] == "Allocated").into())
}
