//! Query strings, read the same way for the API and the pages.

use chrono::{DateTime, Utc};

use crate::error::{Error, Result};
use crate::fleet::Filter;

pub struct Parameters(Vec<(String, String)>);

impl Parameters {
    pub fn parse(query: Option<&str>) -> Self {
        Self(form_urlencoded::parse(query.unwrap_or_default().as_bytes()).into_owned().collect())
    }

    /// Refuses other names: a misspelt filter would silently give the whole fleet's figures.
    pub fn only(self, known: &[&str]) -> Result<Self> {
        match self.0.iter().find(|(name, _)| !known.contains(&name.as_str())) {
            None => Ok(self),
            Some((name, _)) => Err(Error::Malformed(format!(
                "{name}: is not a parameter here; use {}",
                known.join(", ")
            ))),
        }
    }

    pub fn all(&self, name: &str) -> impl Iterator<Item = &str> {
        self.0.iter().filter(move |(own, _)| own == name).map(|(_, value)| value.as_str())
    }

    /// An empty value is as good as none, since that is how forms leave a field out.
    pub fn get(&self, name: &str) -> Option<&str> {
        self.all(name).last().filter(|value| !value.is_empty())
    }

    pub fn time(&self, name: &str) -> Result<Option<DateTime<Utc>>> {
        let Some(text) = self.get(name) else { return Ok(None) };
        // An offset's unescaped plus sign arrives as a space.
        let time = DateTime::parse_from_rfc3339(text)
            .or_else(|_| DateTime::parse_from_rfc3339(&text.replace(' ', "+")));
        time.map(|time| Some(time.to_utc())).map_err(|_| {
            Error::Malformed(format!(
                "{name}: {text:?} is not an RFC 3339 time such as 2026-12-25T10:00:00Z"
            ))
        })
    }

    pub fn filter(&self) -> Result<Filter> {
        Filter::parse(self.all("tag"))
    }

    /// The query string with some pairs dropped, and one added unless it is there.
    pub fn changed(&self, drop: impl Fn(&str, &str) -> bool, add: Option<(&str, &str)>) -> String {
        let pairs = self.0.iter().map(|(name, value)| (name.as_str(), value.as_str()));
        let kept = pairs.filter(|&(name, value)| !drop(name, value) && Some((name, value)) != add);
        form_urlencoded::Serializer::new(String::new()).extend_pairs(kept.chain(add)).finish()
    }
}
