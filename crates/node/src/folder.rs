//! The folder that the agent and one Pod's supervisor share.

use std::{
    ffi::OsString,
    fs::{self, DirBuilder, File},
    io::{
        self,
        ErrorKind::{ConnectionRefused, ConnectionReset},
    },
    os::{
        fd::AsRawFd,
        unix::{fs::DirBuilderExt, net::UnixListener},
    },
    path::{Path, PathBuf},
};

use serde::{Serialize, de::DeserializeOwned};
use tokio::net::UnixStream;

use crate::{launch::Launch, report::Report, step::absent_is_none};

/// Where the Pods' folders are, within the agent's.
pub(crate) const PODS: &str = "pods";
/// Where the logs of Pods that are gone are, beside them.
pub(crate) const LOGS: &str = "logs";
/// Where the claims' folders are, beside them.
pub(crate) const CLAIMS: &str = "claims";
/// The home of plain processes, if the daemon's own is the data folder.
pub(crate) const HOME: &str = "home";
/// The files, beside them, from which supervisors learn how to reach the API.
pub(crate) const API_URL: &str = "api-url";
pub(crate) const API_CA: &str = "api-ca.crt";

const REPORT: &str = "report.json";
const SERVER_UID: &str = "server-uid";

#[derive(Clone, Debug)]
pub(crate) struct PodFolder(PathBuf);

impl PodFolder {
    pub(crate) fn at(path: PathBuf) -> Self {
        Self(path)
    }

    pub(crate) fn path(&self) -> &Path {
        &self.0
    }

    /// The folder is named after the Pod's UID, which the API server makes.
    pub(crate) fn uid(&self) -> &str {
        self.0.file_name().and_then(|name| name.to_str()).unwrap_or_default()
    }

    /// For the owner alone, since it holds a token and perhaps the values of Secrets.
    pub(crate) fn create(&self) -> io::Result<()> {
        DirBuilder::new().recursive(true).mode(0o700).create(&self.0)
    }

    pub(crate) fn save_launch(&self, launch: &Launch) -> io::Result<()> {
        self.save("launch.json", launch)
    }

    pub(crate) fn load_launch(&self) -> io::Result<Launch> {
        self.load("launch.json")
    }

    pub(crate) fn save_report(&self, report: &Report) -> io::Result<()> {
        self.save(REPORT, report)
    }

    /// `None` if no supervisor has got as far as starting anything.
    pub(crate) fn load_report(&self) -> io::Result<Option<Report>> {
        absent_is_none(self.load(REPORT))
    }

    pub(crate) fn save_server_uid(&self, uid: &str) -> io::Result<()> {
        fs::write(self.0.join(SERVER_UID), uid)
    }

    pub(crate) fn load_server_uid(&self) -> io::Result<Option<String>> {
        absent_is_none(fs::read_to_string(self.0.join(SERVER_UID)))
    }

    /// The names of the logs, and of the files that say whose they are. None holds the token or a Secret.
    pub(crate) fn files_for_reading_logs(&self) -> io::Result<Vec<OsString>> {
        let entries = absent_is_none(fs::read_dir(&self.0))?.into_iter().flatten();
        let mut names = entries.map(|entry| Ok(entry?.file_name())).collect::<io::Result<Vec<_>>>()?;
        let is_log = |name: &Path| name.extension().is_some_and(|end| end == "log" || end == "older");
        names.retain(|name| is_log(name.as_ref()) || name == REPORT || name == SERVER_UID);
        Ok(names)
    }

    pub(crate) fn token_file(&self) -> PathBuf {
        self.0.join("token")
    }

    pub(crate) fn supervisor_log(&self) -> PathBuf {
        self.0.join("supervisor.log")
    }

    pub(crate) fn network_log(&self) -> PathBuf {
        self.0.join("network.log")
    }

    pub(crate) fn scratch(&self) -> PathBuf {
        self.0.join("scratch")
    }

    /// The `/dev/shm` of the containers that run in their images.
    pub(crate) fn shared_memory(&self) -> PathBuf {
        self.0.join("shm")
    }

    pub(crate) fn volume_dir(&self, position: usize) -> PathBuf {
        self.0.join(format!("volume-{position}"))
    }

    pub(crate) fn container_dir(&self, position: usize) -> PathBuf {
        self.0.join(format!("container-{position}"))
    }

    /// The container's name for runc, and that of its cgroup.
    pub(crate) fn container_id(&self, position: usize) -> String {
        format!("regatta-{}-{position}", self.uid())
    }

    /// By position and not by name, so that no text from a manifest becomes a path.
    pub(crate) fn container_log(&self, position: usize, run: u32) -> PathBuf {
        self.0.join(format!("container-{position}-{run}.log"))
    }

    pub(crate) fn listen(&self) -> io::Result<UnixListener> {
        let (_folder, socket) = self.socket()?;
        absent_is_none(fs::remove_file(&socket))?;
        UnixListener::bind(socket)
    }

    /// `None` if no supervisor is running.
    pub(crate) async fn connect(&self) -> io::Result<Option<UnixStream>> {
        let Some((_folder, socket)) = absent_is_none(self.socket())? else { return Ok(None) };
        match UnixStream::connect(socket).await {
            // A reset means that it exited while this connection was being made.
            Err(error) if matches!(error.kind(), ConnectionRefused | ConnectionReset) => Ok(None),
            other => absent_is_none(other),
        }
    }

    /// A socket's path may be only 107 bytes long, so it goes through a descriptor of the folder.
    fn socket(&self) -> io::Result<(File, String)> {
        let folder = File::open(&self.0)?;
        let path = format!("/proc/self/fd/{}/control", folder.as_raw_fd());
        Ok((folder, path))
    }

    fn save(&self, name: &str, value: &impl Serialize) -> io::Result<()> {
        replace_file(&self.0.join(name), &serde_json::to_vec(value)?)
    }

    fn load<T: DeserializeOwned>(&self, name: &str) -> io::Result<T> {
        Ok(serde_json::from_slice(&fs::read(self.0.join(name))?)?)
    }
}

/// The Pods' folders within the agent's.
pub(crate) fn pod_folders(dir: &Path) -> io::Result<Vec<PodFolder>> {
    let entries = absent_is_none(fs::read_dir(dir.join(PODS)))?.into_iter().flatten();
    entries.map(|entry| Ok(PodFolder::at(entry?.path()))).collect()
}

/// A reader sees the old content or the new, never a part.
pub(crate) fn replace_file(path: &Path, content: &[u8]) -> io::Result<()> {
    let draft = path.with_extension("draft");
    fs::write(&draft, content)?;
    fs::rename(draft, path)
}
