//! A module compiled once, with the imports that its instances get.

use wasmi::errors::{ErrorKind, InstantiationError, LinkerError};
use wasmi::{CompilationMode, Config, Engine, Linker, Module, Store};

use crate::error::{Error, excerpt};
use crate::host::Host;
use crate::start_section::export_start_function;
use crate::{extism, wasi};

const MAX_CALL_DEPTH: usize = 10_000;
const MAX_STACK_BYTES: usize = 4 << 20;

pub(crate) struct Program {
    pub(crate) module: Module,
    linker: Linker<Host>,
}

impl Program {
    pub(crate) fn compile(module: &[u8]) -> Result<Self, Error> {
        // The usual mistake is a URL that serves a web page, which the parser describes badly.
        if !module.starts_with(b"\0asm") {
            return Err(Error::Invalid("it does not begin as a .wasm file does".to_owned()));
        }
        let engine = Engine::new(
            Config::default()
                .allow_start_fn(false)
                // Translating on first use would let one failed call spoil the code for later instances.
                .compilation_mode(CompilationMode::Eager)
                .consume_fuel(true)
                .ignore_custom_sections(true)
                .set_max_cached_stacks(1)
                .set_max_recursion_depth(MAX_CALL_DEPTH)
                .set_max_stack_height(MAX_STACK_BYTES),
        );
        let module =
            Module::new(&engine, export_start_function(module).as_deref().unwrap_or(module)).map_err(invalid)?;
        let mut linker = Linker::new(&engine);
        extism::define(&mut linker).and_then(|()| wasi::define(&mut linker)).map_err(|_| Error::Interpreter)?;
        Ok(Self { module, linker })
    }

    /// Runs none of the module's code.
    pub(crate) fn instantiate(&self, store: &mut Store<Host>) -> Result<wasmi::Instance, Error> {
        let instance = self.linker.instantiate_and_start(&mut *store, &self.module);
        store.data().budget.check()?;
        instance.map_err(|error| match error.kind() {
            ErrorKind::Linker(LinkerError::MissingDefinition { name, .. }) => Error::UnknownImport {
                module: excerpt(name.module().as_bytes()),
                name: excerpt(name.name().as_bytes()),
            },
            ErrorKind::Linker(LinkerError::InvalidTypeDefinition { name, .. })
            | ErrorKind::Instantiation(InstantiationError::FuncTypeMismatch { name, .. }) => {
                Error::Invalid(format!("it imports {:?} from {:?} with the wrong type", name.name(), name.module()))
            }
            _ => invalid(error),
        })
    }
}

fn invalid(error: wasmi::Error) -> Error {
    Error::Invalid(excerpt(error.to_string().as_bytes()))
}
