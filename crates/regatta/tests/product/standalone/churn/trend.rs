//! The rule that says whether a measure is flat.

/// The medians of the first and the last third of a series, so that a burst does not count and a creep does.
pub(super) struct Trend {
    pub(super) early: u64,
    pub(super) late: u64,
}

impl Trend {
    pub(super) fn of(series: &[u64]) -> Self {
        let third = series.len() / 3;
        assert!(third >= 3, "{} samples are too few to judge", series.len());
        Self { early: median(&series[..third]), late: median(&series[series.len() - third..]) }
    }

    /// It may rise by 2%, or by `slack` if that is more.
    pub(super) fn is_flat(&self, slack: u64) -> bool {
        self.late <= self.early + slack.max(self.early / 50)
    }
}

fn median(values: &[u64]) -> u64 {
    let mut sorted = values.to_vec();
    sorted.sort_unstable();
    sorted[sorted.len() / 2]
}

#[test]
fn a_creep_or_a_step_is_growth_and_noise_or_a_burst_is_not() {
    let is_flat = |slack, value: fn(u64) -> u64| Trend::of(&Vec::from_iter((0..90).map(value))).is_flat(slack);

    assert!(is_flat(0, |at| 1000 + at % 7 * 30));
    assert!(is_flat(0, |at| if at > 80 { 5000 } else { 1000 }));
    assert!(is_flat(0, |at| 1000 - at));
    assert!(is_flat(3, |at| 10 + at / 30));

    assert!(!is_flat(0, |at| 1000 + at / 2));
    assert!(!is_flat(0, |at| 1000 + at + at % 7 * 30));
    assert!(!is_flat(0, |at| if at > 45 { 1021 } else { 1000 }));
    assert!(!is_flat(3, |at| 10 + at / 10));
}
