//! JSON bodies.

use serde::de::DeserializeOwned;

use crate::{Error, quote::without_value};

/// The most keys and values in one text. A few bytes each can take a hundred times that in memory.
pub const MOST_NODES: usize = 500_000;

/// Reads one JSON value in UTF-8, which may nest 127 deep. An error quotes none of it.
pub fn json<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, Error> {
    check_nodes(bytes)?;
    serde_json::from_slice(bytes).map_err(|error| Error::new(None, without_value(&error.to_string())))
}

pub(crate) fn check_nodes(text: &[u8]) -> Result<(), Error> {
    if text.len() > MOST_NODES && count_nodes(text) > MOST_NODES {
        return Err(Error::new(None, format!("it holds more than {MOST_NODES} keys and values")));
    }
    Ok(())
}

/// Every node but the first has one mark before it. An empty list or map counts twice.
fn count_nodes(text: &[u8]) -> usize {
    let (mut count, mut is_quoted, mut bytes) = (1, false, text.iter());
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
        assert_eq!(count_nodes(br#"{"a": [1, 2], "b,\":": "[{\\"}"#), 7);
        let zeros = |count| json::<Value>(serde_json::json!(vec![0; count]).to_string().as_bytes());
        assert!(zeros(MOST_NODES - 1).is_ok());
        assert_eq!(zeros(MOST_NODES).unwrap_err().to_string(), "it holds more than 500000 keys and values");
    }

    #[test]
    fn an_error_quotes_no_value_and_deep_nesting_is_refused() {
        let error = json::<Vec<u8>>(br#"["hunter2"]"#).unwrap_err().to_string();
        assert_eq!(error, "invalid type: string, expected u8 at line 1 column 10");
        assert!(json::<Value>(&[b'['; 100_000]).unwrap_err().to_string().contains("recursion limit"));
    }
}
