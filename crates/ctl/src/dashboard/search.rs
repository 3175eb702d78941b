//! Which servers a search finds, and which page of them to show.

use std::cmp::Reverse;

use regatta_conventions::labels::{LabelRequirement, label_terms};
use regatta_runtime::Key;

use super::directory::{Directory, Entry, Id};

pub(super) const PAGE_SIZE: usize = 100;

#[derive(Clone, Copy, Default, PartialEq)]
pub(super) enum Show {
    #[default]
    All,
    Live,
    Ended,
    Lost,
}

#[derive(Default)]
pub(super) struct Search<'a> {
    pub(super) text: &'a str,
    pub(super) show: Show,
    pub(super) fleet: Option<Key>,
    pub(super) selected: Option<&'a Id>,
    /// From 0. By default, the one with the selected server.
    pub(super) page: Option<usize>,
}

pub(super) struct Found<'a> {
    /// The live ones by name, and then the ended ones, newest first.
    pub(super) shown: Vec<(&'a Id, &'a Entry)>,
    pub(super) page: usize,
    /// The matches, whichever of them are shown.
    pub(super) live: usize,
    pub(super) ended: usize,
}

impl Search<'_> {
    pub(super) fn run<'a>(&self, directory: &'a Directory) -> Found<'a> {
        let terms = terms(self.text);
        let is_match = |(id, entry): &(&Id, &Entry)| {
            let is_of = |fleet: &Key| fleet.namespace() == Some(id.namespace.as_str()) && fleet.name() == entry.fleet();
            // A search for `allocated` must not lose the selected server when its game crashes.
            let earlier_state = (self.selected == Some(*id)).then(|| entry.ended_from()).flatten();
            self.fleet.as_ref().is_none_or(is_of) && terms.iter().all(|term| term.holds(entry, earlier_state))
        };
        let (mut shown, mut ended): (Vec<_>, Vec<_>) =
            directory.entries().filter(is_match).partition(|(_, entry)| entry.live().is_some());
        let counts = (shown.len(), ended.len());
        ended.sort_by_cached_key(|(_, entry)| Reverse(entry.ended_at()));
        shown.append(&mut ended);
        shown.retain(|(id, entry)| match self.show {
            Show::All => true,
            // A server must not vanish while it is being looked at.
            Show::Live => entry.live().is_some() || self.selected == Some(*id),
            Show::Ended => entry.live().is_none(),
            Show::Lost => entry.has_lost_match(),
        });
        let of_selected = || Some(shown.iter().position(|(id, _)| self.selected == Some(*id))? / PAGE_SIZE);
        let page = self.page.or_else(of_selected).unwrap_or(0).min(shown.len().saturating_sub(1) / PAGE_SIZE);
        Found { shown, page, live: counts.0, ended: counts.1 }
    }
}

enum Term {
    Label(LabelRequirement),
    /// A part of the entry's text, or the whole key of a label.
    Word {
        as_typed: String,
        lower_case: String,
    },
}

impl Term {
    fn holds(&self, entry: &Entry, earlier_state: Option<&str>) -> bool {
        let label = |key: &str| entry.labels()?.get(key);
        match self {
            Self::Label(requirement) => requirement.holds(label(requirement.key())),
            Self::Word { as_typed, lower_case } => {
                let was_so = earlier_state.is_some_and(|state| state.to_lowercase().contains(lower_case));
                was_so || entry.text.contains(lower_case) || label(as_typed).is_some()
            }
        }
    }
}

/// A selector may have spaces, so the text is tried as one before it is split into words.
fn terms(text: &str) -> Vec<Term> {
    let word = |word: &str| vec![Term::Word { as_typed: word.into(), lower_case: word.to_lowercase() }];
    let words = || text.split_whitespace().flat_map(|part| selector(part).unwrap_or_else(|| word(part))).collect();
    selector(text).unwrap_or_else(words)
}

/// A lone word is a valid selector too, but is more likely a name.
fn selector(text: &str) -> Option<Vec<Term>> {
    let requirements = label_terms(text).map(|term| LabelRequirement::parse(term.trim()).ok().map(Term::Label));
    text.contains(['=', '!', '(', ',', '<', '>']).then(|| requirements.collect())?
}

