//! Counts a request that finds no server as demand, once, whether it then waits, fails or is sent again.

use std::{mem, sync::Arc};

use kube::ResourceExt;
use regatta_api::{Fleet, PriorityType, allocation::CounterDirection, keys};
use regatta_determinism::HashSet;
use regatta_runtime::Key;

use super::{Meter, fleet::Tally};
use crate::{AllocationRequest, autoscaler::goal::Unit, fleet::sets::new_set, set, totals::Usage};

/// At least so many ids of requests that found nothing are remembered, and at most twice as many.
const REMEMBERED_IDS: usize = 50_000;

/// One call to the allocator.
pub(crate) struct Attempt<'a> {
    meter: &'a Meter,
    request: &'a AllocationRequest,
    is_leader: bool,
    /// What has been counted ahead of its being taken, since this call or an earlier one with its id found nothing.
    expected: Option<Vec<Share>>,
}

/// What a request wants of one Fleet.
struct Share {
    fleet: Key,
    unit: Unit,
    amount: f64,
}

impl Meter {
    pub(crate) fn attempt<'a>(&'a self, request: &'a AllocationRequest, is_leader: bool) -> Attempt<'a> {
        let mut attempt = Attempt { meter: self, request, is_leader, expected: None };
        if request.id_digest().is_some_and(|id| self.0.missed_ids.lock().contains(id)) {
            attempt.expect();
        }
        attempt
    }

    /// The Fleets whose new servers the request would take first.
    pub(crate) fn fleets_for(&self, request: &AllocationRequest) -> Vec<Arc<Fleet>> {
        let fleets_of = request.selectors_of_new_servers().map(|selector| {
            let mut fleets = match selector.fleet() {
                Some(name) => Vec::from_iter(self.0.caches.fleets.get(&Key::new(request.namespace(), name))),
                None => self.0.fleets_by_namespace.get(request.namespace()),
            };
            fleets.retain(|fleet| {
                let template = fleet.spec.template.metadata.as_ref();
                let mut labels = template.and_then(|metadata| metadata.labels.clone()).unwrap_or_default();
                labels.insert(keys::FLEET.into(), fleet.name_any());
                selector.matches_labels(&labels)
            });
            fleets
        });
        fleets_of.into_iter().find(|fleets| !fleets.is_empty()).unwrap_or_default()
    }

    fn update(&self, shares: &[Share], update: impl Fn(&mut Tally, f64)) {
        let mut fleets = self.0.fleets.lock();
        // A Fleet that has gone meanwhile must not get a meter again.
        for share in shares.iter().filter(|share| self.0.caches.fleets.get(&share.fleet).is_some()) {
            update(fleets.entry(share.fleet.clone()).or_default().tally(share.unit.clone()), share.amount);
        }
    }
}

impl Attempt<'_> {
    /// No server suits it now.
    pub(crate) fn miss(&mut self) {
        // A standby looks again and again for a request that is to wait, and then passes it to the leader.
        if self.expected.is_some() || !self.is_leader {
            return;
        }
        self.request.id_digest().into_iter().for_each(|id| self.meter.0.missed_ids.lock().insert(id));
        self.expect();
        self.count(self.expected.as_deref().unwrap_or_default());
    }

    /// It has got a server, of this Fleet or of none.
    pub(crate) fn succeed(mut self, fleet: Option<&String>) {
        let is_wanted =
            |shares: &[Share]| shares.iter().any(|share| Some(share.fleet.name()) == fleet.map(String::as_str));
        if self.expected.is_some() {
            self.request.id_digest().into_iter().for_each(|id| self.meter.0.missed_ids.lock().remove(id));
            self.expected.take_if(|shares| is_wanted(shares));
        } else if self.request.selectors_of_new_servers().nth(1).is_some() {
            // One that has had to fall back is still demand for its first choice.
            Some(self.shares()).filter(|shares| !is_wanted(shares)).into_iter().for_each(|shares| self.count(&shares));
        }
    }

    fn expect(&mut self) {
        let shares = self.shares();
        self.meter.update(&shares, |tally, amount| tally.expected += amount);
        self.expected = Some(shares);
    }

    fn count(&self, shares: &[Share]) {
        let now = self.meter.now();
        self.meter.update(shares, |tally, amount| tally.ask(amount, now));
    }

    /// Fleets that suit it equally share it equally. No buffer helps a request that a new server would not suit.
    fn shares(&self) -> Vec<Share> {
        let mut fleets = self.meter.fleets_for(self.request);
        fleets.retain(|fleet| {
            let fresh = set::ready_server(&new_set(fleet, &fleet.spec.template, 0, 0));
            self.request.preference_for(&fresh).is_some()
        });
        let shares_of = |fleet: &Arc<Fleet>| {
            let key = Key::of(&**fleet);
            let parts = fleets.len() as f64;
            let wanted = wanted_of(fleet, self.request).into_iter();
            wanted.map(move |(unit, amount)| Share { fleet: key.clone(), unit, amount: amount / parts })
        };
        fleets.iter().flat_map(shares_of).collect()
    }
}

