//! A definition's `spec.conversion.webhook`, and calls to it over HTTPS.

use std::{error::Error, sync::OnceLock, time::Duration};

use base64::{Engine, engine::general_purpose::STANDARD as BASE64};
use bytes::Bytes;
use http::{Request, Uri, header::CONTENT_TYPE};
use http_body_util::{BodyExt, Full, Limited};
use hyper_rustls::{HttpsConnector, HttpsConnectorBuilder};
use hyper_util::{
    client::legacy::{Client, connect::HttpConnector},
    rt::TokioExecutor,
};
use serde_json::Value;

use crate::{
    field_error::{self, FieldError},
    json::{items, plain, text},
};

const CALL_TIMEOUT: Duration = Duration::from_secs(30);
const MAX_ANSWER_BYTES: usize = 32 << 20;
const REVIEW_VERSIONS: [&str; 2] = ["v1", "v1beta1"];

type HttpsClient = Client<HttpsConnector<HttpConnector>, Full<Bytes>>;

pub(crate) struct Endpoint {
    pub(crate) review_version: &'static str,
    client_config: Value,
    /// Made by the first call.
    client: OnceLock<Result<HttpsClient, String>>,
}

impl Endpoint {
    /// `None` for the strategy `None`.
    pub(crate) fn compile(conversion: &Value, errors: &mut Vec<FieldError>) -> Option<Self> {
        let (at, webhook) = ("spec.conversion.webhook", &conversion["webhook"]);
        if conversion["strategy"] != "Webhook" {
            let strategies = ["None", "Webhook"];
            errors.extend(field_error::unless_among("spec.conversion.strategy", &conversion["strategy"], &strategies));
            let why = "should not be set when strategy is not set to Webhook";
            errors.extend(webhook.is_object().then(|| field_error::forbidden(at, why)));
            return None;
        }
        let config = &webhook["clientConfig"];
        match (config["url"].as_str(), config["service"].is_object()) {
            (Some(url), false) => {
                let error = |why| field_error::invalid(format!("{at}.clientConfig.url"), url, why);
                errors.extend(parse_url(url).err().map(error));
            }
            (None, true) => {}
            _ => {
                let message = "Required value: exactly one of url or service is required";
                errors.push(field_error::new("FieldValueRequired", format!("{at}.clientConfig"), message));
            }
        }
        let offered = &webhook["conversionReviewVersions"];
        let known = items(offered).iter().find_map(|name| REVIEW_VERSIONS.into_iter().find(|known| name == known));
        if known.is_none() {
            let why = "must include at least one of v1, v1beta1";
            errors.push(field_error::invalid(format!("{at}.conversionReviewVersions"), offered.clone(), why));
        }
        Some(Self { review_version: known.unwrap_or("v1"), client_config: config.clone(), client: OnceLock::new() })
    }

    pub(crate) async fn call(&self, review: &Value) -> Result<Value, String> {
        let Some(url) = self.client_config["url"].as_str() else {
            let [namespace, name] = ["namespace", "name"].map(|field| plain(&self.client_config["service"][field]));
            return Err(format!(
                "the embedded API server cannot reach the Service {namespace}/{name}; \
                 give the webhook a url, or in a test hand its handler to Builder::conversion_webhook"
            ));
        };
        let answer = tokio::time::timeout(CALL_TIMEOUT, self.post(url, review)).await;
        let answer = answer.unwrap_or_else(|_| Err(format!("no answer within {CALL_TIMEOUT:?}")));
        answer.map_err(|why| format!("POST {url}: {why}"))
    }

    async fn post(&self, url: &str, review: &Value) -> Result<Value, String> {
        let client = self.client.get_or_init(|| client(text(&self.client_config["caBundle"]))).as_ref()?;
        let request = Request::post(parse_url(url)?).header(CONTENT_TYPE, "application/json");
        let request = request.body(review.to_string().into()).map_err(|error| causes(&error))?;
        let (head, body) = client.request(request).await.map_err(|error| causes(&error))?.into_parts();
        let body = Limited::new(body, MAX_ANSWER_BYTES).collect().await.map_err(|error| causes(&*error))?.to_bytes();
        if !head.status.is_success() {
            return Err(format!("{}: {:.200}", head.status, String::from_utf8_lossy(&body).trim()));
        }
        regatta_manifest::json(&body).map_err(|error| format!("the answer is not JSON: {error}"))
    }
}

fn parse_url(url: &str) -> Result<Uri, &'static str> {
    let uri: Uri = url.parse().map_err(|_| "must be a valid URL")?;
    if uri.scheme_str() != Some("https") {
        return Err("'https' is the only allowed URL scheme");
    }
    if url.contains(['?', '#']) || uri.authority().is_some_and(|authority| authority.as_str().contains('@')) {
        return Err("user information, a query and a fragment are not permitted in the URL");
    }
    Ok(uri)
}

fn client(ca_bundle: &str) -> Result<HttpsClient, String> {
    let roots = regatta_tls::certificates_in(&BASE64.decode(ca_bundle).unwrap_or_default());
    if roots.is_empty() {
        return Err("clientConfig.caBundle holds no certificate, and the embedded API server trusts no others".into());
    }
    let tls = regatta_tls::client_config(None, roots).map_err(|error| format!("{error:#}"))?;
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    tcp.set_nodelay(true);
    let connector = HttpsConnectorBuilder::new().with_tls_config(tls).https_only().enable_http1().wrap_connector(tcp);
    Ok(Client::builder(TokioExecutor::new()).build(connector))
}

/// hyper's own message is only "client error (Connect)".
fn causes(error: &(dyn Error + 'static)) -> String {
    let chain = std::iter::successors(Some(error), |&error| error.source());
    chain.map(ToString::to_string).collect::<Vec<_>>().join(": ")
}
