//! The rules, one to a file, each with its table of cases.

mod prelude;
#[cfg(test)]
pub(super) mod testing;

use std::sync::LazyLock;

use super::rule::Rule;
use crate::error::{Error, Result};

// From `build.rs`: a module for each other file here, and `IN_FILES` with their rules.
include!(concat!(env!("OUT_DIR"), "/rules.rs"));

/// By rank.
pub static ALL: LazyLock<Vec<&Rule>> = LazyLock::new(|| {
    let mut rules = IN_FILES.to_vec();
    rules.sort_by_key(|rule| rule.rank);
    rules
});

pub fn find(name: &str) -> Result<&'static Rule> {
    ALL.iter().copied().find(|rule| rule.name == name).ok_or_else(|| {
        let known = Vec::from_iter(ALL.iter().map(|rule| rule.name)).join(", ");
        Error::NotFound(format!("rule: there is none named {name:?}; use one of {known}"))
    })
}

#[cfg(test)]
#[test]
fn a_rule_yields_only_to_those_before_it() {
    for (at, rule) in ALL.iter().enumerate() {
        let is_earlier = |other: &&Rule| ALL[..at].iter().any(|own| own.name == other.name);
        assert!(rule.yields_to.iter().all(is_earlier) && !is_earlier(rule), "{}", rule.name);
        assert!(!rule.title.is_empty() && !rule.graph.is_empty(), "{}", rule.name);
    }
}
