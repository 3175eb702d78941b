//! Inputs for property tests.

use proptest::{collection::vec, prelude::*};
use serde_json::Value;

/// Any JSON whose keys and strings match `words`. With few words, two values often meet.
pub(crate) fn json(words: &'static str) -> impl Strategy<Value = Value> {
    let scalar = prop_oneof![
        any::<Option<bool>>().prop_map(Value::from),
        (0..3u8).prop_map(Value::from),
        words.prop_map(Value::from)
    ];
    scalar.prop_recursive(4, 24, 3, move |inner: BoxedStrategy<Value>| {
        prop_oneof![
            1 => vec(inner.clone(), 0..4).prop_map(Value::from),
            3 => vec((words, inner), 0..4).prop_map(Value::from_iter),
        ]
    })
}
