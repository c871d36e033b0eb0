//! Which GPUs a price or a commitment is for.

use std::fmt;

use gpuherd_protocol::Tags;
use serde::Serialize;
use utoipa::ToSchema;

use crate::error::{Result, check_tags, check_text, require};
use crate::telemetry::tags;

const MODEL: &str = "model";

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, ToSchema)]
pub struct Selector {
    /// Null is any.
    pub model: Option<String>,
    /// The host must have them all.
    #[schema(value_type = BTreeMap<String, String>)]
    pub tags: Tags,
}

impl Selector {
    pub fn checked(model: Option<String>, mut tags: Tags) -> Result<Self> {
        if let Some(model) = &model {
            check_text(format_args!("model"), model)?;
            require!(!tags.contains_key(MODEL), "tags.model: repeats model; give it once");
        }
        check_tags(format_args!("tags"), &tags)?;
        tags::make_filterable(&mut tags);
        Ok(Self { model: model.or_else(|| tags.remove(MODEL)), tags })
    }

    /// From the form of [`Self::as_tags`].
    pub fn of_tags(mut tags: Tags) -> Self {
        Self { model: tags.remove(MODEL), tags }
    }

    /// With the model among them, as a device has it.
    pub fn as_tags(&self) -> Tags {
        self.conditions().map(|(key, value)| (key.to_owned(), value.to_owned())).collect()
    }

    pub fn conditions(&self) -> impl Iterator<Item = (&str, &str)> {
        let tags = self.tags.iter().map(|(key, value)| (&**key, &**value));
        self.model.as_deref().map(|model| (MODEL, model)).into_iter().chain(tags)
    }

    /// `device` has its host's tags and `model`. Only spot hosts have a `spot` tag.
    pub fn matches(&self, device: &Tags) -> bool {
        let has = |key| device.get(key).map(String::as_str).or((key == "spot").then_some("false"));
        self.conditions().all(|(key, value)| has(key) == Some(value))
    }

    /// Whether one GPU could match both.
    pub fn meets(&self, other: &Self) -> bool {
        let agrees = |(key, value)| other.conditions().all(|own| own.0 != key || own.1 == value);
        self.conditions().all(agrees)
    }
}

impl fmt::Display for Selector {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(self.model.as_deref().unwrap_or("Any model"))?;
        self.tags.iter().try_for_each(|(key, value)| write!(out, ", {key}:{value}"))
    }
}
