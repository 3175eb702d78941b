//! Collects the fields that a type has no place for.

use serde::de::DeserializeOwned;
use serde_ignored::Path;
use serde_json::Value;
use serde_path_to_error::Error;

/// Each repeats the keys above it, which may be long.
pub(crate) const MAX_UNKNOWN_FIELDS: usize = 32;

/// The fields that were dropped while a body was decoded.
#[derive(Default)]
pub struct UnknownFields {
    pub(crate) paths: Vec<Vec<PathSegment>>,
    pub(crate) has_more: bool,
}

pub(crate) enum PathSegment {
    Key(String),
    Index(usize),
}

impl UnknownFields {
    /// The value, and the fields that it has no place for.
    pub fn deserialize<T: DeserializeOwned>(json: &Value) -> Result<(T, Self), Error<serde_json::Error>> {
        let mut unknown = Self::default();
        let mut note = |path: Path| unknown.note(&path);
        let value = serde_path_to_error::deserialize(serde_ignored::Deserializer::new(json, &mut note))?;
        Ok((value, unknown))
    }

    fn note(&mut self, path: &Path) {
        if matches!(path, Path::Map { parent: Path::Root, key } if key == "apiVersion" || key == "kind") {
            return;
        }
        if self.paths.len() < MAX_UNKNOWN_FIELDS {
            self.paths.push(segments(path));
        } else {
            self.has_more = true;
        }
    }

    pub(crate) fn names(&self) -> Vec<String> {
        self.paths.iter().map(|path| format_path(path)).collect()
    }
}

fn segments(path: &Path) -> Vec<PathSegment> {
    let (parent, segment) = match path {
        Path::Root => return Vec::new(),
        Path::Map { parent, key } => (parent, Some(PathSegment::Key(key.clone()))),
        Path::Seq { parent, index } => (parent, Some(PathSegment::Index(*index))),
        Path::Some { parent } | Path::NewtypeStruct { parent } | Path::NewtypeVariant { parent } => (parent, None),
    };
    segments(parent).into_iter().chain(segment).collect()
}

pub(crate) fn format_path(path: &[PathSegment]) -> String {
    let format_segment = |(depth, segment): (usize, &PathSegment)| match segment {
        PathSegment::Key(name) if depth == 0 => name.clone(),
        PathSegment::Key(name) => format!(".{name}"),
        PathSegment::Index(index) => format!("[{index}]"),
    };
    path.iter().enumerate().map(format_segment).collect()
}
