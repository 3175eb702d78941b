//! Plays recorded demand against an autoscaler, in simulated time.
//!
//! The policy, the goal and the scale-down delay are the controller's own code. The `pool` stands in for the Fleet: it obeys at once,
//! its servers all load in the same time, and there is always a node for them.

mod outcome;
mod pool;
#[cfg(test)]
mod tests;

use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use regatta_api::{
    FleetAutoscaler,
    autoscaler::{Buffer, Policy, PolicyType},
};
use tokio::time::Instant;

pub use self::outcome::{Outcome, Sample};
use self::pool::{Event, Pool};
use crate::{
    autoscaler::{
        buffer,
        goal::{Flows, Sizing, SlowShrink},
        policy::{self, Leaf},
        recommendation::Recommendation,
        stabilization::StabilizationWindow,
    },
    options::AutoscalerOptions,
};

/// While nothing else happens, the autoscaler runs this often.
const TICK_SECONDS: f64 = 10.0;
/// The work grows with the time that a trace spans, however few requests it has.
const MAX_SECONDS: f64 = 366.0 * 86_400.0;

pub struct Trace {
    /// What Schedules take second 0 for.
    pub start: Timestamp,
    /// In order of arrival.
    pub requests: Vec<Request>,
}

/// A matchmaker asks for a server. Both times are in seconds.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Request {
    pub at: f64,
    pub match_length: f64,
}

#[derive(Clone, Copy, Debug)]
pub struct Game {
    pub load_time: Duration,
    /// How long a request waits before it is refused.
    pub max_wait: Duration,
    /// After its match, a server goes back to Ready and does not shut down.
    pub is_reused: bool,
}

/// The Fleet starts at rest, with as many Ready servers as its policy keeps for no demand.
pub fn replay(autoscaler: &FleetAutoscaler, trace: &Trace, game: Game) -> Result<Outcome, String> {
    check_policy(&autoscaler.spec.policy)?;
    let (options, errors) = AutoscalerOptions::read(autoscaler);
    if let Some(error) = errors.first() {
        return Err(error.to_string());
    }
    let mut pool = Pool::new(checked(trace)?, game);
    let load_seconds = game.load_time.as_secs_f64();
    let mut scaler = Scaler {
        policy: &autoscaler.spec.policy,
        options,
        start: trace.start,
        load_seconds,
        buffer: None,
        flows: Flows::default(),
        shrink: SlowShrink::starting_at(0, load_seconds, pool.now()),
        for_goal: 0,
        window: (StabilizationWindow::default(), Instant::now()),
    };
    scaler.run(Event::Tick, &mut pool)?;
    pool.finish_loading();
    while let Some(event) = pool.step(TICK_SECONDS) {
        scaler.run(event, &mut pool)?;
    }
    Ok(pool.into_outcome())
}

struct Scaler<'a> {
    policy: &'a Policy,
    options: AutoscalerOptions,
    start: Timestamp,
    load_seconds: f64,
    /// The one that applies, as of the last tick.
    buffer: Option<&'a Buffer>,
    flows: Flows,
    shrink: SlowShrink,
    for_goal: u64,
    /// With the instant of second 0.
    window: (StabilizationWindow, Instant),
}

impl Scaler<'_> {
    fn run(&mut self, event: Event, pool: &mut Pool) -> Result<(), String> {
        let now = pool.now();
        match event {
            Event::Arrival => self.flows.asked.add(1.0, now),
            Event::Return => self.flows.returned.add(1.0, now),
            Event::Tick => self.choose_buffer(now)?,
            Event::Other => {}
        }
        if let Some(goal) = self.options.goal.filter(|_| event != Event::Other) {
            self.for_goal = self.shrink.follow(Sizing::new(goal, &self.flows, self.load_seconds, now), now).size;
        }
        let Some(buffer) = self.buffer else { return Ok(()) };
        if let Recommendation::Scale { replicas, .. } = buffer::decide(buffer, pool.counts(), self.for_goal)? {
            let (window, zero) = &mut self.window;
            let instant = *zero + Duration::from_secs_f64(now);
            pool.scale_to(window.hold(replicas, pool.replicas(), self.options.scale_down_delay, instant).0);
        }
        Ok(())
    }

    fn choose_buffer(&mut self, now: f64) -> Result<(), String> {
        let time = self.start.checked_add(SignedDuration::from_secs_f64(now)).map_err(|error| error.to_string())?;
        self.buffer = None;
        let decision = policy::choose(self.policy, time, &mut |leaf| {
            if let Leaf::Buffer(buffer) = leaf {
                self.buffer = Some(buffer);
            }
            Recommendation::Keep
        });
        match decision.recommendation {
            Recommendation::Failed(why) => Err(why),
            _ => Ok(()),
        }
    }
}

fn checked(trace: &Trace) -> Result<&[Request], String> {
    let is_time = |seconds| (0.0..=MAX_SECONDS).contains(&seconds);
    match &trace.requests[..] {
        [] => Err("there are no requests to replay".into()),
        all if !all.iter().all(|request| is_time(request.at) && is_time(request.match_length)) => {
            Err("requests must lie within 366 days, and no match may be longer".into())
        }
        all if !all.is_sorted_by_key(|request| request.at) => Err("the requests are not in order".into()),
        all => Ok(all),
    }
}

/// A trace has no seats, and a webhook or a module would not answer as it did at the time.
fn check_policy(policy: &Policy) -> Result<(), String> {
    let chain = || policy.chain.iter().flatten().filter(|_| policy.kind == PolicyType::Chain);
    let mut entries = chain().map(|entry| (entry.kind, &entry.schedule)).chain([(policy.kind, &policy.schedule)]);
    entries.try_for_each(|(kind, schedule)| {
        match schedule.as_ref().filter(|_| kind == PolicyType::Schedule).map_or(kind, |schedule| schedule.policy.kind) {
            PolicyType::Buffer | PolicyType::Schedule | PolicyType::Chain => Ok(()),
            other => Err(format!(
                "a {other:?} policy cannot be replayed, but only Buffer policies, in Schedules and Chains too"
            )),
        }
    })
}
