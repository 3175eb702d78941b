//! What holds after any order of calls, writes and failures.

use proptest::{collection::vec, prelude::*};

use super::*;
use crate::patch;

#[derive(Clone, Debug)]
enum Step {
    GameCounts(i64),
    GameLabels,
    MatchmakerSeats,
    /// The writer sends the batch, for the first time or again.
    Send,
    ClaimTurn,
    /// The newest request, or the oldest, reaches the API. Only the newest can be answered.
    Arrive {
        is_newest: bool,
        is_answered: bool,
    },
    Watch,
    Outage,
}

fn step() -> impl Strategy<Value = Step> {
    prop_oneof![
        4 => (-2..3i64).prop_map(Step::GameCounts),
        1 => Just(Step::GameLabels),
        1 => Just(Step::MatchmakerSeats),
        4 => Just(Step::Send),
        1 => Just(Step::ClaimTurn),
        4 => any::<(bool, bool)>().prop_map(|(is_newest, is_answered)| Step::Arrive { is_newest, is_answered }),
        3 => Just(Step::Watch),
        1 => Just(Step::Outage),
    ]
}

proptest! {
    #[test]
    fn the_count_is_the_sum_of_the_yeses_through_conflicts_lost_replies_outages_and_a_late_watch(
        steps in vec(step(), 0..120),
    ) {
        let mut rig = Rig::new(Allocated);
        let (mut requests, mut callers) = (Vec::new(), Vec::new());
        let (mut watched, mut seated) = (0, 0);
        // The allocator pauses until the writes that were kept have landed.
        let mut is_recovering = false;

        for (number, step) in steps.into_iter().enumerate() {
            is_recovering &= rig.pending.is_urgent();
            match step {
                Step::GameCounts(diff) => callers.push((diff, rig.pending.call(count(diff)))),
                Step::GameLabels => {
                    rig.pending.accept(label("a", number)).unwrap();
                    rig.pending.accept(label("b", number)).unwrap();
                }
                Step::MatchmakerSeats if !is_recovering && rig.newest().status.counters["seats"].count < CAPACITY => {
                    rig.matchmaker_takes(1);
                    seated += 1;
                }
                Step::Send => match rig.begin_batch() {
                    Some(BatchRequest::Write { patch, .. }) => requests.push(patch),
                    Some(BatchRequest::Read) => {
                        rig.list();
                        rig.pending.ack_read();
                    }
                    None => {}
                },
                Step::ClaimTurn => {
                    rig.patch(patch::claim_turn(&number.to_string()));
                    rig.list();
                }
                Step::Arrive { is_newest, is_answered } if !requests.is_empty() => {
                    let request = requests.remove(if is_newest { requests.len() - 1 } else { 0 });
                    if rig.patch(request) && is_newest && is_answered {
                        rig.pending.observe(rig.newest());
                    }
                }
                Step::Watch if watched + 1 < rig.versions.len() => {
                    watched += 1;
                    rig.pending.observe(rig.version(watched));
                }
                // A join that was not seen before the outage is the one case in which both are told yes.
                Step::Outage if rig.pending.stored().last_allocated() == rig.newest().last_allocated() => {
                    rig.pending.go_offline();
                    is_recovering = true;
                }
                _ => {}
            }
        }

        rig.flush();
        prop_assert!(!requests.into_iter().any(|late| rig.patch(late)));
        let told_yes = callers.iter_mut().filter_map(|(diff, caller)| (code(caller).unwrap() == Code::Ok).then_some(*diff));
        prop_assert_eq!(rig.newest().status.counters["seats"].count, seated + told_yes.sum::<i64>());
        for labels in rig.versions.iter().map(|version| &version["metadata"]["labels"]) {
            prop_assert_eq!(&labels["a"], &labels["b"]);
        }
    }
}
