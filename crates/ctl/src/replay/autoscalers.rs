//! The autoscalers to compare, once they have passed the API's checks.

use std::{mem, path::PathBuf};

use anyhow::{anyhow, ensure};
use jiff::Timestamp;
use kube::ResourceExt;
use regatta_api::FleetAutoscaler;
use regatta_manifest::Document;
use serde_json::Value;

use crate::{
    apply, files,
    kinds::AUTOSCALER,
    output::{counted, note, warn},
    session::{Session, decode, with_query},
};

const FAR_FUTURE: &str = "9000-01-01T00:00:00Z";

pub(super) struct Candidate {
    /// Its name, or its file and line if another has that name too.
    pub(super) label: String,
    pub(super) autoscaler: FleetAutoscaler,
    pub(super) document: Document,
}

pub(super) async fn read(paths: &[PathBuf], scratch: &Session) -> anyhow::Result<Vec<Candidate>> {
    // The API names a slip of case, which would otherwise drop a row without a word.
    let is_autoscaler = |document: &Document| {
        document.value()["kind"].as_str().is_some_and(|kind| kind.eq_ignore_ascii_case(&AUTOSCALER.name))
    };
    let mut admitted = Vec::new();
    let mut failures = 0;
    for file in files::expand(paths)? {
        for document in files::read(&file)?.into_iter().filter(is_autoscaler) {
            match admit(&document, scratch).await {
                Ok(autoscaler) => {
                    admitted.push((format!("{}:{}", file.display(), document.line()), autoscaler, document))
                }
                Err(error) => {
                    files::error_lines(&document, &error).into_iter().for_each(note);
                    failures += 1;
                }
            }
        }
    }
    ensure!(failures == 0, "{} would be refused", counted(failures, "autoscaler"));
    ensure!(!admitted.is_empty(), "the manifests hold no FleetAutoscaler");
    let names = Vec::from_iter(admitted.iter().map(|(_, autoscaler, _)| autoscaler.name_any()));
    let candidates = admitted.into_iter().zip(&names).map(|((place, autoscaler, document), name)| {
        let is_unique = names.iter().filter(|other| *other == name).count() == 1;
        Candidate { label: if is_unique { name.clone() } else { place }, autoscaler, document }
    });
    Ok(candidates.collect())
}

async fn admit(document: &Document, scratch: &Session) -> anyhow::Result<FleetAutoscaler> {
    let mut object = apply::without_server_fields(document.value().clone());
    if let Some(metadata) = object.get_mut("metadata").and_then(Value::as_object_mut) {
        metadata.remove("namespace");
    }
    let ends = postpone_ends(&mut object);
    let path = AUTOSCALER.collection(Some(&scratch.namespace))?;
    let uri = with_query(&path, &[("dryRun", "All"), ("fieldValidation", "Strict")]);
    let mut reply = scratch.post(&uri, &object).await?;
    reply.warnings.iter().for_each(|warning| warn(document.refuse(warning)));
    for (pointer, end) in ends {
        *reply.body.pointer_mut(&pointer).ok_or_else(|| anyhow!("the API dropped {pointer}"))? = end;
    }
    let autoscaler: FleetAutoscaler = decode(reply.body)?;
    match autoscaler.validate(Timestamp::MIN).first() {
        Some(error) => Err(document.refuse_field(error.field(), error).into()),
        None => Ok(autoscaler),
    }
}

/// Admission refuses a Schedule that is over, but recorded demand lies in the past too. Gives each end, and where it was.
fn postpone_ends(object: &mut Value) -> Vec<(String, Value)> {
    let entries = object["spec"]["policy"]["chain"].as_array().map_or(0, Vec::len);
    let policies = (0..entries).map(|place| format!("/chain/{place}")).chain([String::new()]);
    let ends = policies.filter_map(|policy| {
        let pointer = format!("/spec/policy{policy}/schedule/between/end");
        let end = object.pointer_mut(&pointer).filter(|end| end.is_string())?;
        Some((pointer, mem::replace(end, FAR_FUTURE.into())))
    });
    ends.collect()
}
