//! What really runs, as `/proc` tells it.

use std::{fs, net::UdpSocket, path::Path};

#[derive(Clone, Debug)]
pub(super) struct Process {
    pub(super) pid: i32,
    pub(super) words: Vec<String>,
    environment: Vec<String>,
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

    /// Sends a game a packet, with no help from the API.
    pub(super) fn tell(&self, message: &str) {
        let address = format!("127.0.0.1:{}", self.variable("PORT").unwrap());
        UdpSocket::bind("127.0.0.1:0").unwrap().send_to(message.as_bytes(), address).unwrap();
    }
}
