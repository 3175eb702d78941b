//! One CEL expression, from its text to its value.

use std::panic::{AssertUnwindSafe, catch_unwind};

use cel::{Context, ExecutionError, IdedExpr, Value};

use super::{
    library::ENV,
    meter,
    types::{Checker, Type},
};

const MAX_BYTES: usize = 8 << 10;
pub(super) const MAX_DEPTH: u16 = 48;
/// In a debug build the parser takes 170 KB for each level, and a thread may have 2 MiB. Only what is used costs memory.
const STACK_BYTES: usize = 32 << 20;

/// For work that parses or evaluates.
pub(super) fn on_large_stack<T>(work: impl FnOnce() -> T) -> T {
    stacker::grow(STACK_BYTES, work)
}

#[derive(Debug)]
pub(super) struct Expression {
    metered: IdedExpr,
    nodes: u64,
    pub(super) uses_old_self: bool,
}

impl Expression {
    pub(super) fn compile(
        source: &str,
        this: &Type,
        optional_old_self: bool,
        wanted: &'static str,
    ) -> Result<Self, String> {
        if source.len() > MAX_BYTES {
            return Err(format!("an expression may have {MAX_BYTES} bytes"));
        }
        let parsed = catch_unwind(|| ENV.parser().max_recursion_depth(MAX_DEPTH).parse(source));
        let parsed = parsed.map_err(|_| "compilation failed: the parser cannot read it")?;
        let mut tree = parsed.map_err(|all| {
            let first = all.errors.first().map(|error| format!("{}:{}: {}", error.pos.0, error.pos.1, error.msg));
            format!("compilation failed: {}", first.unwrap_or_default())
        })?;
        let old = if optional_old_self { Type::Optional(this.clone().into()) } else { this.clone() };
        let mut checker = Checker::new(this.clone(), old);
        let found = checker.check(&mut tree).map_err(|why| format!("compilation failed: {why}"))?;
        if !found.may_be(wanted) {
            return Err(format!("must evaluate to a {wanted}"));
        }
        let nodes = meter::instrument(&mut tree);
        Ok(Self { metered: tree, nodes, uses_old_self: checker.uses_old_self })
    }

    pub(super) fn evaluate(&self, variables: &Context) -> Result<Value, String> {
        // The interpreter asks before each round of a loop, which runs at most the whole expression.
        let is_over_budget = || meter::spend(self.nodes).is_err();
        let run = || {
            meter::spend(self.nodes)?;
            let mut context = variables.new_inner_scope();
            context.set_interrupt(&is_over_budget);
            context.resolve(&self.metered)
        };
        match catch_unwind(AssertUnwindSafe(run)) {
            Ok(Ok(value)) => Ok(value),
            Ok(Err(ExecutionError::NoSuchKey(key))) => Err(format!("no such key: {key:.200}")),
            Ok(Err(error)) => Err(format!("{:.200}", error.to_string())),
            Err(_) => Err("the interpreter failed".into()),
        }
    }
}
