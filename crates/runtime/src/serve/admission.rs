//! From an AdmissionReview to a typed handler, and back.

use std::{fmt::Display, panic::AssertUnwindSafe, sync::Arc};

use base64::{Engine, prelude::BASE64_STANDARD};
use futures::{FutureExt, future::BoxFuture};
use k8s_openapi::api::authentication::v1::UserInfo;
use kube::core::{GroupVersionResource, Status};
use regatta_manifest::quote;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::{Value, json};

/// A write that waits for a webhook's decision.
#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Admission<K> {
    /// What is being done.
    pub operation: Operation,
    /// Where it is written, for a webhook that takes several kinds.
    pub resource: Option<GroupVersionResource>,
    /// The object as it would be stored, or the one that would be deleted. A mutating webhook may change it.
    pub object: K,
    /// The stored object, unless it is being created.
    pub old_object: Option<K>,
    /// Who asks.
    #[serde(default)]
    pub user_info: UserInfo,
    /// Nothing will be stored, so the handler must have no effect either.
    #[serde(default)]
    pub dry_run: bool,
    /// Shown to the caller if the write is allowed.
    #[serde(skip)]
    pub warnings: Vec<String>,
}

/// The kind of write in an [`Admission`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
#[non_exhaustive]
pub enum Operation {
    /// The object is new.
    Create,
    /// It is replaced or patched.
    Update,
    /// It is deleted.
    Delete,
}

/// A validating or mutating admission webhook. Clones share it.
///
/// ```
/// use k8s_openapi::api::core::v1::ConfigMap;
/// use kube::ResourceExt;
/// use regatta_runtime::{Admission, Webhook};
///
/// let needs_a_team = Webhook::new(|admission: Admission<ConfigMap>| async move {
///     match admission.object.labels().contains_key("team") {
///         true => Ok(admission),
///         false => Err("the label `team` is required".into()),
///     }
/// });
/// ```
#[derive(Clone)]
pub struct Webhook(Arc<dyn Fn(Value) -> BoxFuture<'static, Result<Value, Denial>> + Send + Sync>);

/// Why a webhook refuses a write. A message converts into one.
#[derive(Debug)]
pub struct Denial(Box<Status>);

impl Denial {
    /// A denial with a reason and details, such as the fields that are invalid.
    pub fn from_status(status: Box<Status>) -> Self {
        Self(status)
    }

    /// The HTTP status that the caller gets. The default is 403.
    pub fn code(mut self, code: u16) -> Self {
        self.0.code = code;
        self
    }
}

impl<Message: Display> From<Message> for Denial {
    fn from(message: Message) -> Self {
        Self(Status::failure(&message.to_string(), "").with_code(403).boxed())
    }
}

impl Webhook {
    /// The handler gives the admission back to allow the write, or a [`Denial`].
    ///
    /// Its changes to the object become a patch, which leaves the fields that `K` lacks alone.
    /// An object that is no `K`, or a panic, refuses the write. To take several kinds, let `K` be a JSON `Value`.
    pub fn new<K, Fut>(handler: impl Fn(Admission<K>) -> Fut + Send + Sync + 'static) -> Self
    where
        K: Serialize + DeserializeOwned + Send,
        Fut: Future<Output = Result<Admission<K>, Denial>> + Send,
    {
        let handler = Arc::new(handler);
        Self(Arc::new(move |mut request| {
            let handler = handler.clone();
            Box::pin(async move {
                if request.is_object() && request["object"].is_null() {
                    request["object"] = request["oldObject"].clone();
                }
                let unreadable = |error| Denial::from(format!("cannot read the review: {error}")).code(400);
                let admission = Admission::<K>::deserialize(&request).map_err(unreadable)?;
                let before = json!(admission.object);
                let allowed = handler(admission).await?;
                Ok(allow(&request["object"], &before, json!(allowed.object), &allowed.warnings))
            })
        }))
    }

    /// Answers an `admission.k8s.io/v1` AdmissionReview. A test can call it with no server.
    pub fn review(&self, mut review: Value) -> impl Future<Output = Value> + Send + use<> {
        let request = review.get_mut("request").map(Value::take).unwrap_or_default();
        let uid = request["uid"].clone();
        let decision = AssertUnwindSafe((self.0)(request)).catch_unwind();
        async move {
            let decision = decision.await.unwrap_or_else(|_| Err(Denial::from("the webhook panicked").code(500)));
            let mut response = decision.unwrap_or_else(deny);
            response["uid"] = uid;
            json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response})
        }
    }
}

fn deny(Denial(status): Denial) -> Value {
    let mut status = json!(status);
    quote::sanitize_status(&mut status);
    json!({"allowed": false, "status": status})
}

fn allow(sent: &Value, before: &Value, after: Value, warnings: &[String]) -> Value {
    let warnings: Vec<_> = warnings.iter().map(|text| quote::abridge(text, quote::MAX_LINE_BYTES)).collect();
    let mut response = json!({"allowed": true, "warnings": warnings});
    if *before != after {
        let patch = json_patch::diff(sent, &graft(sent, before, after));
        response["patchType"] = "JSONPatch".into();
        response["patch"] = BASE64_STANDARD.encode(json!(patch).to_string()).into();
    }
    response
}

