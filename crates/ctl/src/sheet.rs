//! A page about one thing: fields, and then tables under headings.

use crate::table::{Cell, Table, cell};

#[derive(Default)]
pub(crate) struct Sheet {
    fields: Vec<Vec<Cell>>,
    sections: String,
}

impl Sheet {
    /// A field with no value is left out.
    pub(crate) fn field(&mut self, title: &str, value: impl ToString) {
        self.list(title, Some(value.to_string()).filter(|value| !value.is_empty()));
    }

    pub(crate) fn toned(&mut self, title: &str, value: Cell) {
        self.fields.push(vec![cell(format!("{title}:")), value]);
    }

    /// A line for each value.
    pub(crate) fn list(&mut self, title: &str, values: impl IntoIterator<Item = impl ToString>) {
        for (index, value) in values.into_iter().enumerate() {
            self.fields.push(vec![cell(if index == 0 { format!("{title}:") } else { " ".into() }), cell(value)]);
        }
    }

    /// A section with no rows is left out.
    pub(crate) fn section(&mut self, heading: &str, rows: &[Vec<Cell>]) {
        if !rows.is_empty() {
            self.sections += &format!("\n{heading}:\n");
            self.sections.extend(Table::default().render(rows).lines().map(|line| format!("  {line}\n")));
        }
    }

    pub(crate) fn render(&self) -> String {
        Table::default().render(&self.fields) + &self.sections
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_is_empty_is_left_out_and_no_value_can_forge_a_line() {
        let mut sheet = Sheet::default();
        sheet.field("Cause", "");
        sheet.list("Labels", ["a=1", "b=\x1b[2J\nState: Ready"]);
        sheet.section("Lists", &[]);
        sheet.section("Ports", &[vec![cell("game"), cell(7000)]]);
        assert_eq!(sheet.render(), "Labels:   a=1\n          b=\\u{1b}[2J\\nState: Ready\n\nPorts:\n  game   7000\n");
    }
}
