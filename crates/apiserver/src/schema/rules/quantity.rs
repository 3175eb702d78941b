//! Kubernetes' functions for quantities, such as `quantity('1Gi').isLessThan(quantity(self))`.

use std::any::Any;

use cel::{
    DeclarationError, Env, ExecutionError, add_member_overload, add_overload,
    common::{
        types::{CelBool, CelDouble, CelInt, CelString, Kind, Type},
        value::{StaticVal, Val},
    },
};
use regatta_conventions::quantity::nanos;

const ONE: i128 = 1_000_000_000;

static TYPE: Type = Type::simple_type(Kind::Opaque, "kubernetes.Quantity");

/// In billionths.
#[derive(Clone, Copy, Debug, PartialEq)]
struct Quantity(i128);

impl StaticVal for Quantity {}

impl Val for Quantity {
    fn get_type(&self) -> &Type {
        &TYPE
    }

    fn cel_type() -> &'static Type {
        &TYPE
    }

    fn equals(&self, other: &dyn Val) -> bool {
        other.downcast_ref::<Self>() == Some(self)
    }

    fn clone_as_boxed<'v>(&self) -> Box<dyn Val + 'v> {
        Box::new(*self)
    }

    fn as_any(&self) -> Option<&dyn Any> {
        Some(self)
    }
}

/// The macros spell each function's name in camel case.
pub(super) fn declare(env: &mut Env) -> Result<(), DeclarationError> {
    add_overload!(env, fn quantity: (CelString) -> Result<Quantity>)?;
    add_overload!(env, fn is_quantity: (CelString) -> CelBool)?;
    add_overload!(env, fn sign: (Quantity) -> CelInt)?;
    add_member_overload!(env, fn is_integer: (Quantity) -> CelBool)?;
    add_member_overload!(env, fn as_integer: (Quantity) -> Result<CelInt>)?;
    add_member_overload!(env, fn as_approximate_float: (Quantity) -> CelDouble)?;
    add_member_overload!(env, fn is_greater_than: (Quantity, Quantity) -> CelBool)?;
    add_member_overload!(env, fn is_less_than: (Quantity, Quantity) -> CelBool)?;
    add_member_overload!(env, fn compare_to: (Quantity, Quantity) -> CelInt)?;
    add_member_overload!(env, fn add: (Quantity, Quantity) -> Result<Quantity>)?;
    add_member_overload!(env, fn sub: (Quantity, Quantity) -> Result<Quantity>)?;
    add_member_overload!(env, fn add_int: (Quantity, CelInt) -> Result<Quantity>, name = "add")?;
    add_member_overload!(env, fn sub_int: (Quantity, CelInt) -> Result<Quantity>, name = "sub")
}

fn quantity(text: &CelString) -> Result<Quantity, ExecutionError> {
    nanos(text.inner()).map(Quantity).ok_or_else(|| ExecutionError::function_error("quantity", "it is not a quantity"))
}

fn is_quantity(text: &CelString) -> CelBool {
    nanos(text.inner()).is_some().into()
}

fn sign(this: &Quantity) -> CelInt {
    compare_to(this, &Quantity(0))
}

fn is_integer(this: &Quantity) -> CelBool {
    as_integer(this).is_ok().into()
}

fn as_integer(this: &Quantity) -> Result<CelInt, ExecutionError> {
    let whole = i64::try_from(this.0 / ONE).ok().filter(|_| this.0 % ONE == 0);
    whole
        .map(CelInt::from)
        .ok_or_else(|| ExecutionError::function_error("asInteger", "cannot convert value to integer"))
}

fn as_approximate_float(this: &Quantity) -> CelDouble {
    (this.0 as f64 / ONE as f64).into()
}

fn is_greater_than(this: &Quantity, other: &Quantity) -> CelBool {
    (this.0 > other.0).into()
}

fn is_less_than(this: &Quantity, other: &Quantity) -> CelBool {
    (this.0 < other.0).into()
}

fn compare_to(this: &Quantity, other: &Quantity) -> CelInt {
    (this.0.cmp(&other.0) as i64).into()
}

fn add(this: &Quantity, other: &Quantity) -> Result<Quantity, ExecutionError> {
    this.0.checked_add(other.0).map(Quantity).ok_or_else(|| ExecutionError::function_error("add", "overflow"))
}

fn sub(this: &Quantity, other: &Quantity) -> Result<Quantity, ExecutionError> {
    this.0.checked_sub(other.0).map(Quantity).ok_or_else(|| ExecutionError::function_error("sub", "overflow"))
}

fn add_int(this: &Quantity, other: &CelInt) -> Result<Quantity, ExecutionError> {
    add(this, &Quantity(i128::from(*other.inner()) * ONE))
}

fn sub_int(this: &Quantity, other: &CelInt) -> Result<Quantity, ExecutionError> {
    sub(this, &Quantity(i128::from(*other.inner()) * ONE))
}
