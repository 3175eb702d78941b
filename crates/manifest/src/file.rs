//! YAML and JSON as people save them, read as kubectl reads them.
//!
//! Any line ending and byte-order mark will do. Empty documents are passed over, anchors and merge
//! keys are resolved, and a `List` stands for its items. A repeated key or a malformed byte is an error, except to
//! [`read_with_warnings`].

use std::{
    fmt::Display,
    fs::File,
    io::{self, Read},
    path::Path,
    sync::Arc,
};

use serde::de::DeserializeOwned;
use serde_json::{Deserializer, Value};
use serde_path_to_error::Segment;

use crate::{
    error::Error,
    json::{self, Unambiguous},
    node::{Lines, Node},
    quote::without_value,
    yaml::{self, Budget, MAX_FILE_MIB},
};

/// One object, which remembers where its parts were written.
#[derive(Debug)]
pub struct Document {
    file: Option<Arc<Path>>,
    value: Value,
    lines: Lines,
}

/// The objects in a file, in order.
pub fn read_file(path: &Path) -> Result<Vec<Document>, Error> {
    let (documents, warnings) = read_with_warnings(File::open(path), path)?;
    warnings.into_iter().next().map_or(Ok(documents), Err)
}

/// The same for any source, which errors call by `name`. What kubectl lets pass comes back as warnings.
pub fn read_with_warnings(source: io::Result<impl Read>, name: &Path) -> Result<(Vec<Document>, Vec<Error>), Error> {
    let file = Some(Arc::from(name));
    let named = |error: Error| error.in_file(file.clone());
    let (nodes, warnings) = read_bytes(source).and_then(|bytes| objects(&bytes)).map_err(named)?;
    let documents = nodes.into_iter().map(|Node { value, lines, .. }| Document { file: file.clone(), value, lines });
    Ok((documents.collect(), warnings.into_iter().map(named).collect()))
}

impl Document {
    pub fn value(&self) -> &Value {
        &self.value
    }

    /// Where it begins, counting from 1.
    pub fn line(&self) -> u64 {
        self.lines.first
    }

    /// A failure names the field that is wrong, and its line.
    pub fn decode<T: DeserializeOwned>(&self) -> Result<T, Error> {
        serde_path_to_error::deserialize(&self.value).map_err(|error| {
            let steps = error.path().iter().map(|step| match step {
                Segment::Seq { index } => index.to_string(),
                name => name.to_string(),
            });
            Error::new(self.lines.of(steps), &error).in_file(self.file.clone())
        })
    }

    /// An error about the document as a whole.
    pub fn refuse(&self, cause: impl Display) -> Error {
        Error::new(self.line(), cause).in_file(self.file.clone())
    }

    /// An error about a field as Kubernetes names it: `spec.ports[0].name`, or `metadata.labels[a.b/c]`.
    pub fn refuse_field(&self, field: &str, cause: impl Display) -> Error {
        let steps = field.split_inclusive(']').flat_map(|part| {
            let (names, key) = part.split_once('[').unwrap_or((part, ""));
            names.split('.').chain([key.trim_end_matches(']')]).filter(|step| !step.is_empty()).map(str::to_owned)
        });
        Error::new(self.lines.of(steps), cause).in_file(self.file.clone())
    }
}

fn read_bytes(source: io::Result<impl Read>) -> Result<Vec<u8>, Error> {
    let max_bytes = MAX_FILE_MIB << 20;
    let mut bytes = Vec::new();
    let read = source.and_then(|source| source.take(max_bytes as u64 + 1).read_to_end(&mut bytes));
    if read.map_err(|error| Error::new(None, error))? > max_bytes {
        return Err(Error::new(None, format!("the file is larger than {MAX_FILE_MIB} MiB")));
    }
    Ok(bytes)
}

/// The objects, and the warnings.
pub(crate) fn objects(bytes: &[u8]) -> Result<(Vec<Node>, Vec<Error>), Error> {
    let mut warnings = Vec::new();
    let (text, encoding, is_malformed) = encoding_rs::UTF_8.decode(bytes);
    if is_malformed {
        let line = text.find(char::REPLACEMENT_CHARACTER).map(|at| 1 + newlines(&text[..at]));
        warnings.push(Error::new(line, format!("this is not valid {}; save it as UTF-8", encoding.name())));
    }

    json::refuse_comment(text.as_bytes())?;
    // One JSON object is also YAML, and that parser knows each field's line.
    let documents = match json::after_first_object(text.as_bytes()) {
        Some([b'{', ..]) => json_stream(&text)?,
        _ => yaml::documents(&text, Budget::OF_FILE)?,
    };
    // An allocation with a repeated key could take the wrong server, and a warning would come too late.
    let mut allocations = documents.iter().filter(|document| document.value["kind"] == "GameServerAllocation");
    allocations.try_for_each(Node::check_unique_keys)?;
    warnings.extend(documents.iter().try_for_each(Node::check_unique_keys).err());

    let mut objects = Vec::new();
    documents.into_iter().try_for_each(|document| unpack(document, &mut objects))?;
    Ok((objects, warnings))
}

/// Several objects in a row, as `jq` prints them.
fn json_stream(text: &str) -> Result<Vec<Node>, Error> {
    json::check_nodes(text.as_bytes())?;
    let mut values = Deserializer::from_str(text).into_iter();
    let mut documents = Vec::new();
    let mut line = 1;
    let mut previous_end = 0;
    while let Some(value) = values.next() {
        let Unambiguous(value) =
            value.map_err(|error| Error::new(error.line() as u64, without_value(&error.to_string())))?;
        let written = &text[previous_end..values.byte_offset()];
        line += newlines(written);
        documents.push(Node::new(value, Lines::at(line - newlines(written.trim_ascii_start()))));
        previous_end = values.byte_offset();
    }
    Ok(documents)
}

fn newlines(text: &str) -> u64 {
    text.matches('\n').count() as u64
}

fn unpack(Node { mut value, mut lines, .. }: Node, objects: &mut Vec<Node>) -> Result<(), Error> {
    if !value.is_object() {
        return Err(Error::new(lines.first, "expected an object, with fields such as `kind`"));
    }
    let Some((item_kind, items)) = take_items(&mut value) else {
        objects.push(Node::new(value, lines));
        return Ok(());
    };
    let mut lines = lines.take("items");
    for (index, mut item) in items.into_iter().enumerate() {
        // The API leaves these out of the items of a `PodList`.
        if let Some(fields) = item.as_object_mut().filter(|_| !item_kind.is_empty()) {
            fields.entry("kind").or_insert_with(|| item_kind.as_str().into());
            fields.entry("apiVersion").or_insert_with(|| value["apiVersion"].clone());
        }
        unpack(Node::new(item, lines.take(&index.to_string())), objects)?;
    }
    Ok(())
}

/// The kind of a list's items, which is empty if they may differ, and the items.
fn take_items(object: &mut Value) -> Option<(String, Vec<Value>)> {
    let kind = object["kind"].as_str()?.strip_suffix("List")?.to_owned();
    match object.get_mut("items")? {
        Value::Array(items) => Some((kind, std::mem::take(items))),
        Value::Null => Some((kind, Vec::new())),
        _ => None,
    }
}
