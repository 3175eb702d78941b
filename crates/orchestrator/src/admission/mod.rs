//! Admission: the defaults and checks that an object passes before it is stored.
//!
//! These are plain functions on JSON, so that webhooks and in-process hooks share them.

mod decode;

use jiff::Timestamp;
use kube::core::{Status, response::StatusDetails};
use regatta_api::{FieldError, Fleet, FleetAutoscaler, GameServer, GameServerSet, Metadata, Priority};
use regatta_runtime::Object;
use serde_json::{Value, json};

pub(crate) use self::decode::decode;

/// The warnings for an accepted object, or the refusal.
pub type Verdict = Result<Vec<String>, Box<Status>>;

/// The admission of one kind. `stored` is `None` when the object is being created.
pub struct Rules {
    pub group: String,
    pub plural: String,
    pub mutate: fn(object: &mut Value, stored: Option<&Value>),
    pub validate: fn(object: &Value, stored: Option<&Value>) -> Verdict,
}

/// The rules of each kind that has any beyond its schema.
pub fn rules() -> [Rules; 4] {
    [rules_of::<GameServer>(), rules_of::<GameServerSet>(), rules_of::<Fleet>(), rules_of::<FleetAutoscaler>()]
}

fn rules_of<K: Admitted>() -> Rules {
    Rules { group: K::group(&()).into(), plural: K::plural(&()).into(), mutate: mutate::<K>, validate: validate::<K> }
}

trait Admitted: Object {
    fn fill_in(&mut self, stored: Option<&Self>);
    fn check(&self, stored: Option<&Self>) -> Vec<FieldError>;
    fn warnings(&self) -> Vec<String> {
        Vec::new()
    }
}

impl Admitted for GameServer {
    fn fill_in(&mut self, stored: Option<&Self>) {
        if stored.is_none() {
            self.apply_defaults();
        }
    }

    fn check(&self, stored: Option<&Self>) -> Vec<FieldError> {
        // Later, the spec holds assigned ports, which a manifest may not.
        if stored.is_none() { self.validate() } else { Vec::new() }
    }
}

impl Admitted for GameServerSet {
    fn fill_in(&mut self, _: Option<&Self>) {}

    fn check(&self, stored: Option<&Self>) -> Vec<FieldError> {
        stored.map_or_else(|| self.validate(), |stored| self.validate_update(stored))
    }
}

impl Admitted for Fleet {
    fn fill_in(&mut self, stored: Option<&Self>) {
        match stored {
            None => self.apply_defaults(),
            // A manifest leaves `replicas` out so that an autoscaler can own it.
            Some(stored) => self.spec.replicas = self.spec.replicas.or(stored.spec.replicas),
        }
    }

    fn check(&self, _: Option<&Self>) -> Vec<FieldError> {
        self.validate()
    }

    fn warnings(&self) -> Vec<String> {
        idle_fields(self.spec.allocation_overflow.as_ref(), &self.spec.priorities)
    }
}

impl Admitted for FleetAutoscaler {
    fn fill_in(&mut self, _: Option<&Self>) {
        self.apply_defaults();
    }

    fn check(&self, _: Option<&Self>) -> Vec<FieldError> {
        self.validate(Timestamp::now())
    }

    fn warnings(&self) -> Vec<String> {
        vec![not_acted_on("a FleetAutoscaler")]
    }
}

fn idle_fields(overflow: Option<&Metadata>, priorities: &[Priority]) -> Vec<String> {
    let fields = [("spec.allocationOverflow", overflow.is_some()), ("spec.priorities", !priorities.is_empty())];
    fields.into_iter().filter(|(_, is_set)| *is_set).map(|(field, _)| not_acted_on(field)).collect()
}

fn not_acted_on(what: &str) -> String {
    format!("this version of Regatta stores {what}, but does not act on it")
}

/// An object that cannot be read is left as it is, for validation to name its faults.
fn mutate<K: Admitted>(object: &mut Value, stored: Option<&Value>) {
    let Ok(mut typed) = decode::<K>(object).validated(|_| Vec::new()) else { return };
    let before = json!(typed);
    typed.fill_in(stored.and_then(|stored| decode(stored).object).as_ref());
    let after = json!(typed);
    // A new object is always rewritten, which drops the empty strings that Go clients send for unset enums.
    if stored.is_none() || after != before {
        *object = after;
    }
}

fn validate<K: Admitted>(object: &Value, stored: Option<&Value>) -> Verdict {
    // Labels and finalizers must stay editable, even once a spec has gone out of date.
    if stored.is_some_and(|stored| stored["spec"] == object["spec"]) {
        return Ok(Vec::new());
    }
    let stored = stored.and_then(|stored| decode::<K>(stored).object);
    let checked = decode::<K>(object).validated(|typed| {
        typed.fill_in(stored.as_ref());
        typed.check(stored.as_ref())
    });
    let typed = checked.map_err(|errors| refusal::<K>(object, errors))?;
    Ok(if stored.is_none() { typed.warnings() } else { Vec::new() })
}

/// The 422 that Kubernetes gives for an invalid object.
pub(crate) fn refusal<K: Object>(object: &Value, errors: Vec<FieldError>) -> Box<Status> {
    let (group, kind) = (K::group(&()).into_owned(), K::kind(&()).into_owned());
    let name = object["metadata"]["name"].as_str().unwrap_or_default().to_owned();
    let summary = match errors.as_slice() {
        [only] => only.to_string(),
        all => format!("[{}]", all.iter().map(FieldError::to_string).collect::<Vec<_>>().join(", ")),
    };
    let status = Status::failure(&format!("{kind}.{group} {name:?} is invalid: {summary}"), "Invalid").with_code(422);
    let causes = errors.into_iter().map(Into::into).collect();
    status.with_details(StatusDetails { name, group, kind, causes, uid: String::new(), retry_after_seconds: 0 }).boxed()
}

#[cfg(test)]
mod tests;
