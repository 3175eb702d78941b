//! Moving an object from `kubectl apply` to `kubectl apply --server-side`.
//!
//! The first keeps what it last sent in an annotation. The second may change those fields without a
//! conflict, and the annotation is kept up to date so that the user can go back.

use serde_json::{Value, json};

use super::{FieldSet, Layout, comparison::Comparison};

/// The names under which kubectl writes, with `--server-side` and without.
pub(crate) const SERVER_SIDE_MANAGER: &str = "kubectl";
pub(crate) const MANAGER: &str = "kubectl-client-side-apply";

const ANNOTATION: &str = "kubectl.kubernetes.io/last-applied-configuration";

/// The annotation, and the fields that are still as it says. Empty if there is no annotation.
pub(crate) fn fields(live: &Value, layout: &Layout) -> FieldSet {
    let annotation = live["metadata"]["annotations"][ANNOTATION].as_str();
    let Some(last @ Value::Object(_)) = annotation.and_then(|text| serde_json::from_str(text).ok()) else {
        return FieldSet::default();
    };
    let nothing = json!({"metadata": {}});
    let sent = Comparison::between(&nothing, &last, layout).written;
    let since = Comparison::between(&last, live, layout);
    let mut fields = sent.difference(&since.written).difference(&since.removed);
    fields.extend(&FieldSet::only(&["metadata", "annotations", ANNOTATION]));
    fields.intersection(&Comparison::between(&nothing, live, layout).written)
}

/// Does nothing to an object without the annotation.
pub(crate) fn remember(object: &mut Value, configuration: &Value) {
    fn annotations(object: &mut Value) -> Option<&mut serde_json::Map<String, Value>> {
        object.pointer_mut("/metadata/annotations")?.as_object_mut()
    }
    let Some(annotation) = annotations(object).and_then(|all| all.get_mut(ANNOTATION)) else { return };
    let mut configuration = configuration.clone();
    annotations(&mut configuration).and_then(|all| all.remove(ANNOTATION));
    *annotation = format!("{configuration}\n").into();
}
