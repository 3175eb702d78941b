//! Sizes a buffer so that a given share of requests finds a Ready server.
//!
//! Each server that is taken is replaced at once, and its replacement is Ready one load time later. So a request finds a server
//! unless as many were taken in the last load time as the buffer holds. The buffer is therefore a `quantile` of the demand in one load time,
//! which `arrivals` forecasts. In inventory theory this is a base-stock policy.
//!
//! Times are seconds on any steady clock. Nothing here reads one.

mod arrivals;
mod quantile;
#[cfg(test)]
mod tests;

use std::{fmt, str::FromStr};

use regatta_api::PriorityType;

pub(crate) use self::arrivals::Arrivals;

/// A surplus halves in this time, or in one load time if that is longer.
const MIN_HALF_LIFE: f64 = 30.0;

/// The share of requests that should find a Ready server, in percent.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Goal(f64);

impl Goal {
    pub(crate) const RULE: &str = "must be a percentage from 50% to 99.99%";

    /// The buffer for requests that come at random, at a steady rate for each second.
    pub fn buffer_for(self, rate: f64, load_seconds: f64) -> u64 {
        quantile::exceeded_with(self.misses(), rate * load_seconds, 1.0)
    }

    fn misses(self) -> f64 {
        1.0 - self.0 / 100.0
    }
}

impl FromStr for Goal {
    type Err = &'static str;

    /// A share such as 0.99 is refused with the rest, and not taken for one percent.
    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let percent = text.strip_suffix('%').unwrap_or(text).trim_end().parse().ok();
        percent.filter(|percent| (50.0..=99.99).contains(percent)).map(Self).ok_or(Self::RULE)
    }
}

impl fmt::Display for Goal {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}%", self.0)
    }
}

/// What a buffer holds.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Unit {
    Servers,
    /// The free capacity of a counter or a list.
    Capacity(PriorityType, String),
}

/// What leaves a buffer, and what comes back to it without a start.
#[derive(Clone, Default)]
pub(crate) struct Flows {
    /// Whether or not it was served.
    pub(crate) asked: Arrivals,
    pub(crate) returned: Arrivals,
}

/// A buffer's size, with its reasons.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Sizing {
    pub(crate) size: u64,
    /// Less than `size` while the buffer shrinks.
    needed: u64,
    goal: Goal,
    asked_per_second: f64,
    returned_per_second: f64,
    load_seconds: f64,
}

impl Sizing {
    pub(crate) fn new(goal: Goal, flows: &Flows, load_seconds: f64, now: f64) -> Self {
        let asked = flows.asked.forecast(load_seconds, now);
        // Returns are never counted on to rise, or to outnumber requests.
        let returned = flows.returned.steady_rate(load_seconds, now).min(asked.rate);
        // Returns lower the demand, but add their own chance. They also call off starts, so it is the highest point within
        // the load time that counts, which passes a level up to twice as often as the last does.
        let misses = goal.misses() / (1.0 + returned / asked.rate.max(f64::MIN_POSITIVE));
        let both = quantile::exceeded_with(misses, (asked.rate + returned) * load_seconds, asked.dispersion);
        let size = both.saturating_sub((2.0 * returned * load_seconds) as u64).max(1);
        Self { size, needed: size, goal, asked_per_second: asked.rate, returned_per_second: returned, load_seconds }
    }

    pub(crate) fn explain(&self, unit: &Unit) -> String {
        let (size, asked) = match unit {
            Unit::Servers => ("warm".into(), "requests"),
            Unit::Capacity(_, key) => (format!("free in {key}"), "taken"),
        };
        let returned = Some(rounded(self.returned_per_second)).filter(|rate| *rate > 0.0);
        let returned = returned.map(|rate| format!(", {rate} coming back")).unwrap_or_default();
        let (rate, load) = (rounded(self.asked_per_second), rounded(self.load_seconds));
        let target = if self.needed < self.size { format!(", shrinking to {}", self.needed) } else { String::new() };
        format!("{} {size}{target}: {rate} {asked} a second{returned}, {load} s to load, {}", self.size, self.goal)
    }
}

/// To about two digits, so that a status does not change with every run.
fn rounded(figure: f64) -> f64 {
    let scale = match figure {
        ..1.0 => 100.0,
        ..10.0 => 10.0,
        _ => 1.0,
    };
    (figure * scale).round() / scale
}

/// Lets a buffer grow at once, and shrink slowly.
pub(crate) struct SlowShrink {
    size: f64,
    shrinks_from: f64,
}

impl SlowShrink {
    /// Nothing may be known of the demand yet, as after a restart. So the present size stands until a forecast has formed.
    pub(crate) fn starting_at(size: u64, load_seconds: f64, now: f64) -> Self {
        Self { size: size as f64, shrinks_from: now + 2.0 * load_seconds }
    }

    pub(crate) fn follow(&mut self, wanted: Sizing, now: f64) -> Sizing {
        let half_lives = (now - self.shrinks_from).max(0.0) / wanted.load_seconds.max(MIN_HALF_LIFE);
        let surplus = (self.size - wanted.size as f64).max(0.0) * (-half_lives).exp2();
        self.size = wanted.size as f64 + surplus;
        self.shrinks_from = self.shrinks_from.max(now);
        Sizing { size: self.size.round() as u64, ..wanted }
    }
}
