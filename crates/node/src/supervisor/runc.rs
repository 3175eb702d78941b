//! Runs a container in its image, with runc.
//!
//! runc detaches, so the container's first process becomes the supervisor's own child, and no runc stays in memory.

use std::{
    ffi::CString,
    fs::{self, File, Permissions},
    io::{self, Write},
    os::{
        fd::AsRawFd,
        unix::fs::{MetadataExt, PermissionsExt, chown},
    },
    path::{Path, PathBuf},
    process::{Command, Stdio},
    sync::atomic::{AtomicU64, Ordering},
};

use rustix::mount::{MountFlags, UnmountFlags, mount, unmount};

use super::{children::Child, network, oci, pod::Member, volumes};
use crate::{
    launch::IMAGE_SCRATCH,
    mount::Bind,
    procfs::POD_VARIABLE,
    sandbox,
    step::{Step, absent_is_none},
};

/// As on Kubernetes.
const SHARED_MEMORY_BYTES: u64 = 64 << 20;

/// `None` if runc failed. It has then written why to `output`.
pub(super) async fn run(
    member: Member<'_>,
    image: &Path,
    command: Vec<String>,
    output: [Stdio; 2],
) -> io::Result<Option<Child>> {
    let bundle = bundle(member);
    mount_root(image, &bundle, !member.pod.launch.machine.is_root()).step("mount the image")?;
    let mut binds = standard_binds(member, &bundle).step("write the container's files")?;
    binds.retain(|bind| member.settings.binds.iter().all(|own| own.target != bind.target));
    binds.extend(member.settings.binds.iter().cloned());
    binds.sort_by_key(|bind| bind.target.components().count());
    // pasta starts beside runc, and takes about half as long. A hook holds the game back until this pipe has a line.
    let (gate, mut opener) = io::pipe()?;
    let config = oci::config(
        member.process,
        &oci::Start {
            command,
            variables: &member.settings.variables,
            binds,
            hostname: &member.pod.launch.network.hostname,
            network: member.pod.network.path(),
            gate: format!("/proc/{}/fd/{}", std::process::id(), gate.as_raw_fd()),
        },
    );
    fs::write(bundle.join("config.json"), config.to_string())?;

    // An ordinary user may have only 200 keyrings.
    let words = ["--no-new-keyring".into(), id(member)];
    let open_gate = async move { if member.pod.network.connected().await { opener.write_all(b"\n") } else { Ok(()) } };
    tokio::try_join!(detach(member, "run", &words, output), open_gate).map(|(child, ())| child)
}

/// Runs a command in the container, as its user and with its variables.
pub(super) async fn exec(member: Member<'_>, command: Vec<String>, output: [Stdio; 2]) -> io::Result<Option<Child>> {
    detach(member, "exec", &[vec![id(member)], command].concat(), output).await
}

/// Removes all that a run of the container has left.
pub(super) async fn delete(member: Member<'_>) -> io::Result<()> {
    let bundle = bundle(member);
    let mut runc = runc(member)?;
    runc.args(["delete", "--force", &id(member)]).stdout(Stdio::null());
    member.pod.children.spawn(runc)?.wait().await;
    // It is not mounted if the start failed early.
    _ = unmount(bundle.join(oci::ROOTFS), UnmountFlags::DETACH);
    // A game may have written many files.
    absent_is_none(tokio::fs::remove_dir_all(bundle).await).map(drop)
}

fn id(member: Member) -> String {
    member.pod.folder.container_id(member.position)
}

fn bundle(member: Member) -> PathBuf {
    member.dir().join("bundle")
}

fn runc(member: Member) -> io::Result<Command> {
    let parts = member.pod.launch.parts.as_ref().ok_or_else(|| io::Error::other("the launch does not name runc"))?;
    let mut runc = Command::new(&parts.runc);
    runc.current_dir(bundle(member)).env(POD_VARIABLE, member.pod.folder.uid()).stdin(Stdio::null());
    // With a log of its own, it prints an error plainly, and no warnings.
    runc.args(["--root", "state", "--log", "/dev/null"]);
    Ok(runc)
}

async fn detach(member: Member<'_>, verb: &str, words: &[String], output: [Stdio; 2]) -> io::Result<Option<Child>> {
    static STARTS: AtomicU64 = AtomicU64::new(0);
    let pid_file = bundle(member).join(format!("pid-{}", STARTS.fetch_add(1, Ordering::Relaxed)));
    let [stdout, stderr] = output;
    let mut runc = runc(member)?;
    runc.args([verb, "--detach", "--pid-file"]).arg(&pid_file).args(words);
    runc.stdin(sandbox::standard_input(member.process.has_stdin)?).stdout(stdout).stderr(stderr);

    let exits = member.pod.children.watch();
    if member.pod.children.spawn(runc).step("run runc")?.wait().await != 0 {
        return Ok(None);
    }
    let pid = fs::read_to_string(&pid_file)?.trim().parse().map_err(io::Error::other)?;
    fs::remove_file(pid_file)?;
    Ok(Some(exits.of(pid)))
}

/// The image stays as it is, and what the container writes lasts for this run.
fn mount_root(image: &Path, bundle: &Path, is_rootless: bool) -> io::Result<()> {
    let [upper, work, root] = ["upper", "work", oci::ROOTFS].map(|name| bundle.join(name));
    [&upper, &work, &root].into_iter().try_for_each(fs::create_dir_all)?;
    // The overlay's root takes these from the upper folder.
    let of_image = fs::metadata(image)?;
    chown(&upper, Some(of_image.uid()), Some(of_image.gid()))?;
    fs::set_permissions(&upper, Permissions::from_mode(of_image.mode()))?;

    // By descriptor, since a comma or a colon in a path would be read as syntax.
    let folders = [File::open(image)?, File::open(upper)?, File::open(work)?];
    let [lower, upper, work] = folders.each_ref().map(|folder| format!("/proc/self/fd/{}", folder.as_raw_fd()));
    let attributes = if is_rootless { ",userxattr" } else { "" };
    // Without `volatile`, each end of a container would flush the machine's whole file system.
    let options = CString::new(format!("lowerdir={lower},upperdir={upper},workdir={work},volatile{attributes}"))?;
    Ok(mount("overlay", root, "overlay", MountFlags::NODEV, &*options)?)
}

/// What every container gets, unless a volume takes its place.
fn standard_binds(member: Member, bundle: &Path) -> io::Result<Vec<Bind>> {
    let folder = &member.pod.folder;
    let shared_memory = folder.shared_memory();
    if !shared_memory.exists() {
        fs::create_dir(&shared_memory)?;
        volumes::mount_tmpfs(&shared_memory, Some(SHARED_MEMORY_BYTES))?;
    }
    let mut binds = vec![
        Bind { source: shared_memory, target: "/dev/shm".into() },
        Bind { source: folder.scratch(), target: IMAGE_SCRATCH.into() },
    ];
    for (target, content) in network::etc_files(&member.pod.launch.network) {
        let source = bundle.join(target.file_name().unwrap_or_default());
        fs::write(&source, content)?;
        fs::set_permissions(&source, Permissions::from_mode(0o644))?;
        binds.push(Bind { source, target: target.into() });
    }
    Ok(binds)
}