impl Drop for Attempt<'_> {
    fn drop(&mut self) {
        if let Some(shares) = &self.expected {
            self.meter.update(shares, |tally, amount| tally.expected = (tally.expected - amount).max(0.0));
        }
    }
}

/// The seats that a request asks for, and as much of a server as they fill. One that joins no match takes a whole server.
fn wanted_of(fleet: &Fleet, request: &AllocationRequest) -> Vec<(Unit, f64)> {
    let counters =
        request.spec().counters.iter().filter(|(_, action)| action.action == Some(CounterDirection::Increment));
    let counters = counters.map(|(key, action)| (PriorityType::Counter, key, action.amount.unwrap_or(0) as f64));
    let lists =
        request.spec().lists.iter().map(|(key, action)| (PriorityType::List, key, action.add_values.len() as f64));
    let mut wanted = Vec::new();
    let mut filled = None::<f64>;
    for (kind, key, amount) in counters.chain(lists).filter(|(.., amount)| *amount > 0.0) {
        let free = Usage::at_start(&fleet.spec.template.spec, kind, key).map_or(0, Usage::free) as f64;
        if free > 0.0 {
            wanted.push((Unit::Capacity(kind, key.clone()), amount.min(free)));
            filled = Some(filled.unwrap_or(0.0).max(amount.min(free) / free));
        }
    }
    wanted.push((Unit::Servers, filled.filter(|_| request.may_join()).unwrap_or(1.0)));
    wanted
}

#[derive(Default)]
pub(super) struct RecentIds {
    newer: HashSet<String>,
    older: HashSet<String>,
}

impl RecentIds {
    fn contains(&self, id: &str) -> bool {
        self.newer.contains(id) || self.older.contains(id)
    }

    fn insert(&mut self, id: &str) {
        if self.newer.len() >= REMEMBERED_IDS {
            self.older = mem::take(&mut self.newer);
        }
        self.newer.insert(id.into());
    }

    fn remove(&mut self, id: &str) {
        self.newer.remove(id);
        self.older.remove(id);
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::fixtures::{fleet, merged, request};

    #[test]
    fn a_join_wants_its_seats_and_that_part_of_a_server() {
        let fleet = merged(
            json!(fleet("game:1", 0)),
            json!({"spec": {"template": {"spec": {"lists": {"seats": {"capacity": 8}}}}}}),
        );
        let amounts = |selectors: Value, list: &str| {
            let request = request(json!({"selectors": selectors, "lists": {list: {"addValues": ["a", "b"]}}}));
            Vec::from_iter(wanted_of(&fleet, &request).into_iter().map(|(_, amount)| amount))
        };
        let joining = json!([{"gameServerState": "Allocated"}, {}]);
        assert_eq!(amounts(joining.clone(), "seats"), [2.0, 0.25]);
        assert_eq!(amounts(json!([{}]), "seats"), [2.0, 1.0]);
        assert_eq!(amounts(joining, "other"), [1.0]);
    }
}
