//! Runs the `sh` blocks of the README and the docs, a page at a time, each in a new home folder.
//!
//! A block's fence may have a second word. `sh background` is for a command that runs until Ctrl-C. `sh skip` is for one
//! that needs a cluster, root or a build. `text output` holds exactly what the block before it must print.

use std::{
    fs,
    os::unix::fs::symlink,
    path::{Path, PathBuf},
    process::Command,
};

use rustix::process::Signal;
use tokio::sync::Mutex;

use crate::{
    daemon::BINARY,
    terminal::{ROOT, Ran, Running, Terminal},
};

static DEFAULT_PORTS: Mutex<()> = Mutex::const_new(());

/// A comment that ends in this says that its command is meant to fail so.
const ANSWERS_NO: &str = "exit code 3";

/// Each of these pages runs in the folder of its name in `examples`.
const LESSONS: [&str; 2] = ["tutorial", "rooms"];

struct Block<'a> {
    script: &'a str,
    is_background: bool,
    expected_output: Option<&'a str>,
}

fn blocks(page: &str) -> Vec<Block<'_>> {
    let mut blocks: Vec<Block> = Vec::new();
    for fenced in page.split("```").skip(1).step_by(2) {
        let (fence, body) = fenced.split_once('\n').unwrap();
        match fence {
            "sh" => blocks.push(Block { script: body, is_background: false, expected_output: None }),
            "sh background" => blocks.push(Block { script: body, is_background: true, expected_output: None }),
            "sh skip" => {}
            "text output" => blocks.last_mut().unwrap().expected_output = Some(body),
            _ => assert!(!fence.contains(' '), "the fence {fence:?} has an unknown mark"),
        }
    }
    blocks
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

fn bash(terminal: &Terminal, folder: &Path, script: &str) -> Command {
    let mut bash = terminal.program("bash");
    bash.current_dir(folder).args(["-euo", "pipefail", "-c", script]);
    if script.contains("kubectl") {
        bash.env("KUBECONFIG", terminal.home().join(".local/share/regatta/kubeconfig"));
    }
    bash
}

/// Returns once the command says how to stop it, which it does when it is ready.
async fn start(terminal: &Terminal, folder: &Path, script: &str) -> Running {
    let mut running = Running::start(bash(terminal, folder, &format!("exec {script}")));
    running.printed(&["Ctrl-C"]).await;
    running
}

async fn run(terminal: &Terminal, folder: &Path, block: &Block<'_>) {
    let ran = Ran::of(bash(terminal, folder, &strict(block.script))).await;
    assert_eq!(ran.code, 0, "{}\n{ran:#?}", block.script);
    if let Some(expected) = block.expected_output {
        assert_eq!(ran.out, expected, "{}\n{ran:#?}", block.script);
    }
}

#[tokio::test]
#[ignore = "needs kubectl, curl and the default ports"]
async fn the_manuals_commands_work() {
    let _ports = DEFAULT_PORTS.lock().await;
    let docs = fs::read_dir(format!("{ROOT}/docs")).unwrap().map(|entry| entry.unwrap().path());
    let is_lesson = |path: &Path| LESSONS.iter().any(|lesson| path.ends_with(format!("{lesson}.md")));
    let pages = docs.filter(|path| path.extension().unwrap() == "md" && !is_lesson(path));
    let mut count = 0;
    for page in pages.chain([PathBuf::from(ROOT).join("README.md")]) {
        println!("{}", page.display());
        let text = fs::read_to_string(&page).unwrap();
        let blocks = blocks(&text);
        count += blocks.len();

        let terminal = reader();
        let home = terminal.home();
        let mut running = Vec::new();
        // A page assumes `regatta up` and the example Fleet, unless it starts a daemon or a Fleet itself.
        if blocks.first().is_some_and(|first| !first.is_background || first.script.contains("dashboard")) {
            running.push(start(&terminal, home, "regatta up").await);
        }
        let mut has_fleet = false;
        for block in &blocks {
            if block.is_background {
                running.push(start(&terminal, home, block.script).await);
                has_fleet |= block.script.contains("regatta run");
                continue;
            }
            if !has_fleet {
                terminal.ok("apply -f examples/fleet.yaml").await;
                terminal.ok("rollout status arena").await;
                has_fleet = true;
            }
            run(&terminal, home, block).await;
        }
    }
    assert!(count >= 10, "only {count} blocks were found");
}

#[tokio::test]
#[ignore = "needs Node.js, `npm ci` in examples/tutorial, and the default ports"]
async fn the_tutorial_plays_its_matches_through_a_rollout() {
    follow_lesson("tutorial").await;
}

#[tokio::test]
#[ignore = "needs Node.js, `npm ci` in examples/rooms, and the default ports"]
async fn the_lesson_on_rooms_seats_a_party_and_closes_its_room() {
    follow_lesson("rooms").await;
}

async fn follow_lesson(name: &str) {
    let _ports = DEFAULT_PORTS.lock().await;
    let text = fs::read_to_string(format!("{ROOT}/docs/{name}.md")).unwrap();
    let blocks = blocks(&text);
    let (daemon, steps) = blocks.split_first().unwrap();
    assert!(steps.iter().any(|step| step.expected_output.is_some()), "no output would be checked");

    let terminal = Terminal::new();
    let folder = Path::new(ROOT).join("examples").join(name);
    let mut daemon = start(&terminal, &folder, daemon.script).await;
    for step in steps {
        run(&terminal, &folder, step).await;
    }

    assert_eq!(daemon.ended().await, 0, "{}", daemon.output());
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
