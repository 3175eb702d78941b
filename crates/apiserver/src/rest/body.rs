//! Request bodies.

use std::fmt::Display;

use bytes::Bytes;
use http::{HeaderMap, header::CONTENT_TYPE};
use regatta_http::{BodyError, BodyLimiter, Permit};
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::protobuf;
use crate::{
    catalog::{Resource, ResourceType},
    json::MAX_BYTES,
    patch::Patch,
    status_error::{self, ApiResult, StatusError},
};

const APPLY: &str = "application/apply-patch+yaml";

pub(super) struct Payload {
    /// In lower case, without parameters.
    media_type: String,
    bytes: Bytes,
}

impl Payload {
    pub(super) async fn read<B>(headers: &HeaderMap, body: B, limiter: &BodyLimiter) -> ApiResult<(Self, Permit)>
    where
        B: hyper::body::Body<Data = Bytes, Error: Display>,
    {
        let content_type = headers.get(CONTENT_TYPE).and_then(|value| value.to_str().ok());
        let media_type = content_type.and_then(|text| text.split(';').next()).unwrap_or_default();
        let media_type = media_type.trim().to_ascii_lowercase();
        let (bytes, permit) = limiter.read(body).await.map_err(|error| match error {
            BodyError::Busy => status_error::too_many_requests(error),
            BodyError::TooLarge { .. } => status_error::too_large(format!("limit is {MAX_BYTES}")),
            BodyError::TooSlow => status_error::new(408, "Timeout", error),
            BodyError::Broken(_) => status_error::bad_request(error),
        })?;
        Ok((Self { media_type, bytes }, permit))
    }

    pub(super) fn is_empty(&self) -> bool {
        self.bytes.is_empty()
    }

    pub(super) async fn object(&self) -> ApiResult<Value> {
        match self.media_type.as_str() {
            "" | "application/json" => self.json(),
            "application/yaml" => self.yaml().await,
            "application/vnd.kubernetes.protobuf" => protobuf::decode(&self.bytes),
            other => Err(status_error::unsupported_media(format!(
                "the body is {other}; accepted media types include: application/json, application/yaml"
            ))),
        }
    }

    /// For an action, which cannot be put right afterwards as a stored object can.
    pub(super) async fn unambiguous_object(&self) -> ApiResult<Value> {
        match self.media_type.as_str() {
            "" | "application/json" => regatta_manifest::unambiguous_json(&self.bytes).map_err(undecodable),
            _ => self.object().await,
        }
    }

    pub(super) fn is_apply(&self) -> bool {
        self.media_type == APPLY
    }

    pub(super) async fn yaml(&self) -> ApiResult<Value> {
        regatta_manifest::read_body(self.bytes.clone()).await.map_err(undecodable)
    }

    pub(super) fn patch(&self, resource: &Resource) -> ApiResult<Patch> {
        match (self.media_type.as_str(), &resource.resource_type) {
            ("application/json-patch+json", _) => self.json().map(Patch::Json),
            ("application/merge-patch+json", _) => self.json().map(Patch::Merge),
            ("application/strategic-merge-patch+json", ResourceType::BuiltIn(strategy)) => {
                match strategy.takes_strategic_patches {
                    true => self.json().map(Patch::Strategic),
                    false => Err(status_error::unsupported_media(format!(
                        "the embedded API server does not implement strategic merge patches of {}",
                        resource.id
                    ))),
                }
            }
            (other, _) => Err(status_error::unsupported_media(format!(
                "the patch is {other:?}; accepted media types include: \
                 application/json-patch+json, application/merge-patch+json, {APPLY}"
            ))),
        }
    }

    pub(super) fn json<T: DeserializeOwned>(&self) -> ApiResult<T> {
        regatta_manifest::json(&self.bytes).map_err(undecodable)
    }
}

fn undecodable(error: regatta_manifest::Error) -> StatusError {
    status_error::bad_request(format!("cannot decode the body: {error}"))
}
