//! Admission: the defaults and checks that an object passes before it is stored.
//!
//! These are plain functions on JSON, so that webhooks and in-process hooks share them.

mod pod_options;
mod seat_options;
mod server_update;

use kube::{ResourceExt, core::Status};
use regatta_api::{
    FieldError, Fleet, FleetAutoscaler, GameServer, GameServerSet, GameServerState, GameServerTemplate, keys,
    server::PortPolicy,
};
use regatta_runtime::Object;
use serde_json::{Value, json};

use crate::{
    decode::{decode, invalid},
    options::{self, AutoscalerOptions, FleetOptions, SEAT_KEYS},
    ownership::is_of_set,
    server::size::{DataSize, check_template},
};

/// The warnings for an accepted object, or the refusal.
pub type AdmissionResult = Result<Vec<String>, Box<Status>>;

/// The admission of one kind. `stored` is `None` when the object is being created.
pub struct Rules {
    pub group: String,
    pub plural: String,
    /// Gives the object with its defaults, unless it needs none.
    pub mutate: fn(object: &Value, stored: Option<&Value>) -> Option<Value>,
    pub validate: fn(object: &Value, stored: Option<&Value>) -> AdmissionResult,
}

/// The rules of each kind that has any beyond its schema.
pub fn rules() -> [Rules; 4] {
    [rules_of::<GameServer>(), rules_of::<GameServerSet>(), rules_of::<Fleet>(), rules_of::<FleetAutoscaler>()]
}

fn rules_of<K: Admitted>() -> Rules {
    Rules { group: K::group(&()).into(), plural: K::plural(&()).into(), mutate: mutate::<K>, validate: validate::<K> }
}

trait Admitted: Object {
    /// The `regatta.dev` annotations that mean something on this kind.
    const ANNOTATIONS: &[&str];
    /// Otherwise an update needs no decoding unless its spec changes, and most writes are such updates.
    const HAS_OPTIONS: bool = false;
    /// Otherwise only an update that changes the spec is filled in.
    const FILLS_IN_UPDATES: bool = false;
    /// Where the template of its Pods is, if it has one.
    const POD_TEMPLATE: Option<&str> = None;

    fn fill_in(&mut self, stored: Option<&Self>);
    fn check(&self, stored: Option<&Self>) -> Vec<FieldError>;
    fn check_options(&self) -> Vec<FieldError> {
        Vec::new()
    }

    /// For a change of the spec that is accepted, but may not do what was meant.
    fn warn_of_change(&self, _stored: &Self) -> Option<String> {
        None
    }

    /// Whether servers keep room for Regatta's writes. `stored` is null for a new object. It sees every write.
    fn check_size(object: &Value, stored: &Value, is_spec_new: bool) -> Option<FieldError> {
        if !is_spec_new || is_made_from_template(object) {
            return None;
        }
        let [template, before] = [object, stored].map(|owner| &owner["spec"]["template"]);
        let field = "spec.template";
        let check_data = || DataSize::of_json(template).check(DataSize::of_json(before), field);
        check_template(template, before, field).or_else(check_data)
    }
}

/// What a controller makes was checked as its owner's template, or was stored when that had no limit.
fn is_made_from_template(object: &Value) -> bool {
    let mut owners = object["metadata"]["ownerReferences"].as_array().into_iter().flatten();
    owners.any(|owner| owner["kind"] == "Fleet" || owner["kind"] == "GameServerSet")
}

impl Admitted for GameServer {
    const ANNOTATIONS: &[&str] = &[
        keys::CAUSE,
        keys::END_REASON,
        keys::ENDED_FROM,
        keys::READY_AT,
        keys::NODE_LEAVING,
        keys::LAST_SDK_WRITE,
        keys::SDK_TURN,
        keys::SELF_ALLOCATED,
        keys::LAST_ALLOCATOR_WRITES,
        keys::RECEIPTS,
        keys::RECORDED,
        keys::REQUEST_ID,
        keys::WAIT,
        keys::READY_WHEN_BOUND,
        keys::SEATS,
        keys::SEAT_HOLD_SECONDS,
        keys::SEAT_GRACE_SECONDS,
        keys::SEAT_HOLDERS,
        keys::EXPIRED_SEATS,
        keys::RESTARTED_AT,
        keys::DELETE_WHEN_DRAINED,
    ];
    const POD_TEMPLATE: Option<&str> = Some("spec.template");

    fn fill_in(&mut self, stored: Option<&Self>) {
        match stored {
            None => self.apply_defaults(),
            Some(stored) => server_update::restore(&mut self.spec, &stored.spec),
        }
    }

