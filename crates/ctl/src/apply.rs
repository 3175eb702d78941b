//! `regatta apply`.

use std::path::PathBuf;

use anyhow::ensure;
use clap::Args;
use http::Method;
use regatta_api::allocation::AllocationState;
use regatta_manifest::Document;
use serde_json::Value;

use crate::{
    NegativeAnswer, Target, allocate, delete,
    files::{self, Place, Places},
    kinds::ALLOCATION,
    output::{counted, note},
    session::{ApiError, Session, name_of, with_query},
    summary,
};

#[derive(Args)]
pub struct Options {
    /// A manifest, a folder of them, or - for standard input; may be repeated
    #[arg(short, long = "filename", value_name = "FILE", required = true)]
    files: Vec<PathBuf>,

    #[command(flatten)]
    target: Target,
}

impl Options {
    pub(crate) async fn run(self) -> anyhow::Result<()> {
        let documents = files::read_all(&self.files)?;
        let session = self.target.connect()?;
        session.announce();
        let mut places = Places::new(&session, self.target.namespace.as_deref());
        let mut failures = 0;
        let mut unserved = 0;
        for document in &documents {
            match apply_document(&session, &mut places, document).await {
                Ok(Applied::Done) => {}
                Ok(Applied::NoServer) => unserved += 1,
                Err(error) if error.is::<ApiError>() || error.is::<regatta_manifest::Error>() => {
                    files::error_lines(document, &error).into_iter().for_each(note);
                    failures += 1;
                }
                Err(error) => return Err(error),
            }
        }
        ensure!(failures == 0, "{} of {} could not be applied", counted(failures, "object"), documents.len());
        ensure!(unserved == 0, NegativeAnswer(format!("{} got no server", counted(unserved, "allocation"))));
        Ok(())
    }
}

enum Applied {
    Done,
    NoServer,
}

/// Prints a line on what became of the object.
async fn apply_document(session: &Session, places: &mut Places<'_>, document: &Document) -> anyhow::Result<Applied> {
    let place = places.of(document).await?;
    // An allocation is not stored, so each apply makes one, as with kubectl.
    if place.kind == ALLOCATION {
        let status = allocate::status_of(&create(session, &place, document.value()).await?)?;
        let name = name_of(document.value());
        if status.state != AllocationState::Allocated {
            place.say(session, name, "got no server");
            return Ok(Applied::NoServer);
        }
        let endpoint = summary::endpoint(&status.address, &status.ports);
        place.say(session, name, &format!("allocated {} at {endpoint}", status.game_server_name));
        return Ok(Applied::Done);
    }
    let object = &without_server_fields(document.value().clone());
    let name = name_of(object);
    if name.is_empty() && object["metadata"]["generateName"].is_string() {
        place.say(session, name_of(&create(session, &place, object).await?), "created");
    } else {
        let path = place.kind.object(place.namespace.as_deref(), name);
        let path = path.map_err(|error| document.refuse_field("metadata.name", format!("metadata.name: {error}")))?;
        place.say(session, name, apply(session, &path, object).await?);
    }
    Ok(Applied::Done)
}

async fn create(session: &Session, place: &Place, object: &Value) -> anyhow::Result<Value> {
    let uri = with_query(&place.kind.collection(place.namespace.as_deref())?, &[("fieldValidation", "Strict")]);
    Ok(session.post(&uri, object).await?.print_warnings())
}

/// Makes the object's fields what they are in `object`, whoever set them before. Returns the word to print.
pub(crate) async fn apply(session: &Session, path: &str, object: &Value) -> anyhow::Result<&'static str> {
    let before = session.find(path).await?;
    let uri = with_query(path, &[("fieldManager", "regatta-apply"), ("force", "true"), ("fieldValidation", "Strict")]);
    let object = without_server_fields(object.clone());
    let patch = || session.send(Method::PATCH, &uri, Some(("application/apply-patch+yaml", &object)));
    let after = patch().await?.print_warnings();
    // Only now, since an apply that is refused must change nothing.
    if before.as_ref().is_some_and(delete::is_draining) && !delete::is_draining(&object) {
        if delete::cancel_deletion(session, path, name_of(&object)).await? {
            return Ok("configured");
        }
        patch().await?;
        return Ok("created");
    }
    Ok(match before.map(without_server_fields) {
        None => "created",
        Some(before) if before == without_server_fields(after) => "unchanged",
        Some(_) => "configured",
    })
}

/// Without what the API and the controllers add, so that the output of `get -o yaml` can be applied.
pub(crate) fn without_server_fields(mut object: Value) -> Value {
    if let Some(fields) = object.as_object_mut() {
        fields.remove("status");
    }
    if let Some(metadata) = object.get_mut("metadata").and_then(Value::as_object_mut) {
        let added = ["managedFields", "resourceVersion", "generation", "uid", "creationTimestamp"];
        metadata.retain(|field, _| !added.contains(&field.as_str()));
    }
    // To `kubectl apply`, a key with nothing after it is absent.
    regatta_manifest::drop_nulls(&mut object);
    object
}
