//! The allocator's decisions, as a state machine with no I/O and no clock.
//!
//! A request is *promised* a server at once, and the pool then shows that server as if the promise
//! were kept, so later requests see the seats that are left. Each server has a line of promised
//! requests, and at most one write in flight. A request is answered when its write has landed.
//! If the server turns out to have changed, its line is placed anew.

mod placing;
#[cfg(test)]
mod tests;
mod writes;

use std::{
    collections::{BTreeMap, BTreeSet, HashMap, HashSet, VecDeque},
    mem,
    sync::Arc,
    time::Instant,
};

use regatta_api::GameServer;
use regatta_runtime::Key;

use super::{
    known::Known,
    pool::{Pool, Standing},
    request::Request,
    write::{self, Grant, Mark},
};

pub(super) const MOST_WAITING: usize = 10_000;

/// Names a request. Earlier ones are lower.
pub(crate) type Ticket = u64;

#[derive(Debug, PartialEq)]
pub(crate) enum Answer {
    Granted(Box<Grant>),
    NoMatch,
    Contention,
    ReusedId,
    QueueFull,
    /// This allocator is stopping.
    Closed,
    Failed(String),
}

pub(crate) struct Desk {
    standing: Box<dyn Fn(&GameServer) -> Standing + Send>,
    known: Known,
    /// The known servers, with all promises kept.
    pool: Pool,
    open: HashMap<Ticket, Open>,
    tickets_by_id: BTreeSet<(String, Ticket)>,
    /// Requests with no promise. Some must be placed again once the line of a certain server has moved.
    unplaced: BTreeMap<Ticket, Option<Key>>,
    lines: HashMap<Key, Line>,
    /// The lines that are due for a write.
    due: VecDeque<Key>,
    writes_in_flight: usize,
    /// Servers that may now suit an unplaced request.
    changed: BTreeSet<Key>,
    next_ticket: Ticket,
    next_mark: Mark,
    is_closed: bool,
    /// Otherwise no id is forgotten for its age.
    pub(super) is_clock_steady: bool,
    news: News,
}

/// What has happened since it was last taken.
#[derive(Default)]
pub(crate) struct News {
    pub(crate) answers: Vec<(Ticket, Answer)>,
    /// The namespaces in which a request has begun or ceased to wait.
    pub(super) demand: HashSet<String>,
}

struct Open {
    request: Arc<Request>,
    promised: Option<Key>,
    may_wait: bool,
    /// Its caller has gone, but its write cannot be called back.
    has_left: bool,
    /// It was in a write that was refused, and may have been the cause.
    goes_alone: bool,
    /// The servers that refused it, with why. The fault may be theirs.
    refusals: Vec<(Key, String)>,
    conflicts: u32,
    errors: u32,
}

#[derive(Default)]
struct Line {
    in_flight: Option<Batch>,
    queued: Vec<Ticket>,
    /// A request has left the queue, so the promises behind it rest on a wrong picture.
    is_stale: bool,
}

struct Batch {
    seen: Arc<GameServer>,
    mark: Mark,
    grants: Vec<(Ticket, Grant)>,
}

impl Desk {
    /// `process` must differ from that of any other allocator, earlier ones included.
    pub(crate) fn new(process: u64, standing: impl Fn(&GameServer) -> Standing + Send + 'static) -> Self {
        Self {
            standing: Box::new(standing),
            known: Known::default(),
            pool: Pool::default(),
            open: HashMap::new(),
            tickets_by_id: BTreeSet::new(),
            unplaced: BTreeMap::new(),
            lines: HashMap::new(),
            due: VecDeque::new(),
            writes_in_flight: 0,
            changed: BTreeSet::new(),
            next_ticket: 0,
            next_mark: Mark { process, number: 0 },
            is_closed: false,
            is_clock_steady: false,
            news: News::default(),
        }
    }

