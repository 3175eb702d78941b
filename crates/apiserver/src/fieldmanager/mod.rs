//! Who owns which field of an object, and what server-side apply makes of that. It is all pure.
//!
//! A [`Layout`] says how a kind's objects divide into fields that can be owned, and a [`FieldSet`]
//! holds some of them. [`ManagedFields`] keeps one set for each [`Manager`], by two rules:
//!
//! - An update takes the fields that it changes.
//! - An apply owns exactly the fields that it names. It may not change another manager's field
//!   unless it is forced, and what it no longer names goes away unless someone else owns it.

pub(crate) mod client_side;
mod comparison;
mod conflict;
mod fields;
mod layout;
mod managed_fields;
mod manager;
mod merge;
mod path_element;
#[cfg(test)]
mod properties;
mod schema;
mod versions;

pub(crate) use self::{
    conflict::Conflicts,
    fields::FieldSet,
    layout::Layout,
    managed_fields::{AppliedConfig, ManagedFields},
    manager::{Manager, Operation},
};
