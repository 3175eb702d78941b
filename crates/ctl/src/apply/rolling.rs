//! Words for what a change would do to a Fleet's servers. The orchestrator's own code decides that.

use std::sync::Arc;

use kube::ResourceExt;
use regatta_api::{Fleet, GameServerSet};
use regatta_orchestrator::Forecast;
use serde_json::Value;

use crate::{
    builds, events,
    kinds::SET,
    output::counted,
    rollout::{changes, history},
    session::{Session, decode, none_on},
    summary,
};

struct Facts {
    before: Fleet,
    after: Fleet,
    forecast: Forecast,
    /// The number under which the history has the new template.
    known_revision: Option<i64>,
    autoscaler: Option<String>,
}

pub(super) async fn forecast(session: &Session, before: &Value, after: &Value) -> anyhow::Result<Vec<String>> {
    let (before, after): (Fleet, Fleet) = (decode(before.clone())?, decode(after.clone())?);
    let name = before.name_any();
    // Whoever may only change the Fleet still gets the answer that its two templates give.
    let mut sets: Vec<Arc<GameServerSet>> = none_on(403, session.of_fleet(&SET, &name).await)?.unwrap_or_default();
    sets.retain(|set| summary::is_owned_by(&**set, &before));
    let history = none_on(403, history::read(session, &after).await)?.unwrap_or_default();
    let facts = Facts {
        forecast: Forecast::of(&before, &after, sets),
        known_revision: history.iter().rfind(|revision| revision.is_current).map(|revision| revision.number),
        autoscaler: events::autoscalers_of(session, &name).await?.first().map(ResourceExt::name_any),
        before,
        after,
    };
    Ok(facts.sentences())
}

impl Facts {
    fn sentences(&self) -> Vec<String> {
        let name = self.after.name_any();
        let verdict = match self.forecast {
            Forecast::Stays => vec![format!("Fleet {name} would not roll: its servers keep their build.")],
            Forecast::Held => vec![format!(
                "Fleet {name} would not roll yet, since it is paused. It would after `regatta rollout resume {name}`: {}.",
                self.cause()
            )],
            Forecast::Rolls { is_recreate, canary } => {
                vec![format!("Fleet {name} would roll: {}.", self.cause()), self.course(is_recreate, canary)]
            }
        };
        verdict.into_iter().chain(self.return_to_build()).chain(self.scaling()).collect()
    }

    fn cause(&self) -> String {
        let [before, after] = [&self.before, &self.after].map(|fleet| &fleet.spec.template);
        match changes::summarize(&changes::between(before, after)) {
            _ if before.is_equivalent(after) => "the pause that held its template ends".into(),
            topics if topics.is_empty() => "the order of a list changes".into(),
            topics => format!("its template changes in {topics}"),
        }
    }

    fn course(&self, is_recreate: bool, canary: Option<u8>) -> String {
        let status = self.before.status.clone().unwrap_or_default();
        let in_use = status.allocated_replicas + status.reserved_replicas;
        let unused = counted(status.replicas - in_use, "unused server");
        let course = match canary {
            Some(share) => format!("The new build would be held at its canary, with {share}% of new matches"),
            None if status.replicas == in_use => "It has no unused server to replace".into(),
            None if is_recreate => format!("{unused} would stop before the new ones start"),
            None => format!("{unused} would be replaced in steps"),
        };
        match in_use {
            0 => format!("{course}."),
            _ => format!("{course}, and {} in use would play on.", counted(in_use, "server")),
        }
    }

    fn return_to_build(&self) -> Option<String> {
        let revision = self.known_revision.filter(|_| self.forecast != Forecast::Stays)?;
        Some(match builds::find(&self.before, revision).and_then(|build| build.failure.as_ref()) {
            Some(failure) => format!("That is the build of revision {revision}, which has failed. {}", failure.message),
            None => format!("That is the build of revision {revision}."),
        })
    }

    fn scaling(&self) -> Option<String> {
        let [from, to] = [&self.before, &self.after].map(|fleet| fleet.spec.replicas.unwrap_or(0));
        let until = self.autoscaler.as_ref().map(|name| format!(", until the autoscaler {name:?} sets its size again"));
        (from != to).then(|| format!("It would be scaled from {from} to {to}{}.", until.unwrap_or_default()))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::fixtures::{failed_build, fleet, template};

    #[test]
    fn a_roll_comes_with_its_cause_its_course_a_failed_past_and_the_new_size() {
        let status = json!({"replicas": 3, "allocatedReplicas": 1, "builds": [failed_build(1, "CrashLoop", "Code 3")]});
        let facts = Facts {
            before: fleet("Complete", json!({"status": status})),
            after: fleet("Complete", json!({"spec": {"replicas": 5, "template": template("old")}})),
            forecast: Forecast::Rolls { is_recreate: false, canary: None },
            known_revision: Some(1),
            autoscaler: Some("buffer".into()),
        };
        assert_eq!(
            facts.sentences(),
            [
                "Fleet arena would roll: its template changes in image.",
                "2 unused servers would be replaced in steps, and 1 server in use would play on.",
                "That is the build of revision 1, which has failed. Code 3",
                r#"It would be scaled from 3 to 5, until the autoscaler "buffer" sets its size again."#,
            ]
        );
    }
}
