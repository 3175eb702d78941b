//! Finds a container's log among the files of its Pod.

use std::io;

use bytes::Bytes;
use futures::{StreamExt, stream::BoxStream};
use regatta_model::keys;

use crate::{LogOptions, folder::PodFolder, logs, report::State};

pub type LogStream = BoxStream<'static, io::Result<Bytes>>;

/// An error's message is for the user.
pub(super) fn open(folder: PodFolder, container: &str, options: LogOptions) -> io::Result<LogStream> {
    let is_waiting =
        || io::Error::other(format!("container {container:?} is waiting to start; `kubectl describe pod` says why"));
    let report = folder.load_report()?.ok_or_else(is_waiting)?;
    let position = report.containers.iter().position(|entry| entry.name == container);

    let (path, restarts) = match position.map(|position| (position, &report.containers[position])) {
        None if container == keys::SIDECAR_CONTAINER && !options.previous => (folder.supervisor_log(), 0),
        Some((position, entry)) if entry.state != State::NotStarted => {
            // While a container backs off, its latest run is the one that ended.
            let runs_back = u32::from(options.previous && entry.state != State::BackingOff);
            let run = entry.restarts.checked_sub(runs_back);
            let run = run.ok_or_else(|| io::Error::other(format!("container {container:?} has not been restarted")))?;
            (folder.container_log(position, run), run)
        }
        None if container != keys::SIDECAR_CONTAINER => {
            let names = report.containers.iter().map(|entry| entry.name.as_str()).chain([keys::SIDECAR_CONTAINER]);
            return Err(io::Error::other(format!(
                "there is no container {container:?}, only {}",
                Vec::from_iter(names).join(", ")
            )));
        }
        Some(_) if report.ending.is_some() => {
            return Err(io::Error::other(format!("container {container:?} never started")));
        }
        _ => return Err(is_waiting()),
    };
    let is_running = move || {
        let Ok(Some(report)) = folder.load_report() else { return false };
        let entry = position.and_then(|position| report.containers.get(position));
        report.ending.is_none()
            && entry.is_none_or(|entry| {
                entry.restarts == restarts && matches!(entry.state, State::Starting | State::Running { .. })
            })
    };
    Ok(logs::read(path, options, is_running)?.boxed())
}