    fn warn_of_change(&self, stored: &Self) -> Option<String> {
        server_update::warning(&self.spec, stored)
    }

    fn check(&self, stored: Option<&Self>) -> Vec<FieldError> {
        // Later, the spec holds assigned ports, which a manifest may not.
        match stored {
            Some(_) => Vec::new(),
            None if is_of_set(self) && self.state() == GameServerState::Creating => {
                without_assigned_ports(self).validate()
            }
            None => self.validate(),
        }
    }

    fn check_options(&self) -> Vec<FieldError> {
        seat_options::check(self.annotations(), &self.spec, "metadata")
    }

    fn check_size(object: &Value, stored: &Value, is_spec_new: bool) -> Option<FieldError> {
        if stored.is_null() && is_made_from_template(object) {
            return None;
        }
        let of_spec = || is_spec_new.then(|| check_template(&object["spec"], &stored["spec"], "spec")).flatten();
        let data = DataSize::of_json_if_too_large(object);
        data.and_then(|size| size.check(DataSize::of_json(stored), "metadata")).or_else(of_spec)
    }
}

/// Why admission would refuse a new server that has its defaults.
pub(crate) fn refusal_of(server: &GameServer) -> Option<String> {
    let of_pod = server.spec.template.as_json().get("metadata").and_then(|it| pod_options::check(it, "spec.template"));
    let errors = Vec::from_iter(server.check(None).into_iter().chain(server.check_options()).chain(of_pod));
    (!errors.is_empty()).then(|| invalid::<GameServer>(&server.name_any(), errors).message)
}

/// A set makes its servers with their ports, which saves each a write.
fn without_assigned_ports(server: &GameServer) -> GameServer {
    let mut server = server.clone();
    for port in server.spec.ports.iter_mut().filter(|port| port.is_assigned()) {
        let number = port.host_port.take();
        if port.policy() == PortPolicy::Passthrough && port.container_port == number {
            port.container_port = None;
        }
    }
    server
}

impl Admitted for GameServerSet {
    const ANNOTATIONS: &[&str] = &[keys::REVISION, keys::PAUSED, keys::DELETE_WHEN_DRAINED];
    const POD_TEMPLATE: Option<&str> = Some("spec.template.spec.template");

    fn fill_in(&mut self, _: Option<&Self>) {}

    fn check(&self, stored: Option<&Self>) -> Vec<FieldError> {
        stored.map_or_else(|| self.validate(), |stored| self.validate_update(stored))
    }

    fn check_options(&self) -> Vec<FieldError> {
        check_template_options(&self.spec.template)
    }
}

impl Admitted for Fleet {
    const ANNOTATIONS: &[&str] = FleetOptions::KEYS;
    const POD_TEMPLATE: Option<&str> = Some("spec.template.spec.template");
    const HAS_OPTIONS: bool = true;
    const FILLS_IN_UPDATES: bool = true;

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

    fn check_options(&self) -> Vec<FieldError> {
        [FleetOptions::read(self).1, check_template_options(&self.spec.template)].concat()
    }
}

fn check_template_options(template: &GameServerTemplate) -> Vec<FieldError> {
    let annotations = template.metadata.as_ref().and_then(|metadata| metadata.annotations.as_ref());
    annotations.map_or_else(Vec::new, |it| seat_options::check(it, &template.spec, "spec.template.metadata"))
}

impl Admitted for FleetAutoscaler {
    const ANNOTATIONS: &[&str] = AutoscalerOptions::KEYS;
    const HAS_OPTIONS: bool = true;
    const FILLS_IN_UPDATES: bool = true;

    fn fill_in(&mut self, _: Option<&Self>) {
        self.apply_defaults();
    }

    fn check(&self, _: Option<&Self>) -> Vec<FieldError> {
        self.validate(regatta_determinism::now())
    }

    fn check_options(&self) -> Vec<FieldError> {
        AutoscalerOptions::read(self).1
    }
}

/// An object that cannot be read is left as it is, for validation to name its faults.
fn mutate<K: Admitted>(object: &Value, stored: Option<&Value>) -> Option<Value> {
    if !K::FILLS_IN_UPDATES && stored.is_some_and(|stored| stored["spec"] == object["spec"]) {
        return None;
    }
    let mut typed = decode::<K>(object).validated(|_| Vec::new()).ok()?;
    let before = stored.map(|_| json!(typed));
    typed.fill_in(stored.and_then(|stored| decode(stored).object).as_ref());
    let after = json!(typed);
    // A new object is compared as it was sent, which drops the empty strings that Go clients send for unset enums.
    (after != *before.as_ref().unwrap_or(object)).then_some(after)
}

