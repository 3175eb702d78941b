//! An apply that changes nothing. The API works out the result, with its defaults, its rules and others' fields.

use std::collections::BTreeSet;

use regatta_api::keys;
use serde_json::Value;

use super::{
    rolling, unified,
    write::{self, Mode, UNCHANGED, Write},
};
use crate::{
    files::Place,
    kinds::{FLEET, NAMESPACE},
    output::{emit, say},
    session::{Session, name_of},
};

pub(super) const SUFFIX: &str = " (dry run)";
/// An autoscaler may change a Fleet between the read and the dry run, and that is no difference of the manifest's.
const MAX_TRIES: usize = 3;

#[derive(Default)]
pub(super) struct Preview {
    /// Those that the real apply would have made by now.
    new_namespaces: BTreeSet<String>,
}

impl Preview {
    pub(super) fn lacks_namespace_of(&self, place: &Place) -> bool {
        place.namespace.as_ref().is_some_and(|namespace| self.new_namespaces.contains(namespace))
    }

    pub(super) async fn apply(&mut self, session: &Session, path: &str, object: &Value) -> anyhow::Result<Write> {
        let mut tries = 1;
        let (before, reply) = loop {
            let before = session.find(path).await?;
            let reply = write::patch(session, path, object, true).await?;
            let version = |object: &Value| object["metadata"]["resourceVersion"].clone();
            if tries == MAX_TRIES || before.as_ref().is_none_or(|before| version(before) == version(&reply.body)) {
                break (before, reply);
            }
            tries += 1;
        };
        let mut after = reply.print_warnings();
        if write::cancels_deletion(before.as_ref(), object)
            && let Some(annotations) = after.pointer_mut("/metadata/annotations").and_then(Value::as_object_mut)
        {
            annotations.remove(keys::DELETE_WHEN_DRAINED);
        }
        if before.is_none() && object["kind"] == *NAMESPACE.name {
            self.new_namespaces.insert(name_of(object).into());
        }
        Ok(Write::between(before, after))
    }
}

pub(super) async fn print(session: &Session, place: &Place, write: &Write, mode: Mode) -> anyhow::Result<()> {
    let name = name_of(&write.after);
    let tag = place.kind.tag(name) + &session.namespace_suffix(place.namespace.as_deref());
    match mode {
        Mode::Diff if write.word == UNCHANGED => {}
        Mode::Diff => emit(unified::diff(&tag, write.before.as_ref(), &write.after)?),
        _ => place.say(session, name, &format!("{}{SUFFIX}", write.word)),
    }
    if let Some(before) = write.before.as_ref().filter(|_| place.kind == FLEET && write.word != UNCHANGED) {
        let session = session.within(place.namespace.as_deref().unwrap_or_default());
        // To a program that reads a diff, a line that begins so is a comment.
        let margin = if mode == Mode::Diff { "#" } else { " " };
        for sentence in rolling::forecast(&session, before, &write.after).await? {
            say(format_args!("{margin} {sentence}"));
        }
    }
    Ok(())
}
