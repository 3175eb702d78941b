//! The flags and variables that the Pod gives the sidecar. They are too few for a parser crate in so small a binary.

use std::path::Path;

use regatta_model::{SDK_GRPC_PORT, SDK_HTTP_PORT};
use regatta_sidecar::{Access, ApiUrl};

const ACCOUNT: &str = "/var/run/secrets/kubernetes.io/serviceaccount";

#[derive(Debug)]
pub(crate) struct Options {
    pub(crate) grpc_port: u16,
    pub(crate) http_port: u16,
    pub(crate) access: Access,
}

impl Options {
    pub(crate) fn parse(
        flags: impl IntoIterator<Item = String>,
        variable: impl Fn(&str) -> Option<String>,
    ) -> Result<Self, String> {
        let (mut grpc_port, mut http_port) = (SDK_GRPC_PORT, SDK_HTTP_PORT);
        for flag in flags {
            match flag.split_once('=').and_then(|(name, value)| Some((name, value.parse().ok()?))) {
                Some(("--grpc-port", port)) => grpc_port = port,
                Some(("--http-port", port)) => http_port = port,
                _ => return Err(format!("cannot read {flag:?}: the flags are --grpc-port=N and --http-port=N")),
            }
        }
        let needed =
            |name| variable(name).ok_or_else(|| format!("{name} is not set: this program runs in a game's Pod"));
        let (host, port) = (needed("KUBERNETES_SERVICE_HOST")?, needed("KUBERNETES_SERVICE_PORT")?);
        let host = if host.contains(':') { format!("[{host}]") } else { host };
        let access = Access {
            namespace: needed("POD_NAMESPACE")?,
            name: needed("GAMESERVER_NAME")?,
            url: ApiUrl::Fixed(format!("https://{host}:{port}")),
            ca_file: Path::new(ACCOUNT).join("ca.crt"),
            token_file: Path::new(ACCOUNT).join("token"),
        };
        Ok(Self { grpc_port, http_port, access })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn in_pod(name: &str) -> Option<String> {
        Some(if name == "KUBERNETES_SERVICE_HOST" { "fd00::1" } else { "443" }.into())
    }

    #[test]
    fn flags_set_the_ports_and_an_ipv6_host_gets_brackets() {
        let options = Options::parse(["--http-port=9000".into()], in_pod).unwrap();
        assert_eq!((options.grpc_port, options.http_port), (9357, 9000));
        assert!(matches!(options.access.url, ApiUrl::Fixed(url) if url == "https://[fd00::1]:443"));
    }

    #[test]
    fn a_bad_flag_or_a_missing_variable_is_named() {
        assert!(Options::parse(["--grpc-port=x".into()], in_pod).unwrap_err().contains("--grpc-port=x"));
        assert!(Options::parse([], |_| None).unwrap_err().contains("KUBERNETES_SERVICE_HOST"));
    }
}
