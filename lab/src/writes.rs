//! The writes that the API server has counted.

use std::{ops::Sub, time::Duration};

const QUIET: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Writes {
    /// Of Agones' kinds and of Pods, without the kubelet's and the scheduler's.
    pub(crate) all: f64,
    /// Those of them that lost a race. A JSON patch whose test of the version fails gets a 422.
    pub(crate) conflicts: f64,
    /// Those of Events, which are not among the others.
    pub(crate) events: f64,
}

impl Writes {
    pub(crate) async fn so_far(client: &kube::Client) -> anyhow::Result<Self> {
        Ok(Self::parse(&client.request_text(http::Request::get("/metrics").body(Vec::new())?).await?))
    }

    /// A product may send its events long after the work that they tell of.
    pub(crate) async fn once_quiet(client: &kube::Client) -> anyhow::Result<Self> {
        let mut earlier = Self::so_far(client).await?;
        loop {
            tokio::time::sleep(QUIET).await;
            match Self::so_far(client).await? {
                now if now == earlier => return Ok(now),
                now => earlier = now,
            }
        }
    }

    fn parse(metrics: &str) -> Self {
        let mut writes = Self::default();
        for (labels, count) in
            metrics.lines().filter_map(|line| line.strip_prefix("apiserver_request_total{")?.split_once("} "))
        {
            let has = |name, values: &[&str]| {
                values.iter().any(|value| labels.split(',').any(|it| it == format!("{name}={value:?}")))
            };
            let count = count.parse().unwrap_or(0.0);
            if !has("verb", &["POST", "PUT", "PATCH", "APPLY", "DELETE"]) {
                continue;
            }
            if has("group", &["agones.dev"]) || (has("resource", &["pods"]) && has("subresource", &[""])) {
                writes.all += count;
                writes.conflicts += if has("code", &["409", "422"]) { count } else { 0.0 };
            } else if has("resource", &["events"]) && has("group", &[""]) {
                writes.events += count;
            }
        }
        writes
    }
}

impl Sub for Writes {
    type Output = Self;

    fn sub(self, earlier: Self) -> Self {
        Self {
            all: self.all - earlier.all,
            conflicts: self.conflicts - earlier.conflicts,
            events: self.events - earlier.events,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_and_the_writes_of_kubernetes_itself_are_left_out() {
        let line = |(code, group, resource, subresource, verb, count)| {
            format!(
                r#"apiserver_request_total{{code="{code}",group="{group}",resource="{resource}",subresource="{subresource}",verb="{verb}"}} {count}"#
            )
        };
        let lines = [
            (200, "agones.dev", "fleets", "status", "PUT", 1),
            (409, "agones.dev", "gameservers", "", "PUT", 2),
            (201, "", "pods", "", "POST", 4),
            (201, "", "events", "", "POST", 8),
            (200, "agones.dev", "fleets", "", "GET", 16),
            (201, "", "pods", "binding", "POST", 32),
            (201, "events.k8s.io", "events", "", "POST", 64),
        ];
        assert_eq!(Writes::parse(&lines.map(line).join("\n")), Writes { all: 7.0, conflicts: 2.0, events: 8.0 });
    }
}
