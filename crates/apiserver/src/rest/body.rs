//! Request bodies.

use std::time::Duration;

use bytes::Bytes;
use http::{HeaderMap, header::CONTENT_TYPE};
use http_body_util::{BodyExt, LengthLimitError, Limited};
use serde::de::DeserializeOwned;
use serde_json::Value;
use tower::BoxError;

use super::protobuf;
use crate::{
    catalog::{Nature, Resource},
    failure::{self, Outcome},
    json::MAX_BYTES,
    patch::Patch,
};

const APPLY: &str = "application/apply-patch+yaml";
const READ_TIMEOUT: Duration = Duration::from_secs(60);

pub(super) struct Payload {
    /// In lower case, without parameters.
    media_type: String,
    bytes: Bytes,
}

impl Payload {
    pub(super) async fn read<B>(headers: &HeaderMap, body: B) -> Outcome<Self>
    where
        B: hyper::body::Body<Data = Bytes, Error: Into<BoxError>>,
    {
        let content_type = headers.get(CONTENT_TYPE).and_then(|value| value.to_str().ok());
        let media_type = content_type.and_then(|text| text.split(';').next()).unwrap_or_default();
        let media_type = media_type.trim().to_ascii_lowercase();
        match tokio::time::timeout(READ_TIMEOUT, Limited::new(body, MAX_BYTES).collect()).await {
            Ok(Ok(collected)) => Ok(Self { media_type, bytes: collected.to_bytes() }),
            Ok(Err(error)) if error.is::<LengthLimitError>() => {
                Err(failure::too_large(format!("limit is {MAX_BYTES}")))
            }
            Ok(Err(error)) => Err(failure::bad_request(format!("cannot read the body: {error}"))),
            Err(_) => Err(failure::new(408, "Timeout", "the body did not arrive in time")),
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.bytes.is_empty()
    }

    pub(super) fn object(&self) -> Outcome<Value> {
        match self.media_type.as_str() {
            "" | "application/json" => self.json(),
            "application/yaml" => self.yaml(),
            "application/vnd.kubernetes.protobuf" => protobuf::decode(&self.bytes),
            other => Err(failure::unsupported_media(format!(
                "the body is {other}; accepted media types include: application/json, application/yaml"
            ))),
        }
    }

    pub(super) fn is_apply(&self) -> bool {
        self.media_type == APPLY
    }

    /// Most clients send JSON, which is YAML too but has a faster parser.
    pub(super) fn yaml(&self) -> Outcome<Value> {
        let parsed = serde_json::from_slice(&self.bytes).or_else(|_| serde_saphyr::from_slice(&self.bytes));
        parsed.map_err(|error| failure::bad_request(format!("the body is not valid YAML: {error}")))
    }

    pub(super) fn patch(&self, resource: &Resource) -> Outcome<Patch> {
        match (self.media_type.as_str(), &resource.nature) {
            ("application/json-patch+json", _) => self.json().map(Patch::Json),
            ("application/merge-patch+json", _) => self.json().map(Patch::Merge),
            ("application/strategic-merge-patch+json", Nature::BuiltIn(rules)) => match rules.takes_strategic_patches {
                true => self.json().map(Patch::Strategic),
                false => Err(failure::unsupported_media(format!(
                    "the embedded API server does not implement strategic merge patches of {}",
                    resource.id
                ))),
            },
            (other, _) => Err(failure::unsupported_media(format!(
                "the patch is {other:?}; accepted media types include: \
                 application/json-patch+json, application/merge-patch+json, {APPLY}"
            ))),
        }
    }

    fn json<T: DeserializeOwned>(&self) -> Outcome<T> {
        serde_json::from_slice(&self.bytes)
            .map_err(|error| failure::bad_request(format!("cannot decode the body: {error}")))
    }
}
