//! Whether what was handed out adds up.

use std::collections::{BTreeMap, HashMap};

use kube::ResourceExt;
use regatta_api::GameServer;

use crate::fleet::COUNTER;

/// How often each server, and each seat on one, was given. Seat 0 stands for the server itself.
#[derive(Default)]
pub(crate) struct Grants(BTreeMap<(String, i64), usize>);

impl Grants {
    pub(crate) fn server(&mut self, name: &str) {
        self.seat(name, 0);
    }

    pub(crate) fn seat(&mut self, server: &str, seat: i64) {
        *self.0.entry((server.into(), seat)).or_default() += 1;
    }

    pub(crate) fn given_twice(&self) -> usize {
        self.0.values().map(|times| times - 1).sum()
    }

    /// The grants that the servers do not bear out. One that has ended since proves nothing.
    pub(crate) fn not_stored(&self, servers: &[GameServer]) -> usize {
        let running = servers.iter().filter(|server| !server.state().is_final());
        let running: HashMap<_, _> = running.map(|server| (server.name_any(), server)).collect();
        let shows = |server: &GameServer, seat| {
            let seats = server.status.as_ref().and_then(|status| status.counters.get(COUNTER));
            server.state().is_in_use() && seats.map_or(0, |seats| seats.count) >= seat
        };
        self.0.keys().filter(|(name, seat)| running.get(name).is_some_and(|server| !shows(server, *seat))).count()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_second_grant_and_one_that_left_no_trace_are_counted() {
        let server = |(name, state, count)| {
            let status = json!({"state": state, "counters": {COUNTER: {"count": count}}});
            serde_json::from_value(json!({"metadata": {"name": name}, "spec": {"template": {}}, "status": status}))
                .unwrap()
        };
        let mut grants = Grants::default();
        ["a", "b", "gone"].into_iter().for_each(|name| grants.server(name));
        [1, 2].into_iter().for_each(|seat| grants.seat("a", seat));
        assert_eq!(grants.given_twice(), 0);
        assert_eq!(grants.not_stored(&[("a", "Allocated", 2), ("b", "Allocated", 0)].map(server)), 0);
        assert_eq!(grants.not_stored(&[("a", "Allocated", 1), ("b", "Ready", 0)].map(server)), 2);

        grants.server("b");
        grants.seat("a", 2);
        assert_eq!(grants.given_twice(), 2);
    }
}
