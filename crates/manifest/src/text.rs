//! From the bytes of a user's file to text: UTF-8, or whatever a byte-order mark says.

use std::borrow::Cow;

use encoding_rs::UTF_8;

use crate::Error;

/// As in kubectl, malformed bytes become U+FFFD. The first such place comes back as a warning.
pub(crate) fn decode(bytes: &[u8]) -> (Cow<'_, str>, Option<Error>) {
    let (text, encoding, is_malformed) = UTF_8.decode(bytes);
    let warning = is_malformed.then(|| {
        let line = text.find(char::REPLACEMENT_CHARACTER).map(|at| line_at(&text, at));
        Error::new(line, format!("this is not valid {}; save it as UTF-8", encoding.name()))
    });
    (text, warning)
}

pub(crate) fn line_at(text: &str, offset: usize) -> u64 {
    text.bytes().take(offset).filter(|byte| *byte == b'\n').count() as u64 + 1
}
