//! `regatta run` keeps what it ran, so an undo brings back a program that was overwritten.

use std::{fs, os::unix::fs::symlink, process::Command};

use futures::join;
use k8s_openapi::api::apps::v1::ControllerRevision;
use kube::ResourceExt;
use regatta_api::{Fleet, GameServerSet, keys};
use regatta_apiserver::wait::{eventually, until};
use rustix::process::Signal;
use serde_json::json;

use crate::{
    daemon::Daemon,
    terminal::Terminal,
    world::{World, tell},
};

const SOURCE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/product/standalone/programs.c");

/// Someone's folder, and the Fleet that they run from it.
struct Project<'a> {
    terminal: Terminal,
    world: &'a World,
    name: &'a str,
    /// All that follows `run --name NAME`.
    line: &'a str,
}

impl<'a> Project<'a> {
    fn new((daemon, world): &'a (Daemon, World), name: &'a str, line: &'a str) -> Self {
        Self { terminal: Terminal::of(daemon.kubeconfig(), "default"), world, name, line }
    }

    /// Builds the game and its library, and copies them over the old ones, which keep their inodes.
    fn compile(&self, build: &str, game: &str, library: &str) {
        let script = format!(
            r#"mkdir -p .out "$(dirname {game})"
            cc -DBUILD='"{build}"' -DLIBRARY -shared -fPIC -Wl,-soname,{library} -o .out/{library} {SOURCE}
            cc -DBUILD='"{build}"' -o .out/game {SOURCE} .out/{library} -Wl,-rpath,'$ORIGIN'
            cp .out/game {game}; cp .out/{library} "$(dirname {game})""#
        );
        assert!(self.terminal.program("sh").args(["-ec", &script]).status().unwrap().success());
    }

    async fn run(&self, flags: &str) -> String {
        let ran = self.terminal.run(&format!("run --name {} --no-sdk {flags} {}", self.name, self.line)).await;
        assert!(ran.code == 0 && !ran.err.contains(keys::KEPT_PROGRAM), "{ran:#?}");
        ran.out
    }

    /// What a new server answers. With no replicas in between, no rollout waits for a build to be trusted.
    async fn answer(&self) -> String {
        self.old_sets_go().await;
        self.scale(1).await;
        let answer = tell(&self.world.settles(self.name, 1, 0).await[0], "build?").await;
        self.scale(0).await;
        self.world.settles(self.name, 0, 0).await;
        answer
    }

    /// Until then, a Fleet that grows starts servers of the old build too.
    async fn old_sets_go(&self) {
        let fleet = self.world.get::<Fleet>(self.name).await;
        until("the old build's set is gone", async || {
            let sets = self.world.list::<GameServerSet>().await;
            let mut its_own = sets.iter().filter(|set| set.labels()[keys::FLEET] == self.name);
            its_own.all(|set| set.spec.template.is_equivalent(&fleet.spec.template))
        })
        .await;
    }

    async fn scale(&self, replicas: u32) {
        self.world.patch::<Fleet>(self.name, json!({"spec": {"replicas": replicas}})).await;
    }

    async fn go_back_to(&self, revision: u32) {
        self.terminal.ok(&format!("rollout undo {} --to-revision {revision}", self.name)).await;
        let is_asked = async || self.world.get::<Fleet>(self.name).await.annotations().contains_key(keys::UNDO);
        eventually("the undo is done", async || (!is_asked().await).then_some(())).await;
        self.old_sets_go().await;
    }

    /// Plays build 1, writes build 2 over it, plays that, and then plays build 1 again.
    async fn answers_across_an_undo(&self, write: impl Fn(&str)) -> [String; 3] {
        write("1");
        self.run("--replicas 0").await;
        let first = self.answer().await;
        assert!(self.run("").await.contains("unchanged"), "what {} wrote is a new build", self.name);
        write("2");
        self.run("").await;
        let second = self.answer().await;
        self.go_back_to(1).await;
        [first, second, self.answer().await]
    }

    fn read(&self, file: &str) -> String {
        fs::read_to_string(self.terminal.home().join(file)).unwrap()
    }
}

/// Only the data changes, and at last the user removes the whole build.
async fn unity(machine: &(Daemon, World)) {
    let project = Project::new(machine, "unity", "-e DATA=duel_Data/level0 -e SAVE=save -- out/duel.x86_64");
    project.compile("1", "out/duel.x86_64", "UnityPlayer.so");
    let write = |build: &str| drop(project.terminal.write("out/duel_Data/level0", build));
    assert_eq!(project.answers_across_an_undo(write).await, ["1 1 1", "1 1 2", "1 1 1"]);

    let out = project.terminal.home().join("out");
    fs::remove_dir_all(&out).unwrap();
    assert_eq!(project.answer().await, "1 1 1");
    assert_eq!((project.read("save").as_str(), out.exists()), ("1\n1\n1\n1\n", false));
}

