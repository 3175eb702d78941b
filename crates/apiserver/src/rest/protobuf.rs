//! The protobuf bodies that `kubectl create` and typed Go clients send, turned into JSON.

use std::collections::BTreeMap;

use base64::{Engine, engine::general_purpose::STANDARD as BASE64};
use prost::Message;
use serde::{Serialize, Serializer};
use serde_json::Value;

use crate::{
    json,
    status_error::{self, ApiResult},
};

const MAGIC: &[u8] = b"k8s\0";

pub(super) fn decode(body: &[u8]) -> ApiResult<Value> {
    let envelope = body.strip_prefix(MAGIC).and_then(|rest| Envelope::decode(rest).ok());
    let Some(Envelope { type_meta: Some(TypeMeta { kind }), raw }) = envelope else {
        return Err(status_error::bad_request("the body is not a Kubernetes protobuf message"));
    };
    match kind.as_str() {
        "ConfigMap" => convert::<ConfigMap>(&raw),
        "DeleteOptions" => convert::<DeleteOptions>(&raw),
        "Namespace" => convert::<Namespace>(&raw),
        "Secret" => convert::<Secret>(&raw),
        "SelfSubjectAccessReview" => convert::<AccessReview>(&raw),
        other => Err(status_error::unsupported_media(format!(
            "the embedded API server does not implement protobuf for {other}; send application/json"
        ))),
    }
}

fn convert<M: Message + Default + Serialize>(raw: &[u8]) -> ApiResult<Value> {
    let message = M::decode(raw).map_err(status_error::bad_request)?;
    // By way of text, so that the limit on values holds before any is built.
    let text = serde_json::to_vec(&message).map_err(status_error::internal)?;
    let mut value = regatta_manifest::json(&text).map_err(status_error::bad_request)?;
    if let Value::Object(fields) = &mut value {
        fields.retain(|_, field| !json::is_empty(field));
    }
    Ok(value)
}

fn base64_values<S: Serializer>(map: &BTreeMap<String, Vec<u8>>, to: S) -> Result<S::Ok, S::Error> {
    to.collect_map(map.iter().map(|(key, bytes)| (key, BASE64.encode(bytes))))
}

#[derive(Message)]
struct Envelope {
    #[prost(message, tag = "1")]
    type_meta: Option<TypeMeta>,
    #[prost(bytes, tag = "2")]
    raw: Vec<u8>,
}

#[derive(Message)]
struct TypeMeta {
    #[prost(string, tag = "2")]
    kind: String,
}

/// Without the fields that only the server writes.
#[derive(Message, Serialize)]
#[serde(rename_all = "camelCase")]
struct ObjectMeta {
    #[prost(string, tag = "1")]
    name: String,
    #[prost(string, tag = "2")]
    generate_name: String,
    #[prost(string, tag = "3")]
    namespace: String,
    #[prost(string, tag = "5")]
    uid: String,
    #[prost(string, tag = "6")]
    resource_version: String,
    #[prost(btree_map = "string, string", tag = "11")]
    labels: BTreeMap<String, String>,
    #[prost(btree_map = "string, string", tag = "12")]
    annotations: BTreeMap<String, String>,
    #[prost(message, repeated, tag = "13")]
    owner_references: Vec<OwnerReference>,
    #[prost(string, repeated, tag = "14")]
    finalizers: Vec<String>,
}

#[derive(Message, Serialize)]
#[serde(rename_all = "camelCase")]
struct OwnerReference {
    #[prost(string, tag = "1")]
    kind: String,
    #[prost(string, tag = "3")]
    name: String,
    #[prost(string, tag = "4")]
    uid: String,
    #[prost(string, tag = "5")]
    api_version: String,
    #[prost(bool, optional, tag = "6")]
    controller: Option<bool>,
    #[prost(bool, optional, tag = "7")]
    block_owner_deletion: Option<bool>,
}

#[derive(Message, Serialize)]
struct Namespace {
    #[prost(message, tag = "1")]
    metadata: Option<ObjectMeta>,
    #[prost(message, tag = "2")]
    spec: Option<NamespaceSpec>,
}

#[derive(Message, Serialize)]
struct NamespaceSpec {
    #[prost(string, repeated, tag = "1")]
    finalizers: Vec<String>,
}

#[derive(Message, Serialize)]
#[serde(rename_all = "camelCase")]
struct ConfigMap {
    #[prost(message, tag = "1")]
    metadata: Option<ObjectMeta>,
    #[prost(btree_map = "string, string", tag = "2")]
    data: BTreeMap<String, String>,
    #[prost(btree_map = "string, bytes", tag = "3")]
    #[serde(serialize_with = "base64_values")]
    binary_data: BTreeMap<String, Vec<u8>>,
    #[prost(bool, optional, tag = "4")]
    immutable: Option<bool>,
}

