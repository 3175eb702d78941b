//! Requests to a user's webhook or module, bounded in time and size.

use std::{error::Error, iter, time::Duration};

use base64::{Engine, prelude::BASE64_STANDARD};
use bytes::Bytes;
use http::{Method, Request, StatusCode, Uri, header};
use http_body_util::{BodyExt, Full, LengthLimitError, Limited};
use hyper_rustls::{HttpsConnector, HttpsConnectorBuilder};
use hyper_util::{
    client::legacy::{Client, connect::HttpConnector},
    rt::TokioExecutor,
};
use jiff::{Timestamp, fmt::rfc2822};
use percent_encoding::percent_decode_str;
use regatta_api::autoscaler::Endpoint;
use rustls::ClientConfig;

const CALL_TIMEOUT: Duration = Duration::from_secs(15);
const MAX_REDIRECTS: usize = 10;
const DEFAULT_SERVICE_PORT: u16 = 8000;

/// So that one wrong header does not stop an autoscaler for good.
const MAX_RETRY_AFTER: Duration = Duration::from_mins(5);

#[derive(Debug, PartialEq)]
pub(super) struct CallError {
    pub(super) message: String,
    /// How long the endpoint has asked to be left alone.
    pub(super) retry_after: Duration,
}

impl<Message: Into<String>> From<Message> for CallError {
    fn from(message: Message) -> Self {
        Self { message: message.into(), retry_after: Duration::ZERO }
    }
}

/// One endpoint, and at most one idle connection to it.
pub(super) struct Http {
    client: Client<HttpsConnector<HttpConnector>, Full<Bytes>>,
    url: Uri,
}

impl Http {
    pub(super) fn new(endpoint: &Endpoint) -> Result<Self, String> {
        let tls = tls(endpoint.ca_bundle.as_deref()).map_err(|error| format!("cannot use the caBundle: {error}"))?;
        let connector = HttpsConnectorBuilder::new().with_tls_config(tls).https_or_http().enable_http1().build();
        let client = Client::builder(TokioExecutor::new()).pool_max_idle_per_host(1).build(connector);
        Ok(Self { client, url: url(endpoint)? })
    }

    /// The body of a reply with status 200. A request with a body is a POST of JSON.
    pub(super) async fn fetch(&self, body: Option<Bytes>, max_bytes: usize) -> Result<Bytes, CallError> {
        let reply = tokio::time::timeout(CALL_TIMEOUT, self.follow(body, max_bytes)).await;
        let reply = reply.unwrap_or_else(|_| Err(format!("no whole answer within {CALL_TIMEOUT:?}").into()));
        // The query may hold a secret, and this ends up in a status and in events.
        let host = self.url.host().unwrap_or_default();
        let path = self.url.path();
        reply.map_err(|error| CallError { message: format!("{host}{path}: {}", error.message), ..error })
    }

    async fn follow(&self, body: Option<Bytes>, max_bytes: usize) -> Result<Bytes, CallError> {
        let mut url = self.url.clone();
        for _ in 0..=MAX_REDIRECTS {
            let mut request = Request::builder().uri(&url);
            if body.is_some() {
                request = request.method(Method::POST).header(header::CONTENT_TYPE, "application/json");
            }
            if let Some(credentials) = basic_credentials(&url) {
                request = request.header(header::AUTHORIZATION, credentials);
            }
            let request = request.header(header::USER_AGENT, "regatta").body(body.clone().unwrap_or_default().into());
            let request = request.map_err(|error| describe(&error))?;
            let reply = self.client.request(request).await.map_err(|error| describe(&error))?;
            let location = reply.headers().get(header::LOCATION).filter(|_| reply.status().is_redirection());
            if let Some(location) = location {
                url = redirected(&url, location.to_str().unwrap_or_default())
                    .ok_or("a redirect leads to no allowed URL")?;
            } else if reply.status() != StatusCode::OK {
                let retry_after = retry_after(reply.headers(), regatta_determinism::now()).unwrap_or_default();
                return Err(CallError { message: format!("the answer has status {}", reply.status()), retry_after });
            } else {
                return match Limited::new(reply.into_body(), max_bytes).collect().await {
                    Ok(body) => Ok(body.to_bytes()),
                    Err(error) if error.is::<LengthLimitError>() => {
                        Err(format!("the answer is larger than {max_bytes} bytes").into())
                    }
                    Err(error) => Err(describe(&*error).into()),
                };
            }
        }
        Err(format!("more than {MAX_REDIRECTS} redirects").into())
    }
}

