//! HTTP, as registries and their token services speak it.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use http::{Request, Uri};
use serde_json::Value;
use ureq::tls::{RootCerts, TlsConfig};
use ureq::{Agent, Proxy};

use super::destination::is_loopback;

pub(super) type Response = http::Response<Vec<u8>>;

const PATIENCE: Option<Duration> = Some(Duration::from_secs(60));

pub(super) struct Transport(Agent);

impl Transport {
    pub(super) fn new(host: &str) -> Self {
        #[allow(deprecated, reason = "it lacks only post-quantum key exchange, and builds quickly")]
        let provider = rustls::crypto::ring::default_provider();
        let tls = TlsConfig::builder()
            .root_certs(RootCerts::PlatformVerifier)
            .unversioned_rustls_crypto_provider(Arc::new(provider));
        let config = Agent::config_builder()
            .tls_config(tls.build())
            .proxy(Proxy::try_from_env().filter(|_| !is_loopback(host)))
            .http_status_as_error(false)
            // A redirect would get past the check in `send`.
            .max_redirects(0)
            .timeout_connect(PATIENCE)
            .timeout_per_read(PATIENCE)
            .timeout_per_write(PATIENCE);
        Self(config.build().into())
    }

    pub(super) fn send(&self, request: Request<&[u8]>) -> Result<Response> {
        let origin = origin(request.uri());
        ensure!(is_private(request.uri()), "{origin} is not HTTPS, which only a loopback address may do without");
        let sent = match request.method().is_safe() {
            true => self.0.run(request.map(|_| ())),
            false => self.0.run(request),
        };
        let (head, mut body) = sent.with_context(|| format!("cannot reach {origin}"))?.into_parts();
        let body = body.read_to_vec().with_context(|| format!("cannot read the answer of {origin}"))?;
        Ok(Response::from_parts(head, body))
    }
}

pub(super) fn origin(url: &Uri) -> String {
    format!("{}://{}", url.scheme_str().unwrap_or_default(), url.authority().map_or("", |host| host.as_str()))
}

pub(super) fn with_query(url: &str, query: &str) -> String {
    format!("{url}{}{query}", if url.contains('?') { '&' } else { '?' })
}

/// Turns a refusal into an error that gives the server's reasons.
pub(super) fn accepted(response: Response) -> Result<Response> {
    if response.status().is_success() {
        return Ok(response);
    }
    let body: Value = serde_json::from_slice(response.body()).unwrap_or_default();
    let errors = body["errors"].as_array().into_iter().flatten();
    let reasons: String = errors.filter_map(|error| Some(format!(": {}", error["message"].as_str()?))).collect();
    bail!("the answer was {}{reasons}", response.status())
}

fn is_private(url: &Uri) -> bool {
    url.scheme_str() == Some("https") || url.host().is_some_and(is_loopback)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn plain_http_is_only_for_loopback() {
        assert!(is_private(&Uri::from_static("https://registry.example/token")));
        assert!(is_private(&Uri::from_static("http://127.0.0.1:5000/token")));
        assert!(!is_private(&Uri::from_static("http://registry.example/token")));
    }
}
