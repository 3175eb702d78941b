//! Decides which files belong to a program. It starts from those that the command names, and follows what each loads.

mod compiled;
mod kind;
mod modules;
mod search;
mod shell;

use std::path::Path;

use self::{kind::Kind, search::Search};
use crate::{Contents, Error, Layout, Program, Reach, error::unreadable};

/// A program's files, before they are read.
pub struct Selection {
    pub layout: Layout,
    settings: String,
}

impl Selection {
    pub fn of(program: &Program) -> Result<Self, Error> {
        let mut search = Search::new(program);
        start_from_command(&mut search, &program.command)?;
        for path in &program.overrides.keep {
            search.name(path, Kind::of(Path::new(path)))?;
        }
        while let Some((file, kind)) = search.next_to_follow() {
            match kind {
                Kind::Executable => compiled::executable(&mut search, &file)?,
                Kind::Assembly => compiled::assembly(&mut search, &file)?,
                Kind::Java => compiled::java(&mut search, &file)?,
                Kind::Shell => shell::script(&mut search, &file)?,
                Kind::Module(language) => modules::module(&mut search, &file, language)?,
                Kind::Pack => {}
            }
        }
        modules::imported_json(&mut search)?;
        Ok(Self {
            layout: search.layout,
            settings: serde_json::json!([program.command, program.overrides]).to_string(),
        })
    }

    /// Reads every file.
    pub fn read(self) -> Result<Contents, Error> {
        Contents::read(self.layout, &self.settings)
    }
}

fn start_from_command(search: &mut Search, command: &[String]) -> Result<(), Error> {
    let Some((program, arguments)) = command.split_first() else { return Ok(()) };
    let working_dir = search.layout.working_dir.clone();
    let files = Vec::from_iter(arguments.iter().filter(|word| working_dir.join(word).is_file()));
    // Any other file among the arguments may be a save or a log.
    let code = Vec::from_iter(files.iter().filter_map(|word| Some((word, Kind::of(&working_dir.join(word))?))));
    for (word, kind) in &code {
        search.name(word, Some(*kind))?;
    }
    let Some(interpreted) = Kind::run_by(Path::new(program)) else {
        let file = working_dir.join(program);
        file.metadata().map_err(unreadable(&file))?;
        return search.name(program, Kind::of(&file));
    };
    if interpreted == Kind::Java {
        return compiled::class_path(search, arguments);
    }
    if !code.is_empty() {
        return Ok(());
    }
    // A script with no extension and no `#!` line.
    if let Some(script) = arguments.first().filter(|first| files.contains(first)) {
        return search.name(script, Some(interpreted));
    }
    // As in `sh -c`, `python -m` and `npm start`.
    match interpreted {
        Kind::Shell => shell::commands(search, &arguments.join("\n"), &working_dir),
        Kind::Module(language) => {
            search.needs(Reach::WorkingDir);
            modules::main_module(search, arguments, language)
        }
        _ => Ok(()),
    }
}
