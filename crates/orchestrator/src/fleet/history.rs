//! A Fleet's earlier templates, kept as ControllerRevisions so that a rollout can be undone.

use std::{cmp::Reverse, sync::Arc};

use k8s_openapi::{api::apps::v1::ControllerRevision, apimachinery::pkg::runtime::RawExtension};
use kube::{ResourceExt, api::ObjectMeta};
use regatta_api::{Fleet, GameServerSet, GameServerTemplate, keys};
use serde::Deserialize;
use serde_json::json;

use crate::{
    options::{FleetOptions, Undo},
    ownership::controlled_by,
};

/// How many templates are kept besides the current one.
const EARLIER_TEMPLATES: usize = 10;

#[derive(Debug, PartialEq)]
pub(super) enum Entry<'a> {
    Add(Box<ControllerRevision>),
    /// An earlier template is current again.
    Renumber(&'a ControllerRevision, i64),
    Drop(&'a ControllerRevision),
}

/// The number of the Fleet's template, and what the history lacks to end with it.
pub(super) fn plan<'a>(
    fleet: &Fleet,
    history: &'a [Arc<ControllerRevision>],
    sets: &[Arc<GameServerSet>],
) -> (i64, Vec<Entry<'a>>) {
    let mut earlier = newest_first(history);
    let own = earlier.iter().position(|revision| is_current(revision, fleet)).map(|index| earlier.remove(index));

    // The sets count too, so that their order survives a history that was lost.
    let mut number = own.map_or(0, number_of).max(earlier.first().copied().map_or(0, number_of).saturating_add(1));
    for set in sets {
        if revision_of(set) >= number {
            let is_other = !set.spec.template.is_equivalent(&fleet.spec.template);
            number = revision_of(set).saturating_add(is_other.into());
        }
    }
    // A template that came back during a pause waits, so its build keeps its place before the active one.
    let is_of_template = |set: &&Arc<GameServerSet>| set.spec.template.is_equivalent(&fleet.spec.template);
    if let Some(own) = own.map(number_of).filter(|_| FleetOptions::of(fleet).is_paused) {
        number = sets.iter().filter(is_of_template).map(|set| revision_of(set)).fold(own, i64::max);
    }
    let entry = match own {
        None => Some(Entry::Add(new_revision(fleet, number, change_cause(fleet, &earlier)).into())),
        Some(own) => (number_of(own) != number).then_some(Entry::Renumber(own, number)),
    };
    // However many builds have failed since, the last good one stays.
    let last_good = fleet.status.as_ref().and_then(|status| status.undo_revision);
    let dropped = earlier.into_iter().skip(EARLIER_TEMPLATES).filter(|revision| revision.revision != last_good);
    (number, entry.into_iter().chain(dropped.map(Entry::Drop)).collect())
}

/// The number of the revision to go back to, and its template. `previous` is the last that worked.
pub(super) fn undo(
    history: &[Arc<ControllerRevision>],
    order: Undo,
    previous: Option<i64>,
) -> Result<(i64, GameServerTemplate), String> {
    let kept: Vec<_> = newest_first(history).into_iter().rev().map(number_of).collect();
    let number = match (order, previous) {
        (Undo::To(number), _) | (Undo::Previous, Some(number)) => number,
        (Undo::Previous, None) if kept.len() <= 1 => return Err("there is no earlier template".into()),
        (Undo::Previous, None) => {
            return Err(format!("every earlier build has failed; name one of {kept:?} to restore it"));
        }
    };
    let template = template_at(history, number);
    Ok((number, template.ok_or_else(|| format!("there is no revision {number}; the history holds {kept:?}"))?))
}

pub(super) fn template_at(history: &[Arc<ControllerRevision>], number: i64) -> Option<GameServerTemplate> {
    template_of(history.iter().find(|revision| number_of(revision) == number)?)
}

/// 0 for a set that Regatta has not numbered.
pub(crate) fn revision_of(set: &GameServerSet) -> i64 {
    set.annotations().get(keys::REVISION).and_then(|number| number.parse().ok()).unwrap_or(0)
}

pub(super) fn number_of(revision: &ControllerRevision) -> i64 {
    revision.revision.unwrap_or(0)
}

fn newest_first(history: &[Arc<ControllerRevision>]) -> Vec<&ControllerRevision> {
    let mut sorted: Vec<_> = history.iter().map(Arc::as_ref).collect();
    sorted.sort_by_key(|revision| (Reverse(number_of(revision)), &revision.metadata.name));
    sorted
}

pub(super) fn is_current(revision: &ControllerRevision, fleet: &Fleet) -> bool {
    template_of(revision).is_some_and(|template| template.is_equivalent(&fleet.spec.template))
}

fn template_of(revision: &ControllerRevision) -> Option<GameServerTemplate> {
    GameServerTemplate::deserialize(&revision.data.0["spec"]["template"]).ok()
}

