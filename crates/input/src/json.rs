//! JSON bodies.

use serde::de::DeserializeOwned;

use crate::{Error, text};

/// The most keys and values in one text. A few bytes each can take a hundred times that in memory.
pub const MOST_NODES: usize = 500_000;

/// Reads one JSON value, which may nest 127 deep.
pub fn json<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, Error> {
    let text = text::decode(bytes)?;
    check_nodes(&text)?;
    serde_json::from_str(&text).map_err(|error| Error::new(None, error))
}

pub(crate) fn check_nodes(text: &str) -> Result<(), Error> {
    if text.len() > MOST_NODES && count_nodes(text) > MOST_NODES {
        return Err(Error::new(None, format!("it holds more than {MOST_NODES} keys and values")));
    }
    Ok(())
}

/// Every node but the first has one mark before it. An empty list or map counts twice.
fn count_nodes(text: &str) -> usize {
    let (mut count, mut is_quoted, mut bytes) = (1, false, text.bytes());
    while let Some(byte) = bytes.next() {
        match byte {
            b'"' => is_quoted = !is_quoted,
            b'\\' => _ = bytes.next(),
            b'[' | b'{' | b',' | b':' if !is_quoted => count += 1,
            _ => {}
        }
    }
    count
}

#[cfg(test)]
mod tests {
    use serde_json::Value;

    use super::*;

    #[test]
    fn nodes_are_counted_outside_strings() {
        assert_eq!(count_nodes(r#"{"a": [1, 2], "b,\":": "[{\\"}"#), 7);
        let zeros = |count| json::<Value>(serde_json::json!(vec![0; count]).to_string().as_bytes());
        assert!(zeros(MOST_NODES - 1).is_ok());
        assert_eq!(zeros(MOST_NODES).unwrap_err().to_string(), "it holds more than 500000 keys and values");
    }

    #[test]
    fn a_byte_order_mark_is_obeyed_and_deep_nesting_is_refused() {
        assert_eq!(json::<u8>(b"\xef\xbb\xbf7").unwrap(), 7);
        assert_eq!(json::<u8>(b"\xff\xfe7\0").unwrap(), 7);
        assert!(json::<Value>(&[b'['; 100_000]).unwrap_err().to_string().contains("recursion limit"));
    }
}
