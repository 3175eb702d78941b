//! Which request is assumed on which server.

use std::{collections::BTreeSet, ops::RangeInclusive, sync::Arc};

use regatta_api::{GameServer, GameServerState};
use regatta_runtime::Key;

use super::{DemandChange, PendingRequest, RequestNumber, ScheduleResult, Scheduler, rooms::Seating};
use crate::allocation::{
    pool::Eligibility, request::AllocationRequest, response::AllocationResponse, routing::Access,
    selector::CompiledSelector,
};

pub(super) enum Decision<'a> {
    Answer(ScheduleResult),
    Assume(&'a Arc<GameServer>),
    /// It must be decided again once this server's queue has advanced.
    Behind(Key),
    NoServer,
}

impl Scheduler {
    /// The open requests with the same id.
    pub(super) fn duplicates(&self, request: &AllocationRequest) -> impl Iterator<Item = &PendingRequest> {
        let numbers = with_id_of(request).into_iter().flat_map(|range| self.numbers_by_id.range(range));
        numbers.map(|(_, number)| &self.pending[number])
    }

    /// The answer to a request whose id is stored.
    fn replay(&self, request: &AllocationRequest) -> Option<ScheduleResult> {
        Some(match self.stored.holder(request.idempotency_key.as_ref()?)? {
            // Its seats may have expired since, so they are looked up as for any other request.
            (server, true) if request.party_on(server).is_some() => return None,
            (server, true) => ScheduleResult::Allocated(AllocationResponse::with_server(server, Vec::new()).into()),
            (_, false) => ScheduleResult::ReusedId,
        })
    }

