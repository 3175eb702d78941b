//! The `ConversionReview` that a webhook is sent, and what its answer means.

use regatta_conventions::names;
use serde_json::{Value, json};

use crate::json::{self, entries, text};

const KIND: &str = "ConversionReview";

pub(crate) struct Review<'a> {
    /// That of the review itself.
    api_version: String,
    uid: String,
    objects: &'a [Value],
    desired: &'a str,
}

impl<'a> Review<'a> {
    pub(crate) fn new(review_version: &str, objects: &'a [Value], desired: &'a str) -> Self {
        let uid = uuid::Builder::from_random_bytes(fastrand::u128(..).to_le_bytes()).into_uuid().to_string();
        Self { api_version: format!("apiextensions.k8s.io/{review_version}"), uid, objects, desired }
    }

    pub(crate) fn request(&self) -> Value {
        let request = json!({"uid": self.uid, "desiredAPIVersion": self.desired, "objects": self.objects});
        json!({"apiVersion": self.api_version, "kind": KIND, "request": request})
    }

    /// The converted objects. As strict as Kubernetes, so that a handler which passes its tests also works in a cluster.
    pub(crate) fn read(&self, mut answer: Value) -> Result<Vec<Value>, String> {
        if answer["apiVersion"] != self.api_version || answer["kind"] != KIND {
            return Err(format!("the answer is not a {KIND} of {}", self.api_version));
        }
        let response = &answer["response"];
        if response["uid"] != self.uid {
            return Err(format!("response.uid is {}, not the request's {:?}", response["uid"], self.uid));
        }
        match (text(&response["result"]["status"]), text(&response["result"]["message"])) {
            ("Success", _) => {}
            (status, "") => return Err(format!("response.result.status was '{status}', not 'Success'")),
            (_, message) => return Err(message.into()),
        }
        let converted = match answer.pointer_mut("/response/convertedObjects").map(Value::take) {
            Some(Value::Array(converted)) => converted,
            _ => Vec::new(),
        };
        if converted.len() != self.objects.len() {
            return Err(format!("it returned {} objects, expected {}", converted.len(), self.objects.len()));
        }
        let accept = |(index, (sent, converted))| {
            self.accept(sent, converted).map_err(|why| format!("the converted object at index {index} {why}"))
        };
        self.objects.iter().zip(converted).enumerate().map(accept).collect()
    }

    /// Of the metadata, a webhook can change only labels and annotations.
    fn accept(&self, sent: &Value, mut converted: Value) -> Result<Value, String> {
        if converted["apiVersion"] != self.desired {
            return Err(format!("has the apiVersion {}, not {:?}", converted["apiVersion"], self.desired));
        }
        for field in ["kind", "metadata.name", "metadata.namespace", "metadata.uid"] {
            let [before, after] = [sent, &converted].map(|object| text(json::at(object, field)));
            if before != after {
                return Err(format!("must have the same {field}: {before:?} != {after:?}"));
            }
        }
        json::check_shape(&converted, 0).map_err(|error| format!("is too large: {}", error.message))?;
        let mut metadata = sent["metadata"].clone();
        let editable: [(_, names::Check, names::Check); 2] = [
            ("labels", names::check_label_key, names::check_label_value),
            ("annotations", names::check_annotation_key, |_| Ok(())),
        ];
        for (field, check_key, check_value) in editable {
            let map = &converted["metadata"][field];
            if *map == metadata[field] {
                continue;
            }
            if !map.is_object() && !map.is_null() {
                return Err(format!("has metadata.{field} that are not a map"));
            }
            for (key, value) in entries(map) {
                let checked = value.as_str().ok_or("must be a string").and_then(check_value).and(check_key(key));
                checked.map_err(|why| format!("has an invalid metadata.{field}[{key}]: {why}"))?;
            }
            json::set(&mut metadata, field, if json::is_empty(map) { Value::Null } else { map.clone() });
        }
        json::set(&mut converted, "metadata", metadata);
        Ok(converted)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(edit: Value, edit_object: Value) -> Result<Vec<Value>, String> {
        let sent = [json!({"apiVersion": "g/v1", "kind": "K", "metadata": {"name": "a", "uid": "1", "generation": 3}})];
        let review = Review::new("v1", &sent, "g/v2");
        let mut object = sent[0].clone();
        object["apiVersion"] = "g/v2".into();
        json_patch::merge(&mut object, &edit_object);
        let mut answer = review.request();
        answer["response"] = json!({"uid": review.uid, "result": {"status": "Success"}, "convertedObjects": [object]});
        json_patch::merge(&mut answer, &edit);
        review.read(answer)
    }

    #[test]
    fn of_the_metadata_only_labels_and_annotations_change() {
        let edit = json!({"metadata": {"generation": 9, "labels": {"a": "b"}, "annotations": {}}});
        let converted = read(json!({}), edit).unwrap();
        assert_eq!(converted[0]["metadata"], json!({"name": "a", "uid": "1", "generation": 3, "labels": {"a": "b"}}));
    }

    #[test]
    fn an_answer_that_kubernetes_would_reject_is_an_error_that_names_the_cause() {
        for (edit, edit_object, cause) in [
            (json!([]), json!({}), "not a ConversionReview"),
            (json!({"response": 1}), json!({}), "response.uid"),
            (json!({"response": {"result": null}}), json!({}), "not 'Success'"),
            (json!({"response": {"result": {"status": "Failure", "message": "too old"}}}), json!({}), "too old"),
            (json!({"response": {"convertedObjects": []}}), json!({}), "returned 0 objects, expected 1"),
            (json!({}), json!(1), "has the apiVersion null"),
            (json!({}), json!({"kind": "L"}), "same kind"),
            (json!({}), json!({"metadata": {"uid": null}}), "same metadata.uid"),
            (json!({}), json!({"metadata": {"labels": {"a": "b c"}}}), "metadata.labels[a]"),
            (json!({}), json!({"metadata": {"annotations": {"a": 1}}}), "must be a string"),
            (json!({}), json!({"metadata": {"labels": "a"}}), "not a map"),
        ] {
            let error = read(edit, edit_object).unwrap_err();
            assert!(error.contains(cause), "{error}");
        }
    }
}
