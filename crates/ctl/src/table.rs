//! Columns of text.

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use regatta_manifest::Printable;

use crate::output::Tone;

const GAP: usize = 3;

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Cell(String, Tone);

impl Cell {
    pub(crate) fn toned(value: impl ToString, tone: Tone) -> Self {
        // Never empty, so that `awk` finds the same columns in every row.
        let text = Some(Printable(value.to_string()).to_string()).filter(|text| !text.is_empty());
        Self(text.unwrap_or("-".into()), tone)
    }
}

pub(crate) fn cell(value: impl ToString) -> Cell {
    Cell::toned(value, Tone::Plain)
}

/// Remembers its widths, so that the rows of a watch line up with the first ones.
#[derive(Default)]
pub(crate) struct Table(Vec<usize>);

impl Table {
    pub(crate) fn render(&mut self, rows: &[Vec<Cell>]) -> String {
        for row in rows {
            self.0.resize(self.0.len().max(row.len()), 0);
            self.0.iter_mut().zip(row).for_each(|(width, cell)| *width = cell.0.chars().count().max(*width));
        }
        let padded = |(Cell(text, tone), width): (&Cell, &usize)| {
            tone.paint(text) + &" ".repeat(width + GAP - text.chars().count())
        };
        rows.iter()
            .map(|row| row.iter().zip(&self.0).map(padded).collect::<String>().trim_end().to_owned() + "\n")
            .collect()
    }
}

pub(crate) fn age(metadata: &ObjectMeta, now: Timestamp) -> String {
    metadata.creation_timestamp.as_ref().map(|created| since(created.0, now)).unwrap_or_default()
}

pub(crate) fn since(then: Timestamp, now: Timestamp) -> String {
    match now.duration_since(then).as_secs().max(0) {
        seconds @ ..120 => format!("{seconds}s"),
        seconds @ ..7200 => format!("{}m", seconds / 60),
        seconds @ ..172_800 => format!("{}h", seconds / 3600),
        seconds => format!("{}d", seconds / 86_400),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn later_rows_keep_the_columns_and_a_cell_stays_one_line() {
        let mut table = Table::default();
        assert_eq!(table.render(&[vec![cell("größe"), cell(1)], vec![cell(""), cell(2)]]), "größe   1\n-       2\n");
        assert_eq!(table.render(&[vec![cell("a\n"), cell(3)]]), "a\\n     3\n");
    }

    #[test]
    fn an_age_has_one_unit() {
        let ages = [-5, 119, 120, 7200, 200_000].map(|age| since(Timestamp::UNIX_EPOCH, Timestamp::constant(age, 0)));
        assert_eq!(ages, ["0s", "119s", "2m", "2h", "2d"]);
    }
}
