//! Which request is promised which server.

use std::{collections::BTreeSet, ops::RangeInclusive, sync::Arc};

use regatta_api::GameServer;
use regatta_runtime::Key;

use super::{Answer, Desk, Open, Ticket};
use crate::allocation::{
    actions,
    pool::Standing,
    request::{Request, describe},
    write::Grant,
};

impl Desk {
    /// The open requests with the same id.
    pub(super) fn twins(&self, request: &Request) -> impl Iterator<Item = &Open> {
        with_id_of(request)
            .into_iter()
            .flat_map(|range| self.tickets_by_id.range(range))
            .map(|(_, ticket)| &self.open[ticket])
    }

    /// The answer to a request whose id is stored.
    pub(super) fn replay(&self, request: &Request) -> Option<Answer> {
        Some(match self.known.holder(request.receipt.as_ref()?)? {
            (server, true) => Answer::Granted(Grant { status: describe(server), skipped: Vec::new() }.into()),
            (_, false) => Answer::ReusedId,
        })
    }

    /// Answers a request that has no promise, promises it a server, or leaves it unplaced.
    pub(super) fn place(&mut self, ticket: Ticket) {
        let Some(Open { request, may_wait, .. }) = self.open.get(&ticket) else { return };
        let (request, may_wait) = (request.clone(), *may_wait);
        if self.is_closed && request.receipt.is_some() {
            return self.answer(ticket, Answer::Closed);
        }
        let twins_server = self.twins(&request).find_map(|twin| twin.promised.clone());
        if twins_server.is_some() {
            return self.set_aside(ticket, twins_server);
        }
        // Only now, since a twin's write would outrank a former leader's that has landed meanwhile.
        if let Some(answer) = self.replay(&request) {
            return self.answer(ticket, answer);
        }
        let refusals = &self.open[&ticket].refusals;
        let standing = |server: &GameServer| match refusals.iter().any(|(key, _)| *key == Key::of(server)) {
            true => Standing::Doomed,
            false => (self.standing)(server),
        };
        if let Some(server) = self.choose(&request, &standing) {
            return self.promise(ticket, GameServer::clone(server), &request);
        }
        if let Some((_, why)) = refusals.last() {
            return self.answer(ticket, Answer::Failed(why.clone()));
        }
        match may_wait {
            true if self.is_closed => self.answer(ticket, Answer::Closed),
            true => self.set_aside(ticket, None),
            false => match self.line_that_may_make_room(&request) {
                None => self.answer(ticket, Answer::NoMatch),
                line => self.set_aside(ticket, line),
            },
        }
    }

    /// The best server that is not too large to take the request. Few are, so at first only the best is measured.
    pub(super) fn choose(
        &self,
        request: &Request,
        standing: &dyn Fn(&GameServer) -> Standing,
    ) -> Option<&Arc<GameServer>> {
        let best = self.pool.choose(request, standing)?;
        if request.fits_on(best) {
            return Some(best);
        }
        self.pool.choose(request, &|server| if request.fits_on(server) { standing(server) } else { Standing::Doomed })
    }

    /// Nobody is refused for the sake of a promise, which may yet fall through.
    ///
    /// It is the line that will move last, so that the surplus of a burst is not placed anew after every write.
    fn line_that_may_make_room(&self, request: &Request) -> Option<Key> {
        let has_room = |key: &&Key| {
            self.lines.contains_key(key) && self.known.get(key).is_some_and(|stored| request.accepts(stored))
        };
        let begun = |key: &&Key| self.lines[*key].in_flight.as_ref().map(|batch| batch.mark.number);
        self.due.iter().rfind(has_room).or_else(|| self.lines.keys().filter(has_room).max_by_key(begun)).cloned()
    }