/// The header holds seconds or a date.
fn retry_after(headers: &http::HeaderMap, now: Timestamp) -> Option<Duration> {
    let text = headers.get(header::RETRY_AFTER)?.to_str().ok()?;
    let delay = match text.parse() {
        Ok(seconds) => Duration::from_secs(seconds),
        Err(_) => rfc2822::parse(text).ok()?.timestamp().duration_since(now).try_into().ok()?,
    };
    Some(delay.min(MAX_RETRY_AFTER))
}

fn url(endpoint: &Endpoint) -> Result<Uri, String> {
    let text = match (&endpoint.url, &endpoint.service) {
        (Some(url), _) => url.clone(),
        (None, Some(service)) => {
            let scheme = if endpoint.ca_bundle.is_some() { "https" } else { "http" };
            let namespace = if service.namespace.is_empty() { "default" } else { &service.namespace };
            let path = service.path.as_deref().unwrap_or_default().trim_start_matches('/');
            let port = service.port.unwrap_or(DEFAULT_SERVICE_PORT);
            format!("{scheme}://{}.{namespace}.svc:{port}/{path}", service.name)
        }
        (None, None) => return Err("the policy has neither url nor service".into()),
    };
    text.parse().map_err(|error| format!("the policy's address is no URL: {error}"))
}

/// From a URL's `user:password@`.
fn basic_credentials(url: &Uri) -> Option<String> {
    let (user, _) = url.authority()?.as_str().rsplit_once('@')?;
    let pair = if user.contains(':') { user.to_owned() } else { format!("{user}:") };
    Some(format!("Basic {}", BASE64_STANDARD.encode(Vec::from_iter(percent_decode_str(&pair)))))
}

/// A redirect may not give up TLS.
fn redirected(from: &Uri, location: &str) -> Option<Uri> {
    let to: Uri = match location.starts_with('/') {
        true => format!("{}://{}{location}", from.scheme()?, from.authority()?).parse().ok()?,
        false => location.parse().ok()?,
    };
    (to.scheme_str() == Some("https") || to.scheme() == from.scheme()).then_some(to)
}

/// Trusts the bundle alone if there is one, and otherwise the machine's roots.
fn tls(bundle: Option<&str>) -> Result<ClientConfig, Box<dyn Error>> {
    let roots = match bundle {
        // A machine without roots can still call plain HTTP.
        None => rustls_native_certs::load_native_certs().certs,
        Some(bundle) => regatta_tls::certificates_in(&BASE64_STANDARD.decode(bundle.replace(['\r', '\n'], ""))?),
    };
    Ok(regatta_tls::client_config(None, roots)?)
}

/// hyper's outer errors say only which step failed.
fn describe(error: &(dyn Error + 'static)) -> String {
    iter::successors(Some(error), |error| (*error).source()).map(ToString::to_string).collect::<Vec<_>>().join(": ")
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_service_is_reached_by_its_cluster_name() {
        let of = |endpoint| url(&serde_json::from_value(endpoint).unwrap()).unwrap().to_string();
        assert_eq!(
            of(json!({"service": {"name": "a", "namespace": "b", "path": "scale"}})),
            "http://a.b.svc:8000/scale"
        );
        let secured = json!({"service": {"name": "a", "namespace": "", "path": "/x", "port": 443}, "caBundle": "..."});
        assert_eq!(of(secured), "https://a.default.svc:443/x");
    }

    #[test]
    fn a_user_in_the_url_is_sent_as_basic_credentials() {
        let of = |url: &str| basic_credentials(&url.parse().unwrap());
        assert_eq!(
            [of("http://ann:p%40ss@a.test/"), of("http://a.test/@x")],
            [Some("Basic YW5uOnBAc3M=".into()), None]
        );
    }

    #[test]
    fn a_redirect_may_be_relative_but_may_not_give_up_tls() {
        let from: Uri = "https://a.test:8/x".parse().unwrap();
        let to = ["/y?z", "https://b.test/", "http://a.test/", "y"]
            .map(|to| redirected(&from, to).map(|url| url.to_string()));
        assert_eq!(to, [Some("https://a.test:8/y?z".into()), Some("https://b.test/".into()), None, None]);
    }

    #[test]
    fn retry_after_is_seconds_or_a_date_and_has_a_bound() {
        let seconds = |text: &str| {
            let headers = [(header::RETRY_AFTER, text.parse().unwrap())].into_iter().collect();
            retry_after(&headers, crate::fixtures::at(0)).map(|delay| delay.as_secs())
        };
        let written = ["7", "Tue, 01 Jan 2030 00:00:20 GMT", "86400", "Mon, 01 Jan 2001 00:00:00 GMT", "soon"];
        assert_eq!(written.map(seconds), [Some(7), Some(20), Some(300), None, None]);
    }
}
