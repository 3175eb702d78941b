//! The product as users meet it: a real `regatta up` or a real cluster, with real games.
#![allow(clippy::unwrap_used)]

mod clients;
mod cluster;
mod daemon;
mod faults;
mod game;
mod kubeconfigs;
mod local;
mod matchmaker;
mod player;
mod registry;
mod scenarios;
mod standalone;
mod terminal;
mod web;
mod world;
