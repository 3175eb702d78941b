use super::*;

const GOAL: Goal = Goal(99.0);

/// Evenly spaced batches, from one second until another.
fn feed(arrivals: &mut Arrivals, batch: f64, gap: f64, [from, until]: [f64; 2]) {
    let times = (0..).map(|number| from + f64::from(number) * gap).take_while(|time| *time < until);
    times.for_each(|time| arrivals.add(batch, time));
}

fn steady(per_second: f64, seconds: f64) -> Flows {
    let mut flows = Flows::default();
    feed(&mut flows.asked, 1.0, 1.0 / per_second, [0.0, seconds]);
    flows
}

#[test]
fn a_goal_is_a_percentage_and_no_share() {
    assert_eq!(
        ["99%", "99", "99.9 %", "50%"].map(|text| text.parse().ok()),
        [99.0, 99.0, 99.9, 50.0].map(|it| Some(Goal(it)))
    );
    assert!(["0.99", "100%", "", "NaN", "-99", "p99"].iter().all(|text| text.parse::<Goal>().is_err()));
}

/// The figures are from tables of the two distributions.
#[test]
fn the_quantile_is_poissons_and_then_the_negative_binomials() {
    assert_eq!([0.0, 0.01, 0.3, 1.0, 10.0, 100.0].map(|mean| GOAL.buffer_for(mean, 1.0)), [1, 1, 3, 5, 19, 125]);
    // With a mean of 1 and a variance of 2 it is geometric, and reaches `n` with a chance of 2^-n.
    assert_eq!([0.01, 0.001].map(|chance| quantile::exceeded_with(chance, 1.0, 2.0)), [7, 10]);
    assert_eq!([f64::NAN, -1.0].map(|mean| GOAL.buffer_for(mean, 1.0)), [1, 1]);
    assert!((1e12..1e13).contains(&(quantile::exceeded_with(0.01, 1e12, 1e11) as f64)));
    assert!((10_000_000..10_010_000).contains(&GOAL.buffer_for(f64::INFINITY, 1.0)));
}

#[test]
fn a_steady_rate_gets_the_textbook_buffer_and_the_status_says_why() {
    let sizing = Sizing::new(GOAL, &steady(1.2, 20_000.0), 10.0, 20_000.0);
    assert_eq!(sizing.size, GOAL.buffer_for(1.2, 10.0));
    assert_eq!(sizing.explain(&Unit::Servers), "22 warm: 1.2 requests a second, 10 s to load, 99%");
}

#[test]
fn with_no_history_or_after_a_long_silence_one_server_is_kept() {
    assert_eq!(Sizing::new(GOAL, &Flows::default(), 30.0, 5.0).size, 1);
    assert_eq!(Sizing::new(GOAL, &steady(5.0, 600.0), 30.0, 86_400.0).size, 1);
}

#[test]
fn a_spike_is_covered_within_one_load_time() {
    let mut flows = steady(1.0, 3600.0);
    feed(&mut flows.asked, 1.0, 0.2, [3600.0, 3630.0]);
    let (size, needed) = (Sizing::new(GOAL, &flows, 30.0, 3630.0).size, GOAL.buffer_for(5.0, 30.0));
    assert!((needed..needed * 3 / 2).contains(&size), "{size}");
}

#[test]
fn one_burst_is_soon_forgotten() {
    let mut flows = steady(1.0, 20_000.0);
    flows.asked.add(300.0, 20_000.0);
    feed(&mut flows.asked, 1.0, 1.0, [20_000.0, 20_300.0]);
    let size = Sizing::new(GOAL, &flows, 10.0, 20_300.0).size;
    assert!(size < GOAL.buffer_for(1.0, 10.0) * 3 / 2, "{size}");
}

#[test]
fn requests_in_batches_need_more_and_servers_that_come_back_less() {
    let size = |flows: &Flows| Sizing::new(GOAL, flows, 30.0, 20_000.0).size;
    let (plain, mut batched, mut reused) = (steady(2.0, 20_000.0), Flows::default(), steady(2.0, 20_000.0));
    feed(&mut batched.asked, 8.0, 4.0, [0.0, 20_000.0]);
    reused.returned = reused.asked.clone();
    assert!(
        size(&batched) > size(&plain) + 30 && size(&reused) < size(&plain) / 2,
        "{:?}",
        [&batched, &plain, &reused].map(size)
    );
}

#[test]
fn a_buffer_keeps_its_size_at_a_start_and_then_grows_at_once_and_shrinks_slowly() {
    let mut shrink = SlowShrink::starting_at(100, 10.0, 0.0);
    let wanted = |size| Sizing { size, ..Sizing::new(GOAL, &Flows::default(), 10.0, 0.0) };
    let steps = [(0.0, 20), (20.0, 20), (50.0, 20), (51.0, 200), (81.0, 0), (999.0, 3)];
    assert_eq!(steps.map(|(now, size)| shrink.follow(wanted(size), now).size), [100, 100, 60, 200, 100, 3]);
}
