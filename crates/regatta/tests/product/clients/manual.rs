//! Runs the `sh` blocks of the README and the docs, a page at a time, each in a new home folder.
//!
//! A block's fence may have a second word. `background` is for a command that runs until Ctrl-C. `skip` is for one that
//! needs a cluster, root or a build.

use std::{fs, os::unix::fs::symlink, path::PathBuf};

use rustix::process::Signal;
use tokio::sync::Mutex;

use crate::{
    daemon::BINARY,
    terminal::{ROOT, Ran, Running, Terminal},
};

static DEFAULT_PORTS: Mutex<()> = Mutex::const_new(());

/// A comment that ends in this says that its command is meant to fail so.
const ANSWERS_NO: &str = "exit code 3";

fn blocks(page: &str) -> Vec<(&str, &str)> {
    let blocks = page.split("```sh").skip(1).map(|rest| rest.split_once("```").unwrap().0.split_once('\n').unwrap());
    blocks.map(|(mark, script)| (mark.trim(), script)).filter(|(mark, _)| *mark != "skip").collect()
}

fn strict(script: &str) -> String {
    let checked = |line: &str| match line.split_once(" # ") {
        Some((command, comment)) if comment.ends_with(ANSWERS_NO) => {
            format!("if {command}; then false; else [ $? = 3 ]; fi")
        }
        _ => line.into(),
    };
    script.lines().map(checked).collect::<Vec<_>>().join("\n")
}

/// With the files that the manual speaks of as the reader's own.
fn reader() -> Terminal {
    let terminal = Terminal::new();
    symlink(format!("{ROOT}/examples"), terminal.home().join("examples")).unwrap();
    terminal.write_script("v1/my-game", &format!("exec {BINARY} demo-game"));
    terminal.write_script("v2/my-game", "echo 'cannot open maps/reef.pak'; exit 1");
    fs::create_dir(terminal.home().join("backups")).unwrap();
    terminal
}

#[tokio::test]
#[ignore = "needs kubectl, curl and the default ports"]
async fn the_manuals_commands_work() {
    let _ports = DEFAULT_PORTS.lock().await;
    let docs = fs::read_dir(format!("{ROOT}/docs")).unwrap().map(|entry| entry.unwrap().path());
    let pages = docs.filter(|path| path.extension().unwrap() == "md").chain([PathBuf::from(ROOT).join("README.md")]);
    let mut count = 0;
    for page in pages {
        let (text, terminal, mut running) = (fs::read_to_string(&page).unwrap(), reader(), Vec::new());
        let mut blocks = blocks(&text);
        count += blocks.len();
        if blocks.first().is_some_and(|(mark, script)| mark.is_empty() || script.contains("dashboard")) {
            blocks.insert(0, ("background", "regatta up"));
        }
        let mut has_fleet = false;
        for (mark, script) in blocks {
            let mut bash = terminal.program("bash");
            bash.args(["-euo", "pipefail", "-c"]);
            if mark == "background" {
                bash.arg(format!("exec {script}"));
                running.push(Running::start(bash));
                running.last_mut().unwrap().printed(&["Ctrl-C"]).await;
                has_fleet |= script.contains("regatta run");
                continue;
            }
            assert_eq!(mark, "", "{page:?} has an unknown mark");
            // The pages assume the example Fleet, unless they make one themselves.
            if !std::mem::replace(&mut has_fleet, true) {
                terminal.ok("apply -f examples/fleet.yaml").await;
                terminal.ok("rollout status arena").await;
            }
            if script.contains("kubectl") {
                bash.env("KUBECONFIG", terminal.home().join(".local/share/regatta/kubeconfig"));
            }
            bash.arg(strict(script));
            let ran = Ran::of(bash).await;
            assert_eq!(ran.code, 0, "{page:?}:\n{script}\n{ran:#?}");
        }
        running.clear();
    }
    assert!(count >= 10, "only {count} blocks were found");
}

#[tokio::test]
#[ignore = "needs the default ports"]
async fn run_adopts_the_games_that_it_left_when_its_terminal_closed() {
    let _ports = DEFAULT_PORTS.lock().await;
    let (terminal, line) = (Terminal::new(), format!("run --name game --replicas 1 -- {BINARY} demo-game"));
    let mut run = terminal.start(&line);
    run.printed(&["Ctrl-C"]).await;
    let first = terminal.ok("allocate game --request-id a").await;

    run.signal(Signal::HUP);
    assert_eq!(run.ended().await, 0);
    let mut run = terminal.start(&line);
    run.printed(&["Ctrl-C"]).await;

    assert_eq!(terminal.ok("allocate game --request-id a").await, first);
    run.signal(Signal::INT);
    run.printed(&["Waiting for 1 match"]).await;
}
