//! The columns of `kubectl get`.

use jiff::Timestamp;
use regatta_manifest::Printable;
use serde_json::{Value, json};

use crate::{json, jsonpath::JsonPath};

pub(crate) struct Column {
    name: String,
    /// An OpenAPI type, or `date` for a time shown as an age.
    of_type: String,
    description: String,
    /// Above zero, the column shows only with `-o wide`.
    priority: i64,
    read: Box<dyn Fn(&Value) -> Value + Send + Sync>,
}

impl Column {
    pub(crate) fn computed(name: &str, of_type: &str, read: impl Fn(&Value) -> Value + Send + Sync + 'static) -> Self {
        Self {
            name: name.into(),
            of_type: of_type.into(),
            description: String::new(),
            priority: 0,
            read: Box::new(read),
        }
    }

    /// The text at a dotted path.
    pub(crate) fn text(name: &str, path: &'static str) -> Self {
        Self::computed(name, "string", move |object| match json::at(object, path) {
            Value::Null => "<none>".into(),
            value => value.clone(),
        })
    }

    pub(crate) fn age() -> Self {
        Self::computed("Age", "date", |object| object["metadata"]["creationTimestamp"].clone())
    }

    /// One of a definition's `additionalPrinterColumns`, unless its JSONPath is not supported.
    pub(crate) fn defined(source: &Value) -> Option<Self> {
        let path = JsonPath::parse(json::text(&source["jsonPath"]))?;
        let read = move |object: &Value| path.first(object).cloned().unwrap_or_default();
        Some(Self {
            description: json::plain(&source["description"]),
            priority: source["priority"].as_i64().unwrap_or_default(),
            ..Self::computed(json::text(&source["name"]), json::text(&source["type"]), read)
        })
    }

    pub(crate) fn wide(self) -> Self {
        Self { priority: 1, ..self }
    }

    pub(crate) fn heading(&self) -> Value {
        let Self { name, of_type, description, priority, .. } = self;
        json!({
            "name": Printable(name).to_string(), "type": of_type, "format": "",
            "description": description, "priority": priority,
        })
    }

    pub(crate) fn cell(&self, object: &Value, now: Timestamp) -> Value {
        match (self.of_type.as_str(), (self.read)(object)) {
            ("date", Value::String(time)) => age(&time, now).into(),
            ("string", value) if !value.is_null() => Printable(json::plain(&value)).to_string().into(),
            ("integer" | "number", value @ Value::Number(_)) => value,
            ("boolean", value @ Value::Bool(_)) => value,
            _ => Value::Null,
        }
    }
}

/// The time since `time`, in the two or three figures that kubectl shows.
fn age(time: &str, now: Timestamp) -> String {
    type Unit = (i64, char);
    const SECOND: Unit = (1, 's');
    const MINUTE: Unit = (60, 'm');
    const HOUR: Unit = (3600, 'h');
    const DAY: Unit = (24 * HOUR.0, 'd');
    const YEAR: Unit = (365 * DAY.0, 'y');

    let elapsed = time.parse().map(|time: Timestamp| now.as_second() - time.as_second());
    let Ok(seconds @ -1..) = elapsed else { return "<invalid>".into() };
    let seconds = seconds.max(0);
    let bands = [
        (2 * MINUTE.0, SECOND, None),
        (10 * MINUTE.0, MINUTE, Some(SECOND)),
        (3 * HOUR.0, MINUTE, None),
        (8 * HOUR.0, HOUR, Some(MINUTE)),
        (2 * DAY.0, HOUR, None),
        (8 * DAY.0, DAY, Some(HOUR)),
        (2 * YEAR.0, DAY, None),
        (8 * YEAR.0, YEAR, Some(DAY)),
    ];
    let band = bands.into_iter().find(|(below, ..)| seconds < *below);
    let (_, (size, letter), minor) = band.unwrap_or((i64::MAX, YEAR, None));
    let (whole, rest) = (seconds / size, seconds % size);
    match minor {
        Some((size, minor)) if rest >= size => format!("{whole}{letter}{}{minor}", rest / size),
        _ => format!("{whole}{letter}"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ages_lose_precision_as_they_grow() {
        let cases = [(-5, "<invalid>"), (119, "119s"), (120, "2m"), (125, "2m5s"), (601, "10m")];
        for (seconds, shown) in cases.into_iter().chain([(11_000, "3h3m"), (200_000, "2d7h")]) {
            let now = Timestamp::from_second(seconds).unwrap();
            assert_eq!(age("1970-01-01T00:00:00Z", now), shown);
        }
    }
}
