use AllocationState::{Allocated, Contention, UnAllocated};

use super::*;

const EMPTY: ClusterReply = ClusterReply::NoServer(UnAllocated);

fn server() -> ClusterReply {
    ClusterReply::from(Ok(AllocationResponse::without_server(Allocated)))
}

fn down() -> ClusterReply {
    ClusterReply::Unreachable("refused".into())
}

fn silent() -> ClusterReply {
    ClusterReply::Indeterminate("timed out".into())
}

fn refused(code: u16) -> ClusterReply {
    ClusterReply::from(Err(Status::failure("no", "No").with_code(code).boxed()))
}

/// The turns as `NAME`, or as `NAME+SECONDS` of waiting. Then the state and the number of warnings, or the code.
type Played = (String, Result<(AllocationState, usize), u16>);

/// A cluster with no server uses up its wait, and a silent one its whole turn.
fn play(names: &str, wait: u64, replies: impl IntoIterator<Item = ClusterReply>) -> Played {
    let clusters = names.chars().map(|name| Cluster { name: name.into(), ..Default::default() });
    let (start, mut replies) = (Instant::now(), replies.into_iter());
    let (mut search, mut now, mut turns) =
        (Search::new(clusters.collect(), start, Duration::from_secs(wait)), start, vec![]);
    while let Some(attempt) = search.next(now) {
        let wait = attempt.wait_until.map(|until| format!("+{}", (until - now).as_secs()));
        turns.push(attempt.cluster.name.clone() + &wait.unwrap_or_default());
        let reply = replies.next().expect("it asked once too often");
        match reply {
            ClusterReply::Indeterminate(_) => now = attempt.deadline,
            ClusterReply::NoServer(_) => now = now.max(attempt.wait_until.unwrap_or(now)),
            _ => {}
        }
        search.record(attempt, reply);
    }
    assert!(now - start <= SEARCH_TIMEOUT);
    let end = search.finish().map(|it| (it.status.state, it.warnings.len())).map_err(|refusal| refusal.code);
    (turns.join(" "), end)
}

#[test]
fn the_first_server_ends_the_search_and_failures_become_warnings() {
    assert_eq!(play("abcde", 0, [EMPTY, down(), silent(), server()]), ("a b c d".into(), Ok((Allocated, 2))));
}

#[test]
fn the_caller_hears_of_an_action_that_this_cluster_cut_short() {
    let warnings = vec!["the counter stopped at its bound".into()];
    let local = AllocationResponse { warnings, ..AllocationResponse::without_server(Allocated) };
    assert_eq!(play("a", 0, [Ok(local).into()]).1, Ok((Allocated, 1)));
}

#[test]
fn without_a_server_the_answer_claims_only_what_is_known() {
    let end = |replies: [ClusterReply; 2]| play("ab", 0, replies).1;
    assert_eq!(end([EMPTY, EMPTY]), Ok((UnAllocated, 0)));
    assert_eq!(end([EMPTY, down()]), Ok((UnAllocated, 1)));
    assert_eq!(end([ClusterReply::NoServer(Contention), EMPTY]), Ok((Contention, 0)));
    assert_eq!(end([down(), down()]), Err(502));
    assert_eq!(end([silent(), EMPTY]), Err(504));
    assert_eq!(play("", 0, []).1, Ok((UnAllocated, 0)));
}

#[test]
fn a_request_waits_only_once_every_cluster_has_said_no() {
    assert_eq!(play("ab", 20, [EMPTY, server()]).0, "a b");
    assert_eq!(play("abc", 20, [down(), EMPTY, EMPTY, EMPTY, server()]), ("a b c b+20 c+0".into(), Ok((Allocated, 1))));
}

#[test]
fn a_full_queue_passes_the_wait_on_and_time_that_is_lost_is_not_waited_again() {
    assert_eq!(play("ab", 20, [EMPTY, EMPTY, refused(429), server()]).0, "a b a+20 b+20");
    assert_eq!(play("ab", 50, [silent(), EMPTY, server()]).0, "a b b+22");
}

#[test]
fn a_reused_id_or_a_stopping_replica_ends_the_search() {
    assert_eq!(play("ab", 0, [refused(422)]), ("a".into(), Err(422)));
    assert_eq!(play("ab", 0, [refused(503)]), ("a".into(), Err(503)));
    assert_eq!(play("abc", 0, [silent(), refused(503)]).1, Err(504));
}

#[test]
fn silent_clusters_leave_time_for_the_next_and_the_search_ends_in_time() {
    assert_eq!(play("abcd", 0, [silent(), silent(), silent(), server()]).1, Ok((Allocated, 3)));
    assert_eq!(play("abcdefgh", 0, std::iter::repeat_with(silent)), ("a b c d e f".into(), Err(504)));
}