fn validate<K: Admitted>(object: &Value, stored: Option<&Value>) -> AdmissionResult {
    let name = object["metadata"]["name"].as_str().unwrap_or_default();
    // Labels and finalizers must stay editable, even once a spec has gone out of date.
    let is_spec_new = stored.is_none_or(|stored| stored["spec"] != object["spec"]);
    if let Some(error) = K::check_size(object, stored.unwrap_or(&Value::Null), is_spec_new) {
        return Err(invalid::<K>(name, vec![error]));
    }
    if !is_spec_new && stored.is_some_and(|stored| own_annotations(stored).eq(own_annotations(object))) {
        return Ok(Vec::new());
    }
    if !is_spec_new && !K::HAS_OPTIONS {
        return Ok(ineffective_annotations::<K>(object));
    }
    let stored = stored.and_then(|stored| decode::<K>(stored).object);
    let checked = decode::<K>(object).validated(|typed| {
        typed.fill_in(stored.as_ref());
        let of_spec = if is_spec_new { typed.check(stored.as_ref()) } else { Vec::new() };
        let of_pod = K::POD_TEMPLATE.and_then(|path| pod_options::check(&at(object, path)["metadata"], path));
        of_spec.into_iter().chain(typed.check_options()).chain(of_pod).collect()
    });
    let typed = checked.map_err(|errors| invalid::<K>(name, errors))?;
    let of_change = stored.and_then(|stored| typed.warn_of_change(&stored));
    Ok(of_change.into_iter().chain(ineffective_annotations::<K>(object)).collect())
}

fn own_annotations(object: &Value) -> impl Iterator<Item = (&String, &Value)> {
    let all = object["metadata"]["annotations"].as_object().into_iter().flatten();
    all.filter(|(key, _)| key.starts_with(options::PREFIX))
}

fn at<'a>(object: &'a Value, path: &str) -> &'a Value {
    path.split('.').fold(object, |parent, field| &parent[field])
}

/// A warning for each `regatta.dev` annotation that does nothing where it stands.
fn ineffective_annotations<K: Admitted>(object: &Value) -> Vec<String> {
    // The template that a key belongs in. A Fleet's template is that of its servers, while a server's is that of its Pod.
    let is_for_server =
        |key: &str| [keys::READY_WHEN_BOUND, keys::RESTARTED_AT].contains(&key) || SEAT_KEYS.contains(&key);
    let home_of = |key: &str| match is_for_server(key) && !K::ANNOTATIONS.contains(&key) {
        true => K::POD_TEMPLATE.and(Some("spec.template")),
        false => K::POD_TEMPLATE.filter(|_| pod_options::KEYS.contains(&key)),
    };
    let misplaced = |key: &String| match home_of(key) {
        Some(path) => format!("{key:?} does nothing where it is; it goes in {path}.metadata.annotations"),
        None => format!("{key:?} does nothing where it is; options go in the top metadata.annotations"),
    };
    let mut warnings = Vec::new();
    for (key, _) in own_annotations(object).filter(|(key, _)| !K::ANNOTATIONS.contains(&key.as_str())) {
        warnings.push(match home_of(key) {
            Some(_) => misplaced(key),
            None => format!("unknown annotation {key:?}; a {} can have {}", K::kind(&()), K::ANNOTATIONS.join(", ")),
        });
    }
    for path in ["spec.template", "spec.template.spec.template"] {
        let keys = own_annotations(at(object, path)).map(|(key, _)| key);
        warnings.extend(keys.filter(|key| home_of(key) != Some(path)).map(misplaced));
    }
    let labels = object["metadata"]["labels"].as_object().into_iter().flat_map(|labels| labels.keys());
    warnings
        .extend(labels.filter(|key| K::ANNOTATIONS.contains(&key.as_str()) || home_of(key).is_some()).map(misplaced));
    warnings.extend(K::POD_TEMPLATE.into_iter().flat_map(|path| pod_options::unmatched(at(object, path))));
    // No error, since an undo may go back to a build that had no seats.
    let has = |path, key| at(object, path)[key].is_string();
    if has("metadata.annotations", keys::CLOSE_EMPTY_AFTER) && !has("spec.template.metadata.annotations", keys::SEATS) {
        warnings.push(format!("{:?} does nothing until the template has {:?}", keys::CLOSE_EMPTY_AFTER, keys::SEATS));
    }
    warnings
}

#[cfg(test)]
mod properties;
#[cfg(test)]
mod tests;
