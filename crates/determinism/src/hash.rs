//! Hash tables whose order follows from a simulation's seed. Other seeds try other orders.

use std::hash::{BuildHasher, DefaultHasher, Hasher};

use crate::simulated;

pub type HashMap<K, V> = std::collections::HashMap<K, V, RandomState>;
pub type HashSet<T> = std::collections::HashSet<T, RandomState>;

/// The hasher of `std`, with its secret keys unless the table is made in a simulation.
#[derive(Clone, Debug)]
pub struct RandomState(Keys);

#[derive(Clone, Debug)]
enum Keys {
    Secret(std::hash::RandomState),
    Seeded(u64),
}

impl Default for RandomState {
    fn default() -> Self {
        Self(match simulated::current() {
            Some(simulated) => Keys::Seeded(simulated.seed),
            None => Keys::Secret(std::hash::RandomState::new()),
        })
    }
}

impl BuildHasher for RandomState {
    type Hasher = DefaultHasher;

    fn build_hasher(&self) -> DefaultHasher {
        match &self.0 {
            Keys::Secret(keys) => keys.build_hasher(),
            Keys::Seeded(seed) => {
                let mut hasher = DefaultHasher::new();
                hasher.write_u64(*seed);
                hasher
            }
        }
    }
}
