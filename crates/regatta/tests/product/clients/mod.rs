//! Other people's clients against `regatta up`. They must be installed, so `.ci/run` runs these.

mod extism;
mod kubectl;
mod node_conformance;
mod node_sdk;
