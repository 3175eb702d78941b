//! The options of a Pod on one machine. The node agent reads them from the Pod, so they belong in its template.

use regatta_api::{FieldError, keys};
use regatta_manifest::items;
use regatta_model::pod_options::{self, PACKET_RULE};
use serde_json::Value;

pub(super) const KEYS: [&str; 4] = [keys::LOCAL_IMAGES, keys::IGNORED_FIELDS, keys::UDP_PROBE, keys::KEPT_PROGRAM];

/// `path` is where the template that has this `metadata` is in its object.
pub(super) fn check(metadata: &Value, path: &str) -> Option<FieldError> {
    let text = option(metadata, keys::UDP_PROBE).filter(|text| pod_options::packet(text).is_none())?;
    Some(FieldError::invalid(format!("{path}.metadata.annotations[{}]", keys::UDP_PROBE), text, PACKET_RULE))
}

/// A warning for each entry of a list that names nothing. It is no error, since the lists of a migrated template
/// outlast the edits to its manifest.
pub(super) fn unmatched(template: &Value) -> Vec<String> {
    let spec = &template["spec"];
    let containers = || items(&spec["initContainers"]).chain(items(&spec["containers"]));
    let has_field = |entry| has(spec, entry) || has(&spec["containers"], entry) || has(&spec["initContainers"], entry);
    let entries = |key| pod_options::list(option(&template["metadata"], key).unwrap_or_default());
    let images = entries(keys::LOCAL_IMAGES).filter(|image| containers().all(|container| container["image"] != *image));
    let images = images.map(|image| format!("{} names {image:?}, which is no container's image", keys::LOCAL_IMAGES));
    let fields = entries(keys::IGNORED_FIELDS).filter(|entry| !has_field(entry)).map(|entry| {
        let key = keys::IGNORED_FIELDS;
        format!("{key} names {entry:?}, which the template does not set; an entry is FIELD or CONTAINER.FIELD")
    });
    images.chain(fields).collect()
}

/// A path names an item of a list by its name, which may have dots itself.
fn has(value: &Value, path: &str) -> bool {
    let child = |name: &str| value.get(name).or_else(|| items(value).find(|item| item["name"] == name));
    child(path).is_some()
        || path.split_once('.').is_some_and(|(first, rest)| child(first).is_some_and(|it| has(it, rest)))
}

fn option<'a>(metadata: &'a Value, key: &str) -> Option<&'a str> {
    metadata["annotations"][key].as_str()
}
