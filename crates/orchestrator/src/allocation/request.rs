//! The one form that a request has between its route and the scheduler.

use std::{ops::Add, sync::Arc, time::Duration};

use jiff::Timestamp;
use kube::core::Status;
use regatta_api::{
    FieldError, GameServer, GameServerAllocation, GameServerState,
    allocation::{AllocationState, CounterDirection, GameServerAllocationSpec, GameServerAllocationStatus},
    keys,
};
use serde_json::Value;

use super::{
    actions, idempotency::IdempotencyKey, party::Party, selector::CompiledSelector, typos::mistyped_request_ids,
};
use crate::{
    decode::{decode, invalid},
    options::AllocationOptions,
    server::size::DataSize,
};

/// A valid GameServerAllocation. Each route makes one, and nothing after the route parses or validates.
#[derive(Clone, Debug)]
pub struct AllocationRequest {
    allocation: GameServerAllocation,
    /// A dry run gives what a real request would get, and neither takes nor waits.
    pub dry_run: bool,
    /// Best first.
    pub(super) selectors: Vec<CompiledSelector>,
    /// Present if the request has an id.
    pub(super) idempotency_key: Option<IdempotencyKey>,
    /// One for each list that it adds to.
    pub(super) parties: Vec<Party>,
    wait: Duration,
    /// The most that it adds to its server.
    size: DataSize,
}

/// A request, and what its caller should be told about the way it was written.
#[derive(Debug)]
pub struct Parsed {
    pub request: AllocationRequest,
    pub warnings: Vec<String>,
}

impl AllocationRequest {
    /// Reads the body that a caller sent to the Kubernetes API.
    pub fn parse(namespace: &str, mut body: Value) -> Result<Parsed, Box<Status>> {
        let is_allocation = body["kind"].as_str().is_none_or(|kind| ["", "GameServerAllocation"].contains(&kind));
        // Anything else would read as a request for any server.
        let Some(fields) = body.as_object_mut().filter(|_| is_allocation) else {
            return Err(Status::failure("the body is no GameServerAllocation", "BadRequest").with_code(400).boxed());
        };
        // A client may send back an earlier answer, and needs neither metadata nor a spec.
        fields.remove("status");
        for part in ["metadata", "spec"] {
            if fields.get(part).is_none_or(Value::is_null) {
                fields.insert(part.into(), Value::Object(Default::default()));
            }
        }
        let decoded = decode::<GameServerAllocation>(&body);
        let (mut warnings, refused_fields) = decoded.unknown_fields.classify(&body);
        let checked = decoded.validated(|allocation| [refused_fields, check(allocation)].concat());
        let name = body["metadata"]["name"].as_str().unwrap_or_default();
        let Parsed { request, warnings: of_options } = checked
            .and_then(|allocation| Self::compile(namespace, allocation))
            .map_err(|errors| invalid::<GameServerAllocation>(name, errors))?;
        warnings.extend(of_options);
        Ok(Parsed { request, warnings })
    }

    /// Checks a request that came in another format, by the same rules.
    pub fn from_spec(namespace: &str, spec: GameServerAllocationSpec) -> Result<Parsed, Box<Status>> {
        let allocation = GameServerAllocation { spec, ..Default::default() };
        let errors = check(&allocation);
        let parsed = if errors.is_empty() { Self::compile(namespace, allocation) } else { Err(errors) };
        parsed.map_err(|errors| invalid::<GameServerAllocation>("", errors))
    }

    fn compile(namespace: &str, mut allocation: GameServerAllocation) -> Result<Parsed, Vec<FieldError>> {
        allocation.metadata.namespace = Some(namespace.into());
        let spec = &allocation.spec;
        let selectors = spec.selectors_in_order().into_iter().map(CompiledSelector::new).collect::<Result<_, _>>();
        let (AllocationOptions { request_id, wait }, _) = AllocationOptions::read(&allocation);
        let parties: Vec<_> = spec.lists.iter().filter_map(|(list, action)| Party::new(list, action)).collect();
        let of_seats = parties.iter().map(|party| DataSize::of_seats(&party.players));
        let size = of_seats.fold(DataSize::of_request(spec), Add::add);
        Ok(Parsed {
            warnings: AllocationOptions::ineffective_annotations(&allocation).collect(),
            request: Self {
                dry_run: false,
                selectors: selectors.map_err(|error| vec![FieldError::forbidden("spec.selectors", error)])?,
                idempotency_key: request_id.map(|id| IdempotencyKey::new(namespace, &id, spec)),
                parties,
                wait,
                size,
                allocation,
            },
        })
    }

