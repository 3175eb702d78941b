//! Request bodies, in protobuf's JSON form. The Content-Type is not looked at.

use std::fmt::Display;

use http_body_util::{BodyExt, Limited};
use hyper::body::Incoming;
use serde_json::{Map, Value};
use tonic::Status;

use crate::{call::SdkResult, proto::Empty};

const MAX_BODY_BYTES: usize = 1 << 20;

/// One JSON object. A field that is `null` counts as absent.
#[derive(Default)]
pub(super) struct Fields(Map<String, Value>);

impl Fields {
    pub(super) async fn read(body: Incoming) -> SdkResult<Self> {
        let bytes = Limited::new(body, MAX_BODY_BYTES).collect().await.map_err(bad_body)?.to_bytes();
        if bytes.trim_ascii().is_empty() {
            return Ok(Self::default());
        }
        match serde_json::from_slice(&bytes).map_err(bad_body)? {
            Value::Object(fields) => Ok(Self(fields)),
            _ => Err(bad_body("it is not a JSON object")),
        }
    }

    pub(super) fn names(&self) -> impl Iterator<Item = &String> {
        self.0.keys()
    }

    pub(super) fn has(&self, name: &str) -> bool {
        self.0.get(name).is_some_and(|value| !value.is_null())
    }

    pub(super) fn text(&self, name: &str) -> SdkResult<&str> {
        Ok(self.get(name, "a string", Value::as_str)?.unwrap_or_default())
    }

    pub(super) fn texts(&self, name: &str) -> SdkResult<Vec<String>> {
        let texts = |value: &Value| value.as_array()?.iter().map(|item| item.as_str().map(String::from)).collect();
        Ok(self.get(name, "a list of strings", texts)?.unwrap_or_default())
    }

    pub(super) fn integer(&self, name: &str) -> SdkResult<Option<i64>> {
        self.get(name, "a 64-bit integer", integer)
    }

    fn get<'a, T>(&'a self, name: &str, kind: &str, read: fn(&'a Value) -> Option<T>) -> SdkResult<Option<T>> {
        let value = self.0.get(name).filter(|value| !value.is_null());
        value.map(|value| read(value).ok_or_else(|| bad_body(format!("{name} is not {kind}")))).transpose()
    }
}

/// Engines whose only number is the float write 5 as `5.0`.
fn integer(value: &Value) -> Option<i64> {
    let is_exact = |float: &f64| float.fract() == 0.0 && float.abs() <= (1u64 << f64::MANTISSA_DIGITS) as f64;
    match value {
        Value::String(digits) => digits.parse().ok(),
        number => number.as_i64().or_else(|| number.as_f64().filter(is_exact).map(|float| float as i64)),
    }
}

/// Each JSON object is one ping, and counts as it arrives: a game may keep one request open for life.
pub(super) async fn count_pings(mut body: Incoming, on_ping: impl Fn()) -> SdkResult<()> {
    let (mut unread, mut has_pinged) = (Vec::new(), false);
    while let Some(frame) = body.frame().await {
        unread.extend_from_slice(&frame.map_err(bad_body)?.into_data().unwrap_or_default());
        let mut pings = serde_json::Deserializer::from_slice(&unread).into_iter::<Empty>();
        for ping in pings.by_ref() {
            match ping {
                Ok(Empty {}) => on_ping(),
                Err(error) if error.is_eof() && unread.len() <= MAX_BODY_BYTES => break,
                Err(error) => return Err(bad_body(error)),
            }
            has_pinged = true;
        }
        unread.drain(..pings.byte_offset());
    }
    if has_pinged && unread.trim_ascii().is_empty() {
        Ok(())
    } else {
        Err(bad_body("a health ping is the JSON object {}"))
    }
}

fn bad_body(cause: impl Display) -> Status {
    Status::invalid_argument(format!("cannot read the request's body: {cause}"))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn an_integer_is_a_whole_number_or_its_digits() {
        for value in [json!(-5), json!("-5"), json!(-5.0)] {
            assert_eq!(integer(&value), Some(-5), "{value}");
        }
        for value in [json!(1.5), json!(1e30), json!(u64::MAX), json!("five"), json!(""), json!(true), json!([1])] {
            assert_eq!(integer(&value), None, "{value}");
        }
    }
}