    pub(super) fn decide(
        &self,
        request: &AllocationRequest,
        eligibility: &dyn Fn(&GameServer) -> Eligibility,
    ) -> Decision<'_> {
        if let Some(answer) = self.replay(request) {
            return Decision::Answer(answer);
        }
        let server = match self.seating(request) {
            Seating::Unseated => self.choose(request, eligibility),
            Seating::In(room) => Some(room).filter(|room| eligibility(room) != Eligibility::Ineligible),
            Seating::Behind(queue) => return Decision::Behind(queue),
            Seating::Unreachable(room) => return Decision::Answer(ScheduleResult::RoomUnreachable(room)),
            Seating::Conflict(why) => return Decision::Answer(ScheduleResult::PartyConflict(why)),
        };
        match server.and_then(|server| request.party_on(server)?.fault.clone()) {
            Some(fault) => Decision::Answer(ScheduleResult::InvalidParty(fault)),
            None => server.map_or(Decision::NoServer, Decision::Assume),
        }
    }

    /// Answers a request that is not assumed yet, assumes it on a server, or parks it.
    pub(super) fn place(&mut self, number: RequestNumber) {
        let Some(PendingRequest { request, may_wait, .. }) = self.pending.get(&number) else { return };
        let request = request.clone();
        let may_wait = *may_wait;
        if self.is_closed && request.idempotency_key.is_some() {
            return self.answer(number, ScheduleResult::Closed);
        }
        let duplicates_server = self.duplicates(&request).find_map(|duplicate| duplicate.assumed_on.clone());
        // Before any replay, since a duplicate's write would outrank a former leader's that has landed meanwhile.
        if let Some(queue) = duplicates_server.or_else(|| self.queue_with_same_player(&request)) {
            return self.park(number, Some(queue));
        }
        let refusals = &self.pending[&number].refusals;
        let eligibility = |server: &GameServer| match refusals.iter().any(|(key, _)| *key == Key::of(server)) {
            true => Eligibility::Ineligible,
            false => (self.eligibility)(server),
        };
        match self.decide(&request, &eligibility) {
            Decision::Answer(answer) => return self.answer(number, answer),
            Decision::Assume(server) if !self.is_leading && request.party_on(server).is_some() => {
                return self.answer(number, ScheduleResult::Closed);
            }
            Decision::Assume(server) => return self.assume(number, Key::of(&**server), &request),
            Decision::Behind(queue) => return self.park(number, Some(queue)),
            Decision::NoServer => {}
        }
        if let Some((_, why)) = refusals.last() {
            return self.answer(number, ScheduleResult::Failed(why.clone()));
        }
        match may_wait {
            true if self.is_closed => self.answer(number, ScheduleResult::Closed),
            true => self.park(number, None),
            false => match self.queue_that_may_make_room(&request) {
                None => self.answer(number, ScheduleResult::NoMatch),
                queue => self.park(number, queue),
            },
        }
    }

    /// The best server that is not too large to take the request. Few are, so at first only the best is measured.
    pub(super) fn choose(
        &self,
        request: &AllocationRequest,
        eligibility: &dyn Fn(&GameServer) -> Eligibility,
    ) -> Option<&Arc<GameServer>> {
        let best = self.pool.choose(request, &self.routes, eligibility)?;
        if request.fits_on(best) {
            return Some(best);
        }
        self.pool.choose(request, &self.routes, &|server| {
            if request.fits_on(server) { eligibility(server) } else { Eligibility::Ineligible }
        })
    }

    /// Nobody is refused for the sake of an assumed request, whose write may yet fail.
    ///
    /// It is the queue that will advance last, so that the surplus of a burst is not placed anew after every write.
    fn queue_that_may_make_room(&self, request: &AllocationRequest) -> Option<Key> {
        let has_room = |key: &&Key| {
            self.queues.contains_key(key) && self.stored.get(key).is_some_and(|stored| request.accepts(stored))
        };
        let begun = |key: &&Key| self.queues[*key].in_flight.as_ref().map(|batch| batch.write_id.sequence);
        self.due.iter().rfind(has_room).or_else(|| self.queues.keys().filter(has_room).max_by_key(begun)).cloned()
    }

    fn assume(&mut self, number: RequestNumber, key: Key, request: &AllocationRequest) {
        let ready = self.pool.get(&key).filter(|server| server.state() == GameServerState::Ready);
        if ready.is_some_and(|server| self.routes.count_match(server)) && self.parked.len() > 0 {
            let reopened = self.pool.ready().filter(|server| self.routes.is_of_canary(server));
            self.changed.extend(reopened.map(|server| Key::of(&**server)));
        }
        self.pool.edit(&key, |server| {
            let players = request.party_on(server).into_iter().flat_map(|party| &party.players);
            self.numbers_by_player.extend(players.map(|player| (player.clone(), number)));
            request.assume_on(server);
        });
        self.unpark(number);
        self.pending.entry(number).and_modify(|pending| pending.assumed_on = Some(key.clone()));
        if !self.queues.contains_key(&key) {
            self.due.push_back(key.clone());
        }
        self.queues.entry(key.clone()).or_default().queued.push(number);
        self.hold_up_others(request, &key);
        self.changed.insert(key);
    }

    /// The parked requests with the same id or one of the same players must wait for this queue from now on.
    fn hold_up_others(&mut self, request: &AllocationRequest, key: &Key) {
        let duplicates = with_id_of(request).into_iter().flat_map(|range| self.numbers_by_id.range(range));
        let duplicates = duplicates.map(|(_, number)| *number).filter(|number| self.parked.contains(*number));
        let naming: BTreeSet<_> = request.players().flat_map(|player| self.parked.naming(player)).collect();
        let shares_player = |number: &RequestNumber| {
            self.queue_with_same_player(&self.pending[number].request).is_some_and(|queue| queue == *key)
        };
        let others: Vec<_> = duplicates.chain(naming.into_iter().filter(shares_player)).collect();
        others.into_iter().for_each(|number| self.park(number, Some(key.clone())));
    }

    fn park(&mut self, number: RequestNumber, behind_queue: Option<Key>) {
        if self.parked.insert(number, &self.pending[&number].request, behind_queue) {
            self.note_demand(number);
        }
    }

    fn unpark(&mut self, number: RequestNumber) {
        if self.parked.remove(number) {
            self.note_demand(number);
        }
    }

    fn note_demand(&mut self, number: RequestNumber) {
        let request = &self.pending[&number].request;
        if !request.wait().is_zero() {
            self.effects.demand.extend(request.selectors.iter().map(|selector| match selector.fleet() {
                Some(name) => DemandChange::Fleet(Key::new(request.namespace(), name)),
                None => DemandChange::Namespace(request.namespace().into()),
            }));
        }
    }

    pub(super) fn answer(&mut self, number: RequestNumber, answer: ScheduleResult) {
        self.remove_pending(number);
        self.effects.answers.push((number, answer));
    }

    pub(super) fn remove_pending(&mut self, number: RequestNumber) {
        self.unpark(number);
        let Some(PendingRequest { request, .. }) = self.pending.remove(&number) else { return };
        if let Some(key) = &request.idempotency_key {
            self.numbers_by_id.remove(&(key.id.clone(), number));
        }
        for player in request.players() {
            if self.numbers_by_player.get(player) == Some(&number) {
                self.numbers_by_player.remove(player);
            }
        }
    }

    /// With a write in flight, its end does this.
    pub(super) fn refresh_if_idle(&mut self, key: &Key) {
        if self.queues.get(key).is_none_or(|queue| queue.in_flight.is_none()) {
            self.refresh(key, Vec::new());
        }
    }

    /// Forgets what was assumed on a server, and places those requests again.
    pub(super) fn refresh(&mut self, key: &Key, mut displaced: Vec<RequestNumber>) {
        displaced.extend(self.queues.remove(key).into_iter().flat_map(|queue| queue.queued));
        self.pool.set(key, self.stored.get(key).cloned());
        for number in &displaced {
            self.pending.entry(*number).and_modify(|pending| pending.assumed_on = None);
        }
        self.queue_advanced(key, displaced);
    }

    pub(super) fn queue_advanced(&mut self, key: &Key, mut displaced: Vec<RequestNumber>) {
        displaced.extend(self.parked.behind(key));
        self.offer(key, displaced.into_iter().collect());
        self.offer_changed();
    }

    pub(super) fn offer_changed(&mut self) {
        while let Some(key) = self.changed.pop_first() {
            self.offer(&key, BTreeSet::new());
        }
    }

    /// Places `displaced`, and the unplaced requests that this server suits, in order of arrival.
    fn offer(&mut self, key: &Key, displaced: BTreeSet<RequestNumber>) {
        let mut numbers = displaced.clone();
        let mut offered_as = None;
        loop {
            // Once a Ready server is taken, it is a room, which may suit other groups.
            if let Some(server) = self.pool.get(key).filter(|server| offered_as != Some(server.state())) {
                offered_as = Some(server.state());
                numbers.extend(self.parked.first_in_line_for(server));
            }
            let Some(number) = numbers.pop_first() else { return };
            let is_suited = self.suits(key, number);
            // Once the server is taken or full, the rest of a group is not looked at.
            numbers.extend(self.parked.next_in_group(number).filter(|_| is_suited));
            if is_suited || displaced.contains(&number) {
                self.place(number);
            }
        }
    }

    /// A server that matches but would not be given does not suit, or each of its changes would cost a search for every request.
    fn suits(&self, key: &Key, number: RequestNumber) -> bool {
        let Some((server, PendingRequest { request, .. })) = self.pool.get(key).zip(self.pending.get(&number)) else {
            return false;
        };
        let is_open_to = |selector: &CompiledSelector| {
            selector.accepts(server) && self.routes.access(server, request, selector) != Access::Closed
        };
        let may_get = request.accepts(server)
            && request.selectors.iter().any(is_open_to)
            && (self.eligibility)(server).takes_newcomers();
        may_get || self.has_seat_in(server, request)
    }
}

/// The part of `numbers_by_id` that has this request's id.
fn with_id_of(request: &AllocationRequest) -> Option<RangeInclusive<(String, RequestNumber)>> {
    let id = &request.idempotency_key.as_ref()?.id;
    Some((id.clone(), 0)..=(id.clone(), RequestNumber::MAX))
}
