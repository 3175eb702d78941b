//! From bytes to text: UTF-8, or whatever a byte-order mark says.

use std::borrow::Cow;

use encoding_rs::UTF_8;

use crate::Error;

pub(crate) fn decode(bytes: &[u8]) -> Result<Cow<'_, str>, Error> {
    let (text, encoding, is_malformed) = UTF_8.decode(bytes);
    if let Some(at) = text.find('\0') {
        return Err(Error::new(
            line_at(&text, at),
            "this is binary, or UTF-16 with no byte-order mark; save it as UTF-8",
        ));
    }
    if is_malformed {
        let line = text.find(char::REPLACEMENT_CHARACTER).map(|at| line_at(&text, at));
        return Err(Error::new(line, format!("this is not valid {}; save it as UTF-8", encoding.name())));
    }
    Ok(text)
}

pub(crate) fn line_at(text: &str, offset: usize) -> u64 {
    text.bytes().take(offset).filter(|byte| *byte == b'\n').count() as u64 + 1
}

/// A PEM file as parsers expect it. A chain that was joined from several files may have a mark before each.
pub fn pem(file: &[u8]) -> Vec<u8> {
    UTF_8.decode(file).0.replace('\u{feff}', "").into_bytes()
}
