//! A Pod's status, from its supervisor's report.

use jiff::Timestamp;
use k8s_openapi::{
    api::core::v1::{
        Container, ContainerState, ContainerStateRunning, ContainerStateTerminated, ContainerStateWaiting,
        ContainerStatus, HostIP, Pod, PodCondition, PodIP, PodStatus,
    },
    apimachinery::pkg::apis::meta::v1::Time,
};

use crate::{
    launch::{self, Blocked, Host, Role},
    report::{ContainerReport, Exit, Report, State, Termination},
};

/// False, with the names of the fields, if the Pod asks for what this machine cannot give.
const HONOURED: &str = "regatta.dev/SpecHonoured";
/// The reason of a container that waits for nothing unusual.
pub(super) const CREATING: &str = "ContainerCreating";
/// As for a process that SIGKILL ended.
const KILLED: i32 = 137;

pub(super) fn is_finished(pod: &Pod) -> bool {
    matches!(phase(pod), Some("Succeeded" | "Failed"))
}

pub(super) fn phase(pod: &Pod) -> Option<&str> {
    pod.status.as_ref()?.phase.as_deref()
}

pub(super) fn ignored_message(ignored: &[String]) -> Option<String> {
    (!ignored.is_empty()).then(|| format!("On this machine the Pod runs without {}", ignored.join(", ")))
}

pub(super) fn unschedulable(pod: &Pod, message: String, now: Timestamp) -> PodStatus {
    let mut status = pod.status.clone().unwrap_or_default();
    set_condition(&mut status, "PodScheduled", Err(("Unschedulable", message)), now);
    status
}

pub(super) fn blocked(pod: &Pod, blocked: &Blocked, host: &Host, now: Timestamp) -> PodStatus {
    let mut status = bound(pod, host, now, |container| {
        let is_cause =
            container.name == blocked.container || (blocked.container.is_empty() && !launch::is_sdk(container));
        let state = if is_cause { waiting(blocked.reason, Some(&blocked.message)) } else { waiting(CREATING, None) };
        container_status(container, state)
    });
    status.message = Some(blocked.message.clone());
    status
}

pub(super) fn reported(pod: &Pod, report: &Report, host: &Host, now: Timestamp) -> PodStatus {
    let not_started = ContainerReport::default();
    let of = |container: &Container| {
        report.containers.iter().find(|entry| entry.name == container.name).unwrap_or(&not_started)
    };
    let mut status = bound(pod, host, now, |container| match launch::is_sdk(container) {
        true => container_status(container, sdk_state(report)),
        false => process_status(container, of(container), report),
    });
    status.start_time = Some(time(report.started_at));

    let mut mains = pod.spec.iter().flat_map(|spec| &spec.containers).map(|main| &of(main).state);
    let has_run = |container: &Container| {
        of(container).restarts > 0 || !matches!(of(container).state, State::NotStarted | State::Starting)
    };
    let (phase, reason, message) = match report.ending {
        None if !pod.spec.iter().flat_map(|spec| &spec.containers).all(has_run) => ("Pending", None, None),
        // Its games have their grace period, but must get no more players.
        None if let Some(failure) = &report.failure => ("Running", Some(&*failure.reason), Some(&*failure.message)),
        None => ("Running", None, report.notice.as_deref()),
        Some(_) if let Some(failure) = &report.failure => ("Failed", Some(&*failure.reason), Some(&*failure.message)),
        Some(Termination::Completed) if mains.all(|state| matches!(state, State::Exited(Exit { code: 0, .. }))) => {
            ("Succeeded", None, None)
        }
        Some(Termination::Completed) => ("Failed", None, None),
        Some(Termination::Stopped) => ("Failed", Some("Terminated"), Some("Its processes were told to stop.")),
        Some(Termination::Lost) => {
            ("Failed", Some("SupervisorLost"), Some("Its supervisor was killed, or the machine went down."))
        }
    };
    status.phase = Some(phase.into());
    status.reason = reason.map(str::to_owned);
    status.message = message.map(str::to_owned);
    status
}

