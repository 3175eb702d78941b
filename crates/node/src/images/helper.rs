//! The child process of a pull: this very program, which runs skopeo or unpacks layers.
//!
//! It reads one job from its input, and writes one result. When its input closes, it kills itself and its children.
//! So no pull outlives the daemon, however that ends.

use std::{
    fs::{self, DirBuilder, File},
    io::{self, Read},
    os::{
        fd::AsFd,
        unix::fs::{DirBuilderExt, chroot},
    },
    path::{Path, PathBuf},
    process::{self, Stdio},
    thread,
};

use rustix::{
    fs::Mode,
    process::{Signal, kill_current_process_group, setpgid, umask},
    thread::{LinkNameSpaceType, move_into_link_name_space},
};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    process::Command,
};

use super::{error::PullError, layer};

/// This program, given this word, must call [`run_image_helper`].
pub const IMAGE_HELPER: &str = "image-helper";

const MAX_ACCOUNTS_BYTES: u64 = 1 << 20;

#[derive(Serialize, Deserialize)]
enum Job {
    Run(Run),
    Unpack(Unpack),
}

/// Runs a program to its end.
#[derive(Serialize, Deserialize)]
pub(super) struct Run {
    pub(super) program: PathBuf,
    pub(super) arguments: Vec<String>,
    /// Set in addition to the daemon's.
    pub(super) variables: Vec<(String, PathBuf)>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Output {
    pub(super) succeeded: bool,
    pub(super) stdout: Vec<u8>,
    pub(super) stderr: String,
}

/// Makes `rootfs` from uncompressed layers, lowest first, and empties their files.
#[derive(Serialize, Deserialize)]
pub(super) struct Unpack {
    pub(super) user_namespace: Option<PathBuf>,
    pub(super) layers: Vec<PathBuf>,
    pub(super) rootfs: PathBuf,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Accounts {
    pub(super) passwd: String,
    pub(super) group: String,
}

impl Run {
    /// If `abort` ends first, the program is killed, and that is the error.
    pub(super) async fn in_helper(self, abort: impl Future<Output = PullError>) -> Result<Output, PullError> {
        delegate(&Job::Run(self), abort).await
    }

    fn perform(self) -> Result<Output, PullError> {
        let output = process::Command::new(&self.program).args(self.arguments).envs(self.variables).output();
        let output = output.map_err(PullError::cannot(format_args!("run {}", self.program.display())))?;
        let stderr = match String::from_utf8_lossy(&output.stderr) {
            text if text.trim().is_empty() => format!("{} ended with {}", self.program.display(), output.status),
            text => text.into_owned(),
        };
        Ok(Output { succeeded: output.status.success(), stdout: output.stdout, stderr })
    }
}

impl Unpack {
    pub(super) async fn in_helper(self) -> Result<Accounts, PullError> {
        delegate(&Job::Unpack(self), std::future::pending()).await
    }

    fn perform(self) -> Result<Accounts, PullError> {
        let files = self.layers.iter().map(|layer| File::options().read(true).write(true).open(layer));
        let files = files.collect::<io::Result<Vec<_>>>().map_err(PullError::cannot("open a layer"))?;
        let root = enter(&self.rootfs).map_err(PullError::cannot("enter the image's folder"))?;
        for (position, file) in files.iter().enumerate() {
            let is_needed_again = self.layers[position + 1..].contains(&self.layers[position]);
            layer::apply(file, !is_needed_again)?;
        }
        // After a power cut, an image must not look whole while its files are empty.
        rustix::fs::syncfs(root).map_err(io::Error::from).map_err(PullError::cannot("write the image"))?;
        Ok(Accounts { passwd: read_accounts("/etc/passwd")?, group: read_accounts("/etc/group")? })
    }
}

async fn delegate<T: DeserializeOwned>(job: &Job, abort: impl Future<Output = PullError>) -> Result<T, PullError> {
    let exchange = async {
        let mut helper = Command::new("/proc/self/exe");
        let mut helper =
            helper.arg0("regatta").arg(IMAGE_HELPER).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
        let (mut input, mut output) = helper.stdin.take().zip(helper.stdout.take()).ok_or(io::ErrorKind::BrokenPipe)?;
        input.write_all(format!("{}\n", serde_json::to_string(job)?).as_bytes()).await?;

        let mut answer = Vec::new();
        let aborted = tokio::select! {
            read = output.read_to_end(&mut answer) => read.map(|_| None)?,
            error = abort => Some(error),
        };
        drop(input);
        // The caller will remove the helper's files, so it must have stopped making them.
        let status = helper.wait().await?;
        match aborted {
            Some(error) => Ok(Err(error)),
            None => serde_json::from_slice(&answer).map_err(|_| io::Error::other(format!("it ended with {status}"))),
        }
    };
    exchange.await.map_err(PullError::cannot("run the pull's child process"))?
}

/// Does one job for a pull of the daemon that started this process. The process must have only one thread.
pub fn run_image_helper() -> io::Result<()> {
    setpgid(None, None)?;
    let mut line = String::new();
    io::stdin().read_line(&mut line)?;
    let answer = match serde_json::from_str(&line)? {
        Job::Run(run) => {
            die_with_input();
            serde_json::to_string(&run.perform())
        }
        Job::Unpack(unpack) => {
            // Only a process with one thread may join.
            let joined = unpack.user_namespace.as_deref().map_or(Ok(()), join_user_namespace);
            die_with_input();
            let unpacked = joined.map_err(PullError::cannot("join the user namespace")).and_then(|()| unpack.perform());
            serde_json::to_string(&unpacked)
        }
    };
    io::Write::write_all(&mut io::stdout(), format!("{}\n", answer?).as_bytes())
}

fn die_with_input() {
    thread::spawn(|| {
        // Nothing more is sent, so whatever ends the read means that the daemon has let go.
        _ = io::stdin().read(&mut [0]);
        kill_current_process_group(Signal::KILL)
    });
}

fn join_user_namespace(path: &Path) -> io::Result<()> {
    Ok(move_into_link_name_space(File::open(path)?.as_fd(), Some(LinkNameSpaceType::User))?)
}

/// Makes the folder, and makes it this process's root.
fn enter(rootfs: &Path) -> io::Result<File> {
    // The folders that a layer only implies must be open to every user, whatever the daemon's mask.
    umask(Mode::from_raw_mode(0o022));
    DirBuilder::new().mode(0o755).create(rootfs)?;
    chroot(rootfs)?;
    std::env::set_current_dir("/")?;
    File::open("/")
}

fn read_accounts(path: &str) -> Result<String, PullError> {
    // Reading a named pipe would never end.
    let Some(metadata) = fs::metadata(path).ok().filter(fs::Metadata::is_file) else { return Ok(String::new()) };
    if metadata.len() > MAX_ACCOUNTS_BYTES {
        return Err(PullError::Other(format!("the image's {path} is larger than {MAX_ACCOUNTS_BYTES} bytes")));
    }
    let content = fs::read(path).map_err(PullError::cannot(format_args!("read the image's {path}")))?;
    Ok(String::from_utf8_lossy(&content).into_owned())
}
