//! `regatta validate`.

use std::path::PathBuf;

use anyhow::ensure;
use clap::Args;
use regatta_manifest::Document;
use regatta_model::keys;
use serde_json::{Value, json};

use crate::{
    NegativeAnswer, apply,
    files::{self, Places},
    kinds::{NAMESPACE, POD},
    output::{counted, note, say, warn},
    session::{Session, name_of, none_on, with_query},
};

#[derive(Args)]
pub struct Validate {
    /// A manifest, a folder of them, or - for standard input; may be repeated
    #[arg(short, long = "filename", value_name = "FILE", required = true)]
    files: Vec<PathBuf>,
}

impl Validate {
    /// Tries each object on `scratch`, an empty API with Regatta's rules, so that the result is the real one.
    pub async fn run(self, scratch: kube::Client) -> anyhow::Result<()> {
        let session = Session::new(scratch, "Regatta".into());
        let mut places = Places::new(&session, None);
        let mut objects = 0;
        let mut errors = 0;
        let mut report = |lines: Vec<String>| {
            errors += lines.len() as i64;
            lines.into_iter().for_each(note);
        };
        for file in files::expand(&self.files)? {
            for document in files::read(&file).map_err(|error| report(vec![error.to_string()])).unwrap_or_default() {
                objects += 1;
                match check(&session, &mut places, &document).await {
                    Ok(message) => say(document.refuse(message)),
                    Err(error) => report(files::error_lines(&document, &error)),
                }
            }
        }
        ensure!(errors == 0, NegativeAnswer(format!("found {}", counted(errors, "fault"))));
        ensure!(objects > 0, NegativeAnswer("the manifests hold no objects".into()));
        Ok(())
    }
}

async fn check(session: &Session, places: &mut Places<'_>, document: &Document) -> anyhow::Result<String> {
    let object = apply::without_server_fields(document.value().clone());
    let Some(place) = places.find(document).await? else {
        let kind = object["kind"].as_str().unwrap_or_default();
        if !files::is_of_clusters(&object) {
            return Err(files::unserved(document, &session.title).into());
        }
        return Ok(format!("a {kind} is not checked, since only Kubernetes has that kind"));
    };
    if let Some(name) = &place.namespace {
        let namespace = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}});
        let created = none_on(409, session.post(&NAMESPACE.collection(None)?, &namespace).await);
        created.map_err(|error| document.refuse_field("metadata.namespace", error))?;
    }
    let path = place.kind.collection(place.namespace.as_deref())?;
    let uri = with_query(&path, &[("dryRun", "All"), ("fieldValidation", "Strict")]);
    // A Namespace exists already if an earlier object was in it.
    if let Some(reply) = none_on(409, session.post(&uri, &object).await)? {
        reply.warnings.iter().for_each(|warning| warn(document.refuse(warning)));
    }
    if let Some(pod) = pod_of(&object) {
        let uri = with_query(&POD.collection(place.namespace.as_deref())?, &[("dryRun", "All")]);
        // Only a warning, since the API takes the object, and a cluster's webhooks may complete its Pods.
        if let Err(error) = session.post(&uri, &pod).await {
            warn(document.refuse(format!("its servers would not start: {error:#}")));
        }
    }
    Ok(format!("{} is valid", place.kind.tag(name_of(&object)).trim_end_matches('/')))
}

/// The game's part of the Pods that the object asks for.
fn pod_of(object: &Value) -> Option<Value> {
    let server = match object["kind"].as_str()? {
        "Fleet" | "GameServerSet" => &object["spec"]["template"],
        "GameServer" if object["metadata"]["annotations"][keys::DEV_ADDRESS].is_null() => object,
        _ => return None,
    };
    let spec = &server["spec"]["template"]["spec"];
    Some(json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "game"}, "spec": spec}))
}
