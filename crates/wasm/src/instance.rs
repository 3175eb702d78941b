//! One running copy of a module.

use wasmi::{CallHook, Func, ResumableCall, Store, Val, ValType};

use crate::{Error, host::Host, limits::Deadline, program::Program, start_section::START_EXPORT};

/// Roughly the instructions between two looks at the clock.
const FUEL_PER_SLICE: u64 = 20_000;

pub(crate) struct Instance {
    store: Store<Host>,
    exports: wasmi::Instance,
    intact: bool,
}

impl Instance {
    pub(crate) fn start(program: &Program, host: Host) -> Result<Self, Error> {
        let mut store = Store::new(program.module.engine(), host);
        store.limiter(|host| &mut host.budget);
        // Host functions use no fuel, however long they take.
        store.call_hook(|host, hook| match hook {
            CallHook::CallingHost => Ok(host.deadline.check()?),
            _ => Ok(()),
        });
        let exports = program.instantiate(&mut store)?;
        let mut instance = Self { store, exports, intact: true };
        instance.initialize()?;
        instance.store.data_mut().end_call();
        Ok(instance)
    }

    /// False once a call was cut short, which leaves the guest's heap and stack in any state.
    pub(crate) fn is_intact(&self) -> bool {
        self.intact
    }

    pub(crate) fn call(&mut self, name: &str, input: &[u8], deadline: Deadline) -> Result<Vec<u8>, Error> {
        let function = self.function(name).ok_or_else(|| Error::UnknownFunction(name.to_owned()))?;
        let signature = function.ty(&self.store);
        if !matches!((signature.params(), signature.results()), ([], [] | [ValType::I32])) {
            return Err(Error::Signature(name.to_owned()));
        }

        self.intact = false;
        self.store.data_mut().begin_call(input, deadline)?;
        let status = match self.run(function, &[]) {
            Ok(status) => {
                self.intact = true;
                status
            }
            Err(Error::Status(0)) => 0,
            Err(error) => return Err(error),
        };
        let output = self.output(status);
        self.store.data_mut().end_call();
        output
    }

    fn function(&self, name: &str) -> Option<Func> {
        self.exports.get_func(&self.store, name)
    }

    fn initialize(&mut self) -> Result<(), Error> {
        // A reactor's `_initialize` runs the constructors itself.
        let constructors = self.function("_initialize").or_else(|| self.function("__wasm_call_ctors"));
        for function in [self.function(START_EXPORT), constructors].into_iter().flatten() {
            self.run(function, &[])?;
        }
        if let Some(haskell_runtime) = self.function("hs_init") {
            self.run(haskell_runtime, &[Val::I32(0), Val::I32(0)])?;
        }
        Ok(())
    }

    /// Runs a function a slice at a time until the deadline, and gives the status that it returned.
    fn run(&mut self, function: Func, arguments: &[Val]) -> Result<i32, Error> {
        let mut results = vec![Val::I32(0); function.ty(&self.store).results().len()];
        self.refuel(0)?;
        let mut progress = function.call_resumable(&mut self.store, arguments, &mut results);
        loop {
            match progress {
                Ok(ResumableCall::Finished) => return Ok(results.first().and_then(Val::i32).unwrap_or(0)),
                Ok(ResumableCall::OutOfFuel(paused)) => {
                    self.refuel(paused.required_fuel())?;
                    progress = paused.resume(&mut self.store, &mut results);
                }
                Ok(ResumableCall::HostTrap(stopped)) => return Err(self.explain(stopped.into_host_error())),
                Err(error) => return Err(self.explain(error)),
            }
        }
    }

    fn refuel(&mut self, required: u64) -> Result<(), Error> {
        self.store.data().deadline.check()?;
        self.store.set_fuel(required.saturating_add(FUEL_PER_SLICE)).map_err(|_| Error::Interpreter)
    }

    fn explain(&mut self, error: wasmi::Error) -> Error {
        let host = self.store.data_mut();
        if let Err(exceeded) = host.budget.check() {
            return exceeded;
        }
        let description = error.to_string();
        match (error.downcast().unwrap_or(Error::Trap(description)), host.call.error.take()) {
            // A guest's panic handler sets a message and then traps or exits.
            (Error::Trap(_) | Error::Status(_), Some(message)) => Error::Reported(message),
            (error, _) => error,
        }
    }

    fn output(&mut self, status: i32) -> Result<Vec<u8>, Error> {
        let host = self.store.data_mut();
        if let Some(message) = host.call.error.take() {
            return Err(Error::Reported(message));
        }
        let output = host.blocks.read(host.call.output)?;
        // Extism's Go host does not count a status alone as failure, so plug-ins may answer with any.
        if status != 0 && output.is_empty() { Err(Error::Status(status)) } else { Ok(output.to_vec()) }
    }
}
