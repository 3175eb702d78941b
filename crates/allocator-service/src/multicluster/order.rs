//! The order in which clusters are asked.

use std::{
    collections::{BTreeMap, HashSet},
    fmt,
    sync::Arc,
};

use regatta_api::{GameServerAllocationPolicy, multicluster::ConnectionInfo};
use ring::digest::{SHA256, digest};

#[derive(Clone, Debug, Default)]
pub(super) struct Cluster {
    pub(super) name: String,
    pub(super) connection: ConnectionInfo,
}

impl fmt::Display for Cluster {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "the cluster {:?}", self.name)
    }
}

/// By priority, lowest first, and within a priority at random by weight. Each name comes once.
///
/// A cluster's draw depends only on the seed, its name and its weight. So a seed gives the same
/// order on every replica, and a change to one policy does not reorder the others.
pub(super) fn order(policies: &[Arc<GameServerAllocationPolicy>], seed: u64) -> Vec<Cluster> {
    let mut policies = Vec::from_iter(policies);
    policies.sort_by_key(|policy| &policy.metadata.name);
    let mut weights = BTreeMap::new();
    for spec in policies.iter().map(|policy| &policy.spec) {
        let Some(connection) = &spec.connection_info else { continue };
        let name = connection.cluster_name.as_deref().unwrap_or_default();
        weights.entry((spec.priority, name)).or_insert((connection, Vec::new())).1.push(i128::from(spec.weight));
    }

    let drawn = weights.into_iter().filter_map(|((priority, name), (connection, weights))| {
        let weight = weights.iter().sum::<i128>() / weights.len() as i128;
        let cluster = Cluster { name: name.into(), connection: connection.clone() };
        (weight > 0).then(|| (priority, draw(seed, name, weight as f64), cluster))
    });
    let mut drawn = Vec::from_iter(drawn);
    drawn.sort_by(|one, other| one.0.cmp(&other.0).then(one.1.total_cmp(&other.1)));

    let mut seen = HashSet::new();
    drawn.into_iter().map(|(_, _, cluster)| cluster).filter(|cluster| seen.insert(cluster.name.clone())).collect()
}

/// An exponential variable. Of several, each is the smallest in proportion to its weight.
fn draw(seed: u64, name: &str, weight: f64) -> f64 {
    let uniform = hash(&seed.to_le_bytes(), name) as f64 / u64::MAX as f64;
    -uniform.ln() / weight
}

/// The same in every process and every version.
pub(super) fn hash(scope: &[u8], name: &str) -> u64 {
    let hash = digest(&SHA256, &[scope, b"/", name.as_bytes()].concat());
    hash.as_ref()[..8].iter().fold(0, |number, byte| number << 8 | u64::from(*byte))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// Each policy is a one-letter cluster name, a priority and a weight.
    fn names(policies: &[(&str, i32, i64)], seed: u64) -> String {
        let policies = policies.iter().map(|(name, priority, weight)| {
            let connection = json!({"clusterName": name, "namespace": "default"});
            let spec = json!({"priority": priority, "weight": weight, "connectionInfo": connection});
            Arc::new(GameServerAllocationPolicy::new(name, serde_json::from_value(spec).unwrap()))
        });
        order(&Vec::from_iter(policies), seed).into_iter().map(|cluster| cluster.name).collect()
    }

    fn percent(policies: &[(&str, i32, i64)], start: &str) -> usize {
        (0..4000).filter(|seed| names(policies, *seed).starts_with(start)).count() / 40
    }

    #[test]
    fn priority_outranks_weight_and_a_name_comes_once() {
        let policies = [("c", 10, i64::MAX), ("a", 0, 1), ("b", 2, 1), ("a", 5, 9), ("c", 10, i64::MAX)];
        assert!((0..100).all(|seed| names(&policies, seed) == "abc"));
    }

    #[test]
    fn weight_zero_is_never_drawn_but_leaves_the_name_to_a_later_priority() {
        assert_eq!(names(&[("a", 0, 0), ("b", 1, 1), ("a", 2, 1), ("c", 3, 0), ("c", 3, 1)], 1), "ba");
    }

    #[test]
    fn each_place_is_drawn_by_weight_and_several_policies_count_as_their_mean() {
        let policies = [("a", 1, 60), ("b", 1, 10), ("b", 1, 50), ("c", 1, 10)];
        for (start, expected) in [("a", 60), ("b", 30), ("c", 10), ("ab", 45), ("ac", 15)] {
            let found = percent(&policies, start);
            assert!(found.abs_diff(expected) <= 3, "{start} came first in {found}%");
        }
    }

    #[test]
    fn a_seed_keeps_its_order_when_a_cluster_joins() {
        for seed in 0..100 {
            let before = names(&[("a", 1, 5), ("b", 1, 5), ("c", 1, 5)], seed);
            let after = names(&[("c", 1, 5), ("d", 1, 5), ("b", 1, 5), ("a", 1, 5)], seed);
            assert_eq!(after.replace('d', ""), before);
        }
    }
}
