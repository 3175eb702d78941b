//! How many requests wait for each Fleet. They are sampled, so that a surge costs a Fleet one write a second.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use futures::{Stream, StreamExt, stream};
use parking_lot::Mutex;
use regatta_runtime::Key;
use tokio::time::sleep;

use crate::Allocator;

const SAMPLE_INTERVAL: Duration = Duration::from_secs(1);

type Counts = BTreeMap<Key, i64>;

/// Clones share the latest sample.
#[derive(Clone, Default)]
pub(super) struct WaitingRequests(Arc<Mutex<Counts>>);

impl WaitingRequests {
    pub(super) fn of(&self, fleet: &Key) -> i32 {
        self.0.lock().get(fleet).map_or(0, |count| i32::try_from(*count).unwrap_or(i32::MAX))
    }

    /// Takes samples for as long as it is polled, and names each Fleet whose count has changed.
    pub(super) fn sample(self, allocator: Allocator) -> impl Stream<Item = Key> + Send {
        stream::repeat(SAMPLE_INTERVAL).then(sleep).flat_map(move |()| {
            let counts = Counts::from_iter(allocator.waiting_by_fleet());
            let before = std::mem::replace(&mut *self.0.lock(), counts.clone());
            stream::iter(changed(&before, &counts))
        })
    }
}

fn changed(before: &Counts, after: &Counts) -> Vec<Key> {
    let emptied = before.keys().filter(|fleet| !after.contains_key(fleet));
    after.keys().filter(|fleet| before.get(fleet) != after.get(fleet)).chain(emptied).cloned().collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_fleet_is_named_when_its_queue_begins_changes_or_ends() {
        let counts =
            |pairs: [(&str, i64); 3]| Counts::from_iter(pairs.map(|(name, count)| (Key::new("ns", name), count)));
        let before = counts([("ends", 1), ("grows", 1), ("stays", 2)]);
        let after = counts([("begins", 1), ("grows", 5), ("stays", 2)]);
        assert_eq!(changed(&before, &after), ["begins", "grows", "ends"].map(|name| Key::new("ns", name)));
    }
}
