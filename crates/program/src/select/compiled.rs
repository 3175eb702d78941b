//! What belongs to a compiled program, by the layouts of linkers and engines.

use std::path::Path;

use super::{
    kind::{extension, name},
    search::{Search, folder_of},
};
use crate::{Error, Reach, contents::is_named_as_library};

/// How the names in a Unity game's data folder begin, and how they end. Games put files of their own there too.
const UNITY_PREFIXES: [&str; 16] = [
    "app.info",
    "boot.config",
    "data.unity3d",
    "GI",
    "globalgamemanagers",
    "il2cpp_data",
    "level",
    "mainData",
    "Managed",
    "Mono",
    "Plugins",
    "Resources",
    "RuntimeInitializeOnLoads",
    "ScriptingAssemblies",
    "StreamingAssets",
    "UnitySubsystems",
];
const UNITY_EXTENSIONS: [&str; 3] = ["assets", "resource", "resS"];
/// Of a project or of the engine. `Saved` and `Intermediate` are beside them.
const UNREAL_FOLDERS: [&str; 3] = ["Config", "Content", "Plugins"];

pub(super) fn executable(search: &mut Search, file: &Path) -> Result<(), Error> {
    let folder = folder_of(file);
    if is_library(file) {
        return Ok(());
    }
    search.layout.executables.insert(file.into());
    if is_of_system(folder) {
        return Ok(());
    }
    let prefix = if name(folder) == "bin" { folder_of(folder) } else { folder };
    for libraries in [folder.into(), prefix.join("lib"), prefix.join("lib64")] {
        search.keep_in(&libraries, is_library)?;
    }
    // Unity's.
    for data in [name(file), stem(file)].map(|game| folder.join(format!("{game}_Data"))) {
        search.keep_in(&data, is_of_unity)?;
    }
    // Godot's, with and without C#, and PyInstaller's.
    search.keep_in(folder, |entry| {
        (extension(entry) == "pck" && [name(file), stem(file)].contains(&stem(entry)))
            || (name(entry).starts_with("data_") && name(entry).contains("_linux"))
            || name(entry) == "_internal"
    })?;
    // The launcher of a .NET program.
    search.follow(&folder.join(format!("{}.dll", name(file))))?;
    if name(folder_of(folder)) == "Binaries" {
        unreal(search, file)?;
    }
    Ok(())
}

fn is_of_unity(entry: &Path) -> bool {
    let is_named_so = |prefix: &&str| {
        // `level3` is a scene, and `levels.txt` is not.
        name(entry).strip_prefix(*prefix).is_some_and(|rest| !rest.starts_with(|next: char| next.is_ascii_lowercase()))
    };
    UNITY_PREFIXES.iter().any(is_named_so) || UNITY_EXTENSIONS.contains(&extension(entry))
}

/// `file` is `ROOT/PROJECT/Binaries/PLATFORM/NAME`, and the engine is `ROOT/Engine`.
fn unreal(search: &mut Search, file: &Path) -> Result<(), Error> {
    let platform = folder_of(file);
    let project = folder_of(folder_of(platform));
    // Its symbols and its list of modules.
    search.keep_in(platform, |entry| stem(entry) == name(file))?;
    search.keep_in(project, |entry| UNREAL_FOLDERS.contains(&name(entry)) || extension(entry) == "uproject")?;
    let engine = project.with_file_name("Engine");
    search.keep_in(&engine, |entry| UNREAL_FOLDERS.contains(&name(entry)) || name(entry) == "Binaries")
}

pub(super) fn assembly(search: &mut Search, file: &Path) -> Result<(), Error> {
    let settings = ["deps.json", "runtimeconfig.json"].map(|ending| format!("{}.{ending}", stem(file)));
    search.keep_in(folder_of(file), |entry| {
        extension(entry) == "dll"
            || is_library(entry)
            || name(entry) == "runtimes"
            || settings.iter().any(|setting| setting == name(entry))
    })
}

/// Build tools put a jar's dependencies in `lib`.
pub(super) fn java(search: &mut Search, file: &Path) -> Result<(), Error> {
    if extension(file) != "jar" || is_of_system(folder_of(file)) {
        return Ok(());
    }
    search.keep_in(&file.with_file_name("lib"), |entry| extension(entry) == "jar")
}

pub(super) fn class_path(search: &mut Search, arguments: &[String]) -> Result<(), Error> {
    let is_option = |word: &String| ["-cp", "-classpath", "--class-path"].contains(&word.as_str());
    let given = arguments.iter().skip_while(|word| !is_option(word)).nth(1).map(String::as_str);
    let working_dir = search.layout.working_dir.clone();
    let Some(class_path) = given else {
        if search.layout.named.is_empty() {
            search.needs(Reach::WorkingDir);
        }
        return search.keep_in(&working_dir, |entry| extension(entry) == "class");
    };
    for element in class_path.split(':') {
        search.needs(if element.starts_with('/') { Reach::Absolute } else { Reach::WorkingDir });
        let path = working_dir.join(element);
        if name(&path) == "*" {
            search.keep_in(folder_of(&path), |entry| extension(entry) == "jar")?;
        } else if !search.follow(&path)? {
            search.follow_beneath(&path, &["class"])?;
        }
    }
    Ok(())
}

/// The files around a program there belong to other programs.
fn is_of_system(folder: &Path) -> bool {
    let shared = ["/bin", "/sbin", "/usr/local/bin", "/usr/local/sbin", "/usr/local/games"];
    (folder.starts_with("/usr") && !folder.starts_with("/usr/local")) || shared.map(Path::new).contains(&folder)
}

fn is_library(file: &Path) -> bool {
    is_named_as_library(file) && file.is_file()
}

fn stem(path: &Path) -> &str {
    path.file_stem().and_then(|stem| stem.to_str()).unwrap_or_default()
}
