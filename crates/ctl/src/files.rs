//! The manifests that `-f` names, and where their objects belong.

use std::{
    collections::HashMap,
    ffi::OsStr,
    fs, io,
    path::{Path, PathBuf},
};

use anyhow::{Context, ensure};
use regatta_manifest::Document;
use serde_json::Value;

use crate::{
    kinds::{self, Kind},
    output::{say, warn},
    session::{ApiError, Session},
};

/// The files themselves, and the manifests in any folders among them.
pub(crate) fn expand(paths: &[PathBuf]) -> anyhow::Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    for path in paths {
        if !path.is_dir() {
            files.push(path.clone());
            continue;
        }
        let entries = fs::read_dir(path).and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
        let mut found: Vec<PathBuf> = entries.with_context(|| format!("cannot read {}", path.display()))?;
        let is_manifest = |end: &OsStr| ["yaml", "yml", "json"].iter().any(|known| end.eq_ignore_ascii_case(known));
        found.retain(|file| file.extension().is_some_and(is_manifest));
        ensure!(!found.is_empty(), "the folder {} has no .yaml, .yml or .json file", path.display());
        found.sort();
        files.extend(found);
    }
    Ok(files)
}

pub(crate) fn read(file: &Path) -> Result<Vec<Document>, regatta_manifest::Error> {
    let (documents, warnings) = match file == Path::new("-") {
        true => regatta_manifest::read_with_warnings(Ok(io::stdin()), Path::new("stdin"))?,
        false => regatta_manifest::read_with_warnings(fs::File::open(file), file)?,
    };
    warnings.iter().for_each(warn);
    Ok(documents)
}

/// All are read before any is used, so that a slip in the last file changes nothing.
pub(crate) fn read_all(paths: &[PathBuf]) -> anyhow::Result<Vec<Document>> {
    let mut documents = Vec::new();
    for file in expand(paths)? {
        documents.extend(read(&file)?);
    }
    ensure!(!documents.is_empty(), "the manifests hold no objects");
    Ok(documents)
}

/// Where the API keeps a document's object.
pub(crate) struct Place {
    pub(crate) kind: Kind,
    pub(crate) namespace: Option<String>,
}

impl Place {
    /// Prints what became of an object here. An allocation may have no name.
    pub(crate) fn say(&self, session: &Session, name: &str, outcome: &str) {
        let suffix = session.namespace_suffix(self.namespace.as_deref());
        say(format_args!("{} {outcome}{suffix}", self.kind.tag(name).trim_end_matches('/')));
    }
}

/// Learns from the API which kinds it serves.
pub(crate) struct Places<'a> {
    session: &'a Session,
    /// What `--namespace` gave. A manifest must not contradict it.
    required: Option<&'a str>,
    by_version: HashMap<String, Value>,
}

impl<'a> Places<'a> {
    pub(crate) fn new(session: &'a Session, required: Option<&'a str>) -> Self {
        Self { session, required, by_version: HashMap::new() }
    }

    pub(crate) async fn of(&mut self, document: &Document) -> anyhow::Result<Place> {
        if let Some(place) = self.find(document).await? {
            return Ok(place);
        }
        let kind = document.value()["kind"].as_str().unwrap_or_default();
        if is_of_clusters(document.value()) && self.session.is_standalone().await? {
            let cause =
                format!("only Kubernetes has the kind {kind}, and this is one machine; give it a file of its own");
            return Err(document.refuse_field("kind", cause).into());
        }
        Err(unserved(document, &self.session.title).into())
    }

    /// `None` if the API has no such kind.
    pub(crate) async fn find(&mut self, document: &Document) -> anyhow::Result<Option<Place>> {
        let text = |field| {
            let text = document.value()[field].as_str().filter(|text| !text.is_empty());
            text.ok_or_else(|| document.refuse_field(field, format!("the object needs a `{field}`")))
        };
        let api_version = text("apiVersion")?;
        let name = text("kind")?;
        // A miss is asked again, since an earlier document may have defined the kind.
        if self.served(api_version, name).is_none() {
            let path = kinds::group_path(api_version).map_err(|error| document.refuse_field("apiVersion", error))?;
            self.by_version.insert(api_version.into(), self.session.find(&path).await?.unwrap_or_default());
        }
        let Some(resource) = self.served(api_version, name) else { return Ok(None) };

        let written = document.value()["metadata"]["namespace"].as_str().filter(|name| !name.is_empty());
        if let Some((written, required)) = written.zip(self.required).filter(|(one, other)| one != other) {
            let cause = format!("the namespace is {written:?}, but --namespace says {required:?}; drop one of them");
            return Err(document.refuse_field("metadata.namespace", cause).into());
        }
        let plural = resource["name"].as_str().unwrap_or_default().to_owned().into();
        let kind = Kind { name: name.to_owned().into(), api_version: api_version.to_owned().into(), plural };
        let namespace = (resource["namespaced"] == true).then(|| written.unwrap_or(&self.session.namespace).into());
        Ok(Some(Place { kind, namespace }))
    }

    fn served(&self, api_version: &str, kind: &str) -> Option<&Value> {
        let is_whole = |resource: &Value| resource["name"].as_str().is_some_and(|name| !name.contains('/'));
        let resources = self.by_version.get(api_version)?["resources"].as_array()?;
        resources.iter().find(|resource| resource["kind"] == kind && is_whole(resource))
    }
}

