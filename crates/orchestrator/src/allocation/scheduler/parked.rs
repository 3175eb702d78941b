//! The requests that are not assumed on a server. There may be thousands, so they are looked at in groups.
//!
//! Requests that ask for the same servers form a *group*, for which any one of them can speak. They may differ in the values that
//! they name, such as their players, so they are also found by those. All that name one value are looked at one by one.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::Bound,
    sync::Arc,
};

use regatta_api::GameServer;
use regatta_determinism::HashMap;
use regatta_runtime::Key;
use serde_json::json;

use super::RequestNumber;
use crate::{
    allocation::{party::Party, request::AllocationRequest, selector::CompiledSelector},
    digest::short_digest,
};

/// The requests of one group that wait for a server. It is shared, and copied only if it changes while somebody reads it.
pub(crate) type WaitQueue = Arc<BTreeMap<RequestNumber, Arc<AllocationRequest>>>;

#[derive(Default)]
pub(super) struct Parked {
    requests: BTreeMap<RequestNumber, ParkedRequest>,
    groups: HashMap<String, Group>,
    by_queue: BTreeSet<(Key, RequestNumber)>,
    by_value: HashMap<String, BTreeSet<RequestNumber>>,
}

struct ParkedRequest {
    request: Arc<AllocationRequest>,
    group: String,
    /// It must be placed again once this server's queue has advanced. With none, it waits for a server.
    behind: Option<Key>,
}

pub(super) struct Group {
    sample: Arc<AllocationRequest>,
    numbers: BTreeSet<RequestNumber>,
    waiting: WaitQueue,
    /// How many of `waiting` have each id, or have none.
    waiting_by_id: HashMap<Option<String>, usize>,
}

impl Parked {
    pub(super) fn len(&self) -> usize {
        self.requests.len()
    }

    pub(super) fn contains(&self, number: RequestNumber) -> bool {
        self.requests.contains_key(&number)
    }

    pub(super) fn is_waiting(&self, number: RequestNumber) -> bool {
        self.requests.get(&number).is_some_and(|parked| parked.behind.is_none())
    }

    pub(super) fn numbers(&self) -> Vec<RequestNumber> {
        self.requests.keys().copied().collect()
    }

    /// Says whether that is a change.
    pub(super) fn insert(
        &mut self,
        number: RequestNumber,
        request: &Arc<AllocationRequest>,
        behind: Option<Key>,
    ) -> bool {
        if self.requests.get(&number).is_some_and(|parked| parked.behind == behind) {
            return false;
        }
        let name = self.take(number).map_or_else(|| group_of(request), |parked| parked.group);
        let group = self.groups.entry(name.clone()).or_insert_with(|| Group::of(request));
        group.numbers.insert(number);
        match &behind {
            Some(queue) => _ = self.by_queue.insert((queue.clone(), number)),
            None => group.begin_wait(number, request),
        }
        for value in values_named_by(request) {
            self.by_value.entry(value.clone()).or_default().insert(number);
        }
        self.requests.insert(number, ParkedRequest { request: request.clone(), group: name, behind });
        true
    }

    /// Says whether it was parked.
    pub(super) fn remove(&mut self, number: RequestNumber) -> bool {
        self.take(number).is_some()
    }

    fn take(&mut self, number: RequestNumber) -> Option<ParkedRequest> {
        let parked = self.requests.remove(&number)?;
        let group = self.groups.get_mut(&parked.group)?;
        group.numbers.remove(&number);
        match &parked.behind {
            Some(queue) => _ = self.by_queue.remove(&(queue.clone(), number)),
            None => group.end_wait(number, &parked.request),
        }
        if group.numbers.is_empty() {
            self.groups.remove(&parked.group);
        }
        for value in values_named_by(&parked.request) {
            if self.by_value.get_mut(value).is_some_and(|numbers| numbers.remove(&number) && numbers.is_empty()) {
                self.by_value.remove(value);
            }
        }
        Some(parked)
    }

    pub(super) fn behind(&self, queue: &Key) -> impl Iterator<Item = RequestNumber> {
        self.by_queue.range((queue.clone(), 0)..=(queue.clone(), RequestNumber::MAX)).map(|(_, number)| *number)
    }

    /// Those that seat this player, or look for this value in a list.
    pub(super) fn naming(&self, value: &str) -> impl Iterator<Item = RequestNumber> {
        self.by_value.get(value).into_iter().flatten().copied()
    }

    /// The first of each group that accepts the server, and all that name one of its values. Any other that the server
    /// suits follows one of these, by [`Self::next_in_group`].
    pub(super) fn first_in_line_for(&self, server: &GameServer) -> Vec<RequestNumber> {
        let suited = self.groups.values().filter(|group| group.sample.accepts(server));
        let mut numbers: Vec<_> = suited.filter_map(|group| group.numbers.first().copied()).collect();
        if let Some(status) = server.status.as_ref().filter(|_| !self.by_value.is_empty()) {
            numbers.extend(status.lists.values().flat_map(|list| &list.values).flat_map(|value| self.naming(value)));
        }
        numbers
    }

    pub(super) fn next_in_group(&self, number: RequestNumber) -> Option<RequestNumber> {
        let group = self.groups.get(&self.requests.get(&number)?.group)?;
        group.numbers.range((Bound::Excluded(number), Bound::Unbounded)).next().copied()
    }

    pub(super) fn waiting_groups(&self) -> impl Iterator<Item = &Group> {
        self.groups.values().filter(|group| !group.waiting.is_empty())
    }
}

impl Group {
    fn of(sample: &Arc<AllocationRequest>) -> Self {
        Self {
            sample: sample.clone(),
            numbers: BTreeSet::new(),
            waiting: WaitQueue::default(),
            waiting_by_id: HashMap::default(),
        }
    }

    pub(super) fn sample(&self) -> &Arc<AllocationRequest> {
        &self.sample
    }

    pub(super) fn waiting(&self) -> &WaitQueue {
        &self.waiting
    }

    /// Those with one id count once.
    pub(super) fn count_waiting(&self) -> usize {
        self.waiting_by_id.len() + self.waiting_by_id.get(&None).map_or(0, |without_id| without_id - 1)
    }

    fn begin_wait(&mut self, number: RequestNumber, request: &Arc<AllocationRequest>) {
        Arc::make_mut(&mut self.waiting).insert(number, request.clone());
        *self.waiting_by_id.entry(request.id_digest().map(str::to_owned)).or_default() += 1;
    }

    fn end_wait(&mut self, number: RequestNumber, request: &AllocationRequest) {
        Arc::make_mut(&mut self.waiting).remove(&number);
        let id = request.id_digest().map(str::to_owned);
        if let Some(count @ 2..) = self.waiting_by_id.remove(&id) {
            self.waiting_by_id.insert(id, count - 1);
        }
    }
}

/// A digest of all that decides which servers a request accepts, but for the values that it names.
fn group_of(request: &AllocationRequest) -> String {
    let selectors = Vec::from_iter(request.selectors.iter().map(CompiledSelector::without_values));
    let parties = Vec::from_iter(request.parties.iter().map(Party::without_names));
    // A closed room tells requests apart by this.
    let newcomers = Vec::from_iter(request.selectors.iter().map(|selector| request.seats_new_player(selector)));
    short_digest(&json!([request.namespace(), selectors, parties, newcomers]).to_string(), 16)
}

fn values_named_by(request: &AllocationRequest) -> impl Iterator<Item = &String> {
    request.players().chain(request.selectors.iter().flat_map(CompiledSelector::values))
}
