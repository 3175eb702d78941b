//! Which of a Pod's processes should start or stop now.

use std::time::Duration;

use regatta_conventions::flow_control::Backoff;

use crate::{
    launch::{Restart, Role},
    report::{ContainerReport, State},
};

const RESTART_BACKOFF: Backoff = Backoff { base: Duration::from_secs(1), max: Duration::from_secs(256) };

#[derive(Debug, PartialEq)]
pub(super) enum PodAction {
    /// These may run: start those that do not.
    Run(Vec<usize>),
    Stop(Vec<usize>),
    Finish,
}

pub(super) fn next_action(containers: &[(Role, &ContainerReport)], must_stop: bool) -> PodAction {
    let states = || containers.iter().map(|(role, report)| (*role, &report.state));
    let has_failed_init = states().any(|entry| matches!(entry, (Role::Init, State::Exited(exit)) if exit.code != 0));
    let are_mains_over = states().all(|(role, state)| role != Role::Main || matches!(state, State::Exited(_)));
    let positions = || 0..containers.len();
    let state = |position: usize| &containers[position].1.state;

    if must_stop || has_failed_init || are_mains_over {
        // Sidecars go last, since the others may need them to the end.
        let running =
            positions().filter(|position| matches!(state(*position), State::Starting | State::Running { .. }));
        let (last, first): (Vec<_>, Vec<_>) = running.partition(|position| containers[*position].0 == Role::Sidecar);
        return [first, last].into_iter().find(|group| !group.is_empty()).map_or(PodAction::Finish, PodAction::Stop);
    }
    let awaited = containers.iter().position(|(role, report)| holds_up_the_next(*role, report));
    let may_start = |position: &usize| match state(*position) {
        State::NotStarted => awaited.is_none_or(|awaited| *position <= awaited),
        other => *other == State::BackingOff,
    };
    PodAction::Run(positions().filter(may_start).collect())
}

fn holds_up_the_next(role: Role, report: &ContainerReport) -> bool {
    match (role, &report.state) {
        (Role::Main, _) | (_, State::Exited(_)) => false,
        (Role::Sidecar, State::Running { .. } | State::BackingOff) => report.is_starting_up,
        _ => true,
    }
}

/// The pause before a process that exited with `code` starts again; `None` if it does not.
pub(super) fn restart_delay(policy: Restart, code: i32, recent_exits: u32) -> Option<Duration> {
    let restarts = policy == Restart::Always || (policy == Restart::OnFailure && code != 0);
    restarts.then(|| RESTART_BACKOFF.delay(recent_exits))
}

#[cfg(test)]
mod tests {
    use Role::{Init, Main, Sidecar};

    use super::*;
    use crate::report::Exit;

    /// One letter per container: not started, starting up, backing off from that, running, or its exit code.
    fn step(roles: &[Role], states: &str, is_stop_requested: bool) -> PodAction {
        let state = |letter: char| match letter {
            '-' => State::NotStarted,
            's' | 'r' => State::Running { process: Default::default(), since: Default::default() },
            'b' => State::BackingOff,
            code => State::Exited(Exit { code: code.to_digit(10).unwrap() as i32, ..Default::default() }),
        };
        let report = |letter| ContainerReport {
            state: state(letter),
            is_starting_up: "sb".contains(letter),
            ..Default::default()
        };
        let states: Vec<_> = states.chars().map(report).collect();
        next_action(&roles.iter().copied().zip(&states).collect::<Vec<_>>(), is_stop_requested)
    }

    #[test]
    fn main_containers_wait_for_init_containers_to_end_and_for_sidecars_to_start() {
        let roles = [Sidecar, Init, Main, Main];
        assert_eq!(step(&roles, "----", false), PodAction::Run(vec![0]));
        assert_eq!(step(&roles, "s---", false), PodAction::Run(vec![]));
        assert_eq!(step(&roles, "b---", false), PodAction::Run(vec![0]));
        assert_eq!(step(&roles, "r---", false), PodAction::Run(vec![1]));
        assert_eq!(step(&roles, "rr--", false), PodAction::Run(vec![]));
        assert_eq!(step(&roles, "r0--", false), PodAction::Run(vec![2, 3]));
        assert_eq!(step(&roles, "r1--", false), PodAction::Stop(vec![0]));
    }

    #[test]
    fn the_pod_ends_with_its_last_main_container_and_sidecars_stop_last() {
        let roles = [Sidecar, Main, Main];
        assert_eq!(step(&roles, "r1r", false), PodAction::Run(vec![]));
        assert_eq!(step(&roles, "r1r", true), PodAction::Stop(vec![2]));
        assert_eq!(step(&roles, "r10", false), PodAction::Stop(vec![0]));
        assert_eq!(step(&roles, "010", false), PodAction::Finish);
    }

    #[test]
    fn restarts_follow_the_policy_and_slow_down() {
        let seconds =
            |policy, code, recent_exits| restart_delay(policy, code, recent_exits).map(|delay| delay.as_secs());
        assert_eq!([seconds(Restart::Never, 1, 0), seconds(Restart::OnFailure, 0, 0)], [None, None]);
        assert_eq!(
            [0, 1, 99].map(|recent_exits| seconds(Restart::Always, 0, recent_exits)),
            [Some(1), Some(2), Some(256)]
        );
    }
}
