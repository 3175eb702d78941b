//! How many requests may come in a given time.

/// Chances below this share of the likeliest are left out.
const NEGLIGIBLE: f64 = 1e-9;
/// More than any cluster holds. The work grows with the mean.
const MAX_MEAN: f64 = 1e7;
/// It also grows with the dispersion, so past this the count is taken in larger units.
const MAX_DISPERSION: f64 = 100.0;

/// The least number that a count reaches with no more than this chance.
///
/// The count is Poisson's if `dispersion`, its variance over its mean, is 1. Above that it is a negative binomial's.
pub(super) fn exceeded_with(chance: f64, mean: f64, dispersion: f64) -> u64 {
    let unit = (dispersion / MAX_DISPERSION).max(1.0);
    (in_units(chance, mean / unit, dispersion / unit) as f64 * unit) as u64
}

fn in_units(chance: f64, mean: f64, dispersion: f64) -> u64 {
    let mean = if mean > 0.0 { mean.min(MAX_MEAN) } else { return 1 };
    // The chance of one more, over that of `count`. With ratios alone, nothing underflows.
    let ratio = |count: u64| (mean + (dispersion - 1.0) * count as f64) / (dispersion * (count + 1) as f64);
    let (mut lowest, mut weight) = (mean as u64, 1.0);
    while lowest > 0 && weight > NEGLIGIBLE {
        lowest -= 1;
        weight /= ratio(lowest);
    }
    let weights = || {
        let all = (lowest..).scan(weight, |next, count| Some((count, std::mem::replace(next, *next * ratio(count)))));
        all.take_while(|(count, weight)| *count as f64 <= mean || *weight > NEGLIGIBLE).map(|(_, weight)| weight)
    };
    let mut missing = weights().sum::<f64>() * (1.0 - chance);
    let needed = weights().take_while(|weight| {
        missing -= weight;
        missing > 0.0
    });
    lowest + needed.count() as u64 + 1
}