fn bound(pod: &Pod, host: &Host, now: Timestamp, status_of: impl Fn(&Container) -> ContainerStatus) -> PodStatus {
    let spec = pod.spec.iter();
    let init: Vec<_> = spec.clone().flat_map(|spec| spec.init_containers.iter().flatten()).map(&status_of).collect();
    let mains: Vec<_> = spec.clone().flat_map(|spec| &spec.containers).map(&status_of).collect();

    let has_succeeded = |container: &Container| {
        status_of(container).state.and_then(|state| state.terminated).is_some_and(|exit| exit.exit_code == 0)
    };
    let is_initialized =
        spec.flat_map(launch::containers).all(|(role, container)| role != Role::Init || has_succeeded(container));
    let ready = holds(mains.iter().all(|main| main.ready), "ContainersNotReady");

    let host_ip = host.address.to_string();
    let ip =
        if launch::has_own_network(pod, &host.machine) { launch::POD_ADDRESS.to_string() } else { host_ip.clone() };
    let mut status = PodStatus {
        host_ip: Some(host_ip.clone()),
        host_ips: Some(vec![HostIP { ip: host_ip }]),
        pod_ip: Some(ip.clone()),
        pod_ips: Some(vec![PodIP { ip }]),
        init_container_statuses: Some(init).filter(|init| !init.is_empty()),
        container_statuses: Some(mains),
        ..pod.status.clone().unwrap_or_default()
    };
    set_condition(&mut status, "PodScheduled", Ok(()), now);
    set_condition(&mut status, "Initialized", holds(is_initialized, "ContainersNotInitialized"), now);
    set_condition(&mut status, "ContainersReady", ready.clone(), now);
    set_condition(&mut status, "Ready", ready, now);
    // What a Pod runs without is settled at its start.
    if phase(pod) != Some("Running") {
        let ignored = ignored_message(&launch::review(pod, &host.machine).ignored);
        set_condition(&mut status, HONOURED, ignored.map_or(Ok(()), |message| Err(("FieldsIgnored", message))), now);
    }
    status
}

