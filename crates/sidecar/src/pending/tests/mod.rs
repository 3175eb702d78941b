//! A fake API server, and the calls that the tests share.

mod limits;
mod outages;
mod properties;
mod races;
mod seats;

use GameServerState::{Allocated, Ready, RequestReady, Reserved, Scheduled};
use serde_json::{Value, json};
use tonic::Code;

use super::*;
use crate::changes::CounterEdit;

const READY: Call = Call::Enter(Transition::Ready);
const RESERVE: Call = Call::Enter(Transition::Claim(Claim::Reserve { until: None }));
const CAPACITY: i64 = 4;

fn allocate(second: i64) -> Call {
    Call::Enter(Transition::Claim(Claim::Allocate { at: Timestamp::from_second(second).unwrap() }))
}

fn count(diff: i64) -> Call {
    Call::UpdateCounter { name: "seats".into(), edit: CounterEdit { diff, ..CounterEdit::default() } }
}

fn add(value: impl ToString) -> Call {
    Call::AddListValue { name: "guests".into(), value: value.to_string() }
}

fn label(key: &str, value: impl ToString) -> Change {
    Change::Label { key: key.into(), value: value.to_string() }
}

type Caller = oneshot::Receiver<SdkResult>;

fn code(caller: &mut Caller) -> Option<Code> {
    Some(caller.try_recv().ok()?.map_or_else(|refusal| refusal.code(), |_| Code::Ok))
}

/// An API server with one object, which keeps every version, and an SDK server that has seen the first.
struct Rig {
    versions: Vec<Value>,
    pending: PendingWrites,
    stamps: u32,
}

impl Rig {
    fn new(state: GameServerState) -> Self {
        let server = json!({
            "metadata": {"resourceVersion": "0", "annotations": {}, "labels": {keys::GAME_SERVER_SET: "set"}},
            "status": {
                "state": state,
                "counters": {"seats": {"capacity": CAPACITY}},
                "lists": {"guests": {"capacity": CAPACITY, "values": []}},
            },
        });
        let mut rig = Self { versions: vec![server], pending: PendingWrites::default(), stamps: 0 };
        rig.list();
        rig
    }

    fn version(&self, number: usize) -> Arc<GameServer> {
        serde_json::from_value(self.versions[number].clone()).unwrap()
    }

    fn newest(&self) -> Arc<GameServer> {
        self.version(self.versions.len() - 1)
    }

    fn state(&self) -> GameServerState {
        self.newest().status.state.unwrap()
    }

    /// Returns false on a conflict.
    fn patch(&mut self, patch: Value) -> bool {
        let mut object = self.versions.last().unwrap().clone();
        json_patch::patch(&mut object, &serde_json::from_value::<json_patch::Patch>(patch).unwrap()).unwrap();
        let is_current = object["metadata"]["resourceVersion"] == self.newest().metadata.resource_version;
        object["metadata"]["resourceVersion"] = self.versions.len().to_string().into();
        self.versions.extend(is_current.then_some(object));
        is_current
    }

    /// A write by someone else, which the SDK server does not hear of.
    fn others_write(&mut self, changes: Value) {
        let mut object = self.versions.last().unwrap().clone();
        json_patch::merge(&mut object, &changes);
        object["metadata"]["resourceVersion"] = self.versions.len().to_string().into();
        self.versions.push(object);
    }

    /// An allocation or a join, which takes so many seats.
    fn matchmaker_takes(&mut self, seats: i64) {
        let count = self.newest().status.counters["seats"].count + seats;
        self.others_write(json!({
            "metadata": {"annotations": {keys::LAST_ALLOCATED: self.versions.len().to_string()}},
            "status": {"state": Allocated, "counters": {"seats": {"count": count}}},
        }));
    }

    fn list(&mut self) {
        self.pending.observe_list(&self.pending.stored().clone(), Some(self.newest()));
    }

    fn begin_batch(&mut self) -> Option<BatchRequest> {
        self.stamps += 1;
        self.pending.begin_batch(self.stamps.to_string())
    }

    /// A write that is on its way.
    fn send(&mut self) -> Value {
        match self.begin_batch() {
            Some(BatchRequest::Write { patch, .. }) => patch,
            other => panic!("{other:?} is no write"),
        }
    }

    /// Plays the writer until it has nothing to do.
    fn flush(&mut self) {
        while let Some(request) = self.begin_batch() {
            if let BatchRequest::Write { patch, .. } = &request {
                self.patch(patch.clone());
            }
            self.list();
            if request == BatchRequest::Read {
                self.pending.ack_read();
            }
        }
    }

    fn answer(&mut self, call: Call) -> Code {
        let mut caller = self.pending.call(call);
        self.flush();
        code(&mut caller).unwrap()
    }

    fn answer_offline(&mut self, call: Call) -> Code {
        let mut caller = self.pending.call(call);
        self.begin_batch();
        self.pending.go_offline();
        code(&mut caller).unwrap()
    }
}
