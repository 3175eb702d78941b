//! Prints objects in the format that was asked for, and for a watch only what is new.

use std::collections::{HashMap, HashSet};

use jiff::Timestamp;
use serde_json::Value;

use super::{Format, Options, columns, nodes::Occupancy, usage::Usage};
use crate::{
    formats,
    kinds::{Kind, NODE, RECORD},
    output::{emit, note, say},
    session::{decode, name_of},
    table::{Cell, Table, cell},
};

pub(super) struct Printer<'a> {
    options: &'a Options,
    kind: &'a Kind,
    names: &'a [&'a str],
    /// Adds columns to a table of servers. A watch has none, since they change all the time.
    pub(super) usage: Option<Usage>,
    pub(super) occupancy: Occupancy,
    table: Table,
    needs_header: bool,
    /// What a watch printed last, without the ages.
    printed: HashMap<Identity, Vec<Cell>>,
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Identity {
    name: String,
    uid: String,
}

pub(super) fn identity(object: &Value) -> Identity {
    Identity { name: name_of(object).into(), uid: object["metadata"]["uid"].to_string() }
}

impl<'a> Printer<'a> {
    pub(super) fn new(options: &'a Options, kind: &'a Kind, names: &'a [&'a str]) -> Self {
        let needs_header = !options.no_headers;
        Self {
            options,
            kind,
            names,
            usage: None,
            occupancy: Occupancy::default(),
            table: Table::default(),
            needs_header,
            printed: HashMap::new(),
        }
    }

    pub(super) fn print(&mut self, objects: Vec<Value>) -> anyhow::Result<()> {
        let mut rows = Vec::new();
        for mut object in objects {
            hide_managed_fields(&mut object);
            if self.options.watch && !self.has_changed(&object)? {
                continue;
            }
            match self.options.output {
                Some(Format::Json) => emit(formats::json(&object)),
                Some(Format::Yaml) if self.options.watch => emit(formats::yaml(&object)? + "---\n"),
                Some(Format::Yaml) => emit(formats::yaml(&object)?),
                Some(Format::Name) => say(self.kind.tag(name_of(&object))),
                Some(Format::Wide) | None => {
                    let (titles, cells) = self.row(object, Timestamp::now())?;
                    if self.options.watch {
                        self.table.reserve(titles.iter().copied().map(columns::watch_width));
                    }
                    rows.extend(std::mem::take(&mut self.needs_header).then(|| titles.iter().map(cell).collect()));
                    rows.push(cells);
                }
            }
        }
        emit(self.table.render(&rows));
        Ok(())
    }

    pub(super) fn print_deletions_missing_from(&mut self, objects: &[Value]) {
        let present: HashSet<_> = objects.iter().map(identity).collect();
        let gone: Vec<_> = self.printed.keys().filter(|known| !present.contains(known)).cloned().collect();
        gone.iter().for_each(|known| self.print_deletion(known));
    }

    pub(super) fn print_deletion(&mut self, object: &Identity) {
        // A record that expires is no news.
        if self.printed.remove(object).is_some() && *self.kind != RECORD {
            let line = format!("{} deleted", self.kind.tag(&object.name));
            match self.options.output {
                Some(Format::Wide) | None => say(line),
                _ => note(line),
            }
        }
    }

    fn has_changed(&mut self, object: &Value) -> anyhow::Result<bool> {
        let is_named = |name: &&str| *name == name_of(object) || object["spec"]["server"] == *name;
        if !(self.names.is_empty() || self.names.iter().any(is_named)) || !self.options.accepts(object) {
            return Ok(false);
        }
        let shown = match self.options.output {
            Some(Format::Json | Format::Yaml) => vec![cell(&object["metadata"]["resourceVersion"])],
            Some(Format::Name) => Vec::new(),
            Some(Format::Wide) | None => self.row(object.clone(), Timestamp::UNIX_EPOCH)?.1,
        };
        Ok(self.printed.insert(identity(object), shown.clone()) != Some(shown))
    }

    /// The titles of the columns that are shown, and the object's cells in them.
    fn row(&self, object: Value, now: Timestamp) -> anyhow::Result<(Vec<&'static str>, Vec<Cell>)> {
        let namespace = object["metadata"]["namespace"].as_str().filter(|_| self.options.all_namespaces);
        let mut row = Vec::from_iter(namespace.map(|namespace| ("NAMESPACE", cell(namespace))));
        let usage = self.usage.as_ref().map(|usage| usage.columns(&object)).unwrap_or_default();
        let columns = match *self.kind == NODE {
            true => self.occupancy.row(&decode(object)?, now),
            false => columns::row(self.kind, object, now)?,
        };
        let (wide, usual): (Vec<_>, _) = columns.into_iter().partition(|(title, _)| columns::is_wide(self.kind, title));
        row.extend(usual.into_iter().chain(usage));
        if self.options.output == Some(Format::Wide) {
            row.extend(wide);
            // It is a whole sentence, so it comes last.
            row.sort_by_key(|(title, _)| *title == "CAUSE");
        }
        Ok(row.into_iter().unzip())
    }
}

/// As kubectl does, since `managedFields` are longer than all the rest.
fn hide_managed_fields(object: &mut Value) {
    if let Some(metadata) = object.get_mut("metadata").and_then(Value::as_object_mut) {
        metadata.remove("managedFields");
    }
    object.get_mut("items").and_then(Value::as_array_mut).into_iter().flatten().for_each(hide_managed_fields);
}