/// Whether a kind that one machine lacks is one that clusters have, and no slip for one that it has.
pub(crate) fn is_of_clusters(object: &Value) -> bool {
    const CORE: &[&str] = &[
        "Endpoints",
        "LimitRange",
        "PersistentVolume",
        "PodTemplate",
        "ReplicationController",
        "ResourceQuota",
        "Service",
        "ServiceAccount",
    ];
    const APPS: &[&str] = &["DaemonSet", "Deployment", "ReplicaSet", "StatefulSet"];
    const SERVED: &[&str] = &["ConfigMap", "CustomResourceDefinition", "Namespace", "Pod", "Secret"];
    let [api_version, kind] = ["apiVersion", "kind"].map(|field| object[field].as_str().unwrap_or_default());
    match api_version.split_once('/') {
        None => CORE.contains(&kind),
        Some(("apps", _)) => APPS.contains(&kind),
        // Anybody's group may have a kind of the same name as a built-in one.
        Some((group, _)) if group.contains('.') && !group.ends_with(".k8s.io") => !is_meant_for_agones(object),
        Some(_) => !is_meant_for_agones(object) && !SERVED.contains(&kind),
    }
}

fn is_meant_for_agones(object: &Value) -> bool {
    let [api_version, kind] = ["apiVersion", "kind"].map(|field| object[field].as_str().unwrap_or_default());
    api_version.contains("agones") || kind.starts_with("Fleet") || kind.starts_with("GameServer")
}

pub(crate) fn unserved(document: &Document, by: &str) -> regatta_manifest::Error {
    let (kind, api_version) = (&document.value()["kind"], &document.value()["apiVersion"]);
    document.refuse_field("kind", format!("{by} has no kind {kind} in {api_version}; check both"))
}

/// One line for each error that the API found in a document, with its place in the file.
pub(crate) fn error_lines(document: &Document, error: &anyhow::Error) -> Vec<String> {
    if error.is::<regatta_manifest::Error>() {
        return vec![error.to_string()];
    }
    let status = error.downcast_ref::<ApiError>().map(|refusal| &refusal.0);
    let causes = status.iter().flat_map(|status| &status.details).flat_map(|details| &details.causes);
    let causes = causes.filter(|cause| !cause.field.is_empty());
    let invalid = |field: &str, message: &str| document.refuse_field(field, format!("{field}: {message}"));
    let mut errors: Vec<_> = causes.map(|cause| invalid(&cause.field, &cause.message)).collect();
    if errors.is_empty() {
        let unknown = |field: &str| document.refuse_field(field, format!("unknown field {field:?}"));
        errors.extend(unknown_fields(&error.to_string()).map(unknown));
    }
    if errors.is_empty() {
        let message = format!("{error:#}");
        let is_secret = document.value()["kind"] == "Secret";
        errors.push(document.refuse(if is_secret { without_values(&message) } else { &message }));
    }
    errors.iter().map(ToString::to_string).collect()
}

/// Kubernetes refuses an apply with `.stringData.pin: expected string, got VALUE`.
fn without_values(message: &str) -> &str {
    message.split_once(", got ").map_or(message, |(cause, _)| cause)
}

/// A strict write words them in one way, and an apply in another.
fn unknown_fields(message: &str) -> impl Iterator<Item = &str> {
    let quoted = message.split("unknown field \"").skip(1).filter_map(|rest| rest.split('"').next());
    let undeclared = message.split_inclusive(": field not declared in schema");
    let undeclared = undeclared.filter_map(|part| part.strip_suffix(": field not declared in schema"));
    quoted.chain(undeclared.filter_map(|part| part.rsplit([' ', '\n']).next()?.strip_prefix('.')))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_clusters_refusal_of_a_secret_loses_the_value() {
        let secret =
            regatta_manifest::read_with_warnings(Ok(&b"kind: Secret"[..]), Path::new("s.yaml")).unwrap().0.remove(0);
        let message = ".stringData.pin: expected string, got &value.valueUnstructured{Value:4242}";
        let refusal = ApiError(kube::core::Status::failure(message, "").boxed());
        assert_eq!(error_lines(&secret, &refusal.into()), ["s.yaml:1: .stringData.pin: expected string"]);
    }

    #[test]
    fn a_slip_is_not_taken_for_a_kind_of_clusters() {
        for (api_version, kind, expected) in [
            ("apps/v1", "Deployment", true),
            ("rbac.authorization.k8s.io/v1", "RoleBinding", true),
            ("monitoring.coreos.com/v1", "ServiceMonitor", true),
            ("v1", "Service", true),
            ("v1", "ConfigMpa", false),
            ("core/v1", "ConfigMap", false),
            ("agnoes.dev/v1", "Fleet", false),
            ("agones.dev/v1", "Fleat", false),
        ] {
            let object = serde_json::json!({"apiVersion": api_version, "kind": kind});
            assert_eq!(is_of_clusters(&object), expected, "{object}");
        }
    }

    #[test]
    fn unknown_fields_are_found_in_either_wording() {
        let strict = r#"strict decoding error: unknown field "spec.a", unknown field "spec.b[0].c""#;
        let applied = "failed to create typed patch object (x): errors:\n  .spec.a: field not declared in schema\n  \
            .spec.b[0].c: field not declared in schema";
        for message in [strict, applied] {
            assert_eq!(Vec::from_iter(unknown_fields(message)), ["spec.a", "spec.b[0].c"]);
        }
    }
}