    fn promise(&mut self, ticket: Ticket, mut server: GameServer, request: &Request) {
        let key = Key::of(&server);
        actions::apply(request.spec(), &mut server);
        self.pool.set(&key, Some(server.into()));
        self.take_off_queue(ticket);
        self.open.entry(ticket).and_modify(|open| open.promised = Some(key.clone()));
        if !self.lines.contains_key(&key) {
            self.due.push_back(key.clone());
        }
        self.lines.entry(key.clone()).or_default().queued.push(ticket);
        // A twin that waits must follow this line from now on.
        for (_, twin) in with_id_of(request).into_iter().flat_map(|range| self.tickets_by_id.range(range)) {
            self.unplaced.entry(*twin).and_modify(|line| *line = Some(key.clone()));
        }
        self.changed.insert(key);
    }

    fn set_aside(&mut self, ticket: Ticket, until_line_moves: Option<Key>) {
        self.unplaced.insert(ticket, until_line_moves);
        self.note_demand(ticket);
    }

    fn take_off_queue(&mut self, ticket: Ticket) {
        if self.unplaced.remove(&ticket).is_some() {
            self.note_demand(ticket);
        }
    }

    fn note_demand(&mut self, ticket: Ticket) {
        let request = &self.open[&ticket].request;
        if !request.wait.is_zero() {
            self.news.demand.insert(request.namespace.clone());
        }
    }

    pub(super) fn answer(&mut self, ticket: Ticket, answer: Answer) {
        self.close_ticket(ticket);
        self.news.answers.push((ticket, answer));
    }

    pub(super) fn close_ticket(&mut self, ticket: Ticket) {
        self.take_off_queue(ticket);
        if let Some(receipt) = self.open.remove(&ticket).and_then(|open| open.request.receipt.clone()) {
            self.tickets_by_id.remove(&(receipt.id, ticket));
        }
    }

    /// With a write in flight, its end does this.
    pub(super) fn refresh_if_idle(&mut self, key: &Key) {
        if self.lines.get(key).is_none_or(|line| line.in_flight.is_none()) {
            self.refresh(key, Vec::new());
        }
    }

    /// Takes back the promises of a server, and places their requests anew.
    pub(super) fn refresh(&mut self, key: &Key, mut displaced: Vec<Ticket>) {
        displaced.extend(self.lines.remove(key).into_iter().flat_map(|line| line.queued));
        self.pool.set(key, self.known.get(key).cloned());
        for ticket in &displaced {
            self.open.entry(*ticket).and_modify(|open| open.promised = None);
        }
        self.line_moved(key, displaced);
    }

    pub(super) fn line_moved(&mut self, key: &Key, mut displaced: Vec<Ticket>) {
        let held_up = self.unplaced.iter().filter(|(_, line)| line.as_ref() == Some(key));
        displaced.extend(held_up.map(|(ticket, _)| ticket));
        self.offer(key, displaced.into_iter().collect());
        self.offer_changed();
    }

    pub(super) fn offer_changed(&mut self) {
        while let Some(key) = self.changed.pop_first() {
            self.offer(&key, BTreeSet::new());
        }
    }

    /// Places `displaced`, and the unplaced requests that this server suits, in order of arrival.
    fn offer(&mut self, key: &Key, displaced: BTreeSet<Ticket>) {
        let suits = |desk: &Self, ticket| {
            let server = desk.pool.get(key);
            server.zip(desk.open.get(&ticket)).is_some_and(|(server, open)| open.request.accepts(server))
        };
        let mut tickets = displaced.clone();
        if self.pool.get(key).is_some() {
            tickets.extend(self.unplaced.keys().filter(|ticket| suits(self, **ticket)));
        }
        for ticket in tickets {
            if displaced.contains(&ticket) || suits(self, ticket) {
                self.place(ticket);
            }
        }
    }
}

/// The part of `tickets_by_id` that has this request's id.
fn with_id_of(request: &Request) -> Option<RangeInclusive<(String, Ticket)>> {
    request.receipt.as_ref().map(|receipt| (receipt.id.clone(), 0)..=(receipt.id.clone(), Ticket::MAX))
}
