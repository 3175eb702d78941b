//! Finds the delimiter, the two columns and the rows.

use csv::{Reader, ReaderBuilder, StringRecord};

/// The comma comes last, since files with the others have it in their numbers.
const DELIMITERS: [u8; 4] = *b"\t;|,";
/// Titles and notes may stand above the header.
const MAX_TITLE_ROWS: usize = 20;

/// In lower case, with only their letters. Where several columns have such a name, the first here is meant.
const TIME_NAMES: &[&str] = &[
    "time",
    "timestamp",
    "datetime",
    "date",
    "at",
    "start",
    "starttime",
    "startedat",
    "requesttime",
    "requestedat",
    "createdat",
];
const LENGTH_NAMES: &[&str] = &["length", "matchlength", "duration", "matchduration"];
/// What a name may end in, and the seconds that a plain number then stands for.
const UNITS: [(&[&str], f64); 4] = [
    (&["", "s", "sec", "secs", "seconds", "utc"], 1.0),
    (&["ms", "millis", "milliseconds"], 0.001),
    (&["min", "mins", "minutes"], 60.0),
    (&["h", "hours"], 3600.0),
];

pub(super) struct Problem {
    /// The byte at which its row begins.
    pub(super) at: Option<usize>,
    pub(super) cause: String,
}

impl Problem {
    pub(super) fn at(at: usize, cause: impl ToString) -> Self {
        Self { at: Some(at), cause: cause.to_string() }
    }
}

/// The `csv` crate's own count is that of the line before, after a CRLF or an empty line.
pub(super) fn line_at(text: &str, at: usize) -> usize {
    let before = &text[..text.len() - text[at..].trim_start_matches(['\r', '\n']).len()];
    1 + before.matches(['\r', '\n']).count() - before.matches("\r\n").count()
}

#[derive(Clone, Copy)]
pub(super) struct Column {
    place: usize,
    /// In seconds.
    pub(super) unit: f64,
}

pub(super) struct Table<'a> {
    text: &'a str,
    pub(super) delimiter: u8,
    pub(super) time: Column,
    pub(super) length: Column,
    /// The cells of the header, or of the first row.
    width: usize,
    header: Option<StringRecord>,
    /// The byte at which the header or the first row begins.
    start: usize,
}

impl<'a> Table<'a> {
    pub(super) fn find(text: &'a str) -> Result<Self, Problem> {
        let of_file = |cause: &str| Problem { at: None, cause: cause.into() };
        if text.contains('\0') {
            return Err(of_file("this is not text; save it as CSV in UTF-8"));
        }
        let tops = DELIMITERS.map(|delimiter| {
            let records = reader(text, delimiter).into_records().map_while(Result::ok);
            (delimiter, Vec::from_iter(records.filter(|record| !is_blank(record)).take(MAX_TITLE_ROWS + 1)))
        });
        let table = |delimiter, record: &StringRecord, [time, length]: [Column; 2], header| {
            Ok(Self { text, delimiter, time, length, width: record.len(), header, start: start_of(record) })
        };
        for (delimiter, records) in &tops {
            for record in records {
                if let Some(columns) = named_columns(record)? {
                    return table(*delimiter, record, columns, Some(record.clone()));
                }
            }
        }
        for (delimiter, records) in &tops {
            let is_remark = |record: &&StringRecord| ["# ", "sep="].iter().any(|mark| record[0].starts_with(mark));
            if let Some(record) = records.iter().find(|record| !is_remark(record))
                && let Some(columns) = unnamed_columns(record)?
            {
                return table(*delimiter, record, columns, None);
            }
        }
        Err(match tops.iter().map(|(_, records)| records.first()).collect::<Option<Vec<_>>>() {
            Some(firsts) => Problem::at(
                start_of(firsts[0]),
                "expected a header with the columns `time` and `length`, or a time and a match's length",
            ),
            None => of_file("there are no requests in it"),
        })
    }

    pub(super) fn rows(&self) -> Rows<'_> {
        Rows { table: self, reader: reader(&self.text[self.start..], self.delimiter), record: StringRecord::new() }
    }

    /// It looks no further than a bad row, which reading the rows will name.
    pub(super) fn find_map<T>(&self, find: impl Fn(Row<'_>) -> Option<T>) -> Option<T> {
        let mut rows = self.rows();
        loop {
            if let Some(found) = find(rows.read().ok()??) {
                return Some(found);
            }
        }
    }
}

/// All rows share one buffer.
pub(super) struct Rows<'a> {
    table: &'a Table<'a>,
    reader: Reader<&'a [u8]>,
    record: StringRecord,
}

pub(super) struct Row<'a> {
    /// The byte at which it begins.
    pub(super) at: usize,
    pub(super) time: &'a str,
    pub(super) length: &'a str,
}

