//! `regatta apply`.

mod stale;

use std::path::PathBuf;

use anyhow::ensure;
use clap::Args;
use http::Method;
use regatta_api::{allocation::AllocationState, keys};
use regatta_manifest::Document;
use serde_json::{Value, json};

use self::stale::Changes;
use crate::{
    NegativeAnswer, Target, allocate, delete,
    files::{self, Place, Places},
    kinds::{ALLOCATION, FLEET},
    output::{counted, note, warn},
    session::{ApiError, Session, name_of, with_query},
    summary,
};

#[derive(Args)]
pub struct Options {
    /// A manifest, a folder of them, or - for standard input; may be repeated
    #[arg(short, long = "filename", value_name = "FILE", required = true)]
    files: Vec<PathBuf>,

    /// Why the Fleets get a new build, for `rollout history`
    #[arg(long, value_name = "TEXT")]
    change_cause: Option<String>,

    #[command(flatten)]
    target: Target,
}

impl Options {
    pub(crate) async fn run(self) -> anyhow::Result<()> {
        let documents = files::read_all(&self.files)?;
        let session = self.target.connect()?;
        session.announce();
        let cause = self.change_cause.as_deref();
        if cause.is_some() && !documents.iter().any(|document| document.value()["kind"] == *FLEET.name) {
            warn("--change-cause labels a Fleet's build, and the manifests hold no Fleet");
        }
        let mut changes = Changes::default();
        let mut places = Places::new(&session, self.target.namespace.as_deref());
        let mut failures = 0;
        let mut unserved = 0;
        for document in &documents {
            match apply_document(&session, &mut places, document, cause).await {
                Ok(Applied::Stored(write)) => changes.add(write.before.as_ref(), &write.after),
                Ok(Applied::Done) => {}
                Ok(Applied::NoServer) => unserved += 1,
                Err(error) if error.is::<ApiError>() || error.is::<regatta_manifest::Error>() => {
                    files::error_lines(document, &error).into_iter().for_each(note);
                    failures += 1;
                }
                Err(error) => return Err(error),
            }
        }
        changes.report(&session).await;
        ensure!(failures == 0, "{} of {} could not be applied", counted(failures, "object"), documents.len());
        ensure!(unserved == 0, NegativeAnswer(format!("{} got no server", counted(unserved, "allocation"))));
        Ok(())
    }
}

enum Applied {
    Stored(Write),
    Done,
    NoServer,
}

/// What an apply did to one object.
pub(crate) struct Write {
    /// `created`, `configured` or `unchanged`.
    pub(crate) word: &'static str,
    before: Option<Value>,
    after: Value,
}

/// Prints a line on what became of the object.
async fn apply_document(
    session: &Session,
    places: &mut Places<'_>,
    document: &Document,
    cause: Option<&str>,
) -> anyhow::Result<Applied> {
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
    let mut object = without_server_fields(document.value().clone());
    if let Some(cause) = cause.filter(|_| place.kind == FLEET) {
        annotate(&mut object, keys::CHANGE_CAUSE, cause);
    }
    let name = name_of(&object);
    if name.is_empty() && object["metadata"]["generateName"].is_string() {
        place.say(session, name_of(&create(session, &place, &object).await?), "created");
        return Ok(Applied::Done);
    }
    let path = place.kind.object(place.namespace.as_deref(), name);
    let path = path.map_err(|error| document.refuse_field("metadata.name", format!("metadata.name: {error}")))?;
    let write = apply(session, &path, &object).await?;
    place.say(session, name, write.word);
    Ok(Applied::Stored(write))
}

/// Metadata of the wrong shape is left for the API to refuse.
fn annotate(object: &mut Value, key: &str, value: &str) {
    if let Some(metadata) = object.get_mut("metadata").and_then(Value::as_object_mut)
        && let Some(annotations) = metadata.entry("annotations").or_insert(json!({})).as_object_mut()
    {
        annotations.insert(key.into(), value.into());
    }
}

async fn create(session: &Session, place: &Place, object: &Value) -> anyhow::Result<Value> {
    let uri = with_query(&place.kind.collection(place.namespace.as_deref())?, &[("fieldValidation", "Strict")]);
    Ok(session.post(&uri, object).await?.print_warnings())
}

/// Makes the object's fields what they are in `object`, whoever set them before.
pub(crate) async fn apply(session: &Session, path: &str, object: &Value) -> anyhow::Result<Write> {
    let before = session.find(path).await?;
    let uri = with_query(path, &[("fieldManager", "regatta-apply"), ("force", "true"), ("fieldValidation", "Strict")]);
    let object = without_server_fields(object.clone());
    let patch = || session.send(Method::PATCH, &uri, Some(("application/apply-patch+yaml", &object)));
    let after = patch().await?.print_warnings();
    // Only now, since an apply that is refused must change nothing.
    if before.as_ref().is_some_and(delete::is_draining) && !delete::is_draining(&object) {
        if delete::cancel_deletion(session, path, name_of(&object)).await? {
            return Ok(Write { word: "configured", before, after });
        }
        return Ok(Write { word: "created", before: None, after: patch().await?.body });
    }
    let word = match before.clone().map(without_server_fields) {
        None => "created",
        Some(before) if before == without_server_fields(after.clone()) => "unchanged",
        Some(_) => "configured",
    };
    Ok(Write { word, before, after })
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
