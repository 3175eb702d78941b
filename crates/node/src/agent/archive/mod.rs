//! The logs of Pods that are gone. Each stays for as long as its server's record does, within a total size.

mod retention;

use std::{
    collections::HashMap,
    fs, io,
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use regatta_api::{GameServerRecord, record::GameServerRecordSpec};
use regatta_runtime::Cache;
use tokio::{
    sync::Notify,
    time::{sleep, timeout},
};
use tracing::warn;

use self::retention::Entry;
use crate::{
    folder::{LOGS, PODS, PodFolder},
    step::absent_is_none,
};

/// A sweep looks at every record, so those of a crash loop share one.
const MIN_SWEEP_INTERVAL: Duration = Duration::from_millis(500);
const MAX_SWEEP_INTERVAL: Duration = Duration::from_secs(30);
/// Even an empty folder or a short file takes this much of a disk.
const BLOCK_BYTES: u64 = 4096;

pub(super) struct Archive {
    /// The agent's folder.
    dir: PathBuf,
    /// By the Pod's UID. It is held while files move, so that a reader finds them in one place or the other.
    entries: Mutex<HashMap<String, Entry>>,
    changed: Notify,
}

impl Archive {
    pub(super) fn open(dir: &Path) -> io::Result<Self> {
        let mut entries = HashMap::new();
        for found in absent_is_none(fs::read_dir(dir.join(LOGS)))?.into_iter().flatten() {
            let folder = PodFolder::at(found?.path());
            match measure(&folder) {
                Ok(entry) => _ = entries.insert(folder.uid().to_owned(), entry),
                Err(error) => warn!(%error, "cannot read the kept logs in {}", folder.path().display()),
            }
        }
        Ok(Self { dir: dir.into(), entries: Mutex::new(entries), changed: Notify::new() })
    }

    /// Takes the logs of a Pod whose processes are gone. If a crash cuts this short, a second call finishes it.
    pub(super) fn keep(&self, pod: &PodFolder) -> io::Result<()> {
        let files = pod.files_for_reading_logs()?;
        if files.is_empty() {
            return Ok(());
        }
        let kept = self.folder(pod.uid());
        let mut entries = self.entries.lock();
        kept.create()?;
        let moved = files.iter().try_for_each(|name| fs::rename(pod.path().join(name), kept.path().join(name)));
        // Also after a failure, so that what did move is removed in time.
        entries.insert(pod.uid().into(), measure(&kept)?);
        self.changed.notify_one();
        moved
    }

    /// Calls `open` on the folder that holds the logs of this record's server. `None` if there is none.
    pub(super) fn with_folder<T>(&self, record: &GameServerRecordSpec, open: impl FnOnce(PodFolder) -> T) -> Option<T> {
        let entries = self.entries.lock();
        let is_of_record = |(uid, entry): &(&String, &Entry)| {
            record.pod_uid.as_ref() == Some(uid) || entry.server_uid.as_ref() == Some(&record.server_uid)
        };
        let kept = entries.iter().find(is_of_record).map(|(uid, _)| self.folder(uid));
        // The record comes first, and the Pod may still be stopping.
        let not_yet_kept = || {
            let uid =
                record.pod_uid.as_ref().filter(|uid| uid.chars().all(|it| it.is_ascii_hexdigit() || it == '-'))?;
            Some(PodFolder::at(self.dir.join(PODS).join(uid))).filter(|pod| pod.path().exists())
        };
        kept.or_else(not_yet_kept).map(open)
    }

    pub(super) fn note_change(&self) {
        self.changed.notify_one();
    }

    /// `records` must have been filled.
    pub(super) async fn keep_within_bounds(&self, records: &Cache<GameServerRecord>) {
        loop {
            for uid in self.take_unwanted(records) {
                let folder = self.folder(&uid);
                if let Err(error) = absent_is_none(tokio::fs::remove_dir_all(folder.path()).await) {
                    warn!(%error, "cannot remove {}", folder.path().display());
                }
            }
            sleep(MIN_SWEEP_INTERVAL).await;
            // With no change, time passes all the same, and the disk may fill.
            _ = timeout(MAX_SWEEP_INTERVAL, self.changed.notified()).await;
        }
    }

    fn take_unwanted(&self, records: &Cache<GameServerRecord>) -> Vec<String> {
        let disk = rustix::fs::statvfs(&self.dir);
        let free_bytes = disk.map_or(u64::MAX, |disk| disk.f_bavail.saturating_mul(disk.f_frsize));
        let records = records.list();
        retention::take_unwanted(&mut self.entries.lock(), &records, free_bytes, Instant::now())
    }

    fn folder(&self, pod_uid: &str) -> PodFolder {
        PodFolder::at(self.dir.join(LOGS).join(pod_uid))
    }
}

fn measure(folder: &PodFolder) -> io::Result<Entry> {
    let sizes = fs::read_dir(folder.path())?.map(|file| Ok(file?.metadata()?.len().next_multiple_of(BLOCK_BYTES)));
    Ok(Entry {
        server_uid: folder.load_server_uid()?,
        bytes: BLOCK_BYTES + sizes.sum::<io::Result<u64>>()?,
        kept_at: Instant::now(),
        had_record: false,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_logs_are_kept_and_a_move_that_was_cut_short_is_finished() {
        let dir = tempfile::tempdir().unwrap();
        let [pod, kept] = [PODS, LOGS].map(|part| PodFolder::at(dir.path().join(part).join("1a")));
        pod.create().unwrap();
        kept.create().unwrap();
        pod.save_server_uid("server").unwrap();
        for file in [pod.token_file(), pod.container_log(0, 0), kept.supervisor_log()] {
            fs::write(file, "text").unwrap();
        }
        let archive = Archive::open(dir.path()).unwrap();
        let mut record = GameServerRecordSpec::default();
        record.pod_uid = Some("1a".into());

        archive.keep(&pod).unwrap();

        assert!(kept.container_log(0, 0).exists() && kept.supervisor_log().exists() && !kept.token_file().exists());
        let found = |record: &_| Archive::open(dir.path()).unwrap().with_folder(record, |it| it.path().to_owned());
        assert_eq!(found(&record).as_deref(), Some(kept.path()));
        record.pod_uid = Some("../logs".into());
        assert_eq!(found(&record), None);
        record.server_uid = "server".into();
        assert_eq!(found(&record).as_deref(), Some(kept.path()));
    }
}