#[cfg(test)]
mod tests {
    use regatta_runtime::Change;
    use serde_json::json;

    use super::{
        super::directory::tests::{NOW, record, server},
        *,
    };

    fn directory() -> Directory {
        let ports = json!([{"name": "game", "port": 7000}, {"name": "voice", "port": 7001}]);
        let status = json!({"address": "10.0.0.1", "ports": ports, "lists": {"players": {"values": ["Ann"]}}});
        let mut directory = Directory::default();
        for server in [
            server("s1", json!({"metadata": {"labels": {"mode": "duel", "Rank": "3"}}, "status": status})),
            server("s2", json!({"metadata": {"labels": {"mode": "ctf"}}, "status": {"state": "Allocated"}})),
            server("s3", json!({"metadata": {"namespace": "us"}})),
        ] {
            directory.follow_server(&Change::Created(server), NOW);
        }
        let played = json!({"reason": "Normal", "cause": "", "endedAt": "2030-01-01T00:01:00.000000Z"});
        for record in [record("crashed", json!({})), record("played", played)] {
            directory.follow_record(&Change::Created(record));
        }
        directory
    }

    fn names(search: Search) -> String {
        Vec::from_iter(search.run(&directory()).shown.iter().map(|(id, _)| id.name.as_str())).join(" ")
    }

    #[test]
    fn words_and_selectors_find_live_and_ended_servers() {
        for (text, expected) in [
            (" ", "s1 s2 s3 played crashed"),
            ("mode=ctf", "s2"),
            ("mode = ct", ""),
            ("mode in (duel, ctf), Rank>2", "s1"),
            ("!mode", "s3 played crashed"),
            ("mode", "s1 s2"),
            ("Rank", "s1"),
            ("DUE", "s1"),
            ("ready mode!=duel", "s3"),
            ("10.0.0.1:7001", "s1"),
            ("ann", "s1"),
            ("no team", "crashed"),
            ("mode in (", ""),
        ] {
            assert_eq!(names(Search { text, ..Search::default() }), expected, "{text}");
        }
    }

    #[test]
    fn a_fleet_is_one_namespaces() {
        assert_eq!(names(Search { fleet: Some(Key::new("us", "arena")), ..Search::default() }), "s3");
    }

    #[test]
    fn the_selected_server_stays_among_the_live_ones_when_it_ends() {
        let crashed = Id { namespace: "eu".into(), name: "crashed".into(), uid: "crashed".into() };
        let shown = |show, selected| names(Search { show, selected, ..Search::default() });
        assert_eq!(shown(Show::Live, None), "s1 s2 s3");
        assert_eq!(shown(Show::Live, Some(&crashed)), "s1 s2 s3 crashed");
        assert_eq!([Show::Ended, Show::Lost].map(|show| shown(show, None)), ["played crashed", "crashed"]);
    }

    #[test]
    fn the_selected_server_is_still_found_by_the_state_that_it_ended_from() {
        let mut directory = Directory::default();
        for name in ["other", "selected"] {
            let metadata = json!({"annotations": {regatta_api::keys::ENDED_FROM: "Allocated"}});
            let crashed = server(name, json!({"metadata": metadata, "status": {"state": "Unhealthy"}}));
            directory.follow_server(&Change::Deleted(crashed), NOW);
        }
        let selected = directory.entries().last().map(|(id, _)| id);
        let found = |text| Search { text, selected, ..Search::default() }.run(&directory).ended;
        assert_eq!(["alloc", "ready"].map(found), [1, 0]);
    }

    #[test]
    fn the_page_follows_the_selection_unless_one_is_asked_for() {
        let mut directory = Directory::default();
        for number in 0..2 * PAGE_SIZE {
            directory.follow_server(&Change::Created(server(&format!("{number:03}"), json!({}))), NOW);
        }
        let selected = directory.entries().nth(PAGE_SIZE).map(|(id, _)| id);
        let page = |page| Search { selected, page, ..Search::default() }.run(&directory).page;
        assert_eq!([None, Some(0), Some(9)].map(page), [1, 0, 1]);
    }
}