    pub fn namespace(&self) -> &str {
        self.allocation.metadata.namespace.as_deref().unwrap_or_default()
    }

    pub fn spec(&self) -> &GameServerAllocationSpec {
        &self.allocation.spec
    }

    /// The caller's id for the request, which makes a retry safe.
    pub fn id(&self) -> Option<&str> {
        self.spec().metadata.annotations.get(keys::REQUEST_ID).map(String::as_str)
    }

    /// Of the namespace and the id.
    pub(crate) fn id_digest(&self) -> Option<&str> {
        self.idempotency_key.as_ref().map(|key| key.id.as_str())
    }

    pub(crate) fn selectors_of_new_servers(&self) -> impl Iterator<Item = &CompiledSelector> {
        self.selectors.iter().filter(|selector| selector.state() == GameServerState::Ready)
    }

    /// Whether it would take a running match.
    pub(crate) fn may_join(&self) -> bool {
        self.selectors.iter().any(|selector| selector.state() == GameServerState::Allocated)
    }

    /// How long the request may wait for a server.
    pub fn wait(&self) -> Duration {
        self.wait
    }

    /// The same request, waiting for no longer than `limit`.
    pub fn waiting_at_most(self: &Arc<Self>, limit: Duration) -> Arc<Self> {
        if self.wait <= limit {
            return self.clone();
        }
        let mut request = Self { wait: limit, ..Self::clone(self) };
        // The leader, or another cluster, reads the wait from there.
        let annotations = &mut request.allocation.spec.metadata.annotations;
        match limit.as_millis() {
            0 => annotations.remove(keys::WAIT),
            millis => annotations.insert(keys::WAIT.into(), format!("{millis}ms")),
        };
        request.into()
    }

    /// The same request, for the servers of another namespace.
    pub fn in_namespace(&self, namespace: &str) -> Self {
        let mut request = self.clone();
        request.allocation.metadata.namespace = Some(namespace.into());
        request.idempotency_key = self.id().map(|id| IdempotencyKey::new(namespace, id, self.spec()));
        request
    }

    /// The request in Kubernetes' form.
    pub fn as_allocation(&self) -> &GameServerAllocation {
        &self.allocation
    }

    /// The answer in Kubernetes' form.
    pub fn with_status(&self, status: GameServerAllocationStatus) -> GameServerAllocation {
        let mut allocation = self.allocation.clone();
        if status.state == AllocationState::Allocated {
            allocation.metadata.name = Some(status.game_server_name.clone());
        }
        GameServerAllocation { status: Some(status), ..allocation }
    }

    /// The place of the first selector that accepts the server. Lower is better.
    pub(crate) fn preference_for(&self, server: &GameServer) -> Option<usize> {
        let place = self.selectors.iter().position(|selector| selector.accepts(server));
        place.filter(|_| {
            server.metadata.namespace == self.allocation.metadata.namespace && self.has_seats_free_on(server)
        })
    }

    /// A party is never split, whatever the selectors ask for.
    pub(super) fn has_seats_free_on(&self, server: &GameServer) -> bool {
        self.parties.iter().all(|party| party.has_seats_free_on(server))
    }

    /// The players who would get named seats on this server.
    pub(super) fn party_on(&self, server: &GameServer) -> Option<&Party> {
        self.parties.iter().find(|party| party.applies_to(server))
    }

    /// All who may be players, on one server or another.
    pub(super) fn players(&self) -> impl Iterator<Item = &String> {
        self.parties.iter().flat_map(|party| &party.players)
    }

    /// Whether all of its players have seats on this server already.
    pub(crate) fn is_return_to(&self, server: &GameServer) -> bool {
        self.party_on(server).is_some_and(|party| party.is_seated_in(server))
    }

    /// Gives the actions that had to be left out or cut short.
    pub(super) fn apply_to(&self, server: &mut GameServer, now: Timestamp) -> Vec<String> {
        // The match may be another than the request describes, and its actions were applied when the seats were given.
        let skipped = if self.is_return_to(server) { Vec::new() } else { actions::apply(self.spec(), server) };
        if let Some(party) = self.party_on(server) {
            party.hold_seats(server, now);
        }
        skipped
    }

    /// Changes a copy of a server as the write would, but for its times.
    pub(crate) fn assume_on(&self, server: &mut GameServer) {
        self.apply_to(server, Timestamp::UNIX_EPOCH);
    }

    pub(super) fn accepts(&self, server: &GameServer) -> bool {
        self.preference_for(server).is_some()
    }

