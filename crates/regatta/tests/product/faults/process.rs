//! What really runs, as `/proc` tells it.

use std::{
    fs::{self, File},
    io,
    net::UdpSocket,
    os::fd::AsFd,
    path::{Path, PathBuf},
    thread,
};

use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};

/// The demo game's port in a container.
const CONTAINER_PORT: &str = "7654";

#[derive(Clone, Debug)]
pub(super) struct Process {
    pub(super) pid: i32,
    pub(super) words: Vec<String>,
    environment: Vec<String>,
    /// Its folder in `/proc`.
    folder: PathBuf,
}

impl Process {
    /// All but those that have exited. `proc` may be that of another PID namespace.
    pub(super) fn all(proc: &Path) -> Vec<Self> {
        let entries = fs::read_dir(proc).into_iter().flatten().flatten();
        entries.filter_map(|entry| Self::read(proc, entry.file_name().to_str()?.parse().ok()?)).collect()
    }

    pub(super) fn read(proc: &Path, pid: i32) -> Option<Self> {
        let strings = |file: &str| {
            let bytes = fs::read(proc.join(format!("{pid}/{file}"))).ok()?;
            Some(String::from_utf8_lossy(&bytes).split_terminator('\0').map(str::to_owned).collect::<Vec<_>>())
        };
        Some(Self {
            pid,
            words: strings("cmdline").filter(|words| !words.is_empty())?,
            environment: strings("environ")?,
            folder: proc.join(pid.to_string()),
        })
    }

    pub(super) fn runs(&self, subcommand: &str) -> bool {
        self.words.get(1).is_some_and(|word| word == subcommand)
    }

    pub(super) fn variable(&self, name: &str) -> Option<&str> {
        self.environment.iter().find_map(|entry| entry.strip_prefix(name)?.strip_prefix('='))
    }

    /// The name of its server, if it is a game.
    pub(super) fn server(&self) -> Option<&str> {
        self.variable("HOSTNAME").filter(|_| self.runs("demo-game"))
    }

    /// Sends a game a packet, with no help from the API. One that has exited gets none.
    pub(super) fn tell(&self, message: &str) {
        let address = format!("127.0.0.1:{}", self.variable("PORT").unwrap_or(CONTAINER_PORT));
        if let Some(socket) = self.in_its_network(|| UdpSocket::bind("127.0.0.1:0")) {
            socket.send_to(message.as_bytes(), address).unwrap();
        }
    }

    /// Makes a socket in the network namespace of the process, unless that has exited.
    pub(super) fn in_its_network<S: Send>(&self, make: impl FnOnce() -> io::Result<S> + Send) -> Option<S> {
        let network = File::open(self.folder.join("ns/net")).ok()?;
        // After a reboot, another program has its id.
        Self::read(self.folder.parent()?, self.pid).filter(|now| now.environment == self.environment)?;
        // A namespace is a thread's, and a socket stays in the one where it was made.
        let enter_and_make = || {
            move_into_link_name_space(network.as_fd(), Some(LinkNameSpaceType::Network)).unwrap();
            make().unwrap()
        };
        Some(thread::scope(|scope| scope.spawn(enter_and_make).join().unwrap()))
    }
}