impl Rows<'_> {
    pub(super) fn read(&mut self) -> Result<Option<Row<'_>>, Problem> {
        let table = self.table;
        let position = |reader: &Reader<_>| table.start + reader.position().byte() as usize;
        let at = loop {
            let at = position(&self.reader);
            if !self.reader.read_record(&mut self.record).map_err(|error| Problem::at(at, error))? {
                return Ok(None);
            }
            // Exports that were joined repeat their header.
            let cells = || self.record.iter().map(trimmed);
            let is_header = table.header.as_ref().is_some_and(|header| header.iter().map(trimmed).eq(cells()));
            if !is_blank(&self.record) && !is_header {
                break at;
            }
        };
        // The crate takes the rest of the file for that cell.
        let has_lines = self.record.as_slice().contains(['\r', '\n']);
        if has_lines && table.text[at..position(&self.reader)].matches('"').count() % 2 == 1 {
            return Err(Problem::at(at, "a quote is never closed"));
        }
        if table.delimiter == b',' && self.record.iter().skip(table.width).any(|cell| !trimmed(cell).is_empty()) {
            return Err(Problem::at(at, "this row has more cells than the first; put a cell with a comma in quotes"));
        }
        let cell = |column: Column| trimmed(self.record.get(column.place).unwrap_or_default());
        Ok(Some(Row { at, time: cell(table.time), length: cell(table.length) }))
    }
}

fn reader(text: &str, delimiter: u8) -> Reader<&[u8]> {
    ReaderBuilder::new().delimiter(delimiter).has_headers(false).flexible(true).from_reader(text.as_bytes())
}

fn start_of(record: &StringRecord) -> usize {
    record.position().map_or(0, |position| position.byte() as usize)
}

/// Quotes stay in a cell that has a space before them. Exports that were joined keep their byte-order marks.
fn trimmed(cell: &str) -> &str {
    cell.trim_start_matches('\u{feff}').trim().trim_matches('"')
}

fn is_blank(record: &StringRecord) -> bool {
    record.iter().all(|cell| trimmed(cell).is_empty())
}

/// The columns of the time and the length, if this is a header.
fn named_columns(record: &StringRecord) -> Result<Option<[Column; 2]>, Problem> {
    let letters = |cell: &str| cell.chars().filter(|c| c.is_alphanumeric()).collect::<String>().to_lowercase();
    let [times, lengths] = [TIME_NAMES, LENGTH_NAMES].map(|names| {
        let named = |names: &[&str]| {
            let column = |(place, cell)| Some(Column { place, unit: unit_of(&letters(cell), names)? });
            Vec::from_iter(record.iter().enumerate().filter_map(column))
        };
        Some(named(&names[..1])).filter(|columns| !columns.is_empty()).unwrap_or_else(|| named(names))
    });
    let (what, one, other) = match (&times[..], &lengths[..]) {
        ([], _) | (_, []) => return Ok(None),
        ([time], [length]) => return Ok(Some([*time, *length])),
        ([one, other, ..], _) => ("time", one, other),
        (_, [one, other, ..]) => ("length", one, other),
    };
    let [one, other] = [one, other].map(|column| trimmed(&record[column.place]));
    let cause = format!("both {one:?} and {other:?} could be the {what}; name only one column `{what}`");
    Err(Problem::at(start_of(record), cause))
}

fn unit_of(name: &str, names: &[&str]) -> Option<f64> {
    names.iter().filter_map(|known| name.strip_prefix(known)).find_map(|rest| {
        let word = rest.strip_prefix("in").unwrap_or(rest);
        UNITS.iter().find(|(words, _)| words.contains(&word)).map(|(_, unit)| *unit)
    })
}

/// The same for a row of values. The time comes first, unless the other is a date.
fn unnamed_columns(record: &StringRecord) -> Result<Option<[Column; 2]>, Problem> {
    let is_value = |cell: &str| cell.trim_start_matches(['-', '.', 'P', 'T']).starts_with(|c: char| c.is_ascii_digit());
    let is_date = |cell: &str| cell.contains(':') && cell.matches(['-', '/', '.']).count() >= 2;
    let values = Vec::from_iter(record.iter().map(trimmed).enumerate().filter(|(_, cell)| is_value(cell)));
    let places = match values[..] {
        [] | [_] => return Ok(None),
        [(length, _), (time, cell)] if is_date(cell) => [time, length],
        [(time, _), (length, _)] => [time, length],
        _ => {
            let cause = "more than two cells could be the time and the length; add a header with `time` and `length`";
            return Err(Problem::at(start_of(record), cause));
        }
    };
    Ok(Some(places.map(|place| Column { place, unit: 1.0 })))
}
