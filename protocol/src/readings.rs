use std::fmt;

use serde::de::{Deserialize, Deserializer, IgnoredAny, MapAccess, Visitor};
use serde::ser::{Serialize, SerializeMap, Serializer};

use crate::Metric;

/// Readings by metric name. A metric that is left out or null is absent, which is not zero.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Readings(Vec<(Metric, f64)>);

impl Readings {
    pub fn get(&self, metric: Metric) -> Option<f64> {
        self.iter().find(|&(known, _)| known == metric).map(|(_, value)| value)
    }

    /// Records a reading as given. `None` and values that JSON cannot carry change nothing.
    pub fn set(&mut self, metric: Metric, value: impl Into<Option<f64>>) {
        let Some(value) = value.into().filter(|value| value.is_finite()) else { return };
        match self.0.binary_search_by_key(&metric, |&(known, _)| known) {
            Ok(at) => self.0[at].1 = value,
            Err(at) => self.0.insert(at, (metric, value)),
        }
    }

    pub fn retain(&mut self, keep: impl Fn(Metric) -> bool) {
        self.0.retain(|&(metric, _)| keep(metric));
    }

    /// Drops digits that the server would not keep. Values out of range stay, to be counted there.
    #[must_use]
    pub fn rounded(mut self) -> Self {
        for (metric, value) in &mut self.0 {
            if let Some(steps) = metric.to_steps(*value) {
                *value = metric.from_steps(steps.into());
            }
        }
        self
    }

    /// In catalogue order.
    pub fn iter(&self) -> impl Iterator<Item = (Metric, f64)> {
        self.0.iter().copied()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

impl FromIterator<(Metric, f64)> for Readings {
    fn from_iter<I: IntoIterator<Item = (Metric, f64)>>(values: I) -> Self {
        let mut readings = Self::default();
        values.into_iter().for_each(|(metric, value)| readings.set(metric, value));
        readings
    }
}

impl Serialize for Readings {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(Some(self.0.len()))?;
        for (metric, value) in self.iter() {
            let whole = value as i64;
            if whole as f64 == value {
                map.serialize_entry(metric.name(), &whole)?;
            } else {
                map.serialize_entry(metric.name(), &value)?;
            }
        }
        map.end()
    }
}

impl<'de> Deserialize<'de> for Readings {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(ReadingsVisitor)
    }
}

/// A key, read without a copy.
struct Name(Option<Metric>);

impl<'de> Deserialize<'de> for Name {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_str(Self(None))
    }
}

impl Visitor<'_> for Name {
    type Value = Self;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("a metric's name")
    }

    fn visit_str<E>(self, name: &str) -> Result<Self, E> {
        Ok(Self(Metric::from_name(name)))
    }
}

struct ReadingsVisitor;

impl<'de> Visitor<'de> for ReadingsVisitor {
    type Value = Readings;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("an object of metric names and numbers")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Readings, A::Error> {
        let mut readings = Readings::default();
        while let Some(Name(metric)) = map.next_key()? {
            match metric {
                Some(metric) => readings.set(metric, map.next_value::<Option<f64>>()?),
                // A newer agent's metric.
                None => drop(map.next_value::<IgnoredAny>()?),
            }
        }
        Ok(readings)
    }
}

#[cfg(feature = "openapi")]
mod openapi {
    use utoipa::openapi::schema::{AdditionalProperties, SchemaType};
    use utoipa::openapi::{ObjectBuilder, RefOr, Schema, Type};

    use super::{Metric, Readings};

    impl utoipa::ToSchema for Readings {}

    impl utoipa::PartialSchema for Readings {
        fn schema() -> RefOr<Schema> {
            let object = ObjectBuilder::new()
                .description(Some("Values by metric. One that is left out or null is not known."))
                .additional_properties(Some(AdditionalProperties::FreeForm(true)));
            let object =
                Metric::ALL.iter().map(|metric| metric.spec()).fold(object, |all, spec| {
                    let number = ObjectBuilder::new()
                        .schema_type(SchemaType::from_iter([Type::Number, Type::Null]))
                        .description(Some(spec.meaning));
                    all.property(spec.name, number)
                });
            object.into()
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn unknown_and_null_metrics_are_absent() {
        let json = r#"{"power_watts": 70.5, "sm_activity_percent": null, "from_the_future": [1]}"#;
        let readings: Readings = serde_json::from_str(json).unwrap();
        assert_eq!(readings.iter().collect::<Vec<_>>(), [(Metric::Power, 70.5)]);
    }

    #[test]
    fn rounding_keeps_the_json_short_and_leaves_bad_values_visible() {
        let readings = Readings::from_iter([
            (Metric::Power, 612.4321),
            (Metric::GraphicsActivity, 808.0),
            (Metric::Temperature, f64::NAN),
        ]);
        assert_eq!(
            serde_json::to_string(&readings.rounded()).unwrap(),
            r#"{"graphics_activity_percent":808,"power_watts":612.4}"#
        );
    }
}