    pub(crate) fn submit(&mut self, request: Arc<Request>) -> Ticket {
        let ticket = self.next_ticket;
        self.next_ticket += 1;
        if self.twins(&request).any(|twin| twin.request.receipt != request.receipt) {
            self.news.answers.push((ticket, Answer::ReusedId));
            return ticket;
        }
        self.tickets_by_id.extend(request.receipt.as_ref().map(|receipt| (receipt.id.clone(), ticket)));
        let may_wait = !request.wait.is_zero();
        let open = Open {
            request,
            promised: None,
            may_wait,
            has_left: false,
            goes_alone: false,
            refusals: Vec::new(),
            conflicts: 0,
            errors: 0,
        };
        self.open.insert(ticket, open);

        self.place(ticket);
        if may_wait && self.unplaced.len() > MOST_WAITING && self.unplaced.contains_key(&ticket) {
            self.answer(ticket, Answer::QueueFull);
        }
        self.offer_changed();
        ticket
    }

    /// What a request would get now. It takes nothing, and does not wait.
    pub(super) fn preview(&self, request: &Request) -> Answer {
        self.replay(request).unwrap_or_else(|| match self.choose(request, &self.standing) {
            Some(server) => Answer::Granted(write::grant(request, &mut GameServer::clone(server)).into()),
            None => Answer::NoMatch,
        })
    }

    /// Ends a request's wait. A promise that it has still stands.
    pub(crate) fn stop_waiting(&mut self, ticket: Ticket) {
        self.open.entry(ticket).and_modify(|open| open.may_wait = false);
        if self.unplaced.contains_key(&ticket) {
            self.place(ticket);
            self.offer_changed();
        }
    }

    /// Withdraws a request whose caller has gone. False if it is too late, since its write has begun.
    pub(crate) fn leave(&mut self, ticket: Ticket) -> bool {
        let Some(open) = self.open.get_mut(&ticket) else { return false };
        if let Some(line) = open.promised.as_ref().and_then(|key| self.lines.get_mut(key)) {
            let Some(place) = line.queued.iter().position(|queued| *queued == ticket) else {
                open.has_left = true;
                return false;
            };
            line.queued.remove(place);
            line.is_stale = true;
        }
        self.close_ticket(ticket);
        true
    }

    /// From now on nothing waits, and no id is served: both are for the next leader.
    pub(super) fn close(&mut self) {
        self.is_closed = true;
        self.lines.values_mut().for_each(|line| line.is_stale = true);
        self.unplaced.clone().into_keys().for_each(|ticket| self.place(ticket));
        self.offer_changed();
    }

    pub(crate) fn take_news(&mut self) -> News {
        mem::take(&mut self.news)
    }

    /// The requests that wait for a server, in order. Those with one id count once.
    pub(super) fn waiting(&self) -> impl Iterator<Item = &Request> {
        let waiting = self.unplaced.keys().map(|ticket| &self.open[ticket]).filter(|open| open.may_wait);
        let mut ids = HashSet::new();
        waiting.map(|open| &*open.request).filter(move |request| {
            let is_promised = self.twins(request).any(|twin| twin.promised.is_some());
            !is_promised && request.receipt.as_ref().is_none_or(|receipt| ids.insert(&receipt.id))
        })
    }

    /// A cached server as it will be once the promises are kept.
    pub(super) fn foresee(&self, cached: Arc<GameServer>) -> Arc<GameServer> {
        let key = Key::of(&*cached);
        self.pool.get(&key).or(self.known.get(&key)).cloned().unwrap_or(cached)
    }

    /// Takes a version from the cache.
    pub(crate) fn observe(&mut self, server: Arc<GameServer>) {
        let key = Key::of(&*server);
        if self.known.learn(&key, server) {
            self.refresh_if_idle(&key);
        }
    }

    /// Takes a list that was asked for at `as_of`. After a restore of the API, its versions are lower than the known ones.
    pub(super) fn observe_list(&mut self, servers: &[Arc<GameServer>], as_of: Instant) {
        for server in servers {
            let key = Key::of(&**server);
            if self.known.learn_listed(&key, server, as_of) {
                self.refresh_if_idle(&key);
            }
        }
    }

    pub(crate) fn forget(&mut self, server: &GameServer) {
        let key = Key::of(server);
        if self.known.has(&key, server) {
            self.known.forget(&key);
            self.refresh_if_idle(&key);
        }
    }

    /// For a server whose standing may have changed.
    pub(super) fn reconsider(&mut self, key: Key) {
        self.changed.insert(key);
        self.offer_changed();
    }
}
