//! Admission webhooks: the `AdmissionReview` that one is sent, and what its answer means.

use base64::{Engine, engine::general_purpose::STANDARD as BASE64};
use kube::core::{Status, response::StatusSummary};
use serde::Deserialize;
use serde_json::{Value, json};

use super::WriteRequest;
use crate::{
    hooks::Webhook,
    json, metadata,
    patch::Patch,
    status_error::{self, ApiResult, StatusError},
};

const API_VERSION: &str = "admission.k8s.io/v1";
const KIND: &str = "AdmissionReview";

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Response {
    uid: String,
    #[serde(default)]
    allowed: bool,
    status: Option<Status>,
    patch: Option<Binary>,
    patch_type: Option<String>,
    warnings: Option<Vec<String>>,
}

/// Kubernetes reads bytes in either form, and kube writes the second.
#[derive(Deserialize)]
#[serde(untagged)]
enum Binary {
    Base64(String),
    Numbers(Vec<u8>),
}

impl WriteRequest<'_> {
    /// The webhook's patch, if it allows the write.
    pub(super) async fn ask(
        &mut self,
        hook: &Webhook,
        object: &Value,
        old: Option<&Value>,
    ) -> ApiResult<Option<Patch>> {
        let uid = regatta_determinism::uuid().to_string();
        let answer = hook(self.admission_review(&uid, object, old)).await;
        let mut response = Response::read(&answer, &uid).map_err(|why| self.misbehaved(&why))?;
        self.warnings.extend(response.warnings.take().into_iter().flatten());
        if !response.allowed {
            return Err(denial(&self.resource.id, response.status.unwrap_or_default()));
        }
        response.into_patch().map_err(|why| self.misbehaved(&why))
    }

    fn admission_review(&self, uid: &str, object: &Value, old: Option<&Value>) -> Value {
        let WriteRequest { resource: served, namespace, dry_run, .. } = *self;
        let kind = |version| json!({"group": served.group, "version": version, "kind": served.kind});
        let resource = |version| json!({"group": served.group, "version": version, "resource": served.plural});
        let (seen, requested) = (served.version.as_str(), self.requested_version);
        let (operation, options) =
            if old.is_some() { ("UPDATE", "UpdateOptions") } else { ("CREATE", "CreateOptions") };
        let mut request = json!({
            "uid": uid, "operation": operation, "dryRun": dry_run,
            "kind": kind(seen), "requestKind": kind(requested),
            "resource": resource(seen), "requestResource": resource(requested),
            "userInfo": {"username": "regatta-admin", "groups": ["system:masters", "system:authenticated"]},
            "options": {"apiVersion": "meta.k8s.io/v1", "kind": options},
            "object": object, "oldObject": old,
        });
        for (field, value) in [("name", metadata::name(object)), ("namespace", namespace)] {
            json::set(&mut request, field, (!value.is_empty()).then_some(value));
        }
        json!({"apiVersion": API_VERSION, "kind": KIND, "request": request})
    }

    pub(super) fn misbehaved(&self, why: &str) -> StatusError {
        status_error::internal(format!("failed calling webhook {:?}: {why}", self.resource.id))
    }
}

impl Response {
    /// As strict as Kubernetes, so that a handler which passes its tests also works in a cluster.
    fn read(review: &Value, uid: &str) -> Result<Self, String> {
        if review["apiVersion"] != API_VERSION || review["kind"] != KIND {
            return Err(format!("the answer is not an {KIND} of {API_VERSION}"));
        }
        let response: Self = serde_path_to_error::deserialize(&review["response"])
            .map_err(|error| format!("cannot read the response: {error}"))?;
        if response.uid != uid {
            return Err(format!("response.uid is {:?}, not the request's {uid:?}", response.uid));
        }
        Ok(response)
    }

    fn into_patch(self) -> Result<Option<Patch>, String> {
        let bytes = match self.patch {
            None => Vec::new(),
            Some(Binary::Numbers(bytes)) => bytes,
            Some(Binary::Base64(text)) => BASE64.decode(text).map_err(|error| format!("response.patch: {error}"))?,
        };
        match (bytes.is_empty(), self.patch_type.as_deref()) {
            (true, None) => Ok(None),
            (false, Some("JSONPatch")) => match serde_json::from_slice(&bytes) {
                Ok(operations) => Ok(Some(Patch::Json(operations))),
                Err(error) => Err(format!("response.patch is not a JSON patch: {error}")),
            },
            _ => Err("response.patch and a response.patchType of JSONPatch must come together".into()),
        }
    }
}

fn denial(webhook: &str, mut status: Status) -> StatusError {
    let denied = format!("admission webhook {webhook:?} denied the request");
    status.message = match (status.message.as_str(), status.reason.as_str()) {
        ("", "") => format!("{denied} without explanation"),
        ("", why) | (why, _) => format!("{denied}: {why}"),
    };
    status.code = status.code.max(400);
    status.status = Some(StatusSummary::Failure);
    status.boxed()
}
