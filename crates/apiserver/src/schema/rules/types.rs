//! Finds what is wrong with an expression before any object is: unknown names, and operands that never fit.
//!
//! It follows the schema as far as it can. What it cannot know is `Dyn`, and is left to the interpreter.

use cel::{
    IdedExpr,
    common::{
        ast::{CallExpr, ComprehensionExpr, EntryExpr, Expr, LiteralValue, operators as op},
        types::Kind,
    },
};

use super::{expression::MAX_DEPTH, library};
use crate::schema::Schema;

pub(super) const BOOL: &str = "bool";
pub(super) const STRING: &str = "string";
const TIMESTAMP: &str = "google.protobuf.Timestamp";
const DURATION: &str = "google.protobuf.Duration";
const NUMBERS: [&str; 3] = ["int", "uint", "double"];
const SCALARS: [&str; 8] = [BOOL, STRING, "bytes", "int", "uint", "double", TIMESTAMP, DURATION];

const KEYWORDS: &str = "true false null in as break const continue else for function if import let loop package namespace return var void while";

#[derive(Clone)]
pub(super) enum Type<'s> {
    Dyn,
    /// The items of `[]`.
    Nothing,
    Scalar(&'static str),
    List(Box<Type<'s>>),
    Map(Box<Type<'s>>),
    Optional(Box<Type<'s>>),
    Object(&'s Schema),
    /// The resource itself, which also has `apiVersion`, `kind` and `metadata`.
    Root(&'s Schema),
    Metadata,
}

type Checked<'s> = Result<Type<'s>, String>;

impl<'s> Type<'s> {
    pub(super) fn of(schema: &'s Schema) -> Self {
        let inner = |schema: &'s Option<Box<Schema>>| Box::new(schema.as_deref().map_or(Self::Dyn, Self::of));
        match (schema.of_type, schema.format.as_ref().map(|format| format.name)) {
            _ if schema.int_or_string => Self::Dyn,
            (Some("boolean"), _) => Self::Scalar(BOOL),
            (Some("integer"), _) => Self::Scalar("int"),
            (Some("number"), _) => Self::Scalar("double"),
            (Some("string"), Some("byte")) => Self::Scalar("bytes"),
            (Some("string"), Some("date" | "date-time")) => Self::Scalar(TIMESTAMP),
            (Some("string"), _) => Self::Scalar(STRING),
            (Some("array"), _) => Self::List(inner(&schema.items)),
            (Some(_), _) if schema.additional_properties.is_some() => Self::Map(inner(&schema.additional_properties)),
            (Some(_), _) => Self::Object(schema),
            (None, _) => Self::Dyn,
        }
    }

    /// As the interpreter calls it, if it is known.
    fn name(&self) -> Option<&'static str> {
        match self {
            Self::Dyn | Self::Nothing => None,
            Self::Scalar(name) => Some(name),
            Self::List(_) => Some("list"),
            Self::Map(_) => Some("map"),
            Self::Optional(_) => Some("optional_type"),
            Self::Object(_) | Self::Root(_) | Self::Metadata => Some("object"),
        }
    }

    pub(super) fn may_be(&self, name: &str) -> bool {
        self.name().is_none_or(|own| own == name)
    }

    /// The type of a value that is one or the other.
    fn or(self, other: Self) -> Self {
        match (self, other) {
            (Self::Nothing, only) | (only, Self::Nothing) => only,
            (Self::List(a), Self::List(b)) => Self::List(a.or(*b).into()),
            (Self::Scalar(a), Self::Scalar(b)) if a == b => Self::Scalar(a),
            _ => Self::Dyn,
        }
    }

    /// Also turns `name` into the key that the field has in a value.
    fn field(&self, name: &mut String) -> Checked<'s> {
        if !matches!(self, Self::Map(_) | Self::Optional(_)) {
            *name = unescape(name);
        }
        let found = match (self, name.as_str()) {
            (Self::Optional(inner), _) => return Ok(Self::Optional(inner.field(name)?.into())),
            (Self::Dyn | Self::Nothing, _) => Some(Self::Dyn),
            (Self::Map(value), _) => Some((**value).clone()),
            (Self::Root(_), "apiVersion" | "kind") | (Self::Metadata, "name" | "generateName") => {
                Some(Self::Scalar(STRING))
            }
            (Self::Root(_), "metadata") => Some(Self::Metadata),
            (Self::Root(schema) | Self::Object(schema), name) => schema.properties.get(name).map(Self::of),
            (Self::Scalar(_) | Self::List(_) | Self::Metadata, _) => None,
        };
        found.ok_or_else(|| format!("undefined field '{name}'"))
    }

    fn item(&self) -> Option<Self> {
        match self {
            Self::Dyn | Self::Nothing => Some(Self::Dyn),
            Self::List(item) | Self::Map(item) => Some((**item).clone()),
            Self::Optional(inner) => Some(Self::Optional(inner.item()?.into())),
            _ => None,
        }
    }

    fn optional(self) -> Self {
        if let Self::Optional(_) = self { self } else { Self::Optional(self.into()) }
    }
}

/// A rule spells the property `a-b` as `a__dash__b`, and `namespace` as that or as `__namespace__`.
fn unescape(name: &str) -> String {
    let bare = name.strip_prefix("__").and_then(|name| name.strip_suffix("__"));
    if let Some(keyword) = bare.filter(|bare| KEYWORDS.split(' ').any(|keyword| keyword == *bare)) {
        return keyword.into();
    }
    let escapes = [("__dot__", "."), ("__dash__", "-"), ("__slash__", "/"), ("__underscores__", "__")];
    escapes.into_iter().fold(name.into(), |name: String, (escape, plain)| name.replace(escape, plain))
}

pub(super) struct Checker<'s> {
    /// `oldSelf`, `self`, and then the variables of the macros that are open.
    variables: Vec<(String, Type<'s>)>,
    depth: u16,
    pub(super) uses_old_self: bool,
}

impl<'s> Checker<'s> {
    pub(super) fn new(this: Type<'s>, old: Type<'s>) -> Self {
        Self { variables: vec![("oldSelf".into(), old), ("self".into(), this)], depth: 0, uses_old_self: false }
    }

    /// Also unescapes the names of fields, and makes `sets.contains(…)` a call with no target.
    pub(super) fn check(&mut self, tree: &mut IdedExpr) -> Checked<'s> {
        if self.depth > MAX_DEPTH {
            return Err(format!("an expression may nest {MAX_DEPTH} deep"));
        }
        self.depth += 1;
        let found = match &mut tree.expr {
            Expr::Literal(literal) => literal_type(literal),
            Expr::Ident(name) => self.variable(name)?,
            Expr::Select(select) => {
                let field = self.check(&mut select.operand)?.field(&mut select.field)?;
                if select.test { Type::Scalar(BOOL) } else { field }
            }
            Expr::List(list) => {
                let mut item = if list.optional_indices.is_empty() { Type::Nothing } else { Type::Dyn };
                for element in &mut list.elements {
                    item = item.or(self.check(element)?);
                }
                Type::List(item.into())
            }
            Expr::Map(map) => {
                for entry in &mut map.entries {
                    let EntryExpr::MapEntry(entry) = &mut entry.expr else { return Err("not a map".into()) };
                    self.check(&mut entry.key)?;
                    self.check(&mut entry.value)?;
                }
                Type::Map(Type::Dyn.into())
            }
            Expr::Call(call) => self.call(call)?,
            Expr::Comprehension(comprehension) => self.comprehension(comprehension)?,
            Expr::Struct(_) | Expr::Unspecified => return Err("a rule cannot construct a message".into()),
        };
        self.depth -= 1;
        Ok(found)
    }

    fn variable(&mut self, name: &str) -> Checked<'s> {
        match self.variables.iter().rposition(|(known, _)| known == name) {
            Some(index) => {
                self.uses_old_self |= index == 0;
                Ok(self.variables[index].1.clone())
            }
            None if library::ENV.types().find_type(name).is_some() => Ok(Type::Dyn),
            None => Err(format!("undeclared reference to '{name}'")),
        }
    }

    fn comprehension(&mut self, fold: &mut ComprehensionExpr) -> Checked<'s> {
        let (key, item) = match self.check(&mut fold.iter_range)? {
            Type::List(item) if fold.iter_var2.is_none() => (*item, Type::Dyn),
            Type::List(item) => (Type::Scalar("int"), *item),
            // Only a map from the schema is sure to have strings for keys.
            Type::Map(value) if !matches!(*value, Type::Dyn) => (Type::Scalar(STRING), *value),
            Type::Map(_) | Type::Dyn | Type::Nothing => (Type::Dyn, Type::Dyn),
            other => return Err(format!("a value of type {} cannot be iterated", other.name().unwrap_or("dyn"))),
        };
        let initial = self.check(&mut fold.accu_init)?;
        let outer = self.variables.len();
        self.variables.extend([(fold.accu_var.clone(), initial), (fold.iter_var.clone(), key)]);
        self.variables.extend(fold.iter_var2.clone().map(|name| (name, item)));
        self.check(&mut fold.loop_cond)?;
        self.variables[outer].1 = self.check(&mut fold.loop_step)?;
        self.variables.truncate(outer + 1);
        let result = self.check(&mut fold.result)?;
        self.variables.truncate(outer);
        Ok(result)
    }

    fn call(&mut self, call: &mut CallExpr) -> Checked<'s> {
        if let Some(Expr::Ident(prefix)) = call.target.as_ref().map(|target| &target.expr) {
            let qualified = format!("{prefix}.{}", call.func_name);
            if library::ENV.function(&qualified).is_some() || library::is_missing(&qualified) {
                (call.func_name, call.target) = (qualified, None);
            }
        }
        let mut operands = Vec::new();
        for operand in call.target.as_deref_mut().into_iter().chain(&mut call.args) {
            operands.push(self.check(operand)?);
        }
        let last_literal = match call.args.last_mut().map(|last| &mut last.expr) {
            Some(Expr::Literal(LiteralValue::String(text))) => Some(text),
            _ => None,
        };
        let found = match (call.func_name.as_str(), last_literal) {
            (op::OPT_SELECT, Some(literal)) => {
                let mut name = literal.inner().to_owned();
                let field = operands[0].field(&mut name)?;
                *literal = name.into();
                Some(field.optional())
            }
            (name, _) if is_operator(name) => operator(name, &operands),
            (name, literal) => {
                if let ("matches" | "find" | "findAll", Some(pattern)) = (name, literal) {
                    library::check_pattern(pattern.inner())?;
                }
                function(name, call.target.is_some(), &operands)?
            }
        };
        found.ok_or_else(|| {
            let types: Vec<_> = operands.iter().map(|operand| operand.name().unwrap_or("dyn")).collect();
            format!("found no matching overload for '{}' applied to '({})'", call.func_name, types.join(", "))
        })
    }
}

