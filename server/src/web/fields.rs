//! A form's fields as text, so that a refused form can be shown again as it was typed.

use std::collections::BTreeMap;
use std::fmt::Display;

use chrono::{Datelike, NaiveDate};
use gpuherd_protocol::Tags;
use serde::Deserialize;

use super::link::Link;
use crate::error::{Error, Result};

const UNITS: [(&str, u32); 4] = [("d", 86_400), ("h", 3_600), ("min", 60), ("s", 1)];

#[derive(Default, Deserialize)]
#[serde(transparent)]
pub struct Fields(BTreeMap<String, String>);

impl Fields {
    /// Empty if it was not sent.
    pub fn get(&self, name: &str) -> &str {
        self.0.get(name).map_or("", |text| text.trim())
    }

    /// What was typed, or else what is set.
    pub fn or(&self, name: &str, set: impl Display) -> String {
        self.0.get(name).cloned().unwrap_or_else(|| set.to_string())
    }

    pub fn optional(&self, name: &str) -> Option<String> {
        Some(self.get(name).to_owned()).filter(|text| !text.is_empty())
    }

    /// With commas between.
    pub fn list(&self, name: &str) -> Vec<String> {
        self.get(name)
            .split(',')
            .map(str::trim)
            .filter(|own| !own.is_empty())
            .map(str::to_owned)
            .collect()
    }

    pub fn tags(&self, name: &str) -> Result<Tags> {
        let pair = |text: String| {
            let pair = text.split_once(':').or_else(|| text.split_once('='));
            let pair = pair.map(|(key, value)| (key.trim().to_owned(), value.trim().to_owned()));
            pair.ok_or_else(|| {
                Error::Invalid(format!("{name}: {text:?} is not key:value, as in team:vision"))
            })
        };
        self.list(name).into_iter().map(pair).collect()
    }

    pub fn whole(&self, name: &str) -> Result<u32> {
        self.get(name)
            .parse()
            .map_err(|_| Error::Invalid(format!("{name}: is not a whole number such as 2")))
    }

    pub fn optional_whole(&self, name: &str) -> Result<Option<u32>> {
        self.optional(name).map(|_| self.whole(name)).transpose()
    }

    pub fn number(&self, name: &str) -> Result<f64> {
        number(name, self.get(name))
    }

    pub fn optional_number(&self, name: &str) -> Result<Option<f64>> {
        self.optional(name).map(|_| self.number(name)).transpose()
    }

    /// Of the row that a button is in.
    pub fn id(&self) -> Result<i64> {
        self.get("id").parse().map_err(|_| Error::Malformed("id: is not a number".into()))
    }

    /// To `path`, with those of the named fields that are filled in.
    pub fn link(&self, path: &str, names: &[&str]) -> Link {
        names
            .iter()
            .filter(|name| !self.get(name).is_empty())
            .fold(Link::to(path), |link, name| link.and(name, self.get(name)))
    }

    pub fn seconds(&self, name: &str) -> Result<u32> {
        let text = self.get(name);
        let read = |&(unit, seconds): &(&str, u32)| {
            let count: f64 = text.strip_suffix(unit)?.trim().parse().ok()?;
            Some((count * f64::from(seconds)).round())
                .filter(|own| (0.0..=u32::MAX.into()).contains(own))
        };
        let refuse = || {
            Error::Invalid(format!("{name}: is not a length of time such as 30 min, 12 h or 7 d"))
        };
        Ok(UNITS.iter().find_map(read).ok_or_else(refuse)? as u32)
    }

    pub fn optional_seconds(&self, name: &str) -> Result<Option<u32>> {
        self.optional(name).map(|_| self.seconds(name)).transpose()
    }
}

/// Exactly, and as [`Fields::seconds`] reads it.
pub fn length(seconds: impl std::borrow::Borrow<u32>) -> String {
    let seconds = *seconds.borrow();
    let (unit, each) =
        UNITS.into_iter().find(|&(_, each)| seconds.is_multiple_of(each)).unwrap_or(("s", 1));
    format!("{} {unit}", seconds / each)
}

/// From a date field that may be empty.
pub fn optional_date(field: &str, text: &str) -> Result<Option<NaiveDate>> {
    let read = || text.parse().ok().filter(|date: &NaiveDate| (1971..2200).contains(&date.year()));
    let refusal = || Error::Invalid(format!("{field}: is not a date such as 2026-12-01"));
    (!text.is_empty()).then(|| read().ok_or_else(refusal)).transpose()
}

pub fn number(field: &str, text: &str) -> Result<f64> {
    text.trim()
        .parse()
        .map_err(|_| Error::Invalid(format!("{field}: is not a number such as 1.25")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_length_is_read_as_it_is_written() {
        let read = |text: &str| Fields([("hold".into(), text.into())].into()).seconds("hold").ok();
        for seconds in [61, 600, 5_400, 36_000, 172_800] {
            assert_eq!(read(&length(seconds)), Some(seconds));
        }
        assert_eq!(
            ["1.5h", "12", "-1 h", "NaN s", "1e30 d"].map(read),
            [Some(5_400), None, None, None, None]
        );
    }
}
