//! The user namespace of a daemon that is not root.
//!
//! In it the daemon's user is root, and that user's subordinate ids follow from 1, as in Podman. So the files of an
//! image can have their owners, and a container can run as any of them.

use std::{
    fs::{self, File},
    io,
    os::fd::AsRawFd,
    path::{Path, PathBuf},
    process::{Output, Stdio},
};

use rustix::process::{getegid, geteuid};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    process::Command,
    sync::OnceCell,
};

use crate::{programs::Program, step::absent_is_none};

/// The kernel's switches for user namespaces: the name, the value that turns them off, and one that turns them on.
const SWITCHES: [(&str, &str, &str); 3] = [
    ("user.max_user_namespaces", "0", "15000"),
    ("kernel.unprivileged_userns_clone", "0", "1"),
    ("kernel.apparmor_restrict_unprivileged_userns", "1", "0"),
];

/// Made at first use, since plain processes need none. A failure is not kept, so a remedy needs no restart.
#[derive(Debug, Default)]
pub(crate) struct UserNamespace(OnceCell<File>);

impl UserNamespace {
    /// A path that a child of the daemon can open, to join the namespace. Root needs none.
    pub(crate) async fn path(&self) -> Result<Option<PathBuf>, String> {
        if geteuid().is_root() {
            return Ok(None);
        }
        let namespace = self.0.get_or_try_init(create).await?;
        Ok(Some(format!("/proc/{}/fd/{}", std::process::id(), namespace.as_raw_fd()).into()))
    }

    /// Runs `program` as the root that containers see.
    pub(crate) async fn command(&self, program: &Path) -> Result<Command, String> {
        let Some(namespace) = self.path().await? else { return Ok(Command::new(program)) };
        let mut command = Command::new(Program::Nsenter.find()?);
        command.arg(format!("--user={}", namespace.display())).args(["--preserve-credentials", "--"]).arg(program);
        Ok(command)
    }

    /// Also removes read-only folders and the files of subordinate ids. A folder that is gone already is no error.
    pub(crate) async fn remove_dir_all(&self, folder: &Path) -> io::Result<()> {
        let denial = match absent_is_none(tokio::fs::remove_dir_all(folder).await) {
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied => error,
            other => return other.map(drop),
        };
        // With no namespace, the denial is the cause that the user should hear of.
        let Ok(mut remove) = self.command(Path::new("rm")).await else { return Err(denial) };
        let output = remove.args(["-rf", "--"]).arg(folder).output().await?;
        if output.status.success() { Ok(()) } else { Err(io::Error::other(complaint(&output))) }
    }
}

async fn create() -> Result<File, String> {
    Program::require(Program::ROOTLESS)?;
    let user = User::current().await;
    let uids = user.subordinate_ids("/etc/subuid")?;
    let gids = user.subordinate_ids("/etc/subgid")?;

    // A namespace needs a process only until it is open. This one ends with its input.
    let mut holder = Command::new(Program::Unshare.find()?);
    holder.args(["--user", "cat"]).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut holder = holder.spawn().map_err(|error| format!("Cannot run unshare: {error}"))?;
    let echo = async {
        holder.stdin.as_mut()?.write_u8(0).await.ok()?;
        holder.stdout.as_mut()?.read_u8().await.ok()?;
        holder.id()
    };
    // Once `cat` answers, it is in the namespace.
    let Some(pid) = echo.await else {
        let output = holder.wait_with_output().await;
        return Err(unavailable(&output.map_or_else(|error| error.to_string(), |output| complaint(&output))));
    };
    map_ids(Program::Newuidmap, pid, user.uid, &uids).await?;
    map_ids(Program::Newgidmap, pid, getegid().as_raw(), &gids).await?;
    File::open(format!("/proc/{pid}/ns/user")).map_err(|error| unavailable(&error.to_string()))
}

async fn map_ids(program: Program, pid: u32, own: u32, subordinate: &[IdRange]) -> Result<(), String> {
    let program = program.find()?;
    let numbers = id_map(own, subordinate).into_iter().flatten().map(|number| number.to_string());
    let output = Command::new(&program).arg(pid.to_string()).args(numbers).output().await;
    let output = output.map_err(|error| format!("Cannot run {}: {error}", program.display()))?;
    if output.status.success() {
        Ok(())
    } else if rustix::thread::no_new_privs() == Ok(true) {
        Err(format!(
            "Containers need {}, which cannot work while the daemon may gain no privileges. \
             In a systemd unit, set NoNewPrivileges=no",
            program.display()
        ))
    } else {
        Err(unavailable(&complaint(&output)))
    }
}

