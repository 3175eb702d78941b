//! Finds why a kubeconfig cannot be read, where the parser's own words would not tell a user.

use std::{
    fs::{self, File},
    path::Path,
};

use regatta_manifest::{Document, Error, items};

/// The lists of a kubeconfig, and what each entry is.
const LISTS: [(&str, &str); 3] = [("clusters", "cluster"), ("users", "user"), ("contexts", "context")];

pub(super) fn find(file: &Path) -> Option<Error> {
    match regatta_manifest::read_with_warnings(File::open(file), file) {
        Ok((documents, _)) => documents.iter().find_map(in_document),
        Err(error) => Some(error),
    }
}

pub(super) fn comment(file: &Path) -> Option<Error> {
    regatta_manifest::json_comment(&fs::read(file).ok()?, file)
}

fn in_document(document: &Document) -> Option<Error> {
    LISTS.into_iter().find_map(|(list, noun)| {
        let mut entries = items(&document.value()[list]).enumerate().filter(|(_, entry)| entry.is_object());
        entries.find_map(|(index, entry)| {
            let (name, context) = (&entry["name"], &entry["context"]);
            let (field, cause) = if name.is_null() {
                ("name", format!("this {noun} has no `name`; give it one, or remove it"))
            } else if context.is_object() && context["cluster"].is_null() {
                ("context", format!("the context {name} names no `cluster`; add one, or remove the context"))
            } else {
                return None;
            };
            Some(document.refuse_field(&format!("{list}[{index}].{field}"), cause))
        })
    })
}