fn literal_type(literal: &LiteralValue) -> Type<'static> {
    scalar(literal.to_val().get_type().name())
}

fn scalar(name: &str) -> Type<'static> {
    SCALARS.into_iter().find(|scalar| *scalar == name).map_or(Type::Dyn, Type::Scalar)
}

/// Whether the interpreter carries it out by itself.
pub(super) fn is_operator(name: &str) -> bool {
    name.ends_with(['_', ']']) || name == op::IN || name == op::NOT_STRICTLY_FALSE
}

/// `None` if the operands do not fit.
fn operator<'s>(name: &str, operands: &[Type<'s>]) -> Option<Type<'s>> {
    let bool_if = |fits: bool| fits.then_some(Type::Scalar(BOOL));
    let known = match operands {
        [left, right] => left.name().zip(right.name()),
        _ => None,
    };
    match (name, operands) {
        (op::LOGICAL_AND | op::LOGICAL_OR | op::LOGICAL_NOT | op::NOT_STRICTLY_FALSE, _) => {
            bool_if(operands.iter().all(|operand| operand.may_be(BOOL)))
        }
        (op::CONDITIONAL, [condition, a, b]) => condition.may_be(BOOL).then(|| a.clone().or(b.clone())),
        (op::EQUALS | op::NOT_EQUALS, _) => bool_if(known.is_none_or(|(a, b)| a == b)),
        (op::LESS | op::LESS_EQUALS | op::GREATER | op::GREATER_EQUALS, _) => {
            bool_if(known.is_none_or(|(a, b)| a == b || (NUMBERS.contains(&a) && NUMBERS.contains(&b))))
        }
        (op::IN, [_, container]) => bool_if(container.item().is_some()),
        (op::INDEX, [container, _]) => container.item(),
        (op::OPT_INDEX, [container, _]) => container.item().map(Type::optional),
        (op::NEGATE, [only]) => Some(only.clone()),
        (_, [left, right]) => match known {
            Some((TIMESTAMP, TIMESTAMP)) => Some(Type::Scalar(DURATION)),
            Some((TIMESTAMP, DURATION) | (DURATION, TIMESTAMP)) => Some(Type::Scalar(TIMESTAMP)),
            Some((a, b)) if a != b => None,
            _ => Some(left.clone().or(right.clone())),
        },
        _ => Some(Type::Dyn),
    }
}

