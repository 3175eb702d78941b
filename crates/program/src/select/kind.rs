//! The kinds of files that hold code.

use std::{fs::File, io::Read, path::Path};

/// Enough for a `#!` line.
const HEAD_BYTES: u64 = 256;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Kind {
    /// Machine code.
    Executable,
    /// Of .NET.
    Assembly,
    Java,
    Shell,
    Module(&'static Language),
    /// An engine's archive, which loads nothing more.
    Pack,
}

#[derive(Debug, PartialEq)]
pub(super) struct Language {
    /// With no version number.
    interpreters: &'static [&'static str],
    /// Of all that it can import.
    pub(super) extensions: &'static [&'static str],
    pub(super) imports_from_working_dir: bool,
}

pub(super) const JAVASCRIPT: Language = Language {
    interpreters: &["node", "nodejs", "bun", "deno", "tsx", "ts-node", "npm", "npx", "pnpm", "yarn"],
    extensions: &["js", "mjs", "cjs", "jsx", "ts", "mts", "cts", "tsx", "node", "wasm"],
    imports_from_working_dir: false,
};

static LANGUAGES: [Language; 6] = [
    JAVASCRIPT,
    Language { interpreters: &["python", "pypy"], extensions: &["py", "pyz", "so"], imports_from_working_dir: false },
    Language { interpreters: &["lua", "luajit"], extensions: &["lua", "so"], imports_from_working_dir: true },
    Language { interpreters: &["ruby"], extensions: &["rb", "so"], imports_from_working_dir: false },
    Language { interpreters: &["perl"], extensions: &["pl", "pm"], imports_from_working_dir: false },
    Language { interpreters: &["php"], extensions: &["php", "phar"], imports_from_working_dir: true },
];

impl Kind {
    /// `None` for an interpreter, and for all that is no readable file of code.
    pub(super) fn of(path: &Path) -> Option<Self> {
        // To open a pipe would wait for its writer.
        if !path.is_file() || Self::run_by(path).is_some() {
            return None;
        }
        let mut head = Vec::new();
        File::open(path).ok()?.take(HEAD_BYTES).read_to_end(&mut head).ok()?;
        if head.starts_with(b"\x7fELF") {
            return Some(Self::Executable);
        }
        if let Some(line) = String::from_utf8_lossy(&head).lines().next().and_then(|line| line.strip_prefix("#!")) {
            return Some(line.split_whitespace().find_map(|word| Self::run_by(Path::new(word))).unwrap_or(Self::Shell));
        }
        match extension(path) {
            "sh" | "bash" => Some(Self::Shell),
            "dll" | "exe" => Some(Self::Assembly),
            "jar" | "class" | "java" => Some(Self::Java),
            "pck" | "love" => Some(Self::Pack),
            other => LANGUAGES.iter().find(|language| language.extensions.contains(&other)).map(Self::Module),
        }
    }

    /// What this program runs, if it is an interpreter.
    pub(super) fn run_by(program: &Path) -> Option<Self> {
        match name(program).trim_end_matches(|c: char| c.is_ascii_digit() || c == '.') {
            "sh" | "bash" | "dash" | "zsh" => Some(Self::Shell),
            "dotnet" | "mono" => Some(Self::Assembly),
            "java" => Some(Self::Java),
            other => LANGUAGES.iter().find(|language| language.interpreters.contains(&other)).map(Self::Module),
        }
    }
}

pub(super) fn name(path: &Path) -> &str {
    path.file_name().and_then(|name| name.to_str()).unwrap_or_default()
}

pub(super) fn extension(path: &Path) -> &str {
    path.extension().and_then(|extension| extension.to_str()).unwrap_or_default()
}
