//! Finds a game's executable on this machine.

use std::{
    env,
    ffi::OsStr,
    os::unix::fs::PermissionsExt,
    path::{self, Path, PathBuf},
};

use anyhow::{Context, ensure};

/// Programs that run the game, and are not it. Any version number is left off.
const INTERPRETERS: [&str; 13] =
    ["bash", "bun", "deno", "dotnet", "java", "lua", "mono", "node", "perl", "php", "python", "ruby", "sh"];

pub(super) struct Command {
    /// With the program's full path, since the daemon has another `PATH`.
    pub(super) words: Vec<String>,
    /// What the game is called.
    pub(super) stem: String,
}

impl Command {
    pub(super) fn find(words: &[String]) -> anyhow::Result<Self> {
        let (first, arguments) = words.split_first().context("name the game's executable")?;
        let program = locate(first)?;
        let files: Vec<_> = arguments.iter().map(Path::new).filter(|word| word.is_file()).collect();
        Ok(Self {
            words: [utf8_path(&program)?].into_iter().chain(arguments.iter().cloned()).collect(),
            stem: stem(&program, &files),
        })
    }
}

/// For a path that goes into a Pod or a flag, which hold only text.
pub fn utf8_path(path: &Path) -> anyhow::Result<String> {
    path.to_str().map(str::to_owned).with_context(|| format!("the path {path:?} is not UTF-8; rename it"))
}

fn stem(program: &Path, files: &[&Path]) -> String {
    let stem = |path: &Path| path.file_stem().and_then(OsStr::to_str).unwrap_or_default().to_owned();
    let is_interpreter = INTERPRETERS.contains(&stem(program).trim_end_matches(|c: char| c.is_ascii_digit()));
    let script = files.iter().map(|file| stem(file)).find(|stem| is_interpreter && !stem.starts_with('.'));
    script.unwrap_or_else(|| stem(program))
}

fn locate(word: &str) -> anyhow::Result<PathBuf> {
    if word.contains('/') {
        ensure!(!Path::new(word).is_dir(), "{word:?} is a folder; name the game's executable");
        ensure!(Path::new(word).is_file(), "there is no file {word:?}");
        ensure!(is_executable(Path::new(word)), "{word:?} is not executable; try `chmod +x` on it");
        return Ok(path::absolute(word)?);
    }
    let folders = env::var_os("PATH").unwrap_or_default();
    let found = env::split_paths(&folders).map(|folder| folder.join(word)).find(|path| is_executable(path));
    let hint = if Path::new(word).is_file() { format!("; for the file here, write ./{word}") } else { String::new() };
    Ok(path::absolute(found.with_context(|| format!("there is no program {word:?} on the PATH{hint}"))?)?)
}

fn is_executable(path: &Path) -> bool {
    path.metadata().is_ok_and(|file| file.is_file() && file.permissions().mode() & 0o111 != 0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_game_is_named_after_its_script_only_if_an_interpreter_runs_it() {
        let files = [".env", "src/arena.py"].map(Path::new);
        let names =
            ["venv/bin/python3.12", "/usr/bin/node", "./server.x86_64"].map(|program| stem(Path::new(program), &files));
        assert_eq!(names, ["arena", "arena", "server"]);
    }
}
