//! What the size that a Fleet is about to get means for one of its sets.

use std::ops::RangeInclusive;

use regatta_api::{Fleet, GameServer, GameServerSet};

use crate::{fleet::status::is_promoted, options::is_draining};

/// The sizes that the Fleet may then give the set. `elsewhere` are the servers of its other sets.
pub(crate) fn range<'a>(
    set: &GameServerSet,
    fleet: &Fleet,
    fleet_size: i32,
    elsewhere: impl Iterator<Item = &'a GameServer>,
) -> RangeInclusive<usize> {
    let in_use = elsewhere.filter(|server| server.state().is_in_use() && !server.is_leaving()).count();
    let left = usize::try_from(fleet_size).unwrap_or(0).saturating_sub(in_use);
    if !is_promoted(fleet) {
        // Even a Fleet that is all in use gets one server to try a build on.
        0..=left.max(usize::from(fleet_size > 0))
    } else if set.spec.template.is_equivalent(&fleet.spec.template) && !is_draining(set) && !is_draining(fleet) {
        left..=left
    } else {
        0..=left
    }
}

#[cfg(test)]
mod tests {
    use regatta_api::GameServerState::{Allocated, Ready, Reserved, Shutdown};
    use serde_json::json;

    use super::*;
    use crate::{
        fixtures::{CREATED, fleet, merged, server_on},
        fleet::sets::new_set,
    };

    #[test]
    fn the_current_build_gets_what_matches_on_others_leave_and_until_it_is_promoted_at_most_that_or_a_trial() {
        let elsewhere = [Allocated, Reserved, Ready, Shutdown].map(|state| server_on("n", "a", state));
        let of = |image, stage, size| {
            let progressing = json!({"type": "Progressing", "status": "True", "reason": stage, "message": "", "lastTransitionTime": CREATED});
            let current = merged(json!(fleet("game:2", 9)), json!({"status": {"conditions": [progressing]}}));
            let set = new_set(&current, &fleet(image, 9).spec.template, 1, 9);
            range(&set, &current, size, elsewhere.iter().map(AsRef::as_ref))
        };
        assert_eq!([5, 2].map(|size| of("game:2", "Complete", size)), [3..=3, 0..=0]);
        assert_eq!(of("game:1", "Complete", 5), 0..=3);
        assert_eq!([5, 2].map(|size| of("game:2", "AwaitingFirstReady", size)), [0..=3, 0..=1]);
    }
}
