//! A JSON value as a rule sees it, with the types that its schema gives.

use base64::{Engine, engine::general_purpose::STANDARD as BASE64};
use cel::{
    ExecutionError,
    common::{
        traits::{Adder, Container, Indexer, Iterable, Sizer, Zeroer},
        types::{CelBool, CelBytes, CelDouble, CelInt, CelList, CelMap, CelMapKey, CelNull, CelString, Type},
        value::{Builtin, BuiltinRef, CowVal, Val},
    },
};
use serde_json::Value;

use super::{
    library::{ENV, items},
    meter,
};
use crate::schema::Schema;

pub(super) fn typed<'v>(value: &'v Value, schema: Option<&'v Schema>) -> Box<dyn Val + 'v> {
    match value {
        Value::Null => Box::new(CelNull),
        Value::Bool(value) => Box::new(CelBool::from(*value)),
        Value::Number(number) => match number.as_i64() {
            Some(whole) if schema.is_none_or(|schema| schema.of_type != Some("number")) => {
                Box::new(CelInt::from(whole))
            }
            _ => Box::new(CelDouble::from(number.as_f64().unwrap_or_default())),
        },
        Value::String(text) => {
            let format = schema.and_then(|schema| schema.format.as_ref()).map(|format| format.name);
            format
                .and_then(|format| formatted(text, format))
                .unwrap_or_else(|| Box::new(CelString::from(text.as_str())))
        }
        Value::Array(items) => {
            let item_schema = schema.and_then(|schema| schema.items.as_deref());
            let list = CelList::from(Vec::from_iter(items.iter().map(|item| typed(item, item_schema))));
            match schema.and_then(|schema| schema.unique_by.as_deref()) {
                Some(keys) => Box::new(Unordered { list, keys }),
                None => Box::new(list),
            }
        }
        Value::Object(fields) => {
            // A property that is null counts as absent.
            let is_map = schema.is_none_or(|schema| schema.properties.is_empty());
            let present = fields.iter().filter(|(_, value)| is_map || !value.is_null());
            let entry = |(name, value): (&'v String, &'v Value)| {
                (CelMapKey::from(name.as_str()), typed(value, schema.and_then(|schema| schema.field(name))))
            };
            #[allow(clippy::disallowed_types, reason = "the interpreter takes only this type of map")]
            let map = std::collections::HashMap::from_iter(present.map(entry));
            Box::new(CelMap::from(map))
        }
    }
}

fn formatted<'v>(text: &str, format: &str) -> Option<Box<dyn Val + 'v>> {
    let time = match format {
        "byte" => return Some(Box::new(CelBytes::from(BASE64.decode(text).ok()?))),
        "date" => format!("{text}T00:00:00Z"),
        "date-time" => text.to_owned(),
        _ => return None,
    };
    let args = vec![CowVal::owned(CelString::from(time))];
    ENV.find_overload("timestamp", &args)?(args).ok().map(CowVal::into_owned)
}

/// A list of the type `set` or `map`. `==` ignores its order, and `+` is a union or a merge by key.
#[derive(Clone, Debug)]
struct Unordered<'v> {
    list: CelList<'v>,
    /// Empty for a set.
    keys: &'v [String],
}

impl Unordered<'_> {
    fn is_same_item(&self, a: &dyn Val, b: &dyn Val) -> bool {
        let (Some(first), Some(second), [_, ..]) = (a.as_indexer(), b.as_indexer(), self.keys) else {
            return a.equals(b);
        };
        let mut keys = self.keys.iter().map(|key| CelString::from(key.as_str()));
        keys.all(|key| first.get(&key).ok() == second.get(&key).ok())
    }
}

impl Adder for Unordered<'_> {
    fn add<'b, 'w>(&'b self, other: &(dyn Val + 'w)) -> Result<CowVal<'b, 'w>, ExecutionError>
    where
        Self: 'w,
    {
        let mut merged: Vec<Box<dyn Val + 'w>> = self.list.inner().iter().map(|item| item.clone_as_boxed()).collect();
        for item in items(other) {
            meter::spend(merged.len() as u64 * meter::weight(&**item))?;
            match merged.iter().position(|known| self.is_same_item(&**known, &**item)) {
                Some(index) => merged[index] = item.clone(),
                None => merged.push(item.clone()),
            }
        }
        Ok(CowVal::owned(Unordered { list: merged.into(), keys: self.keys }))
    }
}

/// In all else it is the list that it holds.
impl Val for Unordered<'_> {
    fn equals(&self, other: &dyn Val) -> bool {
        let is_among_own = |item: &dyn Val| {
            meter::spend(self.list.len() as u64 * meter::weight(item)).is_ok()
                && self.list.inner().iter().any(|own| own.equals(item))
        };
        let Some(others) = other.downcast_ref::<CelList>().filter(|others| others.len() == self.list.len()) else {
            return false;
        };
        self.list.inner().iter().zip(others.inner()).all(|(own, item)| own.equals(&**item) || is_among_own(&**item))
    }

    fn get_type(&self) -> &Type {
        Self::cel_type()
    }

    fn cel_type() -> &'static Type {
        <CelList as Val>::cel_type()
    }

    fn as_adder<'b, 'w>(&'b self) -> Option<&'b (dyn Adder + 'w)>
    where
        Self: 'w,
    {
        Some(self)
    }

    fn as_container(&self) -> Option<&dyn Container> {
        Some(&self.list)
    }

    fn as_indexer<'b, 'w>(&'b self) -> Option<&'b (dyn Indexer + 'w)>
    where
        Self: 'w,
    {
        Some(&self.list)
    }

    fn into_indexer<'w>(self: Box<Self>) -> Option<Box<dyn Indexer + 'w>>
    where
        Self: 'w,
    {
        Some(Box::new(self.list))
    }

    fn as_iterable<'b, 'w>(&'b self) -> Option<&'b (dyn Iterable + 'w)>
    where
        Self: 'w,
    {
        Some(&self.list)
    }

    fn as_sizer(&self) -> Option<&dyn Sizer> {
        Some(&self.list)
    }

    fn as_zeroer(&self) -> Option<&dyn Zeroer> {
        Some(&self.list)
    }

    fn clone_as_boxed<'w>(&self) -> Box<dyn Val + 'w>
    where
        Self: 'w,
    {
        Box::new(self.clone())
    }

    fn as_builtin<'b, 'w>(&'b self) -> BuiltinRef<'b, 'w>
    where
        Self: 'w,
    {
        BuiltinRef::List(&self.list)
    }

    fn into_builtin<'w>(self: Box<Self>) -> Option<Builtin<'w>>
    where
        Self: 'w,
    {
        Some(Builtin::List(self.list))
    }
}
