//! Seeded runs of a matchmaker's day, with faults, and the check of what came of them.
//!
//! A seed gives a [`schedule`]. The [`workload`] plays it on a [`stage`] and writes a [`history`], which
//! [`check`] judges. One of its [`builds`] is bad. Where games have a real SDK server, a second Fleet's [`race`] the
//! matchmaker, and named [`players`] take seats in a third.
//! `REGATTA_SEEDS=FROM..TO` runs other seeds than the usual ones.

mod broken_allocators;
mod builds;
mod check;
mod cluster;
mod history;
mod observation;
mod players;
mod process;
mod race;
mod racing;
mod request;
mod schedule;
mod seeds;
mod stage;
mod standalone;
mod tunnel;
mod workload;