fn function<'s>(name: &str, is_method: bool, operands: &[Type<'s>]) -> Result<Option<Type<'s>>, String> {
    let Some(declared) = library::ENV.function(name) else {
        return Err(match library::is_missing(name) {
            true => format!("the embedded API server does not implement the function '{name}'"),
            false => format!("undeclared reference to '{name}'"),
        });
    };
    if let ("value", [Type::Optional(inner)]) | ("orValue", [Type::Optional(inner), _]) = (name, operands) {
        return Ok(Some((**inner).clone()));
    }
    let fitting = declared.overloads().filter(|overload| {
        let fits = |(wanted, operand): (&cel::common::types::Type, &Type)| {
            matches!(wanted.kind(), Kind::Dyn | Kind::TypeParam) || operand.may_be(wanted.name())
        };
        overload.is_member_function() == is_method
            && overload.arg_types().len() == operands.len()
            && overload.arg_types().zip(operands).all(fits)
    });
    // The crate declares few of its functions' results.
    let known = match name {
        "size" | "indexOf" | "lastIndexOf" => Some("int"),
        "contains" | "startsWith" | "endsWith" | "hasValue" => Some(BOOL),
        "timestamp" => Some(TIMESTAMP),
        "duration" => Some(DURATION),
        conversion => SCALARS.into_iter().find(|scalar| *scalar == conversion),
    };
    Ok(fitting.map(|overload| scalar(known.unwrap_or(overload.result_type().name()))).reduce(Type::or))
}
