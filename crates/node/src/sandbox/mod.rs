//! Starts a plain process in confinement: this program sets that up for itself, and then becomes the game.
//!
//! Standard input is a socket. The supervisor sends a [`Spec`] on it, and reads an error back, or nothing once the
//! game's program runs.

mod kept;
mod landlock;
mod view;

use std::{
    collections::BTreeMap,
    convert::Infallible,
    env,
    fs::File,
    io::{self, Read, Write},
    os::{
        fd::{AsFd, AsRawFd},
        unix::{net::UnixStream, process::CommandExt},
    },
    path::{Path, PathBuf},
    process::{Command, ExitCode, Stdio},
};

use rustix::{
    fs::{FileType, fchown, fstat},
    process::{Gid, Uid},
    thread::{self, CapabilitySet},
};
use serde::{Deserialize, Serialize};

use self::kept::Placement;
pub(crate) use self::landlock::{is_available as has_landlock, scope_signals};
use crate::{cgroup::Cgroup, huge_pages, kept::Kept, launch::Security, machine::Machine, mount, step::Step};

const LIBRARY_PATH: &str = "LD_LIBRARY_PATH";

/// This program, given this word as its first argument, must call [`sandbox`] before it starts any thread.
pub const SANDBOX_COMMAND: &str = "sandbox";
/// After that word: only try whether namespaces work.
const TRIAL: &str = "--trial";

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Spec {
    pub(crate) command: Vec<String>,
    pub(crate) variables: BTreeMap<String, String>,
    pub(crate) working_dir: Option<PathBuf>,
    pub(crate) has_stdin: bool,
    pub(crate) cgroup: Option<Cgroup>,
    pub(crate) security: Security,
    pub(crate) machine: Machine,
    pub(crate) data_dir: PathBuf,
    pub(crate) scratch: PathBuf,
    pub(crate) home: Option<PathBuf>,
    pub(crate) kept: Option<Kept>,
    pub(crate) binds: Vec<mount::Bind>,
}

impl Spec {
    /// The only parts of the data folder that the game can write to.
    fn own_folders(&self) -> impl Iterator<Item = &PathBuf> {
        [&self.scratch].into_iter().chain(&self.home)
    }

    /// The only parts of it that the game sees.
    fn visible_folders(&self) -> Vec<PathBuf> {
        self.own_folders().cloned().chain(self.kept.as_ref().map(Kept::root)).collect()
    }

    fn hides(&self, path: &Path) -> bool {
        path.starts_with(&self.data_dir) && !self.visible_folders().iter().any(|folder| path.starts_with(folder))
    }
}

/// This very program, even if its file has been replaced since.
pub(crate) fn command() -> Command {
    let mut command = Command::new("/proc/self/exe");
    command.arg0("regatta").arg(SANDBOX_COMMAND).env_clear();
    command
}

/// With `stdin: true`, a game that reads its console waits, where it would otherwise find the end of its input.
pub(crate) fn standard_input(is_open: bool) -> io::Result<Stdio> {
    if !is_open {
        return Ok(Stdio::null());
    }
    // A pipe that its reader could write to never ends.
    let (reader, _writer) = io::pipe()?;
    Ok(File::options().read(true).write(true).open(format!("/proc/self/fd/{}", reader.as_raw_fd()))?.into())
}

pub(crate) fn has_namespaces() -> bool {
    command().arg(TRIAL).stdin(Stdio::null()).status().is_ok_and(|status| status.success())
}

/// Returns only if the game could not be started.
pub fn sandbox() -> ExitCode {
    if env::args_os().nth(2).is_some_and(|word| word == TRIAL) {
        return if view::try_out().is_ok() { ExitCode::SUCCESS } else { ExitCode::FAILURE };
    }
    // The copy closes when the game's program takes over.
    let Ok(mut supervisor) = io::stdin().as_fd().try_clone_to_owned().map(UnixStream::from) else {
        return ExitCode::FAILURE;
    };
    let Err(error) = receive(&mut supervisor).and_then(start);
    // If nobody listens, the exit code is all that there is to say.
    _ = write!(supervisor, "{error}");
    ExitCode::FAILURE
}

fn receive(supervisor: &mut UnixStream) -> io::Result<Spec> {
    let mut message = Vec::new();
    supervisor.read_to_end(&mut message)?;
    Ok(serde_json::from_slice(&message)?)
}

