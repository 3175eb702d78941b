//! The `format` keyword.

use std::net::{Ipv4Addr, Ipv6Addr};

use base64::{Engine, engine::general_purpose::STANDARD as BASE64};
use serde_json::Value;

#[derive(Debug)]
pub(super) struct Format {
    pub(super) name: &'static str,
    pub(super) accepts: fn(&Value) -> bool,
}

const ENFORCED: [Format; 8] = [
    Format { name: "int32", accepts: |value| integer(value, |n| i32::try_from(n).is_ok()) },
    Format { name: "byte", accepts: |value| string(value, |s| BASE64.decode(s).is_ok()) },
    Format { name: "date", accepts: |value| string(value, is_date) },
    Format { name: "date-time", accepts: |value| string(value, is_time) },
    Format { name: "datetime", accepts: |value| string(value, is_time) },
    Format { name: "ipv4", accepts: |value| string(value, |s| s.parse::<Ipv4Addr>().is_ok()) },
    Format { name: "ipv6", accepts: |value| string(value, |s| s.parse::<Ipv6Addr>().is_ok()) },
    Format { name: "uuid", accepts: |value| string(value, |s| uuid::Uuid::try_parse(s).is_ok()) },
];

/// Kubernetes checks these too. It ignores any other format, and so do we.
const UNENFORCED: &str = "bsonobjectid cidr creditcard duration email hexcolor hostname isbn \
    isbn10 isbn13 k8s-long-name k8s-short-name mac rgbcolor ssn uri uuid3 uuid4 uuid5";

impl Format {
    pub(super) fn named(name: &str) -> Option<Self> {
        ENFORCED.into_iter().find(|format| format.name == name)
    }

    pub(super) fn is_unenforced(name: &str) -> bool {
        UNENFORCED.split(' ').any(|unenforced| unenforced == name)
    }
}

fn integer(value: &Value, test: fn(i64) -> bool) -> bool {
    value.as_i64().is_none_or(test)
}

fn string(value: &Value, test: fn(&str) -> bool) -> bool {
    value.as_str().is_none_or(test)
}

fn is_date(text: &str) -> bool {
    jiff::civil::Date::strptime("%Y-%m-%d", text).is_ok()
}

/// jiff reads more of ISO 8601 than RFC 3339 allows, and Go clients would not.
fn is_time(text: &str) -> bool {
    let bytes = text.as_bytes();
    matches!((bytes.get(10), bytes.get(16)), (Some(b'T'), Some(b':')))
        && matches!(bytes, [.., b'Z'] | [.., b'+' | b'-', _, _, b':', _, _])
        && text.parse::<jiff::Timestamp>().is_ok()
}
