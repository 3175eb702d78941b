//! Bounds the time and memory that the rules of one write take.
//!
//! A step is one node of an expression, one value that is read or copied, or 16 bytes of text. An expression is
//! rewritten so that each operation pays for its operands before it runs. No clock is read, so the same write
//! always gets the same answer.

use std::{cell::Cell, mem};

use cel::{
    DeclarationError, Env, ExecutionError, IdedExpr,
    common::{
        ast::{CallExpr, EntryExpr, Expr, LiteralValue, operators as op},
        types::{CelBytes, CelList, CelMap, CelOptional, CelString, DYN_TYPE},
        value::{CowVal, Val},
    },
};

use super::{
    library::{ENV, Outcome, text},
    types::is_operator,
};

pub(super) const MAX_STEPS: u64 = 4_000_000;
const BYTES_PER_STEP: usize = 16;

// No rule can spell these.
const READ: &str = "@read";
const LOOK: &str = "@look";
const FUNCTION: &str = "@function";
const METHOD: &str = "@method";

thread_local! {
    /// A function of the interpreter is given nothing but its arguments. A write's rules run without yielding.
    static SPENT: Cell<u64> = const { Cell::new(0) };
}

pub(super) fn reset() {
    SPENT.set(0);
}

pub(super) fn spend(steps: u64) -> Result<(), ExecutionError> {
    SPENT.set(SPENT.get().saturating_add(steps));
    // Unlike other errors, this one is not absorbed by `||`.
    if is_exhausted() { Err(ExecutionError::Interrupted) } else { Ok(()) }
}

pub(super) fn is_exhausted() -> bool {
    SPENT.get() > MAX_STEPS
}

/// The steps that it takes to read all of a value.
pub(super) fn weight(value: &dyn Val) -> u64 {
    let inner = if let Some(list) = value.downcast_ref::<CelList>() {
        list.inner().iter().map(|item| weight(item.as_ref())).sum()
    } else if let Some(map) = value.downcast_ref::<CelMap>() {
        map.inner().iter().map(|(key, value)| weight(key.inner()) + weight(value.as_ref())).sum()
    } else if let Some(optional) = value.downcast_ref::<CelOptional>() {
        optional.inner().map_or(0, weight)
    } else {
        let bytes = value.downcast_ref::<CelBytes>().map(|bytes| bytes.inner().len());
        (bytes.unwrap_or_else(|| text(value).len()) / BYTES_PER_STEP) as u64
    };
    1 + inner
}

pub(super) fn declare(env: &mut Env) -> Result<(), DeclarationError> {
    env.add_overload(READ, READ, vec![DYN_TYPE], |mut args| spend(weight(&*args[0])).map(|()| args.remove(0)))?;
    env.add_overload(LOOK, LOOK, vec![DYN_TYPE], |mut args| {
        // To select from a list or a map borrows, but to select from an optional copies.
        let is_borrowed = args[0].as_iterable().is_some();
        spend(if is_borrowed { 0 } else { weight(&*args[0]) }).map(|()| args.remove(0))
    })?;
    for arity in 1..=5 {
        let signature = || Vec::from_iter((0..arity).map(|_| DYN_TYPE));
        env.add_overload(FUNCTION, &arity.to_string(), signature(), |args| call(false, args))?;
        env.add_overload(METHOD, &arity.to_string(), signature(), |args| call(true, args))?;
    }
    Ok(())
}

/// Calls the function that the first argument names, if the budget covers it.
fn call<'b, 'v>(is_method: bool, mut args: Vec<CowVal<'b, 'v>>) -> Outcome<'b, 'v> {
    let name = args.remove(0);
    let name = text(&*name);
    spend(cost(name, &args))?;
    match ENV.function(name).and_then(|function| function.find_overload(is_method, &args)) {
        Some(function) => function(args),
        None => {
            let types = args.iter().map(|arg| arg.get_type().name().to_owned());
            Err(ExecutionError::no_such_overload(name, types.collect()))
        }
    }
}

