//! The workload's part that rolls out good and bad builds.
//!
//! All run the same game. A build is bad because the harness crashes each of its matches instead of ending it, so the
//! history tells every crash from a game that Regatta has stopped.

use regatta_api::GameServerState;
use serde_json::json;

use super::{
    history::Entry,
    observation::{BAD, Observation, is_bad},
    request::{BUILD, FLEET, MatchRequest, MatchResponse, Wants},
    schedule::{LOSSES_TO_FAIL, MAX_REPLICAS},
    stage::Stage,
    workload::Workload,
};

impl<S: Stage> Workload<'_, S> {
    pub(super) async fn roll_out(&self, build: &str) {
        self.history.record(Entry::RollingOut);
        self.change_fleet(FLEET, json!({"template": {"metadata": {"labels": {BUILD: build}}}})).await;
    }

    /// Plays a match on a good build, so that it is trusted at once and has a record by which to judge the next.
    pub(super) async fn settle(&self) -> Option<Observation> {
        self.make_room().await;
        let Observation { build, .. } = self.observe_until("the API answers", |_| true).await?;
        if !is_bad(&build) {
            self.end_match(&self.start_match_on(&build).await?).await;
        }
        self.observe_until("the Fleet settles", |seen| seen.unsettled().is_none()).await
    }

    /// Leaves it with the matches whose crashes will fail it, so that the fallback runs into the round's fault.
    pub(super) async fn introduce_bad_build(&self, number: usize) {
        self.settle().await;
        self.change_fleet(FLEET, json!({"replicas": MAX_REPLICAS})).await;
        let build = format!("{BAD}{number}");
        self.roll_out(&build).await;
        for _ in 0..LOSSES_TO_FAIL {
            self.start_match_on(&build).await;
        }
    }

    /// A fault may have taken matches before they crashed, or a loss before it was counted. So this plays on.
    pub(super) async fn await_fallback(&self) {
        let has_fallen_back = self.persist("the Fleet falls back", async || {
            let seen = self.observe().await?;
            for server in self.audit().matches_on_bad_builds() {
                self.end_match(&server).await;
            }
            let mut bad_servers = seen.servers.values().filter(|server| is_bad(&server.build));
            if !seen.has_fallen_back && bad_servers.all(|server| server.state == GameServerState::Ready) {
                self.make_room().await;
                self.ask(&self.request_for(None)).await;
            }
            seen.has_fallen_back.then_some(())
        });
        if has_fallen_back.await.is_some() && self.settle().await.is_some() {
            self.history.record(Entry::FellBack);
        }
    }

    async fn start_match_on(&self, build: &str) -> Option<String> {
        let request = self.request_for(Some(build));
        let what = format!("build {build} has a match");
        let server = self.persist(&what, async || match self.ask(&request).await? {
            MatchResponse::Granted { server, .. } => Some(server),
            MatchResponse::Refused | MatchResponse::Unknown(_) => None,
        });
        let server = server.await?;
        self.observe_until("the match is seen", |seen| seen.servers.contains_key(&server)).await?;
        Some(server)
    }

    fn request_for(&self, build: Option<&str>) -> MatchRequest {
        let id = format!("at-{}", self.history.now());
        MatchRequest { id, wants: Wants::Server, waits: true, build: build.map(str::to_owned) }
    }
}
