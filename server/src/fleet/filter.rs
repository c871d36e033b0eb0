//! Which parts of the fleet a query is about. A part's tags are its host's, overridden by its
//! holder's, so a filter is judged on each side once and the two verdicts combine by bits.

use std::collections::{BTreeMap, BTreeSet};

use gpuherd_protocol::Tags;

use crate::error::{Error, Result};

/// One bit each in a [`Verdict`].
const MOST_KEYS: usize = 64;
const MOST_VALUES: usize = 1_000;

/// Tags that say where the hardware is, which no holder can override.
const HARDWARE_KEYS: [&str; 5] = ["cluster", "provider", "region", "data_center", "model"];

pub fn holder_can_set(key: &str) -> bool {
    !HARDWARE_KEYS.contains(&key)
}

/// Values of one key are alternatives, and all keys must match.
#[derive(Clone, Debug, Default)]
pub struct Filter(BTreeMap<String, BTreeSet<String>>);

/// For each of the filter's keys, whether some tags decide it and whether they fail it.
#[derive(Clone, Copy, Debug, Default)]
pub struct Verdict {
    decided: u64,
    failed: u64,
}

impl Verdict {
    pub fn passes_with(self, holder: Self) -> bool {
        (self.failed & !holder.decided) | holder.failed == 0
    }
}

impl Filter {
    pub fn parse<'a>(tags: impl IntoIterator<Item = &'a str>) -> Result<Self> {
        let mut filter = Self::default();
        for (count, tag) in tags.into_iter().enumerate() {
            let Some((key, value)) = tag.split_once(':').filter(|(key, _)| !key.is_empty()) else {
                return Err(Error::Malformed(format!(
                    "tag: {tag:?} is not key:value, as in team:vision"
                )));
            };
            filter.0.entry(key.to_owned()).or_default().insert(value.to_owned());
            if filter.0.len() > MOST_KEYS || count >= MOST_VALUES {
                return Err(Error::Malformed(format!(
                    "tag: is given too often; use at most {MOST_KEYS} keys and {MOST_VALUES} values"
                )));
            }
        }
        Ok(filter)
    }

    pub fn depends_on_holders(&self) -> bool {
        self.0.keys().any(|key| holder_can_set(key))
    }

    pub fn judge_host(&self, tags: &Tags) -> Verdict {
        self.judge(tags, |_| true)
    }

    pub fn judge_holder(&self, tags: &Tags) -> Verdict {
        self.judge(tags, |key| holder_can_set(key) && tags.contains_key(key))
    }

    fn judge(&self, tags: &Tags, decides: impl Fn(&str) -> bool) -> Verdict {
        let mut verdict = Verdict::default();
        for (bit, (key, values)) in self.0.iter().enumerate().filter(|(_, (key, _))| decides(key)) {
            verdict.decided |= 1 << bit;
            verdict.failed |=
                u64::from(tags.get(key).is_none_or(|own| !values.contains(own))) << bit;
        }
        verdict
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn passes(filter: &[&str], holder: &[(&str, &str)]) -> bool {
        let tags = |pairs: &[(&str, &str)]| -> Tags {
            pairs.iter().map(|&(key, value)| (key.into(), value.into())).collect()
        };
        let filter = Filter::parse(filter.iter().copied()).unwrap();
        let host = filter.judge_host(&tags(&[("team", "infra"), ("cluster", "east")]));
        host.passes_with(filter.judge_holder(&tags(holder)))
    }

    #[test]
    fn the_same_key_is_or_and_different_keys_are_and() {
        assert!(passes(&["team:vision", "team:infra", "cluster:east"], &[]));
        assert!(!passes(&["team:infra", "cluster:west"], &[]));
        assert!(!passes(&["user:root"], &[]));
    }

    #[test]
    fn the_holder_wins_except_on_where_the_hardware_is() {
        let holder = [("team", "vision"), ("cluster", "west"), ("region", "moon")];
        assert!(passes(&["team:vision", "cluster:east"], &holder));
        assert!(!passes(&["team:infra"], &holder));
        assert!(!passes(&["cluster:west"], &holder));
        assert!(!passes(&["region:moon"], &holder));
    }
}
