//! Follows a rollout to its end.

use std::time::Duration;

use anyhow::bail;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use regatta_api::{Fleet, GameServer, GameServerSet};
use tokio::time::{Instant, sleep, timeout};

use crate::{
    NegativeAnswer,
    kinds::{FLEET, SERVER, SET},
    output::{note, say},
    platform::Platform,
    pods,
    progress::{Progress, Stage},
    session::Session,
    summary,
};

pub(super) const POLL: Duration = Duration::from_millis(250);
/// Most games are Ready before this, and then what they waited for is only noise.
const CAUSE_AFTER: Duration = Duration::from_secs(2);
/// How long the API may take beyond the user's limit.
const LAST_LOOK_TIMEOUT: Duration = Duration::from_secs(10);
const HINT_AFTER: Duration = Duration::from_secs(12);
/// The Fleet counts a pull towards the time that a build gets to turn Ready. Here, that time starts after the pull.
const READY_TIMEOUT: Duration = Duration::from_mins(10);

pub(crate) async fn follow(session: &Session, name: &str, limit: Option<Duration>) -> anyhow::Result<()> {
    let bar = ProgressBar::new(1).with_finish(ProgressFinish::AndClear);
    bar.set_style(ProgressStyle::with_template("[{bar:30}] {wide_msg}")?.progress_chars("=> "));
    let limit = limit.filter(|limit| !limit.is_zero());
    let start = Instant::now();
    let mut last_line = String::new();
    let mut first_allocations = None;
    let mut needs_hint = true;
    let mut last_pull = None;
    loop {
        let is_late = limit.is_some_and(|limit| start.elapsed() >= limit);
        let wants_cause = is_late || start.elapsed() >= CAUSE_AFTER;
        let time_left = limit.map_or(Duration::MAX, |limit| limit.saturating_sub(start.elapsed()) + LAST_LOOK_TIMEOUT);
        let Ok(look) = timeout(time_left, look(session, name, wants_cause)).await else {
            bail!("{} did not answer in time, so it is not known how the rollout stands", session.title);
        };
        let Look { fleet, progress, line, is_pulling } = look?;
        if is_pulling {
            last_pull = Some(Instant::now());
        }
        let is_delayed_by_pull = summary::of_fleet(&fleet).word == "NeverReady"
            && last_pull.is_some_and(|time| time.elapsed() < READY_TIMEOUT);
        // Where matches keep ending, some server is always starting.
        let allocations = fleet.status.as_ref().map_or(0, |status| status.allocations);
        let is_busy = allocations > *first_allocations.get_or_insert(allocations);
        let failure = match &progress.stage {
            Stage::Complete | Stage::Refilling if is_busy || progress.stage == Stage::Complete => {
                drop(bar);
                say(format_args!("{} rolled out: {line}", FLEET.tag(name)));
                return Ok(());
            }
            Stage::Canary(_) => {
                drop(bar);
                say(format_args!("{} holds at its canary: {line}", FLEET.tag(name)));
                note(format_args!("`regatta rollout promote {name}` goes on, and `regatta rollout undo {name}` back."));
                return Ok(());
            }
            Stage::Failed(cause) if !is_delayed_by_pull => {
                let cause = Platform::of(session).await?.reword(cause);
                Some(format!("is degraded: {cause}; `regatta doctor {name}` says what to do"))
            }
            Stage::Draining => Some("cannot go on: the Fleet will be deleted when its matches are over".into()),
            Stage::Paused => Some(format!("is paused, with {line}; `regatta rollout resume {name}` goes on")),
            _ if is_late => Some(format!("is not done in time: {line}; `regatta doctor {name}` says why")),
            _ => None,
        };
        if let Some(failure) = failure {
            return Err(NegativeAnswer(format!("the rollout of Fleet {name:?} {failure}")).into());
        }
        // A log gets a line for each step instead of a bar.
        if bar.is_hidden() && line != last_line {
            note(format_args!("{}: {line}", FLEET.tag(name)));
        }
        needs_hint &= progress.done == 0;
        if needs_hint && last_pull.unwrap_or(start).elapsed() > HINT_AFTER {
            needs_hint = false;
            bar.suspend(|| note(format!("No server is Ready yet. `regatta doctor {name}` says what they wait for.")));
        }
        bar.set_length(progress.wanted.max(1).unsigned_abs().into());
        bar.set_position(progress.done.unsigned_abs().into());
        bar.set_message(line.clone());
        last_line = line;
        sleep(POLL).await;
    }
}

struct Look {
    fleet: Fleet,
    progress: Progress,
    /// How far the rollout has come, and what it waits for.
    line: String,
    is_pulling: bool,
}

async fn look(session: &Session, name: &str, wants_cause: bool) -> anyhow::Result<Look> {
    let fleet = session.fleet(name).await?;
    let sets: Vec<GameServerSet> = session.of_fleet(&SET, name).await?;
    let progress = Progress::of(&fleet, &sets);
    let mut line = progress.describe();
    let pods = if progress.done == 0 { pods::sample(session, &fleet, &sets).await? } else { Vec::new() };
    let pull = pods::pull_progress(&pods);
    if let Some(pull) = pull {
        line = pull.into();
    } else if wants_cause && progress.stage == Stage::Progressing {
        let servers: Vec<GameServer> = pods::sample_of(session, &SERVER, &fleet, &sets).await?;
        let platform = Platform::of(session).await?;
        let starting = servers.iter().filter(|server| platform.awaited_by(server).is_some());
        let oldest = starting.min_by_key(|server| &server.metadata.creation_timestamp);
        line.extend(oldest.and_then(|server| platform.awaited_by(server)).map(|it| format!(", waiting for {it}")));
    }
    Ok(Look { fleet, progress, line, is_pulling: pull.is_some() })
}