/// The annotation stays on the Fleet, so a cause that an earlier build has is left over. A restart always writes its own.
fn change_cause<'a>(fleet: &'a Fleet, earlier: &[&ControllerRevision]) -> Option<&'a String> {
    let cause = fleet.annotations().get(keys::CHANGE_CAUSE)?;
    let is_left_over = earlier.iter().any(|revision| revision.annotations().get(keys::CHANGE_CAUSE) == Some(cause));
    let stamp_of = |template: GameServerTemplate| template.metadata?.annotations?.remove(keys::RESTARTED_AT);
    let mut earlier_stamps = earlier.iter().filter_map(|revision| stamp_of(template_of(revision)?));
    let is_restart = stamp_of(fleet.spec.template.clone()).is_some_and(|own| earlier_stamps.all(|stamp| stamp != own));
    (is_restart || !is_left_over).then_some(cause)
}

fn new_revision(fleet: &Fleet, number: i64, cause: Option<&String>) -> ControllerRevision {
    let metadata = ObjectMeta {
        generate_name: Some(format!("{}-", fleet.name_any())),
        namespace: fleet.namespace(),
        labels: Some([(keys::FLEET.into(), fleet.name_any())].into()),
        annotations: cause.map(|cause| [(keys::CHANGE_CAUSE.into(), cause.clone())].into()),
        owner_references: Some(controlled_by(fleet)),
        ..Default::default()
    };
    let data = RawExtension(json!({"spec": {"template": fleet.spec.template}}));
    ControllerRevision { metadata, data, revision: Some(number) }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::{fleet, merged};

    /// Revision N has the image `game:N`.
    fn history(numbers: impl IntoIterator<Item = i64>) -> Vec<Arc<ControllerRevision>> {
        numbers
            .into_iter()
            .map(|number| Arc::new(new_revision(&fleet(&format!("game:{number}"), 1), number, None)))
            .collect()
    }

    #[test]
    fn a_new_template_is_added_and_the_oldest_beyond_ten_goes() {
        let (history, fleet) = (history(1..=11), fleet("game:12", 1));
        assert_eq!(
            plan(&fleet, &history, &[]),
            (12, vec![Entry::Add(new_revision(&fleet, 12, None).into()), Entry::Drop(&history[0])])
        );
    }

    #[test]
    fn the_newest_template_changes_nothing_and_an_earlier_one_moves_to_the_end() {
        let history = history(1..=3);
        assert_eq!(plan(&fleet("game:3", 1), &history, &[]), (3, vec![]));
        assert_eq!(plan(&fleet("game:1", 1), &history, &[]), (4, vec![Entry::Renumber(&history[0], 4)]));
    }

    #[test]
    fn an_earlier_template_keeps_its_number_during_a_pause_unless_its_set_is_ahead() {
        let paused = merged(json!(fleet("game:1", 1)), json!({"metadata": {"annotations": {keys::PAUSED: "true"}}}));
        let history = history(1..=2);
        assert_eq!(plan(&paused, &history, &[]), (1, vec![]));

        let set = json!({"metadata": {"annotations": {keys::REVISION: "3"}}, "spec": fleet("game:1", 1).spec});
        assert_eq!(plan(&paused, &history, &[merged(set, json!({}))]), (3, vec![Entry::Renumber(&history[0], 3)]));
    }

    #[test]
    fn the_numbers_go_on_from_the_sets_if_the_history_is_lost() {
        let set = json!({"metadata": {"annotations": {keys::REVISION: "7"}}, "spec": fleet("game:7", 1).spec});
        let sets = [merged(set, json!({}))];
        assert_eq!(["game:7", "game:8"].map(|image| plan(&fleet(image, 1), &[], &sets).0), [7, 8]);
    }

    #[test]
    fn the_last_good_template_outlasts_any_number_of_failed_ones() {
        let fleet = merged(json!(fleet("game:13", 1)), json!({"status": {"undoRevision": 1}}));
        let history = history(1..=13);
        assert_eq!(plan(&fleet, &history, &[]), (13, vec![Entry::Drop(&history[1])]));
    }

    #[test]
    fn an_undo_finds_its_revision_or_says_which_there_are() {
        let to = |order, previous, history: &[_]| undo(history, order, previous).map(|(number, _)| number);
        let three = history(1..=3);
        assert_eq!([Undo::Previous, Undo::To(2)].map(|order| to(order, Some(1), &three)), [Ok(1), Ok(2)]);
        assert_eq!(to(Undo::To(9), None, &three).unwrap_err(), "there is no revision 9; the history holds [1, 2, 3]");
        assert!(to(Undo::Previous, None, &three).unwrap_err().starts_with("every earlier build has failed"));
        assert_eq!(to(Undo::Previous, None, &history([3])).unwrap_err(), "there is no earlier template");
    }
}