    /// Whether a join by this selector brings somebody new, and is no reconnect.
    pub(super) fn seats_new_player(&self, selector: &CompiledSelector) -> bool {
        let takes_seat = self.spec().counters.values().any(|action| action.action == Some(CounterDirection::Increment))
            || self.spec().lists.values().any(|action| !action.add_values.is_empty());
        !selector.names_a_value() && (takes_seat || selector.asks_for_room())
    }

    /// Whether the server would still have room for Regatta's own writes after this request.
    pub(super) fn fits_on(&self, server: &GameServer) -> bool {
        if (DataSize::at_most(server) + self.size).fits() {
            return true;
        }
        let before = DataSize::of(server);
        // The sum is too high for a request that replaces or removes something.
        (before + self.size).fits() || {
            let mut after = server.clone();
            self.assume_on(&mut after);
            DataSize::of(&after).check(before, "spec").is_none()
        }
    }

    pub(super) fn refuse_reused_id(&self) -> Box<Status> {
        let field = format!("spec.metadata.annotations[{}]", keys::REQUEST_ID);
        self.refuse(FieldError::invalid(field, self.id(), "a different request has this id"))
    }

    pub(super) fn refuse(&self, error: FieldError) -> Box<Status> {
        invalid::<GameServerAllocation>(self.allocation.metadata.name.as_deref().unwrap_or_default(), vec![error])
    }
}

