use std::{
    fs::{self, File},
    os::unix::fs::symlink,
    path::PathBuf,
};

use tempfile::TempDir;

use super::*;

const ELF: &str = "\x7fELF";

struct Folder {
    root: PathBuf,
    _guard: TempDir,
}

impl Folder {
    /// Each line is a path, and then its text or `-> TARGET`.
    fn with(files: &str) -> Self {
        let guard = TempDir::new().unwrap();
        let folder = Self { root: guard.path().canonicalize().unwrap(), _guard: guard };
        folder.write(files);
        folder
    }

    fn write(&self, files: &str) {
        for line in files.lines().map(str::trim).filter(|line| !line.is_empty()) {
            let (name, text) = line.split_once(' ').unwrap_or((line, ""));
            let path = self.root.join(name);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            match text.strip_prefix("-> ") {
                Some(target) => symlink(target, path).unwrap(),
                None => fs::write(path, text.replace("ELF", ELF).replace("\\n", "\n")).unwrap(),
            }
        }
    }

    /// `+PATH` is for `--keep`, and `!PATH` for `--live`.
    fn select(&self, line: &str) -> Result<Selection, Error> {
        let paths = |sign| {
            let names = line.split(' ').filter_map(move |word| word.strip_prefix(sign));
            names.map(|name| self.root.join(name).display().to_string()).collect()
        };
        let command = line.split(' ').filter(|word| !word.starts_with(['+', '!'])).map(Into::into).collect();
        let overrides = Overrides { keep: paths('+'), live: paths('!') };
        Selection::of(&Program { command, working_dir: self.root.clone(), overrides })
    }

    fn parts(&self, line: &str) -> String {
        let layout = self.select(line).unwrap().layout;
        let parts = layout.parts().map(|(path, _)| path.strip_prefix(&self.root).unwrap_or(path).to_str().unwrap());
        Vec::from_iter(parts).join(" ")
    }

    fn contents(&self, line: &str) -> Contents {
        self.select(line).unwrap().read().unwrap()
    }
}

#[test]
fn an_executable_brings_its_libraries_and_no_strangers() {
    let folder = Folder::with(
        "game ELF\n other ELF\n libnet.so -> libnet.so.1\n libnet.so.1 ELF\n lib/libmap.so ELF\n deps/libx.so ELF
         world.dat\n other_Data/level0\n other.pck\n game.pck",
    );
    assert_eq!(folder.parts("./game world.dat"), "game game.pck lib/libmap.so libnet.so libnet.so.1");
    assert_eq!(folder.select("/usr/bin/sleep").unwrap().layout.items.len(), 1);
}

#[test]
fn the_engines_files_are_kept_and_their_saves_are_not() {
    let unity = Folder::with(
        "duel.x86_64 ELF\n UnityPlayer.so ELF\n duel_Data/level0\n duel_Data/Managed/a.dll\n duel_Data/out.log
         duel_Data/StreamingAssets/map\n duel_Data/StreamingAssets/Saves/one
         duel_Data/StreamingAssets/world.sqlite-wal\n duel_Data/StreamingAssets/bans.db-journal
         duel_Data/bans.txt\n duel_Data/levels.txt\n duel_Data/Config/server.ini",
    );
    assert_eq!(
        unity.parts("./duel.x86_64"),
        "UnityPlayer.so duel.x86_64 duel_Data/Managed duel_Data/StreamingAssets/map duel_Data/level0"
    );
    let unreal = Folder::with(
        r#"Duel.sh #!/bin/sh\nROOT=$(dirname "$0")\n"$ROOT/Duel/Binaries/Linux/Server" Duel "$@"
        Duel/Binaries/Linux/Server ELF
        Duel/Binaries/Linux/Server.sym
        Duel/Binaries/Linux/core
        Duel/Content/Paks/duel.pak
        Duel/Saved/Config/Game.ini
        Engine/Binaries/ThirdParty/a.so
        Engine/Saved/b.ini"#,
    );
    assert_eq!(
        unreal.parts("./Duel.sh"),
        "Duel/Binaries/Linux/Server Duel/Binaries/Linux/Server.sym Duel/Content Duel.sh Engine/Binaries"
    );
    assert_eq!(unreal.select("./Duel.sh").unwrap().layout.reach, Reach::Command);
}

#[test]
fn a_wrapper_brings_what_it_starts() {
    let folder = Folder::with(
        r"start #!/bin/sh\n# Not ./tool\ncd bin; /usr/bin/env ./game.$(uname -m) > out.txt
        bin/game.x86_64 ELF
        bin/out.txt
        tool ELF",
    );
    assert_eq!(folder.parts("./start"), "bin/game.x86_64 start");
    assert_eq!(folder.parts("sh -c ./tool"), "tool");
    assert_eq!(folder.select("./start").unwrap().layout.reach, Reach::WorkingDir);
}

