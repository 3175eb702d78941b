//! Keeps other users of this machine, and other sites in the browser, away from the user's credentials.

use http::{HeaderMap, header};
use ring::digest::{SHA256, digest};

pub(super) struct Guard {
    port: u16,
    token: String,
}

impl Guard {
    pub(super) fn new(port: u16) -> Self {
        Self { port, token: uuid::Uuid::new_v4().simple().to_string() }
    }

    pub(super) fn address(&self) -> String {
        format!("http://127.0.0.1:{}/?token={}", self.port, self.token)
    }

    /// A foreign Host is how a site looks that has pointed its own name at loopback.
    pub(super) fn check_origin(&self, headers: &HeaderMap) -> Result<(), &'static str> {
        let host = headers.get(header::HOST).and_then(|host| host.to_str().ok()).unwrap_or_default();
        let (name, port) = host.rsplit_once(':').unwrap_or((host, "80"));
        if !["127.0.0.1", "localhost"].contains(&name) || port != self.port.to_string() {
            return Err("The dashboard answers only at its own address.");
        }
        match headers.get(header::ORIGIN) {
            Some(origin) if *origin != format!("http://{host}") => Err("The dashboard answers only its own page."),
            _ => Ok(()),
        }
    }

    /// Digests are compared, so that the time it takes tells nothing of the token.
    pub(super) fn check_token(&self, shown: Option<&str>) -> Result<(), &'static str> {
        let [shown, own] = [shown.unwrap_or_default(), &self.token].map(|token| digest(&SHA256, token.as_bytes()));
        match shown.as_ref() == own.as_ref() {
            true => Ok(()),
            false => Err("The token is missing or wrong. Open the address that `regatta dashboard` printed."),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_dashboards_own_host_and_origin_pass() {
        let passes = |host: &str, origin: Option<&str>| {
            let headers = [(header::HOST, Some(host)), (header::ORIGIN, origin)];
            let headers = headers.into_iter().filter_map(|(name, value)| Some((name, value?.parse().unwrap())));
            Guard::new(9000).check_origin(&headers.collect()).is_ok()
        };
        assert!(passes("127.0.0.1:9000", None) && passes("localhost:9000", Some("http://localhost:9000")));
        for host in ["", "127.0.0.1", "127.0.0.1:9001", "example.test:9000", "127.0.0.1.example.test:9000"] {
            assert!(!passes(host, None), "{host}");
        }
        for origin in ["null", "http://127.0.0.1:9001", "https://127.0.0.1:9000", "http://example.test"] {
            assert!(!passes("127.0.0.1:9000", Some(origin)), "{origin}");
        }
    }

    #[test]
    fn only_the_whole_token_passes() {
        let guard = Guard::new(9000);
        let shown = [Some(guard.token.as_str()), Some(&guard.token[1..]), Some(""), None];
        assert_eq!(shown.map(|token| guard.check_token(token).is_ok()), [true, false, false, false]);
    }
}
