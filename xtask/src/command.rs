//! Running other programs.

use std::io::{self, Seek};
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, LazyLock};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use rustix::process::{Pid, Signal, kill_process};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};

static INTERRUPTED: LazyLock<Arc<AtomicBool>> = LazyLock::new(Arc::default);

/// From now on, Ctrl-C and its like fail one command with [`Interrupted`] instead of ending this
/// process, which can then clean up.
pub fn survive_interrupts() -> Result<()> {
    for signal in [SIGHUP, SIGINT, SIGTERM] {
        signal_hook::flag::register(signal, INTERRUPTED.clone()).context("cannot handle signals")?;
    }
    Ok(())
}

#[derive(Debug, thiserror::Error)]
#[error("interrupted")]
pub struct Interrupted;

pub fn run(command: &mut Command) -> Result<()> {
    let mut child = command.spawn().with_context(|| format!("cannot start `{}`", command.get_program().display()))?;
    loop {
        let status = child.try_wait()?;
        if INTERRUPTED.swap(false, Ordering::Relaxed) {
            // A terminal signals the child too, but `kill` does not.
            if status.is_none() {
                kill_process(Pid::from_child(&child), Signal::TERM)?;
                child.wait()?;
            }
            return Err(Interrupted.into());
        }
        if let Some(status) = status {
            ensure!(status.success(), "`{}` failed ({status})", words(command));
            return Ok(());
        }
        thread::sleep(Duration::from_millis(20));
    }
}

/// Runs a command, and returns its standard output.
pub fn read(command: &mut Command) -> Result<String> {
    // A file, since a pipe would fill while `run` waits.
    let mut output = tempfile::tempfile().context("cannot make a temporary file")?;
    run(command.stdout(output.try_clone()?))?;
    output.rewind()?;
    Ok(io::read_to_string(output)?)
}

fn words(command: &Command) -> String {
    let words = std::iter::once(command.get_program()).chain(command.get_args());
    words.map(|word| word.to_string_lossy()).collect::<Vec<_>>().join(" ")
}
