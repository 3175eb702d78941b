//! Other people's clients against `regatta up`. They must be installed, so `.ci/run` runs these.

mod kubectl;
mod node_sdk;