async fn unreal(machine: &(Daemon, World)) {
    let line = "-e DATA=../../Content/duel.pak -e SAVE_BESIDE=../../Saved/save -- ./Duel.sh";
    let project = Project::new(machine, "unreal", line);
    let server = "Duel/Binaries/Linux/DuelServer";
    let launcher =
        format!(r#"ROOT=$(dirname "$(readlink -f "$0")"); chmod +x "$ROOT/{server}"; "$ROOT/{server}" Duel"#);
    project.terminal.write_script("Duel.sh", &launcher);
    project.terminal.write("Duel/Saved/save", "");
    let write = |build: &str| {
        project.compile(build, server, "libEngine.so");
        project.terminal.write("Duel/Content/duel.pak", build);
    };
    assert_eq!(project.answers_across_an_undo(write).await, ["1 1 1", "2 2 2", "1 1 1"]);
    assert_eq!(project.read("Duel/Saved/save"), "1\n2\n1\n");
}

/// The script finds the binary from its working folder. The map is live, since nothing says that it is the program's.
async fn wrapper(machine: &(Daemon, World)) {
    let project = Project::new(machine, "wrapper", "-e DATA=map -e SAVE=save -- sh start");
    project.terminal.write("start", "exec ./game");
    let write = |build: &str| {
        project.compile(build, "game", "libgame.so");
        project.terminal.write("map", build);
    };
    assert_eq!(project.answers_across_an_undo(write).await, ["1 1 1", "2 2 2", "1 1 2"]);
    assert_eq!(project.read("save"), "1\n2\n1\n");
}

/// As in a build tree of CMake.
async fn versioned_library(machine: &(Daemon, World)) {
    let project = Project::new(machine, "versioned", "-e DATA=map -e SAVE=save -- ./game");
    project.terminal.write("map", "map");
    let write = |build: &str| {
        let script = format!(
            r#"cc -DBUILD='"{build}"' -DLIBRARY -shared -fPIC -Wl,-soname,libgame.so.1 -o libgame.so.1.{build} {SOURCE}
            ln -sf libgame.so.1.{build} libgame.so.1
            cc -DBUILD='"{build}"' -o game {SOURCE} ./libgame.so.1 -Wl,-rpath,"$PWD""#
        );
        assert!(project.terminal.program("sh").args(["-ec", &script]).status().unwrap().success());
    };
    assert_eq!(project.answers_across_an_undo(write).await, ["1 1 map", "2 2 map", "1 1 map"]);
}

async fn link_to_the_latest(machine: &(Daemon, World)) {
    let project = Project::new(machine, "link", "--keep maps -e DATA=../maps/a -e SAVE=save -- latest/game");
    let write = |build: &str| {
        project.compile(build, &format!("{build}/game"), "libgame.so");
        project.terminal.write("maps/a", build);
        symlink(build, project.terminal.home().join("next")).unwrap();
        fs::rename(project.terminal.home().join("next"), project.terminal.home().join("latest")).unwrap();
    };
    assert_eq!(project.answers_across_an_undo(write).await, ["1 1 1", "2 2 2", "1 1 1"]);
}

async fn every_layout(machine: &(Daemon, World)) {
    join!(unity(machine), unreal(machine), wrapper(machine), versioned_library(machine), link_to_the_latest(machine));
}

fn kept(daemon: &Daemon, folder: &str) -> usize {
    fs::read_dir(daemon.path("data/node/programs").join(folder)).map_or(0, Iterator::count)
}

#[tokio::test]
async fn an_undo_brings_back_the_files_of_every_layout() {
    every_layout(&Daemon::started(&[]).await).await;
}

#[tokio::test]
async fn a_broken_build_over_a_running_one_is_undone_and_all_go_with_their_fleet() {
    let machine = &Daemon::started(&[]).await;
    let (daemon, world) = machine;
    let mut project = Project::new(machine, "game", "-e DATA=map -e SAVE=save -- ./game");
    project.terminal = project.terminal.with_new_token("ci", "--role deploy").await;
    project.terminal.write("map", "reef");
    project.compile("1", "game", "libgame.so");
    project.run("--print").await;
    assert_eq!(kept(daemon, "builds"), 0);
    project.run("--replicas 1 --change-cause 'First light'").await;

    // As a linker does.
    fs::remove_file(project.terminal.home().join("game")).unwrap();
    project.terminal.write_script("game", "exit 7");
    assert_eq!(tell(&world.settles("game", 1, 0).await[0], "build?").await, "1 1 reef");
    project.terminal.run(&format!("run --no-sdk {}", project.line)).await.assert(3, &["Keeping game", "degraded"]);
    project.terminal.ok("rollout undo game").await;
    project.scale(2).await;

    for server in world.settles("game", 2, 0).await {
        assert_eq!(tell(&server, "build?").await, "1 1 reef");
    }
    let revisions = world.list::<ControllerRevision>().await;
    let causes = revisions.iter().filter_map(|revision| revision.annotations().get(keys::CHANGE_CAUSE));
    assert_eq!(Vec::from_iter(causes), ["First light"]);
    assert_eq!(kept(daemon, "builds"), 2);

    project.terminal.ok("delete fleet game").await;
    let is_empty = || kept(daemon, "builds") + kept(daemon, "files") == 0;
    eventually("the copies are removed", async || is_empty().then_some(())).await;
}

#[tokio::test]
async fn a_lost_copy_is_made_again_from_unchanged_files_and_never_from_others() {
    let mut machine = Daemon::started(&[]).await;
    let line = "-e DATA=map -e SAVE=save -- ./game";
    let project = Project::new(&machine, "game", line);
    project.terminal.write("map", "reef");
    for build in ["1", "2"] {
        project.compile(build, "game", "libgame.so");
        project.run("--replicas 0").await;
    }
    assert_eq!(kept(&machine.0, "builds"), 2);
    let terminal = project.terminal;
    machine.0.stop(Signal::TERM).await;
    fs::remove_dir_all(machine.0.path("data/node/programs")).unwrap();
    machine.1 = machine.0.start(&[]).await;
    let project = Project { terminal, ..Project::new(&machine, "game", line) };

    assert_eq!(project.answer().await, "2 2 reef");
    project.go_back_to(1).await;
    project.scale(1).await;
    let cause = project.world.condition::<Fleet>("game", "Degraded", "CannotStart").await;
    assert!(cause.contains("no copy of the program") && cause.contains("another build"), "{cause}");
    assert_eq!(project.read("save"), "2\n");
}

mod clients {
    use super::*;

    #[tokio::test]
    #[ignore = "needs Node.js"]
    async fn an_undo_brings_back_a_script_with_its_modules_and_packages() {
        let machine = &Daemon::started(&[]).await;
        let project = Project::new(machine, "script", "-- node game.js");
        let write = |build: &str| {
            let game = format!(
                r#"require("fs").appendFileSync("save.json", "{build}");
                const socket = require("dgram").createSocket("udp4");
                const answer = () => ["{build}", require("./lib/rules"), require("dice")].join(" ");
                socket.on("message", (_, player) => socket.send(answer(), player.port, player.address));
                socket.bind(process.env.PORT);"#
            );
            project.terminal.write("game.js", game);
            project.terminal.write("node_modules/dice/package.json", "{}");
            for module in ["lib/rules.js", "node_modules/dice/index.js"] {
                project.terminal.write(module, format!("module.exports = {build};"));
            }
        };
        assert_eq!(project.answers_across_an_undo(write).await, ["1 1 1", "2 2 2", "1 1 1"]);
        assert_eq!(project.read("save.json"), "121");
    }
}

mod containers {
    use super::*;
    use crate::registry::{Image, Layer};

    #[tokio::test]
    #[ignore = "needs root"]
    async fn every_layout_is_kept_with_no_namespaces() {
        let mut daemon = Daemon::new();
        let up = daemon.command(&[]);
        let mut confined = Command::new("setpriv");
        confined
            .arg("--bounding-set=-sys_admin")
            .arg(up.get_program())
            .args(up.get_args())
            .current_dir(daemon.path(""));
        confined.envs(up.get_envs().filter_map(|(name, value)| Some((name, value?))));
        daemon.spawn(confined);
        daemon.printed("Regatta is up").await;
        let world = daemon.connect().await;
        every_layout(&(daemon, world)).await;
    }

    #[tokio::test]
    #[ignore = "needs root"]
    async fn an_ordinary_users_game_cannot_change_its_kept_files() {
        let mut daemon = Daemon::rootless();
        let world = daemon.start(&[]).await;
        let terminal = Terminal::of(daemon.kubeconfig(), "default");
        terminal.write_script("game", r#"echo saved > save; chmod +w "$0"; echo >> "$0"; echo end; sleep 600"#);
        assert!(terminal.program("chmod").args(["-R", "a+rwX", "."]).status().unwrap().success());
        terminal.ok("run --replicas 0 -- ./game").await;
        terminal.write_script("game", "echo overwritten");
        terminal.ok("scale game --replicas 1").await;

        let log = eventually("the game has tried", async || {
            let server = world.list::<regatta_api::GameServer>().await.pop()?;
            Some(world.logs(&server.name_any(), "game").await).filter(|log| log.ends_with("end\n"))
        });
        let log = log.await;
        assert!(log.contains("Read-only file system") && log.contains("cannot create"), "{log}");
        assert!(terminal.home().join("save").exists());
    }

    #[tokio::test]
    #[ignore = "needs root, runc, pasta and skopeo"]
    async fn an_undo_brings_back_an_archive_that_was_overwritten() {
        let machine = &Daemon::started(&[]).await;
        let project = Project::new(machine, "image", "--replicas 0 --image oci-archive:game.tar");
        for build in ["1", "2"] {
            let command = ["sh", "-c", &format!("echo build {build}; sleep 600")];
            Image::new([Layer::busybox()], json!({"config": {"Cmd": command}}))
                .save(&project.terminal.home().join("game.tar"));
            project.run("").await;
        }
        project.go_back_to(1).await;
        project.scale(1).await;

        let log = eventually("the game has started", async || {
            let server = project.world.list::<regatta_api::GameServer>().await.pop()?;
            Some(project.world.logs(&server.name_any(), "game").await).filter(|log| !log.is_empty())
        });
        assert_eq!(log.await, "build 1\n");
    }
}
