//! `/tokens`, where the administrator makes, lists and revokes named tokens.
//!
//! They are no resource, so no role can be given a right to them.

use std::time::Duration;

use http::Method;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::task::spawn_blocking;
use tracing::info;

use super::{Api, ApiResponse, body::Payload, response};
use crate::{
    auth::Record,
    status_error::{self, ApiResult},
};

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct TokenRequest {
    name: String,
    role: String,
    expiration_seconds: u64,
}

/// `name` is that in `/tokens/NAME`.
pub(super) async fn serve(api: &Api, method: &Method, name: Option<&str>, body: &Payload) -> ApiResult<ApiResponse> {
    let tokens = api.named_tokens.clone();
    match (method, name) {
        (&Method::GET, None) => {
            let items: Value = tokens.list(regatta_determinism::now()).iter().map(describe).collect();
            Ok(response::ok(&json!({"items": items})))
        }
        (&Method::POST, None) => {
            let TokenRequest { name, role, expiration_seconds } = body.json()?;
            let create = move || {
                tokens.create(&name, &role, Duration::from_secs(expiration_seconds), regatta_determinism::now())
            };
            let (token, record) = spawn_blocking(create).await.map_err(status_error::internal)??;
            info!("made the token {:?} with the role {:?}, until {:.0}", record.name, record.role, record.expires);
            let mut created = describe(&record);
            created["server"] = api.advertised.url.as_str().into();
            created["kubeconfig"] = api.advertised.kubeconfig(&format!("token-{}", record.name), &token).into();
            created["token"] = token.into();
            Ok(response::created(created.to_string()))
        }
        (&Method::DELETE, Some(name)) => {
            let name = name.to_owned();
            let record = spawn_blocking(move || tokens.revoke(&name)).await.map_err(status_error::internal)??;
            info!("revoked the token {:?}", record.name);
            Ok(response::ok(&describe(&record)))
        }
        _ => Err(status_error::not_allowed(format!("{method} is not supported here"))),
    }
}

fn describe(Record { name, role, created, expires, .. }: &Record) -> Value {
    json!({"name": name, "role": role, "created": created, "expires": expires})
}
