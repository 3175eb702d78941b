//! The allocator's decisions, as a state machine with no I/O and no clock.
//!
//! As in kube-scheduler, a request is *assumed* on a server at once: the pool shows that server as if the write had
//! succeeded, so later requests see the seats that are left. Each server has a queue of assumed requests, and at most
//! one write in flight. A request is answered when its write is stored. If the server turns out to have changed, its
//! queue is placed again. A request that cannot be placed yet is *parked*.

mod parked;
mod placement;
mod rooms;
#[cfg(test)]
mod tests;
mod writes;

use std::{
    collections::{BTreeSet, VecDeque},
    mem,
    sync::Arc,
};

use jiff::Timestamp;
use regatta_api::{FieldError, GameServer};
use regatta_determinism::{HashMap, HashSet};
use regatta_runtime::Key;
use tokio::time::Instant;

pub(crate) use self::parked::WaitQueue;
use self::{parked::Parked, placement::Decision};
use super::{
    pool::{Eligibility, Pool},
    request::AllocationRequest,
    response::AllocationResponse,
    routing::{Routes, Routing},
    server_cache::ServerCache,
    write::WriteId,
};

pub(super) const MAX_WAITING: usize = 10_000;

/// Names a request. Earlier ones are lower.
pub(crate) type RequestNumber = u64;

#[derive(Debug, PartialEq)]
pub(crate) enum ScheduleResult {
    Allocated(Box<AllocationResponse>),
    NoMatch,
    Contention,
    ReusedId,
    InvalidParty(FieldError),
    /// Some of the players have seats where the others cannot join them.
    PartyConflict(String),
    RoomUnreachable(Key),
    QueueFull,
    /// This allocator is stopping, or is not the leader.
    Closed,
    Failed(String),
}

pub(crate) struct Scheduler {
    eligibility: Box<dyn Fn(&GameServer) -> Eligibility + Send>,
    stored: ServerCache,
    /// The stored servers, with the assumed requests applied.
    pool: Pool,
    routes: Routes,
    pending: HashMap<RequestNumber, PendingRequest>,
    numbers_by_id: BTreeSet<(String, RequestNumber)>,
    /// The request that was last assumed on a seat for each player, while it is pending.
    numbers_by_player: HashMap<String, RequestNumber>,
    parked: Parked,
    queues: HashMap<Key, WriteQueue>,
    /// The queues that are due for a write.
    due: VecDeque<Key>,
    writes_in_flight: usize,
    /// Servers that may now suit an unplaced request.
    changed: BTreeSet<Key>,
    next_number: RequestNumber,
    next_write_id: WriteId,
    is_closed: bool,
    /// Otherwise it gives no named seats.
    is_leading: bool,
    /// Otherwise no id is forgotten for its age.
    pub(super) is_clock_steady: bool,
    effects: Effects,
}

/// What has happened since it was last taken.
#[derive(Default)]
pub(crate) struct Effects {
    pub(crate) answers: Vec<(RequestNumber, ScheduleResult)>,
    pub(super) demand: HashSet<DemandChange>,
}

/// A request has begun or ceased to wait, and may take the servers of these Fleets.
#[derive(Debug, PartialEq, Eq, Hash)]
pub(crate) enum DemandChange {
    Fleet(Key),
    /// A selector names no Fleet.
    Namespace(String),
}

struct PendingRequest {
    request: Arc<AllocationRequest>,
    assumed_on: Option<Key>,
    may_wait: bool,
    /// Its caller has gone, but its write cannot be called back.
    is_cancelled: bool,
    /// It was in a write that was refused, and may have been the cause.
    must_write_alone: bool,
    /// The servers that refused it, with why. The fault may be theirs.
    refusals: Vec<(Key, String)>,
    conflicts: u32,
    errors: u32,
}

#[derive(Default)]
struct WriteQueue {
    in_flight: Option<Batch>,
    queued: Vec<RequestNumber>,
    /// A request has left the queue, so what was assumed for those behind it is wrong.
    is_stale: bool,
}

struct Batch {
    seen: Arc<GameServer>,
    write_id: WriteId,
    responses: Vec<(RequestNumber, AllocationResponse)>,
}

impl Scheduler {
    /// `process` must differ from that of any other allocator, earlier ones included.
    pub(crate) fn new(process: u64, eligibility: impl Fn(&GameServer) -> Eligibility + Send + 'static) -> Self {
        Self {
            eligibility: Box::new(eligibility),
            stored: ServerCache::default(),
            pool: Pool::default(),
            routes: Routes::default(),
            pending: HashMap::default(),
            numbers_by_id: BTreeSet::new(),
            numbers_by_player: HashMap::default(),
            parked: Parked::default(),
            queues: HashMap::default(),
            due: VecDeque::new(),
            writes_in_flight: 0,
            changed: BTreeSet::new(),
            next_number: 0,
            next_write_id: WriteId { process, sequence: 0 },
            is_closed: false,
            is_leading: false,
            is_clock_steady: false,
            effects: Effects::default(),
        }
    }

    pub(crate) fn submit(&mut self, request: Arc<AllocationRequest>) -> RequestNumber {
        let number = self.next_number;
        self.next_number += 1;
        if self.duplicates(&request).any(|duplicate| duplicate.request.idempotency_key != request.idempotency_key) {
            self.effects.answers.push((number, ScheduleResult::ReusedId));
            return number;
        }
        self.numbers_by_id.extend(request.idempotency_key.as_ref().map(|key| (key.id.clone(), number)));
        let may_wait = !request.wait().is_zero();
        let pending = PendingRequest {
            request,
            assumed_on: None,
            may_wait,
            is_cancelled: false,
            must_write_alone: false,
            refusals: Vec::new(),
            conflicts: 0,
            errors: 0,
        };
        self.pending.insert(number, pending);

        self.place(number);
        if may_wait && self.parked.len() > MAX_WAITING && self.parked.contains(number) {
            self.answer(number, ScheduleResult::QueueFull);
        }
        self.offer_changed();
        number
    }

