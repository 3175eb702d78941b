//! `regatta status`.

mod cluster;
mod holdings;
mod report;

use std::{
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{anyhow, ensure};
use clap::Args;
use serde_json::{Value, json};
use tokio::time::timeout;

use self::{
    holdings::Holdings,
    report::{Report, State},
};
use crate::{
    NegativeAnswer, Target,
    formats::Format,
    local,
    output::{emit, note},
    session::Session,
    storage::Storage,
};

/// Whoever asks whether Regatta runs wants to hear soon that it hangs.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(10);
/// Thousands of servers take a while to list.
const HOLDINGS_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Args)]
pub struct Status {
    /// The data folder of a `regatta up`, which may be stopped [default: the target's]
    #[arg(long, value_name = "DIR", conflicts_with_all = ["kubeconfig", "context"])]
    data_dir: Option<PathBuf>,

    /// Print it for a script
    #[arg(short, long, value_name = "FORMAT")]
    output: Option<Format>,

    #[command(flatten)]
    target: Target,
}

/// What a data folder holds while no daemon uses it.
pub struct Remains {
    /// Games outlive their daemon.
    pub games: usize,
    pub database: PathBuf,
    pub bytes: u64,
    pub objects: anyhow::Result<Vec<Value>>,
}

impl Status {
    /// `inspect` reads a data folder, which takes the parts of the daemon.
    pub async fn run(self, inspect: impl AsyncFnOnce(&Path) -> anyhow::Result<Remains>) -> anyhow::Result<()> {
        let folder = self.folder()?;
        let mut report = Report { data_dir: folder.as_ref().map(|it| it.display().to_string()), ..Report::default() };
        match &folder {
            Some(folder) if local::is_locked(folder) => {
                report.process = local::lock_holder(folder);
                let examined = async { self.examine(&self.target.connect_to(folder)?, &mut report).await };
                if let Err(error) = examined.await {
                    report.fail(State::Failing, format!("its daemon is starting, is stopping or hangs: {error:#}"));
                }
            }
            Some(folder) => self.examine_stopped(folder, inspect(folder).await?, &mut report)?,
            None if self.target.is_named() || Target::has_default_cluster() => {
                self.examine(&self.target.connect()?, &mut report).await?;
            }
            None => report.fail(
                State::NotInstalled,
                "Regatta has not run here, and there is no kubeconfig; `regatta up` starts it",
            ),
        }
        emit(match self.output {
            Some(format) => format.render(&json!(report))?,
            None => report.render(),
        });
        if self.data_dir.is_none() && !self.target.is_named() {
            for other in known_folders().into_iter().filter(|other| Some(other) != folder.as_ref()) {
                let state = if local::is_locked(&other) { "runs" } else { "is stopped" };
                note(format_args!("Another installation {state} in {}; --data-dir shows it.", other.display()));
            }
        }
        report.problem.map_or(Ok(()), |problem| Err(NegativeAnswer(problem).into()))
    }

    /// The data folder of the installation that other commands would reach, or else of the likeliest one.
    fn folder(&self) -> anyhow::Result<Option<PathBuf>> {
        if let Some(folder) = &self.data_dir {
            ensure!(
                local::is_data_dir(folder),
                "{} is no data folder of Regatta, or not yours to read",
                folder.display()
            );
            return Ok(Some(folder.canonicalize()?));
        }
        if self.target.is_named() {
            return Ok(self.target.data_dir());
        }
        if local::running_here().is_none() && Target::has_default_cluster() {
            return Ok(None);
        }
        Ok(known_folders().into_iter().min_by_key(|folder| !local::is_locked(folder)))
    }

    async fn examine(&self, session: &Session, report: &mut Report) -> anyhow::Result<()> {
        report.target = Some(session.title.clone());
        if within(ANSWER_TIMEOUT, session, examine_health(session, report)).await? {
            let holdings = Holdings::read(session, self.target.namespace.as_deref());
            report.holds = Some(within(HOLDINGS_TIMEOUT, session, holdings).await?);
        }
        Ok(())
    }

    fn examine_stopped(&self, folder: &Path, remains: Remains, report: &mut Report) -> anyhow::Result<()> {
        report.running_games = Some(remains.games);
        (report.database, report.database_bytes) = (Some(remains.database.display().to_string()), Some(remains.bytes));
        let flag = if local::is_default(folder) { String::new() } else { format!(" --data-dir {}", folder.display()) };
        let problem = match remains.objects {
            Err(error) => format!("Regatta is stopped, and its database cannot be read: {error:#}"),
            Ok(objects) => {
                report.holds = Some(Holdings::of_stored(&objects, self.target.namespace.as_deref())?);
                match remains.games {
                    0 => format!("Regatta is stopped; `regatta up{flag}` starts it"),
                    _ => format!(
                        "Regatta is stopped, and its games still run; `regatta up{flag}` with its earlier flags adopts \
                         them, and `regatta down{flag}` stops them"
                    ),
                }
            }
        };
        report.fail(State::Stopped, problem);
        Ok(())
    }
}

/// Returns whether the target can hold anything.
async fn examine_health(session: &Session, report: &mut Report) -> anyhow::Result<bool> {
    let version = session.read("/version").await?;
    let version = version["gitVersion"].as_str().unwrap_or_default();
    let Some((_, of_regatta)) = version.split_once("+regatta.") else {
        return cluster::examine(session, version, report).await;
    };
    (report.state, report.version) = (State::Running, Some(of_regatta.into()));
    if let Some(storage) = Storage::read(session).await? {
        storage.problem().into_iter().for_each(|problem| report.fail(State::Failing, problem));
        (report.database, report.database_bytes) = (Some(storage.database), Some(storage.bytes));
    }
    Ok(true)
}

async fn within<T>(
    limit: Duration,
    session: &Session,
    requests: impl Future<Output = anyhow::Result<T>>,
) -> anyhow::Result<T> {
    timeout(limit, requests).await.map_err(|_| anyhow!("{} did not answer within {limit:?}", session.title))?
}

/// The default one comes first.
fn known_folders() -> Vec<PathBuf> {
    let default = local::default_data_dir().and_then(|folder| folder.canonicalize().ok());
    default.into_iter().chain(local::other_data_dirs()).filter(|folder| local::is_data_dir(folder)).collect()
}