/// `sent` with the changes from `before` to `after`. Those two have been through a type, and `sent` has not.
fn graft(sent: &Value, before: &Value, after: Value) -> Value {
    match (sent, before, after) {
        (_, _, after) if *before == after => sent.clone(),
        (_, _, after) if sent == before => after,
        (Value::Object(sent), Value::Object(before), Value::Object(after)) => {
            let mut fields = sent.clone();
            fields.retain(|name, _| after.contains_key(name) || !before.contains_key(name));
            for (name, value) in after.into_iter().filter(|(name, value)| before.get(name) != Some(value)) {
                let [sent, before] = [sent, before].map(|fields| fields.get(&name).unwrap_or(&Value::Null));
                fields.insert(name, graft(sent, before, value));
            }
            fields.into()
        }
        (Value::Array(sent), Value::Array(before), Value::Array(after)) if sent.len() == before.len() => {
            // Items move when others are added or removed, so each is traced by its value, its name or its place.
            let item = |(place, value): (usize, &Value)| {
                let is_namesake = |old: &Value| old.get("name").is_some_and(|name| value.get("name") == Some(name));
                let unmoved = Some(place).filter(|place| before.get(*place) == Some(value));
                let traced =
                    || before.iter().position(|old| old == value).or_else(|| before.iter().position(is_namesake));
                let edited = Some(place).filter(|place| {
                    before.get(*place).is_some_and(|old| !after.contains(old) && old.get("name").is_none())
                });
                match unmoved.or_else(traced).or(edited) {
                    Some(origin) => graft(&sent[origin], &before[origin], value.clone()),
                    None => value.clone(),
                }
            };
            after.iter().enumerate().map(item).collect()
        }
        (_, _, after) => after,
    }
}

#[cfg(test)]
mod tests {
    use k8s_openapi::api::core::v1::Pod;

    use super::*;

    async fn response(request: Value, edit: fn(&mut Admission<Pod>)) -> Value {
        let webhook = Webhook::new(move |mut admission: Admission<Pod>| async move {
            edit(&mut admission);
            Ok(admission)
        });
        webhook.review(json!({"request": request})).await["response"].take()
    }

    #[tokio::test]
    async fn a_mutation_leaves_the_fields_that_the_type_lacks() {
        let containers = json!([{"name": "a", "future": 1}, {"name": "b", "future": 2}]);
        let sent =
            json!({"metadata": {"name": "p", "labels": {"x": "y"}}, "spec": {"future": 0, "containers": containers}});
        let patched = async |edit| {
            let response = response(json!({"operation": "CREATE", "object": sent}), edit).await;
            let patch = BASE64_STANDARD.decode(response["patch"].as_str().unwrap()).unwrap();
            let mut object = sent.clone();
            json_patch::patch(&mut object, &serde_json::from_slice::<json_patch::Patch>(&patch).unwrap()).unwrap();
            object
        };

        let edited = patched(|admission| {
            admission.object.metadata.labels = None;
            admission.object.spec.as_mut().unwrap().containers[1].image = Some("i".into());
        });
        let expected = json!({"future": 0, "containers": [containers[0], {"name": "b", "future": 2, "image": "i"}]});
        assert_eq!(edited.await, json!({"metadata": {"name": "p"}, "spec": expected}));

        let injected = patched(|admission| {
            let containers = &mut admission.object.spec.as_mut().unwrap().containers;
            containers[0].image = Some("i".into());
            containers.insert(0, Default::default());
        });
        assert_eq!(injected.await["spec"]["containers"][1], json!({"name": "a", "future": 1, "image": "i"}));

        let shortened = patched(|admission| _ = admission.object.spec.as_mut().unwrap().containers.remove(0));
        assert_eq!(shortened.await["spec"]["containers"], json!([containers[1]]));
    }

    #[tokio::test]
    async fn a_deletion_shows_the_stored_object_and_no_change_makes_no_patch() {
        let request =
            json!({"uid": "7", "operation": "DELETE", "object": null, "oldObject": {"metadata": {"name": "p"}}});
        let warn = |admission: &mut Admission<Pod>| admission.warnings.extend(admission.object.metadata.name.clone());
        assert_eq!(response(request, warn).await, json!({"uid": "7", "allowed": true, "warnings": ["p"]}));
    }

    #[tokio::test]
    async fn what_cannot_be_read_and_a_panic_are_refused() {
        for request in [json!(null), json!([]), json!({"operation": "CREATE", "object": {"spec": 1}})] {
            assert_eq!(response(request, |_| {}).await["status"]["code"], 400);
        }
        let panicked = response(json!({"operation": "CREATE", "object": {}}), |_| panic!("on purpose")).await;
        assert_eq!((&panicked["allowed"], &panicked["status"]["code"]), (&json!(false), &json!(500)));
    }
}