    /// What a request would get now. It takes nothing, and does not wait.
    pub(super) fn preview(&self, request: &AllocationRequest) -> ScheduleResult {
        match self.decide(request, &self.eligibility) {
            Decision::Answer(answer) => answer,
            Decision::Assume(server) => {
                let mut server = GameServer::clone(server);
                let skipped = request.apply_to(&mut server, Timestamp::UNIX_EPOCH);
                ScheduleResult::Allocated(AllocationResponse::with_server(&server, skipped).into())
            }
            Decision::Behind(_) | Decision::NoServer => ScheduleResult::NoMatch,
        }
    }

    /// Whether a request waits because no server suits it.
    pub(super) fn is_waiting(&self, number: RequestNumber) -> bool {
        self.parked.is_waiting(number)
    }

    /// Ends a request's wait. If it is assumed on a server, it stays so.
    pub(crate) fn stop_waiting(&mut self, number: RequestNumber) {
        self.pending.entry(number).and_modify(|pending| pending.may_wait = false);
        if self.parked.contains(number) {
            self.place(number);
            self.offer_changed();
        }
    }

    /// Withdraws a request whose caller has gone. False if it is too late, since its write has begun.
    pub(crate) fn cancel(&mut self, number: RequestNumber) -> bool {
        let Some(pending) = self.pending.get_mut(&number) else { return false };
        if let Some(queue) = pending.assumed_on.as_ref().and_then(|key| self.queues.get_mut(key)) {
            let Some(place) = queue.queued.iter().position(|queued| *queued == number) else {
                pending.is_cancelled = true;
                return false;
            };
            queue.queued.remove(place);
            queue.is_stale = true;
        }
        self.remove_pending(number);
        true
    }

    /// For a leader that has seen all that earlier ones stored.
    pub(super) fn lead(&mut self) {
        self.is_leading = !self.is_closed;
    }

    /// From now on nothing waits, and no id or named seat is served: all are for the next leader.
    pub(super) fn close(&mut self) {
        self.is_closed = true;
        self.is_leading = false;
        self.queues.values_mut().for_each(|queue| queue.is_stale = true);
        self.parked.numbers().into_iter().for_each(|number| self.place(number));
        self.offer_changed();
    }

    pub(crate) fn take_effects(&mut self) -> Effects {
        mem::take(&mut self.effects)
    }

    /// How many requests wait for a server, by a request that asks for the same as they do. Those with one id count once.
    pub(super) fn count_waiting(&self) -> Vec<(Arc<AllocationRequest>, usize)> {
        self.parked.waiting_groups().map(|group| (group.sample().clone(), group.count_waiting())).collect()
    }

    /// Whether a request that names this Fleet waits for a server.
    pub(super) fn is_awaited(&self, fleet: &Key) -> bool {
        self.parked.waiting_groups().map(|group| group.sample()).any(|request| {
            Some(request.namespace()) == fleet.namespace()
                && request.selectors_of_new_servers().any(|it| it.fleet().is_some_and(|name| name == fleet.name()))
        })
    }

    /// The requests that wait for a server, but for those that name only other Fleets.
    pub(super) fn waiting_for(&self, fleet: &Key) -> Vec<WaitQueue> {
        let may_take = |request: &AllocationRequest| {
            Some(request.namespace()) == fleet.namespace()
                && request.selectors.iter().any(|it| it.fleet().is_none_or(|name| name == fleet.name()))
        };
        let groups = self.parked.waiting_groups().filter(|group| may_take(group.sample()));
        groups.map(|group| group.waiting().clone()).collect()
    }

    /// A cached server as it will be once the assumed requests are written.
    pub(super) fn with_assumed(&self, cached: Arc<GameServer>) -> Arc<GameServer> {
        let key = Key::of(&*cached);
        self.pool.get(&key).or(self.stored.get(&key)).cloned().unwrap_or(cached)
    }

    /// Takes a version from the cache.
    pub(crate) fn observe(&mut self, server: Arc<GameServer>) {
        let key = Key::of(&*server);
        if self.stored.insert_if_newer(&key, server) {
            self.refresh_if_idle(&key);
        }
    }

    /// Takes a list that was asked for at `as_of`. After a restore of the API, its versions are lower than the known ones.
    pub(super) fn observe_list(&mut self, servers: &[Arc<GameServer>], as_of: Instant) {
        for server in servers {
            let key = Key::of(&**server);
            if self.stored.insert_listed(&key, server, as_of) {
                self.refresh_if_idle(&key);
            }
        }
    }

    pub(crate) fn forget(&mut self, server: &GameServer) {
        let key = Key::of(server);
        if self.stored.has(&key, server) {
            self.stored.forget(&key);
            self.refresh_if_idle(&key);
        }
    }

    /// Takes the routing of the Fleet with this UID, and says whether it is a new one.
    pub(super) fn route(&mut self, fleet: &str, routing: Option<Routing>) -> bool {
        self.routes.set(fleet, routing)
    }

    /// For a server whose eligibility may have changed.
    pub(super) fn reconsider(&mut self, key: Key) {
        self.changed.insert(key);
        self.offer_changed();
    }
}
