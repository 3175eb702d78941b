use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, catch_unwind};

use crate::{
    Error,
    host::{Config, Host},
    instance::Instance,
    limits::{Deadline, Limits},
    program::Program,
};

/// An Extism plug-in. Its methods block the thread while the module runs.
pub struct Plugin {
    program: Program,
    config: Config,
    limits: Limits,
    instance: Option<Instance>,
}

impl Plugin {
    /// Compiles a binary module and runs its initialisation.
    ///
    /// Compiling counts towards the time limit but cannot be interrupted, so bound the module's size.
    pub fn new(module: &[u8], config: BTreeMap<String, String>, limits: Limits) -> Result<Self, Error> {
        contain_panic(|| {
            let deadline = Deadline::after(limits.time);
            let mut plugin = Self { program: Program::compile(module)?, config: config.into(), limits, instance: None };
            plugin.instance = Some(plugin.start(deadline)?);
            Ok(plugin)
        })
    }

    /// Calls an exported function and gives its output.
    ///
    /// The guest's memory and variables last from call to call. A trap, an exit or an exceeded limit
    /// discards them, and the next call first starts a fresh instance, under a time limit of its own.
    pub fn call(&mut self, function: &str, input: &[u8]) -> Result<Vec<u8>, Error> {
        contain_panic(|| {
            let mut instance = match self.instance.take() {
                Some(instance) => instance,
                None => self.start(Deadline::after(self.limits.time))?,
            };
            let output = instance.call(function, input, Deadline::after(self.limits.time));
            self.instance = Some(instance).filter(Instance::is_intact);
            output
        })
    }

    fn start(&self, deadline: Deadline) -> Result<Instance, Error> {
        Instance::start(&self.program, Host::new(self.config.clone(), self.limits.memory, deadline))
    }
}

/// Modules come from users, so one that finds a bug in the interpreter must harm only itself.
fn contain_panic<T>(work: impl FnOnce() -> Result<T, Error>) -> Result<T, Error> {
    catch_unwind(AssertUnwindSafe(work)).unwrap_or(Err(Error::Interpreter))
}
