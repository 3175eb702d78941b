//! From a ConversionReview to typed conversions, and back.

use std::{
    collections::BTreeMap,
    fmt::Display,
    future,
    panic::{AssertUnwindSafe, catch_unwind},
};

use regatta_manifest::quote;
use serde_json::{Value, json};

use crate::Object;

/// The conversion webhook of a kind with several versions.
///
/// One version is the hub. Each other is a spoke, and converts to and from the hub with `From` or `TryFrom`.
/// Between two spokes, an object goes through the hub. A conversion must carry `metadata` over.
///
/// ```
/// use regatta_runtime::{Conversion, Object};
///
/// fn conversion<V1, V2>() -> Conversion<V2>
/// where
///     V1: Object + From<V2>,
///     V2: Object + From<V1>,
/// {
///     Conversion::<V2>::hub().spoke::<V1>()
/// }
/// ```
#[derive(Clone)]
#[must_use]
pub struct Conversion<Hub> {
    /// By `apiVersion`. The hub is among them.
    versions: BTreeMap<String, Spoke<Hub>>,
}

#[derive(Clone)]
struct Spoke<Hub> {
    to_hub: fn(Value) -> Result<Hub, String>,
    from_hub: fn(Hub) -> Result<Value, String>,
}

impl<Hub: Object> Conversion<Hub> {
    /// A conversion that knows only the hub so far.
    pub fn hub() -> Self {
        Self { versions: BTreeMap::new() }.spoke::<Hub>()
    }

    /// Adds the version `K`. The error of a `TryFrom` fails the request that needed the conversion.
    pub fn spoke<K>(mut self) -> Self
    where
        K: Object + TryFrom<Hub, Error: Display> + TryInto<Hub, Error: Display>,
    {
        let spoke = Spoke {
            to_hub: |mut object| {
                // Server-side apply converts an object without the fields that a manager gives up, which may be all.
                if object["spec"].is_null() {
                    object["spec"] = json!({});
                }
                let typed: K = serde_json::from_value(object).map_err(|error| format!("cannot read it: {error}"))?;
                typed.try_into().map_err(|error| error.to_string())
            },
            from_hub: |hub| {
                let typed = K::try_from(hub).map_err(|error| error.to_string())?;
                serde_json::to_value(typed).map_err(|error| error.to_string())
            },
        };
        self.versions.insert(K::api_version(&()).into(), spoke);
        self
    }

    /// Answers a ConversionReview. A test can call it with no server.
    ///
    /// One object that cannot be read or converted, or a panic, fails the whole review.
    pub fn review(&self, mut review: Value) -> impl Future<Output = Value> + Send + use<Hub> {
        let request = review.get_mut("request").map(Value::take).unwrap_or_default();
        let uid = request["uid"].clone();
        let outcome = catch_unwind(AssertUnwindSafe(|| self.convert_all(request)));
        let response = match outcome.unwrap_or_else(|_| Err("the conversion panicked".into())) {
            Ok(objects) => json!({"uid": uid, "result": {"status": "Success"}, "convertedObjects": objects}),
            Err(why) => {
                let message = quote::abridge(&why, quote::MAX_LINE_BYTES);
                json!({"uid": uid, "result": {"status": "Failure", "message": message}})
            }
        };
        // `v1` and `v1beta1` have the same fields.
        let api_version = review["apiVersion"].as_str().unwrap_or("apiextensions.k8s.io/v1");
        future::ready(json!({"apiVersion": api_version, "kind": "ConversionReview", "response": response}))
    }

    fn convert_all(&self, mut request: Value) -> Result<Vec<Value>, String> {
        let Some(Value::Array(objects)) = request.get_mut("objects").map(Value::take) else {
            return Err("the review has no request.objects".into());
        };
        let desired = &request["desiredAPIVersion"];
        let convert = |object: Value| {
            let (name, found) = (object["metadata"]["name"].clone(), object["apiVersion"].clone());
            self.convert(object, desired)
                .map_err(|why| format!("cannot convert {name} from {found} to {desired}: {why}"))
        };
        objects.into_iter().map(convert).collect()
    }

    fn convert(&self, object: Value, desired: &Value) -> Result<Value, String> {
        let kind = Hub::kind(&());
        if object["kind"] != *kind {
            return Err(format!("it is a {}, and this webhook converts a {kind}", object["kind"]));
        }
        if object["apiVersion"] == *desired {
            return Ok(object);
        }
        let spoke = |version: &Value| {
            let found = version.as_str().and_then(|version| self.versions.get(version));
            found.ok_or_else(|| format!("{version} is neither the hub nor a spoke"))
        };
        let (source, target) = (spoke(&object["apiVersion"])?, spoke(desired)?);
        (target.from_hub)((source.to_hub)(object)?)
    }
}