/// The rows of a `uid_map`: the first id inside, the first id outside, and how many.
fn id_map(own: u32, subordinate: &[IdRange]) -> Vec<[u32; 3]> {
    let mut rows = vec![[0, own, 1]];
    let mut next: u32 = 1;
    for range in subordinate {
        rows.push([next, range.first, range.count]);
        next = next.saturating_add(range.count);
    }
    rows
}

fn unavailable(cause: &str) -> String {
    let read = |name: &str| fs::read_to_string(Path::new("/proc/sys").join(name.replace('.', "/")));
    let remedy = match SWITCHES.iter().find(|(name, off, _)| read(name).is_ok_and(|value| value.trim() == *off)) {
        Some((name, _, on)) => format!("Allow them with `sudo sysctl {name}={on}`, or run the daemon as root"),
        None => "Run the daemon where they are allowed, or as root".into(),
    };
    format!("An ordinary user's containers need user namespaces, and none can be made ({cause}). {remedy}")
}

fn complaint(output: &Output) -> String {
    let text = String::from_utf8_lossy(&output.stderr);
    text.lines().next().map_or_else(|| output.status.to_string(), str::to_owned)
}

#[derive(Clone, Copy, Debug, PartialEq)]
struct IdRange {
    first: u32,
    count: u32,
}

struct User {
    uid: u32,
    name: String,
}

impl User {
    /// `id` also knows the users of LDAP and the like, which `/etc/passwd` does not list.
    async fn current() -> Self {
        let uid = geteuid().as_raw();
        let name = match Command::new("id").arg("-un").output().await {
            Ok(output) if output.status.success() => String::from_utf8_lossy(&output.stdout).trim().to_owned(),
            _ => uid.to_string(),
        };
        Self { uid, name }
    }

    fn subordinate_ids(&self, file: &str) -> Result<Vec<IdRange>, String> {
        let table = absent_is_none(fs::read_to_string(file)).map_err(|error| format!("Cannot read {file}: {error}"))?;
        let table = table.unwrap_or_default();
        let ranges = self.ranges_in(&table);
        if ranges.is_empty() {
            let first = first_free_id(&table);
            let free = format!("{first}-{}", first.saturating_add(65_535));
            return Err(format!(
                "An ordinary user's containers need a range of ids in {file}, and {name} has none. \
                 Run `sudo usermod --add-subuids {free} --add-subgids {free} {name}`",
                name = self.name
            ));
        }
        Ok(ranges)
    }

    fn ranges_in(&self, table: &str) -> Vec<IdRange> {
        let mut ranges = Vec::new();
        for (owner, range) in entries(table) {
            // The kernel refuses a range twice, as when it is listed by name and by number.
            if (owner == self.name || owner.parse() == Ok(self.uid)) && !ranges.contains(&range) {
                ranges.push(range);
            }
        }
        ranges
    }
}

/// Two users with the same range could reach each other's containers.
fn first_free_id(table: &str) -> u32 {
    entries(table).map(|(_, range)| range.first.saturating_add(range.count)).fold(100_000, u32::max)
}

fn entries(table: &str) -> impl Iterator<Item = (&str, IdRange)> {
    table.lines().filter_map(|line| {
        let (owner, range) = line.trim().split_once(':')?;
        let (first, count) = range.split_once(':')?;
        let range = IdRange { first: first.parse().ok()?, count: count.parse().ok()? };
        (range.count > 0).then_some((owner, range))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    const TABLE: &str = "bob:100000:65536\n# note\nada:200000:1000\r\n1000:200000:1000\n1000:300000:65536\nada:x:1\n";

    #[test]
    fn the_user_is_root_and_each_of_their_ranges_follows_once() {
        let ranges = User { uid: 1000, name: "ada".into() }.ranges_in(TABLE);
        assert_eq!(id_map(1000, &ranges), [[0, 1000, 1], [1, 200_000, 1000], [1001, 300_000, 65_536]]);
    }

    #[test]
    fn the_range_that_is_advised_is_nobody_elses() {
        assert_eq!(first_free_id(TABLE), 365_536);
        assert_eq!(first_free_id(""), 100_000);
    }
}
