//! The CPU and memory of every running container. Nothing is measured until somebody asks.

use std::{collections::BTreeMap, fmt, path::PathBuf, sync::Arc, time::Duration};

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use parking_lot::Mutex;
use regatta_model::keys;
use regatta_runtime::{
    Cache,
    prometheus_client::{
        collector::Collector,
        encoding::{DescriptorEncoder, EncodeMetric},
        metrics::{MetricType, counter::ConstCounter, gauge::ConstGauge},
    },
};
use serde_json::{Value, json};
use tokio::{
    task::{JoinError, spawn_blocking},
    time::{Instant, sleep},
};

use crate::{
    folder::PodFolder,
    report::State,
    usage::{self, Usage},
};

/// A rate of CPU needs two samples. The kernel counts in hundredths of a second, so they cannot be close.
const MIN_WINDOW: Duration = Duration::from_millis(500);
/// An average over a longer time would not say what a game does now.
const MAX_WINDOW: Duration = Duration::from_secs(30);

#[derive(Clone)]
pub(super) struct Meter {
    pods: Cache<Pod>,
    /// Where the Pods' folders are.
    dir: PathBuf,
    latest: Arc<Mutex<Option<Arc<Sample>>>>,
    /// The start and the end of the latest rates.
    window: Arc<tokio::sync::Mutex<Option<[Arc<Sample>; 2]>>>,
}

struct Sample {
    taken: Instant,
    timestamp: Timestamp,
    containers: BTreeMap<Run, (Arc<Pod>, Usage)>,
}

/// One run of a container.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Run {
    pod_uid: String,
    container: String,
    restarts: u32,
}

impl Meter {
    pub(super) fn new(pods: Cache<Pod>, dir: PathBuf) -> Self {
        Self { pods, dir, latest: Arc::default(), window: Arc::default() }
    }

    pub(super) async fn pod_metrics(&self) -> Result<BTreeMap<String, Value>, JoinError> {
        let sample = || {
            let meter = self.clone();
            spawn_blocking(move || meter.sample())
        };
        let mut window = self.window.lock().await;
        let start = match &*window {
            Some([start, end]) if end.taken.elapsed() < MIN_WINDOW => return Ok(pod_metrics(start, end)),
            Some([_, end]) if end.taken.elapsed() < MAX_WINDOW => end.clone(),
            _ => {
                let start = sample().await?;
                sleep(MIN_WINDOW).await;
                start
            }
        };
        let [start, end] = window.insert([start, sample().await?]);
        Ok(pod_metrics(start, end))
    }

    /// It reads several files for each container, so it blocks.
    fn sample(&self) -> Arc<Sample> {
        let mut latest = self.latest.lock();
        let (taken, timestamp) = (Instant::now(), Timestamp::now());
        let mut containers = BTreeMap::new();
        for pod in self.pods.list() {
            let pod_uid = pod.uid().unwrap_or_default();
            // The Pod controller reports a file that cannot be read.
            let Ok(Some(report)) = PodFolder::at(self.dir.join(&pod_uid)).load_report() else { continue };
            for entry in report.containers {
                let State::Running { process, .. } = entry.state else { continue };
                let Some(mut usage) = usage::of_container(process.pid) else { continue };
                let run = Run { pod_uid: pod_uid.clone(), container: entry.name, restarts: entry.restarts };
                // An orphan takes its time with it when it exits, but a counter must not fall.
                usage.cpu_time = usage.cpu_time.max(latest.as_ref().map_or(Duration::ZERO, |it| it.cpu_time(&run)));
                containers.insert(run, (pod.clone(), usage));
            }
        }
        latest.insert(Arc::new(Sample { taken, timestamp, containers })).clone()
    }
}

impl Sample {
    /// Zero for a run that had not begun.
    fn cpu_time(&self, run: &Run) -> Duration {
        self.containers.get(run).map_or(Duration::ZERO, |(_, usage)| usage.cpu_time)
    }

    /// Writes one series for each container of a game server.
    fn encode<M: EncodeMetric>(
        &self,
        encoder: &mut DescriptorEncoder,
        (name, kind, help): (&str, MetricType, &str),
        metric: impl Fn(&Usage) -> M,
    ) -> fmt::Result {
        let mut family = encoder.encode_descriptor(name, help, None, kind)?;
        for (run, (pod, usage)) in &self.containers {
            if pod.labels().contains_key(keys::GAME_SERVER) {
                let fleet = pod.labels().get(keys::FLEET).filter(|fleet| !fleet.is_empty());
                let labels = [
                    ("namespace", pod.metadata.namespace.as_deref().unwrap_or_default()),
                    ("fleet_name", fleet.map_or("none", String::as_str)),
                    ("name", pod.metadata.name.as_deref().unwrap_or_default()),
                    ("container", &run.container),
                ];
                metric(usage).encode(family.encode_family(&labels)?)?;
            }
        }
        Ok(())
    }
}

/// The fields of each Pod's `PodMetrics`, by its UID.
fn pod_metrics(start: &Sample, end: &Sample) -> BTreeMap<String, Value> {
    let window = end.taken - start.taken;
    let mut pods = BTreeMap::<_, Vec<_>>::new();
    for (run, (_, usage)) in &end.containers {
        let cores = usage.cpu_time.saturating_sub(start.cpu_time(run)).div_duration_f64(window);
        let usage =
            json!({"cpu": format!("{:.0}m", cores * 1000.0), "memory": format!("{}Ki", usage.memory_bytes / 1024)});
        pods.entry(&run.pod_uid).or_default().push(json!({"name": run.container, "usage": usage}));
    }
    let (timestamp, window) = (format!("{:.0}", end.timestamp), format!("{:.3}s", window.as_secs_f64()));
    let fields = |containers| json!({"timestamp": timestamp, "window": window, "containers": containers});
    pods.into_iter().map(|(uid, containers)| (uid.clone(), fields(containers))).collect()
}

impl Collector for Meter {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        let sample = self.sample();
        let cpu =
            ("regatta_gameserver_cpu_seconds", MetricType::Counter, "CPU time that a server's container has used");
        sample.encode(&mut encoder, cpu, |usage| ConstCounter::new(usage.cpu_time.as_secs_f64()))?;
        let memory = ("regatta_gameserver_memory_bytes", MetricType::Gauge, "Memory that a server's container holds");
        sample.encode(&mut encoder, memory, |usage| ConstGauge::new(usage.memory_bytes.cast_signed()))
    }
}

impl fmt::Debug for Meter {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.debug_struct("Meter").finish_non_exhaustive()
    }
}
