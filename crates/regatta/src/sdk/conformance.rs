//! `--test`: whether a game makes the calls that are expected of it, and no others.

use std::collections::BTreeSet;

use anyhow::{bail, ensure};
use parking_lot::Mutex;
use regatta_sidecar::Manifest;
use tracing::warn;

const CALLS: &str = "ready, allocate, shutdown, reserve, health, gameserver, watch, setlabel, setannotation, \
    getcounter, updatecounter, setcountcounter, setcapacitycounter, getlist, updatelist, addlistvalue, \
    removelistvalue, playerconnect, playerdisconnect, setplayercapacity, getplayercapacity, getplayercount, \
    isplayerconnected, getconnectedplayers";

pub(super) struct Conformance {
    expected: BTreeSet<String>,
    made: Mutex<BTreeSet<String>>,
    creation_timestamp: String,
    uid: String,
}

impl Conformance {
    /// `calls` is a list with commas.
    pub(super) fn new(calls: &str, server: &Manifest) -> anyhow::Result<Self> {
        let expected: BTreeSet<_> = calls.split(',').map(|call| call.trim().to_owned()).collect();
        if let Some(unknown) = expected.iter().find(|call| !CALLS.split(", ").any(|known| known == *call)) {
            bail!("--test (or TEST) names {unknown:?}, which is none of {CALLS}");
        }
        let creation_timestamp = server.creation_timestamp().to_string();
        let uid = server.uid().into();
        Ok(Self { expected, made: Mutex::default(), creation_timestamp, uid })
    }

    /// Two calls count only with a value from the server, which proves that the game can read it.
    pub(super) fn record(&self, call: &str, arguments: &[&str]) {
        match (call, arguments) {
            ("setlabel", &[_, value]) if value != self.creation_timestamp => {
                warn!("setlabel counts only with the creation timestamp, {}, as its value", self.creation_timestamp);
            }
            ("setannotation", &[_, value]) if value != self.uid => {
                warn!("setannotation counts only with the uid, {}, as its value", self.uid);
            }
            _ => {
                self.made.lock().insert(call.into());
            }
        }
    }

    pub(super) fn check(&self) -> anyhow::Result<()> {
        let made = self.made.lock();
        let missing = self.expected.difference(&made).map(|call| format!("{call} is missing"));
        let unexpected = made.difference(&self.expected).map(|call| format!("{call} was not expected"));
        let mismatches: Vec<_> = missing.chain(unexpected).collect();
        ensure!(mismatches.is_empty(), "{}", mismatches.join(", "));
        Ok(())
    }
}
