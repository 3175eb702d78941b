//! `regatta up --config`: a file whose keys stand for flags.

use std::{
    ffi::OsString,
    path::{self, Path, PathBuf},
};

use anyhow::{Context, bail};
use clap::{Arg, ArgMatches, Command, error::ErrorKind, parser::ValueSource};
use regatta_ctl::utf8_path;
use regatta_manifest::Document;
use serde_json::Value;

/// Adds the file's flags to a command line, apart from those that it has.
pub(super) fn merge(cli: &Command, mut words: Vec<OsString>) -> anyhow::Result<Vec<OsString>> {
    if words.get(1).is_none_or(|command| command != "up") {
        return Ok(words);
    }
    // A flag here may need one that only the file has. Any real mistake is reported once both are merged.
    let Ok(matches) = cli.clone().ignore_errors(true).try_get_matches_from(&words) else { return Ok(words) };
    let Some(given) = matches.subcommand_matches("up") else { return Ok(words) };
    let Some(file) = given.get_one::<PathBuf>("config") else { return Ok(words) };
    match regatta_manifest::read_file(file)?.as_slice() {
        [] => {}
        [settings] => {
            words.extend(flags(cli, settings, given, path::absolute(file)?.parent().unwrap_or(Path::new("/")))?)
        }
        [_, second, ..] => return Err(second.refuse("a second document begins; the file holds one").into()),
    }
    Ok(words)
}

fn flags(cli: &Command, settings: &Document, given: &ArgMatches, folder: &Path) -> anyhow::Result<Vec<OsString>> {
    let mut flags = Vec::new();
    let known = cli.find_subcommand("up").into_iter().flat_map(Command::get_arguments);
    let known: Vec<_> = known.filter(|flag| flag.get_id() != "config").collect();
    for (key, value) in settings.value().as_object().into_iter().flatten() {
        let refuse = |cause: String| settings.refuse_field(&format!("[{key}]"), cause);
        let Some(flag) = known.iter().find(|flag| flag.get_long() == Some(key)) else {
            let names: Vec<_> = known.iter().filter_map(|flag| flag.get_long().map(str::to_owned)).collect();
            bail!(refuse(format!("unknown key {key:?}; {}", regatta_ctl::suggestion(key, &names))));
        };
        let words = words_for(cli, flag, key, value, folder).map_err(|cause| refuse(format!("{key}: {cause}")))?;
        if given.value_source(flag.get_id().as_str()) != Some(ValueSource::CommandLine) {
            flags.extend(words.into_iter().map(OsString::from));
        }
    }
    Ok(flags)
}

fn words_for(cli: &Command, flag: &Arg, key: &str, value: &Value, folder: &Path) -> anyhow::Result<Vec<String>> {
    let values = match (key, value) {
        (_, Value::Null) => Vec::new(),
        (_, value) if !flag.get_action().takes_values() => {
            let is_set = value.as_bool().context("expected true or false")?;
            return Ok(Vec::from_iter(is_set.then(|| format!("--{key}"))));
        }
        ("image", Value::Object(images)) => {
            let mapping = |(image, command)| Ok(format!("{image}={}", anchored(&text(command)?, folder)?));
            images.iter().map(mapping).collect::<anyhow::Result<_>>()?
        }
        ("image", _) => bail!("expected lines of `IMAGE: COMMAND` under it"),
        ("data-dir", path) => vec![utf8_path(&folder.join(text(path)?))?],
        // YAML reads a bare `off` as false.
        ("allocator-tls", Value::Bool(false)) => vec!["off".into()],
        (_, value) => vec![text(value)?],
    };
    values.iter().map(|value| checked(cli, format!("--{key}={value}"))).collect()
}

fn text(value: &Value) -> anyhow::Result<String> {
    match value {
        Value::String(text) => Ok(text.clone()),
        Value::Number(number) => Ok(number.to_string()),
        _ => bail!("expected a word or a number"),
    }
}

/// A relative path to a program starts from the file's folder.
fn anchored(command: &str, folder: &Path) -> anyhow::Result<String> {
    let mut words = shlex::split(command).context("the command has a quote that is not closed")?;
    if let Some(program) = words.first_mut().filter(|program| program.contains('/') && !program.starts_with("$(")) {
        *program = utf8_path(&folder.join(&*program))?;
    }
    Ok(shlex::try_join(words.iter().map(String::as_str))?)
}

/// Tries a flag by itself, so that a bad value is blamed on its line of the file.
fn checked(cli: &Command, word: String) -> anyhow::Result<String> {
    match cli.clone().try_get_matches_from(["regatta", "up", &word]) {
        Err(error) if error.kind() != ErrorKind::MissingRequiredArgument => {
            let text = error.to_string();
            let is_hint = |line: &&str| line.is_empty() || line.starts_with("For more");
            let lines: Vec<_> = text.lines().map(str::trim).filter(|line| !is_hint(line)).collect();
            bail!("{}", lines.join(" ").trim_start_matches("error: "))
        }
        _ => Ok(word),
    }
}

#[cfg(test)]
mod tests {
    use clap::{CommandFactory, Parser};

    use super::*;
    use crate::cli::{Cli, Command, Up};

    fn up(file: &str, flags: &[&str]) -> Result<(Up, PathBuf), String> {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("regatta.yaml");
        std::fs::write(&path, file).unwrap();
        let words = ["regatta", "up", "--config", path.to_str().unwrap()];
        let words = merge(&Cli::command(), words.iter().chain(flags).map(Into::into).collect())
            .map_err(|error| error.to_string())?;
        let Command::Up(options) = Cli::try_parse_from(words).unwrap().command else { unreachable!() };
        Ok((options, folder.path().into()))
    }

    #[test]
    fn keys_are_flags_and_paths_start_at_the_file() {
        let file = "data-dir: data\nkeep-games: true\ndemo: false\nimage:\n  'game:1': ./game --port $(PORT) 'a b'\n";
        let (options, folder) = up(file, &[]).unwrap();
        assert_eq!((options.data_dir, options.keep_games, options.demo), (Some(folder.join("data")), true, false));
        let command = [folder.join("game").to_str().unwrap(), "--port", "$(PORT)", "a b"].map(String::from);
        assert_eq!(options.images, [("game:1".into(), command.into())]);
    }

    #[test]
    fn the_command_line_wins_and_may_rely_on_the_file() {
        let file = "api-port: 1\nallocator-port: 2\nallocator-tls: off\n";
        let (options, _) = up(file, &["--api-port=3", "--unallocated-status-code=404"]).unwrap();
        assert_eq!((options.api_port, options.allocator.allocator_port), (3, Some(2)));
    }

    #[test]
    fn a_mistake_is_named_with_its_line() {
        for (second_line, part) in [
            ("api-prot: 1", r#"unknown key "api-prot"; did you mean "api-port"?"#),
            ("port-range: 9-1", "the lower port comes first"),
            ("keep-games: 3", "expected true or false"),
            ("image: a=b", "IMAGE: COMMAND"),
            ("config: other.yaml", "unknown key"),
        ] {
            let error = up(&format!("demo: true\n{second_line}\n"), &[]).map(drop).unwrap_err();
            assert!(error.contains("regatta.yaml:2: ") && error.contains(part), "{error}");
        }
    }
}