/// True, or false with a reason and a message.
type ConditionValue = Result<(), (&'static str, String)>;

fn holds(is_true: bool, reason: &'static str) -> ConditionValue {
    if is_true { Ok(()) } else { Err((reason, String::new())) }
}

fn set_condition(status: &mut PodStatus, kind: &str, condition_value: ConditionValue, now: Timestamp) {
    let value = if condition_value.is_ok() { "True" } else { "False" };
    let conditions = status.conditions.get_or_insert_default();
    let position = conditions.iter().position(|condition| condition.type_ == kind).unwrap_or_else(|| {
        conditions.push(PodCondition { type_: kind.into(), ..Default::default() });
        conditions.len() - 1
    });
    let condition = &mut conditions[position];
    if condition.status != value {
        condition.status = value.into();
        condition.last_transition_time = Some(time(now));
    }
    let (reason, message) = condition_value.err().unzip();
    condition.reason = reason.map(str::to_owned);
    condition.message = message.filter(|message| !message.is_empty());
}

fn process_status(container: &Container, entry: &ContainerReport, report: &Report) -> ContainerStatus {
    let state = match (&entry.state, report.ending) {
        (State::Exited(exit), _) => terminated(exit),
        (State::NotStarted | State::Starting, _) => waiting("PodInitializing", None),
        (State::Running { since, .. }, None) => running(*since),
        (State::Running { since, .. }, Some(_)) => {
            terminated(&Exit { code: KILLED, started_at: *since, finished_at: *since, ..Default::default() })
        }
        (State::BackingOff, _) => waiting("CrashLoopBackOff", None),
    };
    let is_running = state.running.is_some();
    ContainerStatus {
        ready: is_running && !entry.is_unready,
        started: Some(is_running && !entry.is_starting_up),
        restart_count: entry.restarts.cast_signed(),
        last_state: entry.previous_exit.as_ref().map(terminated),
        ..container_status(container, state)
    }
}

/// The supervisor serves the SDK for as long as it runs.
fn sdk_state(report: &Report) -> ContainerState {
    let exit = Exit { started_at: report.started_at, finished_at: report.started_at, ..Default::default() };
    if report.ending.is_none() { running(report.started_at) } else { terminated(&exit) }
}

fn container_status(container: &Container, state: ContainerState) -> ContainerStatus {
    ContainerStatus {
        name: container.name.clone(),
        image: container.image.clone().unwrap_or_default(),
        ready: state.running.is_some(),
        started: Some(state.running.is_some()),
        state: Some(state),
        ..Default::default()
    }
}

fn waiting(reason: &str, message: Option<&str>) -> ContainerState {
    let waiting = ContainerStateWaiting { reason: Some(reason.into()), message: message.map(str::to_owned) };
    ContainerState { waiting: Some(waiting), ..Default::default() }
}

fn running(since: Timestamp) -> ContainerState {
    ContainerState { running: Some(ContainerStateRunning { started_at: Some(time(since)) }), ..Default::default() }
}

fn terminated(exit: &Exit) -> ContainerState {
    let reason = match exit {
        Exit { start_error: Some(_), .. } => "StartError",
        Exit { is_out_of_memory: true, .. } => "OOMKilled",
        Exit { code: 0, .. } => "Completed",
        _ => "Error",
    };
    let last_output = exit.last_output.as_ref().map(|output| format!("its last output: {output}"));
    let details = Vec::from_iter(exit.stop_cause.clone().into_iter().chain(last_output)).join("; ");
    let terminated = ContainerStateTerminated {
        exit_code: exit.code,
        reason: Some(reason.into()),
        message: exit.start_error.clone().or(Some(details).filter(|details| !details.is_empty())),
        started_at: Some(time(exit.started_at)),
        finished_at: Some(time(exit.finished_at)),
        ..Default::default()
    };
    ContainerState { terminated: Some(terminated), ..Default::default() }
}

/// In whole seconds, as the API stores it. Otherwise an unchanged status would never compare equal.
fn time(at: Timestamp) -> Time {
    Time(Timestamp::from_second(at.as_second()).unwrap_or(at))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn pod() -> Pod {
        serde_json::from_value(json!({"spec": {"containers": [{"name": "game"}]}})).unwrap()
    }

    fn report(state: State, ending: Option<Termination>) -> Report {
        Report {
            started_at: Timestamp::now(),
            containers: vec![ContainerReport { name: "game".into(), state, ..Default::default() }],
            ending,
            ..Default::default()
        }
    }

    fn running() -> State {
        State::Running { process: Default::default(), since: Timestamp::now() }
    }

    #[test]
    fn only_a_game_that_exits_well_by_itself_succeeds() {
        let exited = |code| State::Exited(Exit { code, ..Default::default() });
        for (state, ending, expected) in [
            (State::NotStarted, None, "Pending"),
            (running(), None, "Running"),
            (exited(0), Some(Termination::Completed), "Succeeded"),
            (exited(1), Some(Termination::Completed), "Failed"),
            (exited(0), Some(Termination::Stopped), "Failed"),
            (running(), Some(Termination::Lost), "Failed"),
        ] {
            assert_eq!(
                reported(&pod(), &report(state, ending), &launch::tests::host(), Timestamp::now()).phase.unwrap(),
                expected,
                "{ending:?}"
            );
        }
    }

    #[test]
    fn a_stored_status_equals_the_same_report_seen_later() {
        let report = report(running(), None);
        let first = Pod { status: Some(reported(&pod(), &report, &launch::tests::host(), Timestamp::now())), ..pod() };
        let stored: Pod = serde_json::from_value(json!(first)).unwrap();
        assert_eq!(Some(reported(&stored, &report, &launch::tests::host(), Timestamp::MAX)), stored.status);
    }
}
