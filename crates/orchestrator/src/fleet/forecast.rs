//! What the controller would make of a change to a Fleet.

use std::{ptr, sync::Arc};

use regatta_api::{Fleet, GameServerSet};

use super::{
    history::revision_of,
    sets::{new_set, split_sets},
};
use crate::{options::FleetOptions, recreate};

/// Whether a change gives a Fleet's unused servers to another build.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Forecast {
    Stays,
    /// The template is another, but a pause keeps it waiting.
    Held,
    Rolls {
        /// The old servers go before the new ones start.
        is_recreate: bool,
        /// The share of new matches at which it holds, in percent.
        canary: Option<u8>,
    },
}

impl Forecast {
    /// `sets` are those that the Fleet owns.
    pub fn of(before: &Fleet, after: &Fleet, mut sets: Vec<Arc<GameServerSet>>) -> Self {
        let was_paused = FleetOptions::of(before).is_paused;
        // The controller may have yet to make the set of the stored template.
        if split_sets(before, &sets, was_paused).0.is_none() {
            let revision = sets.iter().map(|set| revision_of(set)).max().unwrap_or(0) + 1;
            sets.push(new_set(before, &before.spec.template, revision, 0).into());
        }
        let FleetOptions { is_paused, canary, .. } = FleetOptions::of(after);
        let active = |fleet, is_paused| split_sets(fleet, &sets, is_paused).0.map(ptr::from_ref);
        let is_same_build = after.spec.template.is_equivalent(&before.spec.template);
        // Agones may have left several sets of one build, and a change between those starts no server of another.
        let stays = active(after, is_paused) == active(before, was_paused) || (is_same_build && !was_paused);
        match stays {
            false => Self::Rolls { is_recreate: recreate::applies_to(after), canary },
            true if is_same_build || active(after, false) == active(after, is_paused) => Self::Stays,
            true => Self::Held,
        }
    }
}

#[cfg(test)]
mod tests {
    use regatta_api::keys;
    use serde_json::{Value, json};

    use super::*;
    use crate::fixtures::{merged, metadata, server_spec};

    fn fleet(image: &str, changes: &Value) -> Fleet {
        let spec = json!({"replicas": 3, "template": {"spec": server_spec(image)}});
        merged(json!({"metadata": metadata("arena"), "spec": spec}), changes.clone())
    }

    #[test]
    fn a_fleet_rolls_when_another_set_turns_active() {
        let annotated = |key: &str, value| json!({"metadata": {"annotations": {key: value}}});
        let (plain, paused) = (json!({}), annotated(keys::PAUSED, "true"));
        let respelt = json!({"spec": {"replicas": 9, "template": {"spec": {"health": {"disabled": false}}}}});
        let recreate = json!({"spec": {"strategy": {"type": "Recreate"}}});
        let rolls = |is_recreate, canary| Forecast::Rolls { is_recreate, canary };
        for (case, before, after, expected) in [
            ("another size and spelling", ("v1", &plain), ("v1", &respelt), Forecast::Stays),
            ("another image", ("v1", &plain), ("v2", &plain), rolls(false, None)),
            ("Recreate", ("v1", &plain), ("v2", &recreate), rolls(true, None)),
            ("a canary", ("v1", &plain), ("v2", &annotated(keys::CANARY, "10")), rolls(false, Some(10))),
            ("a pause that comes with it", ("v1", &plain), ("v2", &paused), Forecast::Held),
            ("the end of a pause that held a template", ("v2", &paused), ("v2", &plain), rolls(false, None)),
            ("the end of a pause that held none", ("v1", &paused), ("v1", &plain), Forecast::Stays),
            ("a held template is taken back", ("v2", &paused), ("v1", &paused), Forecast::Stays),
            ("a template with no set yet is kept", ("v2", &plain), ("v2", &plain), Forecast::Stays),
            ("a template with no set yet is taken back", ("v2", &plain), ("v1", &plain), rolls(false, None)),
        ] {
            let first = fleet("v1", &plain);
            let sets = vec![new_set(&first, &first.spec.template, 1, 3).into()];
            assert_eq!(Forecast::of(&fleet(before.0, before.1), &fleet(after.0, after.1), sets), expected, "{case}");
        }
    }
}
