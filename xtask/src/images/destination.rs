//! Where images go.

use std::fmt;
use std::net::IpAddr;
use std::str::FromStr;

use anyhow::{Context, Error, ensure};
use http::uri::Authority;

/// `REGISTRY[/PREFIX]`.
#[derive(Clone)]
pub struct Destination {
    registry: Authority,
    /// Empty, or starts with a slash.
    prefix: String,
}

impl Destination {
    pub(super) fn is_loopback(&self) -> bool {
        let host = self.registry.host();
        host == "localhost" || host.trim_matches(['[', ']']).parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
    }
}

impl FromStr for Destination {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        ensure!(!text.contains("://"), "leave out the scheme, as in an image's name");
        ensure!(!text.contains('@'), "credentials come from `skopeo login`, not from the address");
        let text = text.trim_end_matches('/');
        let (registry, prefix) = text.split_at(text.find('/').unwrap_or(text.len()));
        let registry: Authority = registry.parse().with_context(|| format!("`{registry}` is not a host"))?;
        // Container runtimes would look for such an image in their default registry.
        ensure!(
            registry == "localhost" || registry.as_str().contains(['.', ':']),
            "`{registry}` does not name a registry, whose host has a dot or a port"
        );
        ensure!(registry == registry.host() || registry.port().is_some(), "`{registry}` has an invalid port");
        let is_docker_hub = ["docker.io", "index.docker.io"].contains(&registry.as_str());
        ensure!(
            !is_docker_hub || prefix.matches('/').count() == 1,
            "Docker Hub takes images directly under an account, as in docker.io/studio"
        );
        let allowed = |c| matches!(c, 'a'..='z' | '0'..='9' | '.' | '_' | '-');
        for part in prefix.split('/').skip(1) {
            ensure!(
                part.starts_with(char::is_alphanumeric) && part.chars().all(allowed),
                "`{part}` cannot be part of an image's name, which takes lowercase letters and digits, joined by . _ -"
            );
        }
        Ok(Self { registry, prefix: prefix.into() })
    }
}

impl fmt::Display for Destination {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}{}", self.registry, self.prefix)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_destination_is_a_host_and_an_optional_prefix() {
        for text in ["localhost", "localhost:5000", "[::1]:5000/games", "registry.example/studio/games"] {
            assert_eq!(text.parse::<Destination>().unwrap().to_string(), text);
        }
        assert_eq!("registry.example/games/".parse::<Destination>().unwrap().prefix, "/games");
    }

    #[test]
    fn what_cannot_begin_an_image_name_is_refused() {
        for text in ["", "studio/games", "https://a.example", "me@a.example", "a.example:x", "a.example/Games"] {
            assert!(text.parse::<Destination>().is_err(), "{text}");
        }
    }

    #[test]
    fn docker_hub_needs_an_account_and_nothing_more() {
        let is_taken = |text: &str| text.parse::<Destination>().is_ok();
        assert_eq!(["docker.io", "docker.io/studio", "docker.io/studio/games"].map(is_taken), [false, true, false]);
    }

    #[test]
    fn only_this_machine_is_loopback() {
        let is_loopback = |text: &str| text.parse::<Destination>().unwrap().is_loopback();
        assert!(["localhost", "127.0.0.1", "[::1]"].into_iter().all(is_loopback));
        assert!(!["localhost.example", "127.0.0.1.example", "192.0.2.1"].into_iter().any(is_loopback));
    }
}
