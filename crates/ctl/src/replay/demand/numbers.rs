//! Numbers with a decimal point or comma, and with their thousands set apart or not.

const MARKS: [char; 2] = ['.', ','];
const SEPARATORS: [char; 7] = ['.', ',', ' ', '\u{a0}', '\u{202f}', '\'', '’'];

/// Whether the cell is meant as a number, and not as a date or a duration.
pub(super) fn is_number(cell: &str) -> bool {
    let unsigned = cell.strip_prefix(['-', '+']).unwrap_or(cell);
    let digits = unsigned.split_once(['e', 'E']).map_or(unsigned, |(digits, _)| digits);
    !digits.is_empty() && digits.chars().all(|c| c.is_ascii_digit() || SEPARATORS.contains(&c))
}

/// The decimal mark, if this cell leaves no doubt of it.
pub(super) fn shown_mark(cell: &str) -> Option<char> {
    let last = cell.chars().rfind(|c| MARKS.contains(c)).filter(|_| is_number(cell))?;
    let other = if last == '.' { ',' } else { '.' };
    match cell.matches(last).count() {
        1 if cell.matches(SEPARATORS).count() == 1 && is_in_thousands(cell) => None,
        1 => Some(last),
        _ => is_in_thousands(cell).then_some(other),
    }
}

/// As in 12,345,678.
fn is_in_thousands(whole: &str) -> bool {
    let mut groups = whole.trim_start_matches(['-', '+']).split(SEPARATORS);
    groups.next().is_some_and(|first| (1..=3).contains(&first.len()) && !first.starts_with('0'))
        && groups.all(|group| group.len() == 3 && group.bytes().all(|byte| byte.is_ascii_digit()))
}

pub(super) struct Numbers {
    /// The decimal mark that some cell of the file shows.
    shown: Option<char>,
    /// The one that goes with the file's delimiter.
    usual: Option<char>,
    /// Kept, so that a cell needs no allocation.
    plain: String,
}

impl Numbers {
    pub(super) fn new(shown: Option<char>, delimiter: u8) -> Self {
        let usual = match delimiter {
            b',' => Some('.'),
            b';' => Some(','),
            _ => None,
        };
        Self { shown, usual, plain: String::new() }
    }

    pub(super) fn read(&mut self, cell: &str) -> Result<f64, String> {
        let mark = match (self.shown, cell.chars().find(|c| MARKS.contains(c))) {
            (Some(shown), _) => shown,
            (None, Some(mark)) if Some(mark) != self.usual && is_in_thousands(cell) => {
                return Err("may have decimals or thousands; save numbers with no separator of thousands, and with \
                    more or fewer than three decimals"
                    .into());
            }
            (None, mark) => mark.unwrap_or('.'),
        };
        let (whole, fraction) = cell.split_once(mark).map_or((cell, None), |(whole, rest)| (whole, Some(rest)));
        if whole.contains(SEPARATORS) && !is_in_thousands(whole) {
            return Err(format!("is not a number with the decimal mark {mark:?}, which this file has"));
        }
        self.plain.clear();
        self.plain.extend(whole.split(SEPARATORS));
        self.plain.extend(fraction.into_iter().flat_map(|fraction| [".", fraction]));
        self.plain.parse().ok().filter(|number: &f64| number.is_finite()).ok_or_else(|| "is not a number".into())
    }
}
