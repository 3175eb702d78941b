//! Writes that are too large, or that the API refuses.

use super::*;

#[test]
fn a_write_that_the_api_refuses_is_found_and_fails_alone() {
    let (mut rig, mut dropped) = (Rig::new(Allocated), Vec::new());
    for key in ["a", "b", "bad", "c"] {
        rig.pending.accept(label(key, 1)).unwrap();
    }
    let mut callers = ["bad", "good"].map(|guest| rig.pending.call(add(guest)));
    while !rig.pending.is_idle() {
        let write = rig.send();
        if write.to_string().contains("bad") {
            dropped.extend(rig.pending.bisect("no"));
        } else {
            rig.patch(write);
            rig.list();
        }
    }
    assert_eq!(dropped, [label("bad", 1)]);
    assert_eq!(callers.each_mut().map(code), [Some(Code::InvalidArgument), Some(Code::Ok)]);
    assert!(rig.newest().metadata.labels.keys().eq(["a", keys::GAME_SERVER_SET, "b", "c"]));
}

#[test]
fn a_game_cannot_grow_its_server_past_the_limit_but_can_shrink_it() {
    let mut rig = Rig::new(Allocated);
    let values = ["x".repeat(700_000), "y".repeat(400_000), "<".repeat(100_000)];
    assert_eq!(values.map(|value| rig.answer(add(value))), [Code::Ok, Code::InvalidArgument, Code::InvalidArgument]);

    rig.others_write(json!({"status": {"lists": {"guests": {"values": ["x".repeat(2_000_000), "ann"]}}}}));
    assert_eq!(rig.answer(Call::RemoveListValue { name: "guests".into(), value: "ann".into() }), Code::Ok);
}
