//! `Warning` headers, as Kubernetes writes them.

use http::{HeaderMap, HeaderValue, header};

/// Proxies limit the size of headers, and a request can name any number of unknown fields.
const MAX_WARNINGS: usize = 16;
/// The code for any other kind of warning, and no name for its sender.
const WARNING_PREFIX: &str = "299 - ";

/// Each is added once, since a replica and its leader both parse a forwarded request.
pub fn add_warnings(headers: &mut HeaderMap, warnings: &[String]) {
    for warning in warnings.iter().take(MAX_WARNINGS) {
        let text: String = warning.chars().filter(|c| !c.is_control()).take(256).collect();
        let value = HeaderValue::from_bytes(format!("{WARNING_PREFIX}{}", serde_json::json!(text)).as_bytes());
        let new = value.ok().filter(|value| headers.get_all(header::WARNING).iter().all(|old| old != value));
        headers.extend(new.map(|value| (header::WARNING, value)));
    }
}

pub fn warnings_in(headers: &HeaderMap) -> Vec<String> {
    let values = headers.get_all(header::WARNING).iter();
    let quoted = values.filter_map(|value| value.as_bytes().strip_prefix(WARNING_PREFIX.as_bytes()));
    quoted.filter_map(|quoted| serde_json::from_slice(quoted).ok()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_warning_that_comes_back_from_a_hop_is_not_repeated() {
        let own = vec!["long ".repeat(100), "short".into()];
        let mut of_leader = HeaderMap::new();
        add_warnings(&mut of_leader, &own);

        let mut headers = HeaderMap::new();
        add_warnings(&mut headers, &[own, warnings_in(&of_leader)].concat());

        assert_eq!(headers, of_leader);
    }

    #[test]
    fn warnings_survive_a_hop() {
        let mut headers = HeaderMap::new();
        add_warnings(&mut headers, &[r#"unknown field "a\b""#.into(), "größe\n".into()]);
        assert_eq!(headers[header::WARNING], r#"299 - "unknown field \"a\\b\"""#);
        assert_eq!(warnings_in(&headers), [r#"unknown field "a\b""#, "größe"]);
    }
}
