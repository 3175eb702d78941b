//! Tells a request that aims at no Fleet from one whose Fleet is full.

use regatta_api::GameServerState;

use super::{request::AllocationRequest, selector::CompiledSelector};

/// The warning for a request that found no server. `has_fleet` says whether its namespace has a Fleet of a name, and
/// `suits_a_fleet` whether the labels of any Fleet's new servers suit the request.
pub(super) fn warning(
    request: &AllocationRequest,
    has_fleet: impl Fn(&str) -> bool,
    suits_a_fleet: impl FnOnce() -> bool,
) -> Option<String> {
    let namespace = request.namespace();
    if let Some(name) = request.selectors.iter().filter_map(CompiledSelector::fleet).find(|name| !has_fleet(name)) {
        return Some(format!("no Fleet matches a selector: the namespace {namespace:?} has none named {name:?}"));
    }
    // A match has labels that no template shows, so a join may well be meant for a Fleet.
    let wants_template = |it: &CompiledSelector| it.fleet().is_none() && it.state() == GameServerState::Ready;
    (request.selectors.iter().all(wants_template) && !suits_a_fleet())
        .then(|| format!("no Fleet matches: none in the namespace {namespace:?} makes servers with those labels"))
}

#[cfg(test)]
mod tests {
    use regatta_api::keys;
    use serde_json::json;

    use super::*;

    #[test]
    fn only_a_name_or_labels_that_no_fleet_has_draw_a_warning() {
        let named = |name| json!({"matchLabels": {keys::FLEET: name, "set-by": "the-game"}});
        let labelled = |state| json!({"matchLabels": {"mode": "duel"}, "gameServerState": state});
        for (selectors, suits_a_fleet, expected) in [
            (json!([named("arena")]), false, None),
            (json!([named("arnea")]), false, Some(r#"none named "arnea""#)),
            (json!([named("arena"), named("arnea")]), true, Some(r#"none named "arnea""#)),
            (json!([labelled("Ready")]), true, None),
            (json!([labelled("Ready")]), false, Some("with those labels")),
            (json!([labelled("Allocated")]), false, None),
        ] {
            let request = AllocationRequest::parse("ns", json!({"spec": {"selectors": selectors}})).unwrap().request;
            let found = warning(&request, |name| name == "arena", || suits_a_fleet);
            assert_eq!(found.is_some(), expected.is_some(), "{selectors}");
            assert!(found.unwrap_or_default().ends_with(expected.unwrap_or_default()), "{selectors}");
        }
    }
}
