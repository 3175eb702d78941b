//! Which events are about a Fleet, a server or an autoscaler.

use k8s_openapi::api::core::v1::Event;

/// A generated name is at most so much of its prefix, and then a random suffix.
const MAX_PREFIX: usize = 58;
const SUFFIX: usize = 5;

pub(crate) enum Scope {
    All,
    /// With its sets, its servers and their Pods, and these autoscalers.
    Fleet {
        name: String,
        autoscalers: Vec<String>,
    },
    /// With its Pod.
    Server(String),
    Autoscaler(String),
    /// Whatever had this name.
    Name(String),
}

impl Scope {
    /// What the API can select by itself.
    pub(super) fn field_selector(&self) -> Option<String> {
        let (Self::Server(name) | Self::Autoscaler(name) | Self::Name(name)) = self else { return None };
        Some(format!("involvedObject.name={name}"))
    }

    pub(super) fn includes(&self, event: &Event) -> bool {
        let [kind, object] = subject_of(event);
        match (self, kind) {
            (Self::All, _) => true,
            (Self::Fleet { name, .. }, "Fleet")
            | (Self::Server(name), "GameServer" | "Pod")
            | (Self::Autoscaler(name), "FleetAutoscaler")
            | (Self::Name(name), _) => name == object,
            (Self::Fleet { name, .. }, "GameServerSet") => descends_from(name, object, 1),
            (Self::Fleet { name, .. }, "GameServer" | "Pod") => descends_from(name, object, 2),
            (Self::Fleet { autoscalers, .. }, "FleetAutoscaler") => autoscalers.iter().any(|name| name == object),
            _ => false,
        }
    }
}

/// Its kind and its name.
pub(crate) fn subject_of(event: &Event) -> [&str; 2] {
    [&event.involved_object.kind, &event.involved_object.name].map(|text| text.as_deref().unwrap_or_default())
}

/// An event has no labels, and outlives its object. So only the name tells whose that was.
fn descends_from(fleet: &str, name: &str, generations: usize) -> bool {
    let mut pattern = Vec::from_iter(fleet.bytes().map(Some));
    for _ in 0..generations {
        pattern.push(Some(b'-'));
        pattern.truncate(MAX_PREFIX);
        pattern.extend([None; SUFFIX]);
    }
    let fits = |(wanted, byte): (&Option<u8>, u8)| wanted.map_or(byte.is_ascii_alphanumeric(), |wanted| wanted == byte);
    pattern.len() == name.len() && pattern.iter().zip(name.bytes()).all(fits)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::fixtures::merged;

    #[test]
    fn a_fleet_has_the_events_of_all_that_it_makes_and_none_of_a_fleet_with_a_longer_name() {
        let long = "a".repeat(55);
        for (fleet, kind, name, expected) in [
            ("arena", "Fleet", "arena", true),
            ("arena", "GameServerSet", "arena-b2c4d", true),
            ("arena", "Pod", "arena-b2c4d-x7z9k", true),
            ("arena", "FleetAutoscaler", "buffer", true),
            (&long, "GameServer", &format!("{long}-b2x7z9k"), true),
            ("arena", "GameServer", "arena", false),
            ("arena", "FleetAutoscaler", "arena", false),
            ("arena", "Fleet", "arena-duels", false),
            ("arena", "GameServerSet", "arena-duels-b2c4d", false),
            ("arena", "GameServer", "arena-duels-b2c4d-x7z9k", false),
        ] {
            let event = merged(json!({"metadata": {}, "involvedObject": {"kind": kind, "name": name}}), json!({}));
            let scope = Scope::Fleet { name: fleet.into(), autoscalers: vec!["buffer".into()] };
            assert_eq!(scope.includes(&event), expected, "{kind} {name}");
        }
    }
}
