//! Runs many seeds, counts what happened in them, and explains a failure.

use std::{
    collections::{BTreeMap, BTreeSet},
    env,
    ops::Range,
    panic::AssertUnwindSafe,
    time::Instant,
};

use futures::{FutureExt, StreamExt, stream};

use super::{
    check::Audit,
    history::{Entry, History},
    players::{COMMON_EVENTS, Players},
    race::{Action, Call, SdkResult},
    request::{MatchResponse, Wants},
    schedule,
    stage::{Fault, Stage},
    workload::Workload,
};

const SERVERS: &str = "servers granted";
const SEATS: &str = "seats granted";
const FALLBACKS: &str = "fallbacks";
const REFUSALS: &str = "refusals";
const UNKNOWN: &str = "unknown outcomes";
const RACES_GRANTED: &str = "requests granted beside a racing game";
const CLAIMS_WON: &str = "SDK claims that won";
const CLAIMS_LOST: &str = "SDK claims that lost";

/// Of the named players' Fleet.
const PLAYERS_ROOMS: usize = 3;

pub(super) fn chosen(usual: Range<u64>) -> Range<u64> {
    env::var("REGATTA_SEEDS").map_or(usual, |text| {
        let (from, to) = text.split_once("..").expect("REGATTA_SEEDS is FROM..TO");
        from.parse().unwrap()..to.parse().unwrap()
    })
}

/// Plays each seed on a stage of its own, `at_once` at a time, fails if any broke a guarantee, and
/// counts them.
pub(super) async fn for_seeds<S: Stage>(
    usual: Range<u64>,
    at_once: usize,
    stage: impl AsyncFn(u64, History) -> S,
) -> usize {
    let seeds = chosen(usual);
    let mut runs = stream::iter(seeds.clone()).map(|seed| run(seed, &stage)).buffer_unordered(at_once);
    let (mut totals, mut failed) = (BTreeMap::<String, usize>::new(), Vec::new());
    while let Some((seed, history)) = runs.next().await {
        let entries = history.entries();
        let audit = Audit::of(&entries);
        for (what, count) in counts(&entries, &audit) {
            *totals.entry(what).or_default() += count;
        }
        if audit.is_broken() {
            println!("--- the history of seed {seed} ---\n{history}seed {seed} failed: {:#?}", audit.violations);
            println!("to play it again, set REGATTA_SEEDS={seed}..{}", seed + 1);
            failed.push(seed);
        }
    }

    println!("--- seeds {seeds:?} ---");
    totals.iter().for_each(|(what, count)| println!("{count:7}  {what}"));
    assert!(failed.is_empty(), "these seeds failed: {failed:?}");
    let mut expected = vec![SERVERS.to_owned(), SEATS.to_owned(), FALLBACKS.to_owned()];
    if seeds.clone().count() * S::Fault::PER_SEED >= S::Fault::ALL.len() {
        expected.extend([REFUSALS, UNKNOWN].map(String::from));
        expected.extend([RACES_GRANTED, CLAIMS_WON, CLAIMS_LOST].map(String::from).into_iter().filter(|_| S::HAS_SDK));
        expected.extend(COMMON_EVENTS.iter().map(ToString::to_string).filter(|_| S::HAS_SDK));
    }
    expected.retain(|what| !totals.contains_key(what));
    assert!(expected.is_empty(), "the run proves too little, since it had no {expected:?}");
    seeds.count()
}

pub(super) async fn run<S: Stage>(seed: u64, stage: &impl AsyncFn(u64, History) -> S) -> (u64, History) {
    let history = History::default();
    let start = Instant::now();
    let played = async {
        let stage = stage(seed, history.clone()).await;
        history.record(Entry::Note("The stage is up".into()));
        let players = Players::new(stage.world(), history.clone(), seed, PLAYERS_ROOMS);
        Workload { stage: &stage, history: &history, races: Default::default(), players }
            .play(&schedule::rounds(seed))
            .await;
    };
    if AssertUnwindSafe(played).catch_unwind().await.is_err() {
        history.record(Entry::Breach("the run panicked".into()));
    }
    println!("seed {seed} took {:.1} s", start.elapsed().as_secs_f64());
    (seed, history)
}

fn counts(entries: &[Entry], audit: &Audit) -> Vec<(String, usize)> {
    let mut counts = vec![
        ("matches lost to a fault".into(), audit.lost_matches().count()),
        ("ids that took a seat too many under two leaders".into(), audit.excused.len()),
    ];
    let mut granted = BTreeSet::new();
    for entry in entries {
        let what = match entry {
            Entry::Injecting { fault, .. } => &format!("fault {fault}"),
            Entry::Finishing(_) => "matches that ended by themselves",
            Entry::Crashing(_) => "matches that a bad build crashed",
            Entry::FellBack => FALLBACKS,
            Entry::Answered { outcome: MatchResponse::Refused, .. } => REFUSALS,
            Entry::Answered { outcome: MatchResponse::Unknown(_), .. } => UNKNOWN,
            Entry::Answered { asked, .. } => match &entries[*asked] {
                Entry::Asked(request) if !granted.insert(&request.id) => "grants repeated for a retry",
                Entry::Asked(request) if request.wants == Wants::Server => SERVERS,
                _ => SEATS,
            },
            Entry::Raced(races) => {
                counts.extend(races.acts.iter().map(|act| (kind_of(&act.action).into(), 1)));
                continue;
            }
            Entry::Played(tally) => {
                counts.extend(tally.iter().map(|(what, count)| (what.to_string(), *count)));
                continue;
            }
            _ => continue,
        };
        counts.push((what.into(), 1));
    }
    counts
}

fn kind_of(action: &Action) -> &'static str {
    let Action::Call(call, told) = action else { return RACES_GRANTED };
    let is_claim = matches!(
        call,
        Call::Allocate | Call::Reserve { .. } | Call::Count { diff: 1.. } | Call::AddValue(_) | Call::Connect(_)
    );
    match told {
        SdkResult::Yes if is_claim => CLAIMS_WON,
        SdkResult::No if is_claim => CLAIMS_LOST,
        SdkResult::Unavailable => "SDK claims refused in an outage",
        _ => "other SDK calls",
    }
}
