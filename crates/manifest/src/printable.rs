use std::{
    borrow::Cow,
    fmt::{self, Display, Write},
};

/// Shows a value as one line that cannot steer a terminal: control codes are spelled out, as `\n` or `\u{1b}`.
pub struct Printable<T>(pub T);

impl<T: Display> Display for Printable<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(Escaping(f), "{}", self.0)
    }
}

struct Escaping<W>(W);

impl<W: Write> Write for Escaping<W> {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        let mut copied = 0;
        for (at, control) in text.match_indices(steers) {
            write!(self.0, "{}{}", &text[copied..at], control.escape_default())?;
            copied = at + control.len();
        }
        self.0.write_str(&text[copied..])
    }
}

/// For a format with escapes of its own: replaces what could steer a terminal, apart from newlines and tabs.
pub fn escape_controls(text: &str, escape: impl Fn(char) -> String) -> Cow<'_, str> {
    let mut escaped = String::new();
    let mut copied = 0;
    for (at, control) in text.char_indices().filter(|&(_, c)| steers(c) && !matches!(c, '\n' | '\t')) {
        escaped.extend([&text[copied..at], &escape(control)]);
        copied = at + control.len_utf8();
    }
    if copied == 0 { text.into() } else { (escaped + &text[copied..]).into() }
}

/// Unicode's line separators and its changes of direction can forge a line too.
fn steers(c: char) -> bool {
    c.is_control()
        || matches!(c, '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn control_codes_are_spelled_out_and_other_text_stays() {
        let shown = Printable("größe \"港\"\r\n\x1b[2J\u{9b}\u{202e}").to_string();
        assert_eq!(shown, r#"größe "港"\r\n\u{1b}[2J\u{9b}\u{202e}"#);
    }
}
