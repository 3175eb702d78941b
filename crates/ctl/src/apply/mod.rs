//! `regatta apply`, and the dry run that `regatta diff` is too.

mod preview;
mod rolling;
mod stale;
mod unified;
mod write;

use std::path::PathBuf;

use anyhow::ensure;
use clap::{Args, ValueEnum};
use regatta_api::{allocation::AllocationState, keys};
use regatta_manifest::Document;
use serde_json::{Value, json};

pub(crate) use self::write::{Mode, apply, without_server_fields};
use self::{
    preview::Preview,
    stale::Changes,
    write::{UNCHANGED, Write, dry_run},
};
use crate::{
    NegativeAnswer, Target, allocate,
    files::{self, Place, Places},
    kinds::{ALLOCATION, FLEET},
    output::{counted, note, warn},
    session::{ApiError, Session, name_of, with_query},
    summary,
};

#[derive(Args)]
pub struct Options {
    /// Change nothing, and say what would change, and whether that would roll a Fleet
    #[arg(long, value_name = "WHERE", num_args = 0..=1, require_equals = true, default_missing_value = "server")]
    dry_run: Option<DryRun>,

    #[command(flatten)]
    manifests: Manifests,
}

#[derive(Args)]
pub(crate) struct Manifests {
    /// A manifest, a folder of them, or - for standard input; may be repeated
    #[arg(short, long = "filename", value_name = "FILE", required = true)]
    files: Vec<PathBuf>,

    /// Why the Fleets get a new build, for `rollout history`
    #[arg(long, value_name = "TEXT")]
    change_cause: Option<String>,

    #[command(flatten)]
    target: Target,
}

/// kubectl's word for it.
#[derive(Clone, Copy, ValueEnum)]
enum DryRun {
    Server,
}

impl Options {
    pub(crate) async fn run(self) -> anyhow::Result<()> {
        self.manifests.apply(if self.dry_run.is_some() { Mode::DryRun } else { Mode::Write }).await.map(drop)
    }
}

impl Manifests {
    /// Returns how many objects differ from their manifests, or did.
    pub(crate) async fn apply(&self, mode: Mode) -> anyhow::Result<i64> {
        let documents = files::read_all(&self.files)?;
        let session = self.target.connect()?;
        session.announce();
        let cause = self.change_cause.as_deref();
        if cause.is_some() && !documents.iter().any(|document| document.value()["kind"] == *FLEET.name) {
            warn("--change-cause labels a Fleet's build, and the manifests hold no Fleet");
        }
        let places = Places::new(&session, self.target.namespace.as_deref());
        let mut run = Run { session: &session, places, mode, cause, previewed: Preview::default() };
        let mut changes = Changes::default();
        let (mut differing, mut failures, mut unserved) = (0, 0, 0);
        for document in &documents {
            match run.apply(document).await {
                Ok(Applied::Stored(write)) => {
                    differing += i64::from(write.word != UNCHANGED);
                    changes.add(write.before.as_ref(), &write.after);
                }
                Ok(Applied::Done) => {}
                Ok(Applied::NoServer) => unserved += 1,
                Err(error) if error.is::<ApiError>() || error.is::<regatta_manifest::Error>() => {
                    files::error_lines(document, &error).into_iter().for_each(note);
                    failures += 1;
                }
                Err(error) => return Err(error),
            }
        }
        changes.report(&session, mode).await;
        ensure!(failures == 0, "{} of {} could not be applied", counted(failures, "object"), documents.len());
        ensure!(unserved == 0, NegativeAnswer(format!("{} got no server", counted(unserved, "allocation"))));
        Ok(differing)
    }
}

enum Applied {
    Stored(Write),
    Done,
    NoServer,
}

/// One pass over the manifests.
struct Run<'a> {
    session: &'a Session,
    places: Places<'a>,
    mode: Mode,
    cause: Option<&'a str>,
    previewed: Preview,
}

impl Run<'_> {
    /// Prints what became of the object.
    async fn apply(&mut self, document: &Document) -> anyhow::Result<Applied> {
        let place = self.places.of(document).await?;
        if place.kind == ALLOCATION {
            return self.allocate(&place, document).await;
        }
        let mut object = without_server_fields(document.value().clone());
        if let Some(cause) = self.cause.filter(|_| place.kind == FLEET) {
            annotate(&mut object, keys::CHANGE_CAUSE, cause);
        }
        let name = name_of(&object);
        let is_generated = name.is_empty() && object["metadata"]["generateName"].is_string();
        let path = (!is_generated).then(|| place.kind.object(place.namespace.as_deref(), name)).transpose();
        let path = path.map_err(|error| document.refuse_field("metadata.name", format!("metadata.name: {error}")))?;
        let write = match path {
            _ if self.previewed.lacks_namespace_of(&place) => {
                warn(document.refuse("the API cannot check it before its namespace exists"));
                Write::between(None, object)
            }
            None => Write::between(None, self.create(&place, &object).await?),
            Some(path) if self.mode == Mode::Write => apply(self.session, &path, &object).await?,
            Some(path) => self.previewed.apply(self.session, &path, &object).await?,
        };
        match self.mode {
            Mode::Write => place.say(self.session, name_of(&write.after), write.word),
            mode => preview::print(self.session, &place, &write, mode).await?,
        }
        Ok(Applied::Stored(write))
    }

    /// An allocation is not stored, so each apply makes one, as with kubectl.
    async fn allocate(&self, place: &Place, document: &Document) -> anyhow::Result<Applied> {
        if self.mode == Mode::Diff {
            warn(
                document.refuse("an allocation is not stored, so it is not compared; each apply of it takes a server"),
            );
            return Ok(Applied::Done);
        }
        if self.mode == Mode::DryRun && !allocate::honors_dry_run(self.session).await? {
            warn(document.refuse(format!("the allocation is not tried, since {}", allocate::NO_DRY_RUN)));
            return Ok(Applied::Done);
        }
        let status = allocate::status_of(&self.create(place, document.value()).await?)?;
        let suffix = if self.mode == Mode::DryRun { preview::SUFFIX } else { "" };
        let name = name_of(document.value());
        if status.state != AllocationState::Allocated {
            place.say(self.session, name, &format!("got no server{suffix}"));
            return Ok(Applied::NoServer);
        }
        let endpoint = summary::endpoint(&status.address, &status.ports);
        place.say(self.session, name, &format!("allocated {} at {endpoint}{suffix}", status.game_server_name));
        Ok(Applied::Done)
    }

    async fn create(&self, place: &Place, object: &Value) -> anyhow::Result<Value> {
        let query = [("fieldValidation", "Strict"), dry_run(self.mode != Mode::Write)];
        let uri = with_query(&place.kind.collection(place.namespace.as_deref())?, &query);
        Ok(self.session.post(&uri, object).await?.print_warnings())
    }
}

/// Metadata of the wrong shape is left for the API to refuse.
fn annotate(object: &mut Value, key: &str, value: &str) {
    if let Some(metadata) = object.get_mut("metadata").and_then(Value::as_object_mut)
        && let Some(annotations) = metadata.entry("annotations").or_insert(json!({})).as_object_mut()
    {
        annotations.insert(key.into(), value.into());
    }
}
