//! Forecasts a rate from the times of past events.
//!
//! Brown's double exponential smoothing fits a line to the rate, over each of several spans. A long span is precise, and a short one is quick.
//! So the forecast takes the longest whose line still explains the shorter ones, as in Lepski's method.

use std::array;

/// The spans are 1, 2, 4 and so on seconds, up to half an hour.
const SPANS: usize = 12;
/// A line does not explain a count that is so many standard deviations from it.
const SIGNIFICANCE: f64 = 3.5;
/// A span is tried once events have been seen for so many times as long.
const MIN_SPANS_SEEN: f64 = 3.0;
/// A trend may raise a span's average by at most this factor, or a single burst would look like an explosion.
const MAX_GROWTH: f64 = 2.0;
const DISPERSION_SPAN: f64 = 600.0;
/// So many events that came one by one are assumed, to steady the dispersion of the first few.
const DISPERSION_PRIOR: f64 = 20.0;

#[derive(Clone, Default)]
pub(crate) struct Arrivals {
    first_at: Option<f64>,
    /// The time for which `sums` hold.
    last_at: f64,
    sums: [Sums; SPANS],
    seconds: Seconds,
}

/// Over the events of age `x` spans: of `e^-x`, and of `x e^-x`.
#[derive(Clone, Copy, Default)]
struct Sums {
    recent: f64,
    older: f64,
}

pub(super) struct Forecast {
    /// The average for each second until the horizon.
    pub(super) rate: f64,
    /// The variance of a count over its mean. It is 1 for events that come one by one at random, and more for batches.
    pub(super) dispersion: f64,
}

impl Arrivals {
    pub(crate) fn add(&mut self, amount: f64, now: f64) {
        self.sums = self.sums_at(now);
        self.sums.iter_mut().for_each(|sums| sums.recent += amount);
        self.first_at.get_or_insert(now);
        self.last_at = self.last_at.max(now);
        self.seconds.add(amount, now);
    }

    pub(super) fn forecast(&self, horizon: f64, now: f64) -> Forecast {
        let dispersion = self.seconds.dispersion();
        let (lines, shortest, longest) = self.fit(horizon, now);
        // A change may be under way that is not yet significant, so the next shorter span has a say.
        let shorter = if longest + 1 == SPANS { longest } else { longest.saturating_sub(1).max(shortest) };
        Forecast { rate: lines[longest].ahead(horizon).max(lines[shorter].ahead(horizon)), dispersion }
    }

    /// The rate without any rise of its trend.
    pub(super) fn steady_rate(&self, horizon: f64, now: f64) -> f64 {
        if self.first_at.is_none() {
            return 0.0;
        }
        let (lines, _, longest) = self.fit(horizon, now);
        lines[longest].level.min(lines[longest].average).max(0.0)
    }

    /// Each span's line, and the places of the shortest and the longest span that may be used.
    fn fit(&self, horizon: f64, now: f64) -> ([Line; SPANS], usize, usize) {
        let sums = self.sums_at(now);
        let lines: [Line; SPANS] = array::from_fn(|place| Line::through(sums[place], span(place)));
        let shortest = (0..SPANS).find(|place| span(*place) >= horizon).unwrap_or(SPANS - 1);
        let seen_for = now - self.first_at.unwrap_or(now);
        // The square root of a smoothed count has this variance, whatever the rate. The addend keeps that true for small counts.
        let tolerance = SIGNIFICANCE * (self.seconds.dispersion() / 8.0).sqrt();
        let root = |count: f64| (count.max(0.0) + 0.2).sqrt();
        let explains =
            |line: Line, place: usize| (root(sums[place].recent) - root(line.count_in(span(place)))).abs() <= tolerance;
        let is_usable = |place: &usize| {
            span(*place) * MIN_SPANS_SEEN <= seen_for
                && (shortest.saturating_sub(1)..*place).all(|shorter| explains(lines[*place], shorter))
        };
        (lines, shortest, (shortest + 1..SPANS).take_while(is_usable).last().unwrap_or(shortest))
    }

    fn sums_at(&self, now: f64) -> [Sums; SPANS] {
        let elapsed = (now - self.last_at).max(0.0);
        array::from_fn(|place| {
            let (Sums { recent, older }, age) = (self.sums[place], elapsed / span(place));
            let decay = (-age).exp();
            Sums { recent: recent * decay, older: (older + recent * age) * decay }
        })
    }
}

fn span(place: usize) -> f64 {
    f64::from(1 << place)
}

/// A rate that changes steadily.
#[derive(Clone, Copy)]
struct Line {
    /// The rate now.
    level: f64,
    slope: f64,
    average: f64,
}

impl Line {
    /// The two sums give the rate as it was one span ago, and two.
    fn through(sums: Sums, span: f64) -> Self {
        let (recent, older) = (sums.recent / span, sums.older / span);
        Self { level: 2.0 * recent - older, slope: (recent - older) / span, average: recent }
    }

    fn count_in(self, span: f64) -> f64 {
        (self.level - self.slope * span) * span
    }

    /// A fall is not counted on.
    fn ahead(self, horizon: f64) -> f64 {
        (self.level + self.slope.max(0.0) * horizon / 2.0).min(MAX_GROWTH * self.average).max(0.0)
    }
}

/// Tells the variance from the differences between one second's count and the next, which a change of the rate hardly moves.
#[derive(Clone, Default)]
struct Seconds {
    current: f64,
    count: f64,
    count_before: f64,
    /// Both fade over [`DISPERSION_SPAN`].
    variance: f64,
    total: f64,
}

impl Seconds {
    fn add(&mut self, amount: f64, now: f64) {
        let elapsed = now.floor() - self.current;
        if elapsed > 0.0 {
            let mut squares = (self.count - self.count_before).powi(2);
            self.count_before = self.count;
            // An empty second lies between.
            if elapsed > 1.0 {
                squares += std::mem::take(&mut self.count_before).powi(2);
            }
            let decay = (-elapsed / DISPERSION_SPAN).exp();
            // Only batches that keep coming may raise it much, and not a single burst.
            self.variance = (self.variance + (squares / 2.0).min(self.variance / 4.0 + DISPERSION_PRIOR)) * decay;
            self.total = (self.total + self.count) * decay;
            self.current = now.floor();
            self.count = 0.0;
        }
        self.count += amount;
    }

    fn dispersion(&self) -> f64 {
        ((self.variance + DISPERSION_PRIOR) / (self.total + DISPERSION_PRIOR)).max(1.0)
    }
}
