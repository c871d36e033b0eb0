//! Addresses. A page's whole state is in its query string, so each control is a link to this page
//! with something changed.

use std::fmt::{self, Display};

use crate::parameters::{FILTER, Parameters};

pub const FLEET: &str = "/fleet";
pub const RECOMMENDATIONS: &str = "/recommendations";
pub const SCHEDULER: &str = "/scheduler";
pub const SHARING: &str = "/workloads/sharing";
pub const WORKLOADS: &str = "/workloads";

pub const TIME: [&str; 3] = ["window", "from", "to"];

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Link {
    path: String,
    pairs: Vec<(String, String)>,
}

impl Link {
    pub fn to(path: impl Into<String>) -> Self {
        Self { path: path.into(), pairs: Vec::new() }
    }

    pub fn here(path: impl Into<String>, parameters: &Parameters) -> Self {
        let given = parameters.pairs().filter(|(_, value)| !value.is_empty());
        given.fold(Self::to(path), |link, (name, value)| link.and(name, value))
    }

    /// Another page, with the same time frame and filters.
    pub fn at(&self, path: &str) -> Self {
        Self {
            path: path.to_owned(),
            ..self.keeping(|name, _| TIME.contains(&name) || FILTER.contains(&name))
        }
    }

    /// In place of any value that the name has.
    pub fn with(&self, name: &str, value: impl Display) -> Self {
        self.without(&[name]).and(name, value)
    }

    /// Beside any values that the name has.
    pub fn and(&self, name: &str, value: impl Display) -> Self {
        let (mut link, pair) = (self.clone(), (name.to_owned(), value.to_string()));
        link.pairs.extend((!self.pairs.contains(&pair)).then_some(pair));
        link
    }

    pub fn without(&self, names: &[&str]) -> Self {
        self.keeping(|name, _| !names.contains(&name))
    }

    pub fn keeping(&self, keep: impl Fn(&str, &str) -> bool) -> Self {
        let mut link = self.clone();
        link.pairs.retain(|(name, value)| keep(name, value));
        link
    }

    /// Only the parts with this value of a tag, or with none.
    pub fn within(&self, key: &str, value: Option<&str>) -> Self {
        let of_key = |name: &str, own: &str| match name {
            "tag" => own.split_once(':').is_some_and(|(own, _)| own == key),
            "untagged" => own == key,
            _ => false,
        };
        let link = self.keeping(|name, own| !of_key(name, own));
        value.map_or_else(
            || link.and("untagged", key),
            |value| link.and("tag", format!("{key}:{value}")),
        )
    }

    pub fn path(&self) -> &str {
        &self.path
    }

    /// For a form's hidden fields.
    pub fn pairs(&self) -> &[(String, String)] {
        &self.pairs
    }

    pub fn query(&self) -> String {
        let query =
            form_urlencoded::Serializer::new(String::new()).extend_pairs(&self.pairs).finish();
        // A colon is allowed here, and every tag has one.
        query.replace("%3A", ":")
    }
}

impl Display for Link {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let mark = if self.pairs.is_empty() { "" } else { "?" };
        write!(out, "{}{mark}{}", self.path, self.query())
    }
}

/// One of a row of links, such as the time frames.
pub struct Choice {
    pub label: String,
    pub link: Link,
    pub current: bool,
}

impl Choice {
    pub fn new(label: impl Into<String>, link: Link, current: bool) -> Self {
        Self { label: label.into(), link, current }
    }
}

/// A form's `back` or `next` field must not be able to send people on to another site.
pub fn local_path(path: &str) -> &str {
    let plain = path.bytes().all(|byte| byte.is_ascii_graphic() && byte != b'\\');
    if plain && path.starts_with('/') && !path.starts_with("//") { path } else { "/" }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_form_returns_only_to_this_site() {
        assert_eq!(local_path("/?window=7d"), "/?window=7d");
        for path in ["", "https://a.example", "//a.example", "/\\a.example", "/\t/a.example"] {
            assert_eq!(local_path(path), "/", "{path:?}");
        }
    }

    #[test]
    fn another_page_keeps_the_time_and_the_filters_and_values_stay_whole() {
        let here = Parameters::parse(Some("window=7d&sort=name&q=&tag=team:a&tag=env:prod"));
        let link = Link::here("/fleet", &here).at("/").within("team", Some("R&D #1"));
        assert_eq!(link.to_string(), "/?window=7d&tag=env:prod&tag=team:R%26D+%231");
    }
}
