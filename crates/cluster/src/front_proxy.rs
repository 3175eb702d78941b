//! Who is calling. Kubernetes' API server says so in headers, which count only with its certificate.

use std::collections::BTreeMap;

use anyhow::Context;
use http::HeaderMap;
use k8s_openapi::api::core::v1::ConfigMap;
use percent_encoding::percent_decode_str;

pub(crate) const CONFIG_NAMESPACE: &str = "kube-system";
pub(crate) const CONFIG_NAME: &str = "extension-apiserver-authentication";

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct User {
    pub(crate) name: String,
    pub(crate) uid: Option<String>,
    pub(crate) groups: Vec<String>,
    pub(crate) extra: BTreeMap<String, Vec<String>>,
}

/// How the API server identifies itself and its users.
#[derive(Debug)]
pub(crate) struct FrontProxy {
    pub(crate) authority_pem: String,
    /// If empty, any certificate from the authority will do.
    allowed_names: Vec<String>,
    user_headers: Vec<String>,
    uid_headers: Vec<String>,
    group_headers: Vec<String>,
    extra_prefixes: Vec<String>,
}

impl FrontProxy {
    pub(crate) fn from_config(config: &ConfigMap) -> anyhow::Result<Self> {
        let entry =
            |name: &str| config.data.as_ref()?.get(&format!("requestheader-{name}")).filter(|text| !text.is_empty());
        let list = |name| {
            let parsed = entry(name).map_or(Ok(None), |json| serde_json::from_str::<Option<Vec<String>>>(json));
            let parsed = parsed.with_context(|| format!("cannot read requestheader-{name} in {CONFIG_NAME}"));
            parsed.map(Option::unwrap_or_default)
        };
        let why_missing = "has no requestheader-client-ca-file: the aggregation layer is off";
        let authority_pem =
            entry("client-ca-file").context(format!("{CONFIG_NAMESPACE}/{CONFIG_NAME} {why_missing}"))?;
        Ok(Self {
            authority_pem: authority_pem.clone(),
            allowed_names: list("allowed-names")?,
            user_headers: list("username-headers")?,
            uid_headers: list("uid-headers")?,
            group_headers: list("group-headers")?,
            extra_prefixes: list("extra-headers-prefix")?,
        })
    }

    /// `certificate_name` is the common name of a client certificate that TLS has verified.
    pub(crate) fn authenticate(&self, certificate_name: Option<&str>, headers: &HeaderMap) -> Option<User> {
        certificate_name
            .filter(|name| self.allowed_names.is_empty() || self.allowed_names.iter().any(|allowed| allowed == name))?;
        let text = |value: &http::HeaderValue| String::from_utf8_lossy(value.as_bytes()).into_owned();
        let values = |names: &[String]| {
            let all = names.iter().flat_map(|name| headers.get_all(name));
            Vec::from_iter(all.map(text).filter(|value| !value.is_empty()))
        };
        let mut extra = BTreeMap::<_, Vec<_>>::new();
        for (name, value) in headers {
            let key = self.extra_prefixes.iter().find_map(|prefix| name.as_str().strip_prefix(&prefix.to_lowercase()));
            let Some(key) = key else { continue };
            extra.entry(percent_decode_str(key).decode_utf8_lossy().into_owned()).or_default().push(text(value));
        }
        let name = values(&self.user_headers).into_iter().next()?;
        let uid = values(&self.uid_headers).into_iter().next();
        Some(User { name, uid, groups: values(&self.group_headers), extra })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn proxy(allowed_names: &str) -> FrontProxy {
        let config = json!({"data": {
            "requestheader-client-ca-file": "pem",
            "requestheader-allowed-names": allowed_names,
            "requestheader-username-headers": r#"["X-Remote-User"]"#,
            "requestheader-group-headers": r#"["X-Remote-Group"]"#,
            "requestheader-extra-headers-prefix": r#"["X-Remote-Extra-"]"#,
        }});
        FrontProxy::from_config(&serde_json::from_value(config).unwrap()).unwrap()
    }

    fn headers() -> HeaderMap {
        let pairs = [
            ("x-remote-user", "ann"),
            ("x-remote-group", "a"),
            ("x-remote-group", "b"),
            ("x-remote-extra-acme.com%2fteam", "red"),
        ];
        pairs.into_iter().map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap())).collect()
    }

    #[test]
    fn the_proxys_headers_name_the_user() {
        let extra = [("acme.com/team".into(), vec!["red".into()])].into();
        let expected = User { name: "ann".into(), uid: None, groups: vec!["a".into(), "b".into()], extra };
        assert_eq!(proxy(r#"["proxy"]"#).authenticate(Some("proxy"), &headers()), Some(expected));
        assert_eq!(proxy(r#"["proxy"]"#).authenticate(Some("proxy"), &HeaderMap::new()), None);
    }

    #[test]
    fn headers_count_only_with_an_allowed_certificate() {
        assert_eq!(proxy(r#"["proxy"]"#).authenticate(Some("other"), &headers()), None);
        assert!(proxy("[]").authenticate(Some("other"), &headers()).is_some());
        assert_eq!(proxy("[]").authenticate(None, &headers()), None);
    }
}