fn check(allocation: &GameServerAllocation) -> Vec<FieldError> {
    let mut errors = allocation.validate();
    errors.extend(AllocationOptions::read(allocation).1);
    errors.extend(mistyped_request_ids(allocation));
    errors.extend(DataSize::of_request(&allocation.spec).check(DataSize::default(), "spec"));
    errors
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::fixtures::request;

    #[test]
    fn another_kind_or_no_object_is_refused_rather_than_given_any_server() {
        for body in [json!({"kind": "Fleet", "spec": {}}), json!(null), json!([])] {
            assert_eq!(AllocationRequest::parse("ns", body.clone()).unwrap_err().code, 400, "{body}");
        }
    }

    #[test]
    fn only_so_many_conditions_are_taken_and_only_so_many_faults_named() {
        let with = |count, labels| json!({"spec": {"selectors": vec![json!({"matchLabels": labels}); count]}});
        assert!(AllocationRequest::parse("ns", with(500, json!({"a": "b"}))).is_ok());
        let refusal = AllocationRequest::parse("ns", with(501, json!({"a": "b"}))).unwrap_err();
        assert!(refusal.message.contains("at most 1000 conditions"), "{refusal:?}");
        assert_eq!(
            AllocationRequest::parse("ns", with(500, json!({"a": "?"}))).unwrap_err().details.unwrap().causes.len(),
            100
        );

        let unknown = |count| json!({"spec": Value::from_iter((0..count).map(|number| (number.to_string(), 1)))});
        assert_eq!(AllocationRequest::parse("ns", unknown(32)).unwrap().warnings.len(), 32);
        assert!(
            AllocationRequest::parse("ns", unknown(1000)).unwrap_err().message.contains("more than 32 unknown fields")
        );
    }

    #[test]
    fn a_request_that_would_lose_a_condition_or_an_action_is_refused_by_name() {
        let (fleet, seat) = (json!({keys::FLEET: "arena"}), json!({"seats": {"action": "Increment", "amount": 1}}));
        let (selectors, id) = (json!([{"matchLabels": fleet}]), json!({keys::REQUEST_ID: "7"}));
        let selecting = |selector| json!({"spec": {"selectors": [selector]}});
        let ordering = |name: &str, stray: &Value| json!([{"type": "List", "key": "a", name: stray}]);
        let exists = json!({"key": "a", "operator": "Exists", "value": ["b"]});
        for (body, field) in [
            (json!({"sepc": {"selectors": selectors}}), "sepc"),
            (json!({"selectors": selectors}), "selectors"),
            (json!({"metadata": {"spec": {"selectors": selectors}}}), "metadata.spec"),
            (json!({"spec": {"gameServerSelectors": selectors}}), "spec.gameServerSelectors"),
            (json!({"spec": {"fleetName": "arena"}}), "spec.fleetName"),
            (json!({"spec": {"required": {"matchLabel": fleet}}}), "spec.required.matchLabel"),
            (selecting(json!({"matchLabel": fleet})), "spec.selectors[0].matchLabel"),
            (selecting(json!({keys::FLEET: "arena"})), "spec.selectors[0].agones.dev/fleet"),
            (selecting(json!({"matchExpressions": [exists]})), "spec.selectors[0].matchExpressions[0].value"),
            (selecting(json!({"lists": {"a": {"minAvailble": 1}}})), "spec.selectors[0].lists.a.minAvailble"),
            (selecting(json!({"players": {"minAvailable": 1}})), "spec.selectors[0].players"),
            (selecting(json!({"players": {"minAvailble": 1}})), "spec.selectors[0].players"),
            (selecting(json!({"players": {"addValues": ["ann"]}})), "spec.selectors[0].players"),
            (json!({"spec": {"priorities": ordering("selectors", &selectors)}}), "spec.priorities[0].selectors"),
            (json!({"spec": {"priorities": ordering("lists", &seat)}}), "spec.priorities[0].lists"),
            (json!({"spec": {"priorites": ordering("slectors", &selectors)}}), "spec.priorites"),
            (json!({"namespace": "games"}), "namespace"),
            (json!({"spec": {"namespace": "games"}}), "spec.namespace"),
            (json!({"metadata": {"namespce": "games"}}), "metadata.namespce"),
            (json!({"spec": {"metadata": {"slectors": selectors}}}), "spec.metadata.slectors"),
            (json!({"spec": {"metadata": {"mtchLabels": fleet}}}), "spec.metadata.mtchLabels"),
            (json!({"spec": {"counter": seat}}), "spec.counter"),
            (json!({"spec": {"counters": {"a": {"capacty": 0}}}}), "spec.counters.a.capacty"),
            (json!({"spec": {"lists": {"a": {"addValue": ["ann"]}}}}), "spec.lists.a.addValue"),
            (json!({"spec": {"metadata": {"counters": seat}}}), "spec.metadata.counters"),
            (json!({"spec": {"metadata": {"anotations": id}}}), "spec.metadata.anotations"),
            (json!({"spec": {"metadata": id}}), "spec.metadata.regatta.dev/request-id"),
            (json!({"metadata": {"annotations": id}}), "metadata.annotations[regatta.dev/request-id]"),
            (json!({"spec": {"multiClusterSetting": {"enable": true}}}), "spec.multiClusterSetting.enable"),
        ] {
            let refusal = AllocationRequest::parse("ns", body).expect_err(field);
            let named: Vec<_> = refusal.details.unwrap().causes.into_iter().map(|cause| cause.field).collect();
            assert_eq!((refusal.code, named), (422, vec![field.to_owned()]));
        }
    }

    #[test]
    fn a_key_whose_loss_takes_no_wrong_server_or_seat_is_only_a_warning() {
        let priority = json!({"type": "List", "key": "a", "ordr": "Descending"});
        for spec in [
            json!({"schedulng": "Packed"}),
            json!({"selector": []}),
            json!({"priorites": [priority]}),
            json!({"priorities": [priority]}),
            json!({"metadata": {"lables": {"map": "dust"}}}),
            json!({"metadata": {"annotations": {"regatta.dev/wiat": "5s"}}}),
            json!({"required": {"players": {"minAvailable": 0, "maxAvailable": 99}}}),
        ] {
            assert_eq!(AllocationRequest::parse("ns", json!({"spec": spec})).unwrap().warnings.len(), 1, "{spec}");
        }
    }

    #[test]
    fn a_wait_is_shortened_but_never_lengthened() {
        let waiting = request(json!({"metadata": {"annotations": {keys::WAIT: "2s"}}}));
        let limited = |millis| {
            let limited = waiting.waiting_at_most(Duration::from_millis(millis));
            (limited.wait().as_millis(), limited.spec().metadata.annotations.get(keys::WAIT).cloned())
        };
        assert_eq!([5000, 1500, 0].map(limited), [(2000, Some("2s".into())), (1500, Some("1500ms".into())), (0, None)]);
    }

    #[test]
    fn in_another_namespace_a_request_has_that_namespaces_key() {
        let spec = json!({"metadata": {"annotations": {keys::REQUEST_ID: "7"}}});
        let sent_there = AllocationRequest::parse("other", json!({"spec": spec})).unwrap().request;
        assert_eq!(request(spec).in_namespace("other").idempotency_key, sent_there.idempotency_key);
    }

    #[test]
    fn a_request_that_no_server_has_room_for_is_refused() {
        let adding = json!({"spec": {"lists": {"log": {"addValues": ["x".repeat(1 << 20)]}}}});
        assert!(AllocationRequest::parse("ns", adding).unwrap_err().message.contains("may take 1048576 bytes"));
    }
}
