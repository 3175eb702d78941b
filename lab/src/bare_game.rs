//! The demo game's own start, with no orchestrator.

use std::{
    io::{BufRead, BufReader},
    net::UdpSocket,
    path::Path,
    process::{Child, Command, Stdio},
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use regatta_api::keys;

const SDK_PORT: u16 = 18_000;
const GAME_PORT: u16 = 18_001;
const ANSWER_TIMEOUT: Duration = Duration::from_secs(10);

/// What the game must be started with.
pub(crate) const VARIABLES: [(&str, u16); 2] = [(keys::GRPC_PORT_VARIABLE, SDK_PORT), ("PORT", GAME_PORT)];

/// `regatta sdk --local`. The game opens its port only once it has heard from an SDK server.
pub(crate) struct LocalSdk(Child);

impl LocalSdk {
    pub(crate) fn start(regatta: &Path) -> Result<Self> {
        let mut sdk = Command::new(regatta);
        sdk.args(["sdk", "--local", "--address=127.0.0.1", "--http-port=0"]).arg(format!("--grpc-port={SDK_PORT}"));
        Ok(Self(sdk.stdout(Stdio::null()).stderr(Stdio::null()).spawn()?))
    }

    /// From the start of `command` until the game, which has called `Ready` by then, answers a player.
    pub(crate) fn time_start(&self, command: &mut Command) -> Result<Duration> {
        let player = UdpSocket::bind("127.0.0.1:0")?;
        player.connect(("127.0.0.1", GAME_PORT))?;
        player.set_read_timeout(Some(ANSWER_TIMEOUT))?;
        command.stdin(Stdio::null()).stdout(Stdio::piped());

        let began = Instant::now();
        let mut game = command.spawn().with_context(|| format!("cannot run {}", command.get_program().display()))?;
        let mut lines = BufReader::new(game.stdout.take().context("the game has no output")?).lines();
        lines.next().context("the game ended before it had opened its port")??;
        player.send(b"QUIT")?;
        player.recv(&mut [0; 512]).context("the game does not answer")?;
        let elapsed = began.elapsed();

        ensure!(game.wait()?.success(), "{} failed", command.get_program().display());
        Ok(elapsed)
    }
}

impl Drop for LocalSdk {
    fn drop(&mut self) {
        // It may have exited already.
        _ = self.0.kill();
        _ = self.0.wait();
    }
}