fn start(spec: Spec) -> io::Result<Infallible> {
    if let Some(cgroup) = &spec.cgroup {
        cgroup.join().step("join its cgroup")?;
    }
    let inherited = env::current_dir().ok().filter(|dir| !dir.starts_with(&spec.data_dir));
    let base = inherited.or(spec.home.clone()).unwrap_or(spec.scratch.clone());
    let working_dir = spec.working_dir.as_ref().map_or(base.clone(), |dir| base.join(dir));
    let prepare = |kept| Placement::prepare(kept, &spec.command, spec.machine.has_namespaces);
    let kept = spec.kept.as_ref().map(prepare).transpose()?;
    let working_dir = kept.as_ref().map_or(working_dir.clone(), |kept| kept.working_dir(working_dir));
    let own_libraries = spec.variables.get(LIBRARY_PATH).map(Into::into).or_else(|| env::var_os(LIBRARY_PATH));
    let library_path = kept.as_ref().map_or(Ok(None), |kept| kept.library_path(own_libraries))?;
    let mut open_program = None;
    if spec.machine.has_namespaces {
        view::arrange(&spec, &working_dir, kept.as_ref())?;
        open_program = kept.as_ref().map_or(Ok(None), Placement::open_program)?;
        landlock::fence()?;
    } else {
        landlock::hide(&spec.data_dir, spec.own_folders(), spec.kept.as_ref().map(Kept::root))?;
    }
    let input = standard_input(spec.has_stdin)?;
    drop_privileges(&spec.security).step("take on its securityContext")?;

    // The cover of the data folder can be entered, but the game would find none of its files there.
    let entered = env::set_current_dir(&working_dir).and_then(|()| env::current_dir());
    let real = entered.map_err(|error| failure(&spec, "enter the workingDir", &working_dir, error.to_string()))?;
    if spec.hides(&real) {
        return Err(failure(&spec, "enter the workingDir", &real, String::new()));
    }
    let place = |word: &String| kept.as_ref().map_or(word.into(), |kept| kept.word(word));
    let command = Vec::from_iter(spec.command.iter().map(place));
    let (program, arguments) = command.split_first().ok_or_else(|| io::Error::other("the command is empty"))?;
    let file = open_program.as_ref().map_or(program, |open| &open.path);
    let mut game = Command::new(file);
    game.arg0(program).args(arguments).envs(&spec.variables).stdin(input);
    game.envs(library_path.map(|folders| (LIBRARY_PATH, folders)));
    let error = huge_pages::allow_for(|| game.exec());
    let is_there = program.to_string_lossy().contains('/') && program.is_file();
    let cause = match error.kind() {
        io::ErrorKind::NotFound if is_there => "the program in its #! line, or its loader, is missing".into(),
        _ => error.to_string(),
    };
    Err(failure(&spec, "run", program, cause))
}

fn failure(spec: &Spec, step: &str, path: &Path, cause: String) -> io::Error {
    let cause = if spec.hides(path) { "it is in the data folder, which games cannot see" } else { &cause };
    io::Error::other(format!("cannot {step} {path:?}: {cause}"))
}

fn drop_privileges(security: &Security) -> io::Result<()> {
    // This also keeps root from getting all capabilities back when the game's program starts.
    thread::set_no_new_privs(true)?;
    if let Some(user) = &security.user {
        // Opening `/dev/stdout` takes the pipe's owner.
        if FileType::from_raw_mode(fstat(io::stdout())?.st_mode).is_fifo() {
            fchown(io::stdout(), Some(Uid::from_raw(user.uid)), None)?;
        }
        thread::set_thread_groups(&Vec::from_iter(user.groups.iter().copied().map(Gid::from_raw)))?;
        thread::set_thread_gid(Gid::from_raw(user.gid))?;
        thread::set_thread_uid(Uid::from_raw(user.uid))?;
    }
    let wanted: CapabilitySet =
        security.capabilities.iter().filter_map(|name| CapabilitySet::from_name(name)).collect();
    let mut sets = thread::capabilities(None)?;
    for set in [&mut sets.effective, &mut sets.permitted, &mut sets.inheritable] {
        *set &= wanted;
    }
    Ok(thread::set_capabilities(None, sets)?)
}
