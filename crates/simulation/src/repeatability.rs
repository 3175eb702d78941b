//! Notices code whose behaviour does not follow from the seed. A failure of it could be neither shrunk nor replayed.

use std::time::Duration;

use jiff::{SignedDuration, Timestamp};

use crate::{
    World,
    fields::{fields, parse, times, title},
    history::{Action, EPOCH, Step},
    report::story,
    run::{Outcome, Run},
    violation::Violation,
};

/// 84 years later, the calendar is the same. The real date lies between the two.
const LATER_EPOCH: Timestamp = Timestamp::constant(3_629_145_600, 0);
const USE_THE_SIMULATED_CLOCK: &str = "Take the date from `regatta_runtime::now()`";
/// The real pauses, and how many there are. They show a controller that times itself with `std::time::Instant`.
const PAUSE: Duration = Duration::from_millis(2);
const PAUSES: u32 = 10;

/// Plays `run` again, at another real speed, and compares.
pub(crate) fn check(run: &Run<'_>, first: &Outcome) -> Result<(), Violation> {
    let slowed = |world: &mut World| {
        (run.setup)(world);
        let left = std::cell::Cell::new(PAUSES);
        world.always("the pauses", move |_| {
            if left.replace(left.get().saturating_sub(1)) > 0 {
                std::thread::sleep(PAUSE);
            }
            true
        });
    };
    let second = Run { setup: &slowed, ..run.clone() }.play();
    let same = first.steps.iter().zip(&second.steps).take_while(|(one, other)| one == other).count();
    let [one, other] = [first, &second].map(|outcome| outcome.steps.get(same));
    if one.is_none() && other.is_none() {
        return Ok(());
    }
    let [one, other] = [one, other].map(|step| step.map_or("the end".into(), story::line));
    Err(Violation::NotRepeatable(format!(
        "two runs of this seed part ways.\n  One has    {one}\n  The other  {other}\n\
         Look for the real clock, chance that is not `fastrand`'s, a thread, the order of a `HashMap`, \
         or a `select!` without `biased;`"
    )))
}

/// Looks for the real date in what a run without faults wrote, and in when it wrote.
pub(crate) fn check_clock(run: &Run<'_>, first: &Outcome) -> Result<(), Violation> {
    if let Some(sign) = first.steps.iter().find_map(|step| written_real_date(step, Timestamp::now())) {
        return Err(Violation::NotRepeatable(format!("{sign}. {USE_THE_SIMULATED_CLOCK}")));
    }
    let later = Run { epoch: LATER_EPOCH, ..run.clone() }.play();
    if writes_by_minute(&first.steps) != writes_by_minute(&later.steps) {
        let [from, to] = [EPOCH, LATER_EPOCH].map(|epoch| epoch.strftime("%Y"));
        let sign = format!("a run in {to} makes other writes than one in {from}, so something depends on a real date");
        return Err(Violation::NotRepeatable(format!("{sign}. {USE_THE_SIMULATED_CLOCK}")));
    }
    Ok(())
}

fn written_real_date(step: &Step, real_now: Timestamp) -> Option<String> {
    let Action::Write { after: Some(json), .. } = &step.action else { return None };
    let object = parse(json);
    let is_recent = |time: Timestamp| time.duration_since(real_now).abs() < SignedDuration::from_hours(24);
    let (path, value) = fields(&object).into_iter().find(|(_, value)| times(value).any(is_recent))?;
    Some(format!("{} wrote the real time to {} ({path}: {value})", step.actor, title(&object)))
}

/// Names may be made from the date, and their order may shift a write a little. So this is coarse.
fn writes_by_minute(steps: &[Step]) -> Vec<(u64, &str, &str)> {
    let writes = steps.iter().filter_map(|step| match &step.action {
        Action::Write { resource, .. } => Some((step.at.as_secs() / 60, &*step.actor, &**resource)),
        _ => None,
    });
    let mut writes = Vec::from_iter(writes);
    writes.sort_unstable();
    writes
}
