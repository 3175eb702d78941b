//! The parts of a request that an index can look up.

use std::{ops::RangeInclusive, slice};

use kube::ResourceExt;
use regatta_api::{GameServer, PriorityType};
use regatta_model::seats;

use crate::totals::Usage;

pub(super) const ANY: RangeInclusive<i64> = i64::MIN..=i64::MAX;

/// Something that holds for every server that a request accepts, and perhaps for others.
pub(super) struct Condition<'a> {
    pub(super) attribute: Attribute,
    /// The name of the label, the counter or the list.
    pub(super) key: &'a str,
    pub(super) wanted: Wanted<'a>,
}

pub(super) enum Wanted<'a> {
    /// [`ANY`] takes every text too.
    Within(RangeInclusive<i64>),
    OneOf(&'a [String]),
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Attribute {
    /// Every server has it.
    Existence,
    Label,
    MissingLabel,
    ListValue,
    Count,
    Free(PriorityType),
    /// As a party sees it: a list that is no room's has no limit.
    FreeSeats,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Value<'a> {
    Number(i64),
    Text(&'a str),
}

impl<'a> Condition<'a> {
    pub(super) fn within(attribute: Attribute, key: &'a str, range: RangeInclusive<i64>) -> Self {
        Self { attribute, key, wanted: Wanted::Within(range) }
    }

    pub(super) fn one_of(attribute: Attribute, key: &'a str, texts: &'a [String]) -> Self {
        Self { attribute, key, wanted: Wanted::OneOf(texts) }
    }
}

impl Attribute {
    pub(super) fn values_of<'a>(self, key: &str, server: &'a GameServer) -> impl Iterator<Item = Value<'a>> + use<'a> {
        let texts = match self {
            Self::Label => server.labels().get(key).map(slice::from_ref),
            Self::ListValue => server.status.as_ref().and_then(|it| it.lists.get(key)).map(|list| &list.values[..]),
            _ => None,
        };
        let free = |kind| Usage::of(server, kind, key).map(Usage::free);
        let number = match self {
            Self::Label | Self::ListValue => None,
            Self::Existence => Some(0),
            Self::MissingLabel => (!server.labels().contains_key(key)).then_some(0),
            Self::Count => Usage::of(server, PriorityType::Counter, key).map(|usage| usage.count),
            Self::Free(kind) => free(kind),
            Self::FreeSeats => {
                let is_room = seats::list_name(server.annotations()) == Some(key);
                Some(free(PriorityType::List).filter(|_| is_room).unwrap_or(i64::MAX))
            }
        };
        texts.into_iter().flatten().map(|text| Value::Text(text)).chain(number.map(Value::Number))
    }
}