#[derive(Message, Serialize)]
#[serde(rename_all = "camelCase")]
struct Secret {
    #[prost(message, tag = "1")]
    metadata: Option<ObjectMeta>,
    #[prost(btree_map = "string, bytes", tag = "2")]
    #[serde(serialize_with = "base64_values")]
    data: BTreeMap<String, Vec<u8>>,
    #[prost(string, tag = "3")]
    r#type: String,
    #[prost(btree_map = "string, string", tag = "4")]
    string_data: BTreeMap<String, String>,
    #[prost(bool, optional, tag = "5")]
    immutable: Option<bool>,
}

#[derive(Message, Serialize)]
struct AccessReview {
    #[prost(message, tag = "2")]
    spec: Option<AccessReviewSpec>,
}

#[derive(Message, Serialize)]
#[serde(rename_all = "camelCase")]
struct AccessReviewSpec {
    #[prost(message, tag = "1")]
    resource_attributes: Option<ResourceAttributes>,
}

#[derive(Message, Serialize)]
struct ResourceAttributes {
    #[prost(string, tag = "1")]
    namespace: String,
    #[prost(string, tag = "2")]
    verb: String,
    #[prost(string, tag = "3")]
    group: String,
    #[prost(string, tag = "5")]
    resource: String,
    #[prost(string, tag = "6")]
    subresource: String,
    #[prost(string, tag = "7")]
    name: String,
}

#[derive(Message, Serialize)]
#[serde(rename_all = "camelCase")]
struct DeleteOptions {
    #[prost(int64, optional, tag = "1")]
    grace_period_seconds: Option<i64>,
    #[prost(message, tag = "2")]
    preconditions: Option<Preconditions>,
    #[prost(bool, optional, tag = "3")]
    orphan_dependents: Option<bool>,
    #[prost(string, optional, tag = "4")]
    propagation_policy: Option<String>,
    #[prost(string, repeated, tag = "5")]
    dry_run: Vec<String>,
}

#[derive(Message, Serialize)]
#[serde(rename_all = "camelCase")]
struct Preconditions {
    #[prost(string, optional, tag = "1")]
    uid: Option<String>,
    #[prost(string, optional, tag = "2")]
    resource_version: Option<String>,
}

#[cfg(test)]
mod tests {
    use proptest::{
        collection::{btree_map, vec},
        prelude::*,
        sample::Index,
    };
    use serde_json::json;

    use super::*;

    fn body(kind: &str, raw: Vec<u8>) -> Vec<u8> {
        [MAGIC, &Envelope { type_meta: Some(TypeMeta { kind: kind.into() }), raw }.encode_to_vec()].concat()
    }

    #[test]
    fn empty_messages_cannot_make_a_small_body_large() {
        let owner_references = std::iter::repeat_with(OwnerReference::default).take(50_000).collect();
        let namespace = Namespace { metadata: Some(ObjectMeta { owner_references, ..Default::default() }), spec: None };
        let error = decode(&body("Namespace", namespace.encode_to_vec())).unwrap_err();
        assert!(error.message.contains("keys and values"), "{error:?}");
    }

    proptest! {
        #[test]
        fn a_secret_arrives_whole_and_a_damaged_one_is_an_object_or_a_refusal(
            name in "\\PC{1,8}",
            data in btree_map("(?s).{0,4}", vec(any::<u8>(), 0..8), 1..4),
            kind in "Secret|ConfigMap|Namespace|DeleteOptions",
            damage in vec(any::<(Index, u8)>(), 0..4),
        ) {
            let metadata = Some(ObjectMeta { name: name.clone(), ..Default::default() });
            let raw = Secret { metadata, data: data.clone(), ..Default::default() }.encode_to_vec();
            let secret = decode(&body("Secret", raw.clone())).unwrap();
            let encoded = Value::from_iter(data.iter().map(|(key, bytes)| (key, BASE64.encode(bytes))));
            prop_assert_eq!((&secret["metadata"]["name"], &secret["data"]), (&json!(name), &encoded));

            let mut damaged = body(&kind, raw);
            damage.into_iter().for_each(|(place, byte)| *place.get_mut(&mut damaged) = byte);
            prop_assert!(decode(&damaged).map_or_else(|error| matches!(error.code, 400 | 415), |object| object.is_object()));
        }
    }
}
