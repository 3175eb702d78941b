//! The functions that a rule may call: the `cel` crate's, and those that Kubernetes adds.

use std::{
    cell::RefCell,
    cmp::Ordering,
    collections::BTreeMap,
    sync::{Arc, LazyLock},
};

use cel::{
    DeclarationError, Env, ExecutionError,
    common::{
        decls::Signature,
        functions::Function,
        types::{BOOL_TYPE, CelBool, CelInt, CelList, CelString, DYN_TYPE, INT_TYPE, LIST_TYPE, STRING_TYPE, Type},
        value::{CowVal, Val},
    },
    extensions::{Network, Sets, Strings, TwoVarComprehensions},
};
use regex::{Regex, RegexBuilder};

use super::{meter, quantity};

/// A search may take the size of its pattern times that of its text. The crate does not tell the first, but can limit it.
const PATTERN_BYTES: [usize; 7] = [4 << 10, 16 << 10, 64 << 10, 256 << 10, 1 << 20, 4 << 20, 16 << 20];

pub(super) type Outcome<'b, 'v> = Result<CowVal<'b, 'v>, ExecutionError>;

pub(super) static ENV: LazyLock<Arc<Env>> = LazyLock::new(|| env().expect("no overload is declared twice").into());

thread_local! {
    /// Those of the current write, so that a loop compiles its pattern once.
    static PATTERNS: RefCell<BTreeMap<String, Pattern>> = const { RefCell::new(BTreeMap::new()) };
}

/// Whether Kubernetes has this function, and we do not.
pub(super) fn is_missing(name: &str) -> bool {
    matches!(name, "url" | "isURL" | "semver" | "isSemver") || name.starts_with("format.")
}

fn env() -> Result<Env, DeclarationError> {
    let mut env = Env::stdlib();
    env.add_library(Network::default())?;
    env.add_library(Sets::default())?;
    env.add_library(Strings::default())?;
    env.add_library(TwoVarComprehensions::default())?;
    meter::declare(&mut env)?;
    quantity::declare(&mut env)?;
    let methods: [(&str, Type, Vec<Type>, Type, Function); 10] = [
        ("isSorted", LIST_TYPE, vec![], BOOL_TYPE, is_sorted),
        ("sum", LIST_TYPE, vec![], DYN_TYPE, sum),
        ("min", LIST_TYPE, vec![], DYN_TYPE, |args| extreme("min", &args, Ordering::Less)),
        ("max", LIST_TYPE, vec![], DYN_TYPE, |args| extreme("max", &args, Ordering::Greater)),
        ("indexOf", LIST_TYPE, vec![DYN_TYPE], INT_TYPE, |args| {
            index(items(&*args[0]).iter().position(|item| item.equals(&*args[1])))
        }),
        ("lastIndexOf", LIST_TYPE, vec![DYN_TYPE], INT_TYPE, |args| {
            index(items(&*args[0]).iter().rposition(|item| item.equals(&*args[1])))
        }),
        ("matches", STRING_TYPE, vec![STRING_TYPE], BOOL_TYPE, matches),
        ("find", STRING_TYPE, vec![STRING_TYPE], STRING_TYPE, find),
        ("findAll", STRING_TYPE, vec![STRING_TYPE], LIST_TYPE, find_all),
        ("findAll", STRING_TYPE, vec![STRING_TYPE, INT_TYPE], LIST_TYPE, find_all),
    ];
    for (number, (name, target, args, result, function)) in methods.into_iter().enumerate() {
        let signature = Signature::new(args).returns(result);
        env.add_member_overload(name, &format!("kubernetes_{number}"), target, signature, function)?;
    }
    env.add_overload("matches", "matches", vec![STRING_TYPE, STRING_TYPE], matches)?;
    Ok(env)
}

/// The string, or `""` for anything else.
pub(super) fn text<'b>(value: &'b (dyn Val + '_)) -> &'b str {
    value.downcast_ref::<CelString>().map_or("", CelString::inner)
}

/// The elements, or none for anything but a list.
pub(super) fn items<'b, 'v>(value: &'b (dyn Val + 'v)) -> &'b [Box<dyn Val + 'v>] {
    value.downcast_ref::<CelList>().map_or(&[], CelList::inner)
}

fn compare(name: &str, a: &dyn Val, b: &dyn Val) -> Result<Ordering, ExecutionError> {
    a.as_comparer().ok_or_else(|| ExecutionError::function_error(name, "the items have no order"))?.compare(b)
}

fn is_sorted<'b, 'v>(args: Vec<CowVal<'b, 'v>>) -> Outcome<'b, 'v> {
    let mut is_sorted = true;
    for pair in items(&*args[0]).windows(2) {
        is_sorted &= compare("isSorted", &*pair[0], &*pair[1])?.is_le();
    }
    Ok(CowVal::owned(CelBool::from(is_sorted)))
}