#[test]
fn a_script_brings_its_imports_and_their_packages() {
    let folder = Folder::with(
        r#"src/game.js import "ws/lite";\nrequire("../rules"), require("./maps.json"), require("./db.json"); save("./db.json", `./modes/${mode}`)
        src/client.js
        src/maps.json
        src/db.json
        src/modes/duel.js
        rules.ts
        package.json {"scripts": {"start": "node rules.ts"}}
        node_modules/ws -> .store/ws
        node_modules/.store/ws/package.json {"dependencies": {"@a/b": "1", "absent": "1"}}
        node_modules/@a/b/package.json {"peerDependencies": {"ws": "1"}}
        node_modules/@a/b/log/levels.js
        node_modules/eslint/package.json
        game.py import os, net.udp\nfrom rules import (\n  a,\n  b)
        net/__init__.py from . import codec
        net/udp.py from ..far import x
        net/__pycache__/udp.pyc
        far.py
        b.py
        tool.py"#,
    );
    assert_eq!(
        folder.parts("/usr/bin/node src/game.js"),
        "node_modules/.store/ws node_modules/@a/b node_modules/ws package.json rules.ts src/game.js src/maps.json \
         src/modes/duel.js"
    );
    assert_eq!(folder.parts("npm start"), "package.json rules.ts");
    for line in ["python3.12 -u game.py", "python -m game"] {
        assert_eq!(folder.parts(line), "b.py far.py game.py net/__init__.py net/udp.py");
    }
}

#[test]
fn a_json_file_that_any_module_may_write_stays_live() {
    let folder = Folder::with(
        r#"game.js require("./scores.json"), require("./bans.json"), require("./maps.json"), require("./store")
        store.js write(join(__dirname, "scores.json")), write(`${__dirname}/bans.json`)
        bans.json
        scores.json
        maps.json"#,
    );
    assert_eq!(folder.parts("node game.js"), "game.js maps.json store.js");
}

#[test]
fn a_package_is_code_whatever_its_name_and_regattas_own_copies_are_not_the_games() {
    let folder = Folder::with(
        r#"game.py import save, logs\nopen("data")
        save/__init__.py
        logs/dump.py
        data/regatta/node/programs/builds/1/game.py"#,
    );
    assert_eq!(folder.parts("python3 game.py"), "game.py save/__init__.py");
}

#[test]
fn java_and_dotnet_bring_their_libraries() {
    let folder = Folder::with("a.jar\n lib/b.jar\n out/x/C.class\n G.dll\n H.dll\n G.deps.json\n state.json");
    assert_eq!(folder.parts("java -jar a.jar"), "a.jar lib/b.jar");
    assert_eq!(folder.parts("java -cp out:lib/* x.C"), "lib/b.jar out/x/C.class");
    assert_eq!(folder.parts("dotnet G.dll"), "G.deps.json G.dll H.dll");
}

#[test]
fn the_user_has_the_last_word() {
    let folder = Folder::with("game ELF\n libx.so ELF\n maps/a\n maps/mine/b");
    assert_eq!(folder.parts("./game +maps !libx.so"), "game maps");
    assert_eq!(folder.parts("./game +maps !maps/mine/not-yet"), "game libx.so maps/a maps/mine/b");
    assert_eq!(folder.parts("./game !"), "");
}

#[test]
fn only_new_content_is_a_new_build() {
    let folder = Folder::with("game ELF\n game_Data/Managed/a.dll one");
    let first = folder.contents("./game");
    folder.write("game ELF\n save.dat\n game_Data/Managed/out.log");
    assert_eq!(folder.contents("./game").id, first.id);
    assert!(first.is_unchanged());

    folder.write("game_Data/Managed/a.dll 2");
    assert_ne!(folder.contents("./game").id, first.id);
    assert!(!first.is_unchanged());
}

#[test]
fn a_program_past_the_limit_is_refused_before_it_is_read() {
    let folder = Folder::with("game ELF\n game_Data/level0");
    File::create(folder.root.join("game_Data/huge.assets")).unwrap().set_len(21_000_000_000).unwrap();
    let refusal = folder.select("./game").err().unwrap().to_string();
    assert!(refusal.contains("20 GB") && refusal.contains("game_Data/huge.assets"), "{refusal}");
}

#[test]
fn an_id_is_never_a_path() {
    assert!(Reference::parse(r#"{"id": "0123456789abcdef", "live": ["/a"]}"#).is_some());
    assert_eq!(Reference::parse(r#"{"id": "../../../api/key"}"#), None);
}
