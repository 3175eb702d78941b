//! What processes of this machine use, from `/proc`.

use std::{fs, iter, path::PathBuf, time::Duration};

use anyhow::{Context, ensure};
use k8s_openapi::api::core::v1::Pod;
use kube::{Api, ResourceExt};
use nix::{
    sys::signal::{Signal, kill},
    time::clock_getcpuclockid,
    unistd::Pid,
};

#[derive(Clone)]
pub(crate) struct Process(PathBuf);

impl Process {
    pub(crate) fn own() -> Self {
        Self::of(std::process::id())
    }

    pub(crate) fn of(id: u32) -> Self {
        Self(format!("/proc/{id}").into())
    }

    /// Those in the Pods of a namespace whose program's name is wanted. The Pods must run on this machine.
    pub(crate) async fn in_pods(
        client: &kube::Client,
        namespace: &str,
        is_wanted: fn(&str) -> bool,
    ) -> anyhow::Result<Vec<Self>> {
        let pods = Api::<Pod>::namespaced(client.clone(), namespace).list_metadata(&Default::default()).await?;
        let uids: Vec<_> = pods.iter().filter_map(ResourceExt::uid).collect();
        let is_in_one =
            |process: &Self| process.read("cgroup").is_ok_and(|groups| uids.iter().any(|uid| groups.contains(uid)));
        let all = fs::read_dir("/proc")?.flatten().map(|entry| Self(entry.path()));
        let found: Vec<_> =
            all.filter(is_in_one).filter(|process| process.name().is_ok_and(|name| is_wanted(&name))).collect();
        ensure!(!found.is_empty(), "no process of the Pods in {namespace} runs on this machine");
        Ok(found)
    }

    /// Those whose command line is wanted, and all their descendants.
    pub(crate) fn trees(is_wanted: impl Fn(&[String]) -> bool) -> anyhow::Result<Vec<Self>> {
        let all = fs::read_dir("/proc")?.flatten().map(|entry| Self(entry.path()));
        let is_in_tree = |process: &Self| {
            iter::successors(Some(process.clone()), Self::parent).any(|ancestor| is_wanted(&ancestor.words()))
        };
        Ok(all.filter(is_in_tree).collect())
    }

    fn parent(&self) -> Option<Self> {
        let status = self.read("status").ok()?;
        Some(Self(self.0.with_file_name(status.lines().find_map(|line| line.strip_prefix("PPid:"))?.trim())))
    }

    pub(crate) fn name(&self) -> anyhow::Result<String> {
        Ok(self.read("comm")?.trim().into())
    }

    /// Its command line, which is empty once it has exited.
    pub(crate) fn words(&self) -> Vec<String> {
        self.read("cmdline").unwrap_or_default().split_terminator('\0').map(String::from).collect()
    }

    /// Of all its threads, also those that have ended, but not of its children.
    pub(crate) fn cpu_seconds(&self) -> anyhow::Result<f64> {
        Ok(Duration::from(clock_getcpuclockid(self.id()?)?.now()?).as_secs_f64())
    }

    pub(crate) fn signal(&self, signal: Signal) -> anyhow::Result<()> {
        Ok(kill(self.id()?, signal)?)
    }

    fn id(&self) -> anyhow::Result<Pid> {
        Ok(Pid::from_raw(self.0.file_name().unwrap_or_default().to_string_lossy().parse()?))
    }

    pub(crate) fn resident_mb(&self) -> anyhow::Result<f64> {
        self.megabytes("status", "VmRSS:")
    }

    pub(crate) fn peak_mb(&self) -> anyhow::Result<f64> {
        self.megabytes("status", "VmHWM:")
    }

    /// Its PSS: its own pages, and its share of those that it has in common with others.
    pub(crate) fn proportional_mb(&self) -> anyhow::Result<f64> {
        self.megabytes("smaps_rollup", "Pss:")
    }

    /// What one more such process would add.
    pub(crate) fn private_mb(&self) -> anyhow::Result<f64> {
        Ok(self.megabytes("smaps_rollup", "Private_Clean:")? + self.megabytes("smaps_rollup", "Private_Dirty:")?)
    }

    fn megabytes(&self, file: &str, field: &str) -> anyhow::Result<f64> {
        let text = self.read(file)?;
        let kib =
            text.lines().find_map(|line| line.strip_prefix(field)?.split_whitespace().next()?.parse::<f64>().ok());
        Ok(kib.with_context(|| format!("{file} has no {field}"))? * 1024.0 / 1e6)
    }

    fn read(&self, file: &str) -> anyhow::Result<String> {
        Ok(fs::read_to_string(self.0.join(file))?)
    }
}

pub(crate) fn total(processes: &[Process], measure: fn(&Process) -> anyhow::Result<f64>) -> anyhow::Result<f64> {
    processes.iter().map(measure).sum()
}