fn sum<'b, 'v>(args: Vec<CowVal<'b, 'v>>) -> Outcome<'b, 'v> {
    let [first, rest @ ..] = items(&*args[0]) else { return Ok(CowVal::owned(CelInt::from(0))) };
    let mut total = first.clone();
    for item in rest {
        let adder = total.as_adder().filter(|_| total.as_sizer().is_none());
        let adder = adder.ok_or_else(|| ExecutionError::function_error("sum", "the items are not numbers"))?;
        total = adder.add(&**item)?.into_owned();
    }
    Ok(CowVal::Owned(total))
}

fn extreme<'b, 'v>(name: &str, args: &[CowVal<'b, 'v>], wanted: Ordering) -> Outcome<'b, 'v> {
    let [first, rest @ ..] = items(&*args[0]) else {
        return Err(ExecutionError::function_error(name, "called on empty list"));
    };
    let mut best = first;
    for item in rest {
        if compare(name, &**item, &**best)? == wanted {
            best = item;
        }
    }
    Ok(CowVal::Owned(best.clone()))
}

fn index<'b, 'v>(found: Option<usize>) -> Outcome<'b, 'v> {
    Ok(CowVal::owned(CelInt::from(found.map_or(-1, |index| index as i64))))
}

struct Pattern {
    regex: Regex,
    /// It compiled to no more.
    bytes: usize,
}

impl Pattern {
    /// The expression, if the budget covers one search of `text`.
    fn paid_for(&self, text: &dyn Val) -> Result<&Regex, ExecutionError> {
        meter::spend(meter::weight(text) * (self.bytes / 256) as u64).map(|()| &self.regex)
    }
}

fn matches<'b, 'v>(args: Vec<CowVal<'b, 'v>>) -> Outcome<'b, 'v> {
    let whole = &*args[0];
    let is_match = with_pattern(text(&*args[1]), |pattern| Ok(pattern.paid_for(whole)?.is_match(text(whole))))?;
    Ok(CowVal::owned(CelBool::from(is_match)))
}

fn find<'b, 'v>(args: Vec<CowVal<'b, 'v>>) -> Outcome<'b, 'v> {
    let whole = &*args[0];
    let found = with_pattern(text(&*args[1]), |pattern| Ok(pattern.paid_for(whole)?.find(text(whole))))?;
    Ok(CowVal::owned(CelString::from(found.map_or("", |found| found.as_str()).to_owned())))
}

fn find_all<'b, 'v>(args: Vec<CowVal<'b, 'v>>) -> Outcome<'b, 'v> {
    let whole = &*args[0];
    let limit = args.get(2).and_then(|limit| usize::try_from(*limit.downcast_ref::<CelInt>()?.inner()).ok());
    let mut all = Vec::<Box<dyn Val + 'v>>::new();
    with_pattern(text(&*args[1]), |pattern| {
        pattern.paid_for(whole)?.find_iter(text(whole)).take(limit.unwrap_or(usize::MAX)).try_for_each(|found| {
            all.push(Box::new(CelString::from(found.as_str().to_owned())));
            // The next search may read to the end of the text again.
            pattern.paid_for(whole).map(drop)
        })
    })?;
    Ok(CowVal::owned(CelList::from(all)))
}

/// Finds errors of syntax, without the work of compiling.
pub(super) fn check_pattern(source: &str) -> Result<(), String> {
    match RegexBuilder::new(source).size_limit(0).build() {
        Err(regex::Error::Syntax(why)) => Err(why),
        _ => Ok(()),
    }
}

pub(super) fn forget_patterns() {
    PATTERNS.take();
}

fn with_pattern<T>(
    source: &str,
    work: impl FnOnce(&Pattern) -> Result<T, ExecutionError>,
) -> Result<T, ExecutionError> {
    PATTERNS.with_borrow_mut(|patterns| {
        if !patterns.contains_key(source) {
            patterns.insert(source.into(), compile_pattern(source)?);
        }
        work(&patterns[source])
    })
}

fn compile_pattern(source: &str) -> Result<Pattern, ExecutionError> {
    let mut failure = String::new();
    for bytes in PATTERN_BYTES {
        meter::spend((2000 + bytes / 16 + 100 * source.len()) as u64)?;
        // In Go, `\w` and `\d` are ASCII. A pattern with `.` or `[^a]` cannot be built that way here.
        let build = |unicode| RegexBuilder::new(source).unicode(unicode).size_limit(bytes).build();
        match build(false).or_else(|_| build(true)) {
            Ok(regex) => return Ok(Pattern { regex, bytes }),
            Err(regex::Error::Syntax(why)) => return Err(ExecutionError::function_error("matches", why)),
            Err(too_large) => failure = too_large.to_string(),
        }
    }
    Err(ExecutionError::function_error("matches", failure))
}
