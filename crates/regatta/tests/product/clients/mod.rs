//! Other people's clients against `regatta up`. They must be installed, so `.ci/run` runs these.

mod chart;
mod dashboard;
mod extism;
mod kubectl;
mod manual;
mod node_conformance;
mod node_sdk;
mod prometheus;
mod rooms;
