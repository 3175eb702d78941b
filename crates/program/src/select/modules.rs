//! The modules that a script imports. It is not parsed, so any quoted or imported name of code counts.

use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
};

use serde_json::Value;

use super::{
    kind::{self, JAVASCRIPT, Language, extension},
    search::{Search, entries, folder_of, read_text},
};
use crate::{Error, Reach};

const PACKAGE_FILE: &str = "package.json";
const DEPENDENCY_LISTS: [&str; 3] = ["dependencies", "optionalDependencies", "peerDependencies"];
const QUOTES: [char; 3] = ['"', '\'', '`'];
const IMPORT_KEYWORDS: [&str; 3] = ["import ", "from ", "use "];

pub(super) fn module(search: &mut Search, file: &Path, language: &Language) -> Result<(), Error> {
    let text = read_text(file)?;
    let folder = folder_of(file);
    if language.imports_from_working_dir {
        search.needs(Reach::WorkingDir);
    }
    // It says how the files around it are to be read.
    if *language == JAVASCRIPT
        && let Some(package) = folder.ancestors().map(|folder| folder.join(PACKAGE_FILE)).find(|file| file.is_file())
    {
        search.keep(&package)?;
    }
    // As in `${__dirname}/scores.json`, which `names` cuts short.
    let computed = text.split(QUOTES).filter(|piece| piece.contains("${") && piece.ends_with(".json"));
    search.opened_json.extend(computed.filter_map(|piece| piece.rsplit(['/', '}']).next()).map(str::to_owned));
    for name in names(&text, language) {
        if name.ends_with(".json") {
            search.named_json.push(folder.join(name));
            let file_name = name.rsplit('/').next().unwrap_or(name);
            search.opened_json.extend((!is_only_imported(name, &text)).then(|| file_name.to_owned()));
        }
        import(search, name, folder, language)?;
    }
    Ok(())
}

/// Keeps the JSON files that are only imported. A module that names one in any other way may write to it.
pub(super) fn imported_json(search: &mut Search) -> Result<(), Error> {
    let mut files = std::mem::take(&mut search.named_json);
    files.retain(|file| !search.opened_json.contains(kind::name(file)));
    files.iter().try_for_each(|file| search.keep(file).map(drop))
}

/// For a command that names no script's file.
pub(super) fn main_module(search: &mut Search, arguments: &[String], language: &Language) -> Result<(), Error> {
    let working_dir = search.layout.working_dir.clone();
    let mut names = arguments.to_vec();
    if *language == JAVASCRIPT
        && let Some(file) = search.keep(&working_dir.join(PACKAGE_FILE))?
    {
        let package = read_package(&file)?;
        let scripts = arguments.iter().map(|script| &package["scripts"][script]);
        let commands = scripts.chain([&package["main"]]).filter_map(Value::as_str);
        names.extend(commands.flat_map(str::split_whitespace).map(str::to_owned));
        // What `node .` and `npm start` run by default.
        names.extend(["index.js".into(), "server.js".into()]);
    }
    names.iter().try_for_each(|name| import(search, name, &working_dir, language))
}

fn names<'a>(text: &'a str, language: &Language) -> BTreeSet<&'a str> {
    let mut names = BTreeSet::new();
    let mut is_in_list = false;
    for line in text.lines().map(str::trim) {
        let pieces = Vec::from_iter(line.split(QUOTES));
        let quoted = pieces.iter().take(pieces.len() - 1).skip(1);
        // The rest of such a name is known only when the script runs.
        names.extend(quoted.filter_map(|piece| piece.split(['$', '{']).next()));
        if *language != JAVASCRIPT && (is_in_list || IMPORT_KEYWORDS.iter().any(|word| line.starts_with(word))) {
            names.extend(line.split([' ', ',', ';', '(', ')']));
            is_in_list = (is_in_list || line.contains('(')) && !line.contains(')');
        }
    }
    names.retain(|name| name.chars().all(|c| c.is_alphanumeric() || "./_-@: ".contains(c)));
    names
}

fn is_only_imported(name: &str, text: &str) -> bool {
    text.match_indices(name).all(|(start, _)| {
        let before = text[..start].trim_end_matches(QUOTES).trim_end();
        ["require(", "import(", "from"].iter().any(|keyword| before.ends_with(keyword))
    })
}

/// Follows all that `name` may stand for, in a script of `folder`.
fn import(search: &mut Search, name: &str, folder: &Path, language: &Language) -> Result<(), Error> {
    let is_module = |path: &PathBuf| language.extensions.contains(&extension(path));
    // As in `require("./" + mode)`.
    if name == "./" {
        return entries(folder).iter().filter(|entry| is_module(entry)).try_for_each(|it| search.follow(it).map(drop));
    } else if !name.contains(char::is_alphanumeric) {
        return Ok(());
    }
    let mut bases = BTreeSet::from([folder.to_owned(), search.layout.working_dir.clone()]);
    bases.extend(search.layout.named.values().map(|main| folder_of(main).to_owned()));
    // Any absolute path in a script would be found from the root.
    bases.retain(|base| base == folder || base.parent().is_some());
    for spelling in spellings(name, language) {
        for path in bases.iter().map(|base| base.join(&spelling)) {
            search.follow(&path)?;
            // TypeScript imports `x.ts` as `x.js`.
            let bare = if is_module(&path) { path.with_extension("") } else { path.clone() };
            for extension in language.extensions {
                search.follow(&bare.with_added_extension(extension))?;
            }
            if path.is_dir() {
                search.follow_beneath(&path, language.extensions)?;
            }
        }
    }
    if *language == JAVASCRIPT && !name.starts_with(['.', '/']) {
        let package = Vec::from_iter(name.split('/').take(if name.starts_with('@') { 2 } else { 1 }));
        node_package(search, &package.join("/"), folder)?;
    }
    Ok(())
}

/// The relative paths that a name may mean.
fn spellings(name: &str, language: &Language) -> BTreeSet<String> {
    // As in `__dirname + "/rules.js"`.
    let mut paths = BTreeSet::from([name.trim_start_matches('/').to_owned()]);
    if *language != JAVASCRIPT && !name.contains('/') {
        let dotted = name.trim_start_matches('.');
        let up = "../".repeat((name.len() - dotted.len()).saturating_sub(1));
        let steps = Vec::from_iter(dotted.split(['.', ':']).filter(|step| !step.is_empty()));
        // To import a module is to import its package too.
        paths.extend([steps.join("/"), steps.iter().take(1).copied().collect()].map(|path| format!("{up}{path}")));
    }
    paths
}

/// Keeps the package that Node.js would find from `folder`, and those that it depends on.
fn node_package(search: &mut Search, name: &str, folder: &Path) -> Result<(), Error> {
    let mut places = folder.ancestors().map(|folder| folder.join("node_modules").join(name));
    let Some(place) = places.find(|place| place.join(PACKAGE_FILE).is_file()) else { return Ok(()) };
    let Some(real) = search.keep(&place)? else { return Ok(()) };
    let file = real.join(PACKAGE_FILE);
    if !search.is_first_visit(&file) {
        return Ok(());
    }
    let package = read_package(&file)?;
    let dependencies = DEPENDENCY_LISTS.iter().filter_map(|list| package[list].as_object()).flatten();
    dependencies.into_iter().try_for_each(|(name, _)| node_package(search, name, &real))
}

/// One that is not JSON names nothing, and Node.js says what is wrong with it.
fn read_package(file: &Path) -> Result<Value, Error> {
    Ok(serde_json::from_str(&read_text(file)?).unwrap_or_default())
}