/// Most functions read their arguments once. The rest take longer, or return more than they are given.
fn cost(name: &str, args: &[CowVal]) -> u64 {
    let items = |list: &CowVal| list.downcast_ref::<CelList>().map_or(0, |list| list.inner().len() as u64);
    let occurrences = |whole: &CowVal, part: &CowVal| text(&**whole).matches(text(&**part)).count() as u64;
    let beyond_reading = match (name, args) {
        ("size", [collection]) if collection.as_iterable().is_some() => return 0,
        ("join", [list, separator]) => items(list) * weight(&**separator),
        ("split", [whole, separator, ..]) => occurrences(whole, separator),
        ("replace", [whole, old, new, ..]) => occurrences(whole, old) * weight(&**new),
        ("matches" | "find" | "findAll" | "indexOf" | "lastIndexOf", [a, b, ..])
        | ("sets.contains" | "sets.equivalent" | "sets.intersects", [a, b]) => weight(&**a) * weight(&**b),
        _ => 0,
    };
    beyond_reading + args.iter().map(|arg| weight(&**arg)).sum::<u64>()
}

/// Makes a checked expression pay as it runs. Returns how many nodes it had.
pub(super) fn instrument(tree: &mut IdedExpr) -> u64 {
    let mut wrapper = None;
    let inner = match &mut tree.expr {
        Expr::Ident(name) => {
            // The interpreter knows a macro's accumulator by its place, and then extends it without a copy.
            wrapper = (!name.starts_with('@')).then_some(LOOK);
            0
        }
        Expr::Select(select) => instrument(&mut select.operand),
        Expr::List(list) => list.elements.iter_mut().map(read).sum(),
        Expr::Map(map) => {
            let entries = map.entries.iter_mut().map(|entry| match &mut entry.expr {
                EntryExpr::MapEntry(entry) => read(&mut entry.key) + read(&mut entry.value),
                EntryExpr::StructField(_) => 0,
            });
            entries.sum()
        }
        Expr::Comprehension(fold) => {
            let others = [&mut fold.loop_cond, &mut fold.loop_step, &mut fold.result];
            others.map(instrument).iter().sum::<u64>() + read(&mut fold.iter_range) + read(&mut fold.accu_init)
        }
        Expr::Call(call) => match call.func_name.as_str() {
            op::LOGICAL_AND | op::LOGICAL_OR | op::LOGICAL_NOT | op::NOT_STRICTLY_FALSE | op::CONDITIONAL => {
                call.args.iter_mut().map(instrument).sum()
            }
            // These pay for what they give: its size is not that of their operands.
            name @ (op::INDEX | op::OPT_INDEX | op::OPT_SELECT) => {
                wrapper = (name != op::INDEX).then_some(READ);
                let (first, rest) = call.args.split_at_mut(1);
                instrument(&mut first[0]) + rest.iter_mut().map(read).sum::<u64>()
            }
            name if is_operator(name) || name == "cel.@mapInsert" => call.args.iter_mut().map(read).sum(),
            _ => dispatch(call),
        },
        Expr::Literal(_) | Expr::Struct(_) | Expr::Unspecified => 0,
    };
    if let Some(wrapper) = wrapper {
        wrap(tree, wrapper);
    }
    1 + inner
}

/// For an operand that is read whole.
fn read(operand: &mut IdedExpr) -> u64 {
    let is_paid_for = match &operand.expr {
        Expr::Literal(LiteralValue::String(text)) => text.inner().len() < BYTES_PER_STEP,
        Expr::Literal(LiteralValue::Bytes(_)) => false,
        Expr::Literal(_) | Expr::List(_) | Expr::Map(_) => true,
        Expr::Ident(name) => name.starts_with('@'),
        _ => false,
    };
    let nodes = instrument(operand);
    if !is_paid_for {
        wrap(operand, READ);
    }
    nodes
}

/// Turns `a.f(b)` into `@method("f", a, b)`.
fn dispatch(call: &mut CallExpr) -> u64 {
    let target = call.target.take().map(|target| *target);
    let dispatcher = if target.is_some() { METHOD } else { FUNCTION };
    let name = CelString::from(mem::replace(&mut call.func_name, dispatcher.into()));
    call.args.splice(..0, target);
    let nodes = call.args.iter_mut().map(instrument).sum();
    call.args.insert(0, IdedExpr { id: 0, expr: Expr::Literal(LiteralValue::String(name)) });
    nodes
}

fn wrap(tree: &mut IdedExpr, function: &str) {
    let call = CallExpr { func_name: function.into(), target: None, args: vec![mem::take(tree)] };
    tree.expr = Expr::Call(call);
}
