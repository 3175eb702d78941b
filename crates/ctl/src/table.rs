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

    fn width(&self) -> usize {
        self.0.chars().count()
    }
}

pub(crate) fn cell(value: impl ToString) -> Cell {
    Cell::toned(value, Tone::Plain)
}

/// The rows under a header, or nothing if there are none.
pub(crate) fn with_header(titles: &[&str], rows: impl IntoIterator<Item = Vec<Cell>>) -> Vec<Vec<Cell>> {
    let mut rows = rows.into_iter().peekable();
    let header = rows.peek().map(|_| titles.iter().map(cell).collect());
    header.into_iter().chain(rows).collect()
}

/// The first rows fix the columns, so that those of a watch never move. A later cell that is too long pushes only its
/// own row, until the gaps have made up for it.
#[derive(Default)]
pub(crate) struct Table {
    widths: Vec<usize>,
    is_fixed: bool,
}

impl Table {
    /// Leaves room for rows that are yet to come.
    pub(crate) fn reserve(&mut self, widths: impl IntoIterator<Item = usize>) {
        for (column, width) in widths.into_iter().enumerate().filter(|_| !self.is_fixed) {
            match self.widths.get_mut(column) {
                Some(reserved) => *reserved = width.max(*reserved),
                None => self.widths.push(width),
            }
        }
    }

    pub(crate) fn render(&mut self, rows: &[Vec<Cell>]) -> String {
        rows.iter().for_each(|row| self.reserve(row.iter().map(Cell::width)));
        self.is_fixed |= !rows.is_empty();
        rows.iter().map(|row| self.line(row)).collect()
    }

    fn line(&self, row: &[Cell]) -> String {
        let (mut line, mut written, mut next_column) = (String::new(), 0, 0);
        for (cell, width) in row.iter().zip(&self.widths) {
            next_column += width + GAP;
            written += cell.width();
            let padding = next_column.saturating_sub(written).max(1);
            written += padding;
            line.extend([cell.1.paint(&cell.0), " ".repeat(padding)]);
        }
        line.trim_end().to_owned() + "\n"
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
    fn a_long_cell_moves_no_column_but_in_its_own_row() {
        let mut table = Table::default();
        table.reserve([0, 6]);
        let lines = [["a", "b", "c"], ["aaaaaa", "b", "c"], ["a", "bbbbbb", "c"]];
        let lines = lines.map(|row| table.render(&[row.map(cell).into()]));
        assert_eq!(lines, ["a   b        c\n", "aaaaaa b     c\n", "a   bbbbbb   c\n"]);
    }

    #[test]
    fn an_age_has_one_unit() {
        let ages = [-5, 119, 120, 7200, 200_000].map(|age| since(Timestamp::UNIX_EPOCH, Timestamp::constant(age, 0)));
        assert_eq!(ages, ["0s", "119s", "2m", "2h", "2d"]);
    }
}
