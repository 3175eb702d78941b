//! A machine within this one, with a small disk, process ids, a boot id and a clock of its own.
//!
//! Its first process is a shell that takes our commands. When that shell's input closes, however the
//! test ends, the kernel kills all that runs on the machine.

use std::{
    env::consts::ARCH,
    fs,
    path::{Path, PathBuf},
    process::Stdio,
    sync::atomic::{AtomicU32, Ordering::SeqCst},
};

use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader},
    process::{Child, ChildStdout, Command},
    sync::Mutex,
};

use crate::faults::process::Process;

pub(super) struct Machine {
    pub(super) disk: PathBuf,
    clock: PathBuf,
    /// Keeps the disk mounted from one boot to the next.
    case: Shell,
    init: Mutex<Option<Shell>>,
    /// A process of ours that sees the files of the present boot.
    window: AtomicU32,
}

impl Machine {
    /// `disk` is where its disk is mounted, which only the machine sees.
    pub(super) async fn new(disk: PathBuf, disk_mib: u64) -> Self {
        let clock = disk.with_file_name("clock");
        fs::create_dir(&disk).unwrap();
        let mut case = Shell::start(&["unshare", "--mount"]);
        case.run(&format!("mount -t tmpfs -o size={disk_mib}m disk {}", quote(&disk))).await;
        let machine = Self { disk, clock, case, init: Mutex::default(), window: AtomicU32::default() };
        machine.set_clock(0);
        machine.boot().await;
        machine
    }

    pub(super) async fn boot(&self) {
        let case = format!("--mount=/proc/{}/ns/mnt", self.case.pid());
        let mut init = Shell::start(&["nsenter", &case, "unshare", "--pid", "--fork", "--mount-proc"]);
        // libfaketime leaves files in /dev/shm, named by process id.
        init.run("mount -t tmpfs shm /dev/shm && cat /proc/sys/kernel/random/uuid >/dev/shm/boot_id").await;
        init.run("mount --bind /dev/shm/boot_id /proc/sys/kernel/random/boot_id").await;
        self.window.store(init.pid(), SeqCst);
        *self.init.lock().await = Some(init);
    }

    pub(super) async fn cut_power(&self) {
        let mut init = self.init.lock().await.take().unwrap();
        self.window.store(0, SeqCst);
        // Waiting closes the input first.
        init.process.wait().await.unwrap();
    }

    /// Runs a line that must succeed, and gives its output.
    pub(super) async fn run(&self, line: &str) -> String {
        self.init.lock().await.as_mut().unwrap().run(line).await
    }

    /// All but the shell.
    pub(super) fn processes(&self) -> Vec<Process> {
        Process::all(&self.proc()).into_iter().filter(|process| process.pid != 1).collect()
    }

    pub(super) fn proc(&self) -> PathBuf {
        format!("/proc/{}/root/proc", self.window.load(SeqCst)).into()
    }

    /// Our path to a file on the machine's disk.
    pub(super) fn file(&self, name: &str) -> PathBuf {
        format!("/proc/{}/root{}/{name}", self.case.pid(), self.disk.display()).into()
    }

    pub(super) async fn fill_disk(&self) {
        self.run(&format!("! cat /dev/zero 2>/dev/null >>{}/ballast", quote(&self.disk))).await;
    }

    pub(super) fn free_disk(&self) {
        fs::remove_file(self.file("ballast")).unwrap();
    }

    /// Sets the wall clock to this many seconds from the true time. The monotonic one goes on as it was.
    pub(super) fn set_clock(&self, offset: i64) {
        let draft = self.clock.with_extension("draft");
        fs::write(&draft, format!("{offset:+}")).unwrap();
        fs::rename(draft, &self.clock).unwrap();
    }

    /// The variables that make a program read that clock.
    pub(super) fn clock_variables(&self) -> String {
        let library = format!("/usr/lib/{ARCH}-linux-gnu/faketime/libfaketimeMT.so.1");
        assert!(Path::new(&library).exists(), "install libfaketime");
        let options = "FAKETIME_NO_CACHE=1 FAKETIME_DONT_FAKE_MONOTONIC=1 NO_FAKE_STAT=1";
        format!("LD_PRELOAD={library} FAKETIME_TIMESTAMP_FILE={} {options}", quote(&self.clock))
    }
}

pub(super) fn quote(word: impl AsRef<Path>) -> String {
    shlex::try_quote(word.as_ref().to_str().unwrap()).unwrap().into()
}

struct Shell {
    process: Child,
    output: BufReader<ChildStdout>,
}

impl Shell {
    fn start(wrapper: &[&str]) -> Self {
        let mut command = Command::new(wrapper[0]);
        command.args(&wrapper[1..]).arg("bash").stdin(Stdio::piped()).stdout(Stdio::piped());
        // Otherwise it tells of each job that is killed.
        let mut process = command.stderr(Stdio::null()).spawn().unwrap();
        Self { output: BufReader::new(process.stdout.take().unwrap()), process }
    }

    fn pid(&self) -> u32 {
        self.process.id().unwrap()
    }

    async fn run(&mut self, line: &str) -> String {
        let input = format!("{{ {line}\n}} 2>&1; printf '\\0%s\\0' $?\n");
        self.process.stdin.as_mut().unwrap().write_all(input.as_bytes()).await.unwrap();
        let output = self.read().await;
        let status = self.read().await;
        assert_eq!(status, "0", "`{line}` failed: {output}");
        output
    }

    async fn read(&mut self) -> String {
        let mut bytes = Vec::new();
        self.output.read_until(0, &mut bytes).await.unwrap();
        assert_eq!(bytes.pop(), Some(0), "the shell is gone; making namespaces takes root");
        String::from_utf8_lossy(&bytes).trim().into()
    }
}
