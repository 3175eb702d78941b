//! The value of `--address`.

use std::{
    fmt,
    net::{IpAddr, SocketAddr},
    str::FromStr,
};

use anyhow::{anyhow, ensure};
use regatta_conventions::names::{check_dns_label, check_dns_subdomain};

/// What players are told to connect to.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum PublicAddress {
    Ip(IpAddr),
    /// In lower case, with no final dot, as certificates have it.
    Name(String),
}

impl PublicAddress {
    pub(crate) fn host_name(&self) -> Option<&str> {
        match self {
            Self::Ip(_) => None,
            Self::Name(name) => Some(name),
        }
    }
}

impl FromStr for PublicAddress {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> anyhow::Result<Self> {
        let text = text.trim();
        let unbracketed = text.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')).unwrap_or(text);
        if let Ok(ip) = unbracketed.parse::<IpAddr>() {
            ensure!(!ip.is_unspecified(), "players cannot connect to it; give this machine's address or name");
            return Ok(Self::Ip(ip));
        }
        ensure!(!text.contains('/'), "expected only a host name or an IP address, and not a URL or a network");
        let is_port = |text: &str| text.parse::<u16>().is_ok();
        let has_port = text.parse::<SocketAddr>().is_ok() || text.split_once(':').is_some_and(|(_, it)| is_port(it));
        ensure!(!has_port, "leave out the port; each game gets its own from --port-range");
        ensure!(!text.contains(':'), "it is not a valid IPv6 address");
        ensure!(text.is_ascii(), "give an international name in its ASCII form, which has `xn--`");

        let name = text.strip_suffix('.').unwrap_or(text).to_ascii_lowercase();
        check_dns_subdomain(&name).and_then(|()| name.split('.').try_for_each(check_dns_label)).map_err(|_| {
            anyhow!("expected an IP address, or a host name of letters, digits and hyphens, such as play.example.com")
        })?;
        // No top-level domain starts with a digit, and resolvers read `203.0.113` as 203.0.0.113.
        let last_label = name.rsplit_once('.').map(|(_, last)| last);
        let is_numeric = match last_label {
            Some(label) => label.starts_with(|c: char| c.is_ascii_digit()),
            None => name.bytes().all(|byte| byte.is_ascii_digit()),
        };
        ensure!(!is_numeric, "it is not a valid IPv4 address, which has four numbers from 0 to 255");
        Ok(Self::Name(name))
    }
}

impl fmt::Display for PublicAddress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Ip(ip) => ip.fmt(f),
            Self::Name(name) => name.fmt(f),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_is_an_ip_or_a_name_in_one_form() {
        let parse = |text: &str| text.parse::<PublicAddress>().unwrap();
        assert_eq!(parse("203.0.113.7"), PublicAddress::Ip([203, 0, 113, 7].into()));
        assert_eq!(parse("[2001:DB8::7]").to_string(), "2001:db8::7");
        assert_eq!(parse(" 1.Play.Example. ").host_name(), Some("1.play.example"));
    }

    #[test]
    fn a_typo_is_named() {
        for (texts, part) in [
            (&["203.0.113", "203.0.113.256", "203.0.113.7x", "7000"][..], "IPv4"),
            (&["host:7000", "203.0.113.7:7000", "[2001:db8::7]:7000"], "leave out the port"),
            (&["https://play.example", "203.0.113.0/24"], "not a URL"),
            (&["2001:db8:::7"], "IPv6"),
            (&["0.0.0.0", "::"], "cannot connect"),
            (&["", "a..example", "my_host", "*.example", "a b", &"a".repeat(64)], "a host name of letters"),
            (&["spiele.münchen.example"], "xn--"),
        ] {
            for text in texts {
                let error = text.parse::<PublicAddress>().unwrap_err().to_string();
                assert!(error.contains(part), "{text}: {error}");
            }
        }
    }
}
