use std::future::ready;

use regatta_api::keys;
use regatta_orchestrator::AllocationResponse;
use serde_json::{Value, json};

use super::*;

/// What a replica does with a request.
#[derive(Clone, Copy)]
enum Does {
    Allocate,
    Refuse(u16),
    NotListen,
    LoseReply,
    Hang,
}
use Does::*;

fn result(does: Does, who: &str, request: &AllocationRequest) -> AllocationResult {
    match does {
        Refuse(code) => Err(status_error(code.try_into().unwrap(), "No", who)),
        _ => Ok(AllocationResponse {
            warnings: vec![format!("{who}, waiting {:?}", request.wait())],
            ..Default::default()
        }),
    }
}

/// Each script says what a replica does at a given second. Gives who allocated or the code, and when.
async fn run(options: Value, leader: impl Fn(u64) -> Does, here: impl Fn(u64) -> Does) -> (String, u64) {
    let body = json!({"spec": {"metadata": {"annotations": options}}});
    let request = Arc::new(AllocationRequest::parse("default", body).unwrap().request);
    let start = Instant::now();
    let second = || start.elapsed().as_secs();
    let ask_leader = async |request: Arc<_>| match leader(second()) {
        NotListen => Forwarded::NotSent,
        LoseReply => Forwarded::Unanswered("reset".into()),
        Hang => std::future::pending().await,
        does => Forwarded::Answered(result(does, "leader", &request).into()),
    };
    let ended = dispatch(&request, ask_leader, |request| ready(result(here(second()), "here", &request))).await;
    (ended.map_or_else(|refusal| refusal.code.to_string(), |mut response| response.warnings.remove(0)), second())
}

fn with_id() -> Value {
    json!({keys::REQUEST_ID: "7"})
}

#[tokio::test(start_paused = true)]
async fn without_an_id_a_replica_allocates_only_if_the_leader_surely_did_not() {
    let cases = [
        (Allocate, "leader, waiting 0ns"),
        (NotListen, "here, waiting 0ns"),
        (Refuse(503), "here, waiting 0ns"),
        (Refuse(429), "429"),
        (LoseReply, "500"),
    ];
    for (leader, expected) in cases {
        assert_eq!(run(json!({}), |_| leader, |_| Allocate).await, (expected.into(), 0));
    }
}

#[tokio::test(start_paused = true)]
async fn a_stopping_replica_holds_a_request_for_the_next_leader() {
    let leader = |second| if second < 2 { NotListen } else { Allocate };
    assert_eq!(run(json!({}), leader, |_| Refuse(503)).await, ("leader, waiting 0ns".into(), 2));
}

#[tokio::test(start_paused = true)]
async fn with_an_id_a_lost_reply_is_asked_for_again_with_the_rest_of_the_wait() {
    let leader = |second| match second {
        0 => LoseReply,
        1..15 => NotListen,
        15 => Refuse(503),
        _ => Allocate,
    };
    let options = json!({keys::REQUEST_ID: "7", keys::WAIT: "20s"});
    assert_eq!(run(options, leader, |_| Refuse(503)).await, ("leader, waiting 4s".into(), 16));

    let elected = |second| if second < 15 { Refuse(503) } else { Allocate };
    assert_eq!(run(with_id(), |_| NotListen, elected).await, ("here, waiting 0ns".into(), 15));
}

#[tokio::test(start_paused = true)]
async fn giving_up_comes_in_time_and_says_whether_a_server_may_be_taken() {
    let loses_first = |second| if second == 0 { LoseReply } else { NotListen };
    assert_eq!(run(with_id(), |_| NotListen, |_| Refuse(503)).await, ("503".into(), 25));
    assert_eq!(run(with_id(), loses_first, |_| Refuse(503)).await, ("500".into(), 25));
    assert_eq!(run(with_id(), |_| Hang, |_| Refuse(503)).await, ("504".into(), 58));
}

#[tokio::test(start_paused = true)]
async fn if_both_refuse_to_the_end_the_leader_gives_the_cause() {
    let request = Arc::new(AllocationRequest::parse("default", json!({"spec": {}})).unwrap().request);
    let leader = |request: Arc<_>| ready(Forwarded::Answered(result(Refuse(503), "leader", &request).into()));
    let ended = dispatch(&request, leader, |request| ready(result(Refuse(503), "here", &request))).await;
    assert_eq!(ended.unwrap_err().message, "leader");
}
