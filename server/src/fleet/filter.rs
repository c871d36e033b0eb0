//! Which parts of the fleet a query is about. A part's tags are its host's, overridden by its
//! holder's, so a filter is judged on each side once and the two verdicts combine by bits.

use std::collections::{BTreeMap, BTreeSet};

use gpuherd_protocol::Tags;
use rustc_hash::FxHashSet;

use crate::error::{Error, Result};

/// Keys and words take one bit each in a [`Verdict`], and the last is for hosts and devices.
const MOST_KEYS: usize = 48;
const MOST_WORDS: usize = 8;
const OTHER_HARDWARE: u64 = 1 << 63;
const MOST_VALUES: usize = 1_000;

/// Tags that say where the hardware is, which no holder can override.
const HARDWARE_KEYS: [&str; 5] = ["cluster", "provider", "region", "data_center", "model"];

pub fn holder_can_set(key: &str) -> bool {
    !HARDWARE_KEYS.contains(&key)
}

/// Everything here must match. Within one list, or one key's values, any entry may.
#[derive(Clone, Debug, Default)]
pub struct Filter {
    /// `None` matches parts without the tag.
    tags: BTreeMap<String, BTreeSet<Option<String>>>,
    /// In lower case. Each must be in a host's name, a UUID or some `key:value`.
    words: Vec<String>,
    /// Ids. Empty is any host.
    pub hosts: Vec<String>,
    /// UUIDs. Empty is any device.
    pub devices: Vec<String>,
    pub workloads: Option<FxHashSet<i64>>,
}

/// How a device is named, apart from its tags.
#[derive(Clone, Copy)]
pub struct Names<'a> {
    pub host_id: &'a str,
    pub host: &'a str,
    pub uuid: &'a str,
}

/// For each of the filter's conditions, whether some tags decide it and whether they fail it.
#[derive(Clone, Copy, Debug, Default)]
pub struct Verdict {
    decided: u64,
    failed: u64,
}

impl Verdict {
    #[inline]
    pub fn passes_with(self, holder: Self) -> bool {
        (self.failed & !holder.decided) | holder.failed == 0
    }
}

impl Filter {
    pub fn parse<'a>(tags: impl IntoIterator<Item = &'a str>) -> Result<Self> {
        let mut filter = Self::default();
        for tag in tags {
            let Some((key, value)) = tag.split_once(':').filter(|(key, _)| !key.is_empty()) else {
                return Err(Error::Malformed(format!(
                    "tag: {tag:?} is not key:value, as in team:vision"
                )));
            };
            filter.allow(key, Some(value))?;
        }
        Ok(filter)
    }

    /// Adds an alternative for the key. `None` is parts without the tag.
    pub fn allow(&mut self, key: &str, value: Option<&str>) -> Result<()> {
        let values = self.tags.entry(key.to_owned()).or_default();
        values.insert(value.map(str::to_owned));
        if values.len() > MOST_VALUES || self.tags.len() > MOST_KEYS {
            return Err(Error::Malformed(format!(
                "tag: is given too often; use at most {MOST_KEYS} keys, with {MOST_VALUES} values each"
            )));
        }
        Ok(())
    }

    pub fn search(&mut self, text: &str) -> Result<()> {
        self.words = words(text)?;
        Ok(())
    }

    /// Only the parts with this value, whatever the filter allowed for the key.
    #[must_use]
    pub fn within(&self, key: &str, value: Option<&str>) -> Self {
        let mut filter = self.clone();
        filter.tags.insert(key.to_owned(), [value.map(str::to_owned)].into());
        filter
    }

    #[must_use]
    pub fn on_host(&self, id: &str) -> Self {
        Self { hosts: vec![id.to_owned()], ..self.clone() }
    }

    #[must_use]
    pub fn on_device(&self, uuid: &str) -> Self {
        Self { devices: vec![uuid.to_owned()], ..self.clone() }
    }

    #[must_use]
    pub fn of_workloads(&self, numbers: impl IntoIterator<Item = i64>) -> Self {
        Self { workloads: Some(numbers.into_iter().collect()), ..self.clone() }
    }

    #[must_use]
    pub(super) fn ignoring(&self, key: &str) -> Self {
        let mut filter = self.clone();
        filter.tags.remove(key);
        filter
    }

    /// Each key with the values that it allows, and the words.
    pub fn conditions(&self) -> (&BTreeMap<String, BTreeSet<Option<String>>>, &[String]) {
        (&self.tags, &self.words)
    }

    pub(super) fn keys(&self) -> impl Iterator<Item = &str> {
        self.tags.keys().map(String::as_str)
    }

    pub(super) fn values(&self, key: &str) -> impl Iterator<Item = &str> {
        self.tags.get(key).into_iter().flatten().filter_map(Option::as_deref)
    }

    pub(super) fn depends_on_holders(&self) -> bool {
        !self.words.is_empty() || self.keys().any(holder_can_set)
    }

    /// A word may be part of a UUID.
    pub(super) fn depends_on_devices(&self) -> bool {
        !self.words.is_empty() || !self.devices.is_empty()
    }

    /// By its host's tags alone. [`Self::judge_names`] completes it.
    pub(super) fn judge_host(&self, tags: &Tags) -> Verdict {
        let mut verdict = self.judge(tags, |_| true);
        verdict.failed |= self.word_bits(|word| !has_word(tags, word));
        verdict
    }

    pub(super) fn judge_names(&self, mut verdict: Verdict, names: Names) -> Verdict {
        let named = |word: &str| [names.host, names.uuid].iter().any(|name| contains(name, word));
        verdict.failed &= !self.word_bits(named);
        let among = |list: &[String], own: &str| list.is_empty() || list.iter().any(|id| id == own);
        if !among(&self.hosts, names.host_id) || !among(&self.devices, names.uuid) {
            verdict.failed |= OTHER_HARDWARE;
        }
        verdict
    }

    pub(super) fn judge_holder(&self, tags: &Tags, decides: impl Fn(&str) -> bool) -> Verdict {
        let mut verdict = self.judge(tags, decides);
        verdict.decided |= self.word_bits(|word| has_word(tags, word));
        verdict
    }

    fn judge(&self, tags: &Tags, decides: impl Fn(&str) -> bool) -> Verdict {
        let mut verdict = Verdict::default();
        for (bit, (key, values)) in self.tags.iter().enumerate() {
            if decides(key) {
                verdict.decided |= 1 << bit;
                verdict.failed |= u64::from(!values.contains(&tags.get(key).cloned())) << bit;
            }
        }
        verdict
    }

    fn word_bits(&self, holds: impl Fn(&str) -> bool) -> u64 {
        let first_bit = 63 - MOST_WORDS;
        (first_bit..).zip(&self.words).map(|(bit, word)| u64::from(holds(word)) << bit).sum()
    }
}

pub(super) fn words(text: &str) -> Result<Vec<String>> {
    let words = Vec::from_iter(text.split_whitespace().map(str::to_lowercase));
    match words.len() {
        ..=MOST_WORDS => Ok(words),
        count => Err(Error::Malformed(format!("q: has {count} words; use at most {MOST_WORDS}"))),
    }
}

fn contains(text: &str, word: &str) -> bool {
    text.to_lowercase().contains(word)
}

fn has_word(tags: &Tags, word: &str) -> bool {
    tags.iter().any(|(key, value)| contains(&format!("{key}:{value}"), word))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn passes(filter: &[&str], holder: &[(&str, &str)]) -> bool {
        judge(&Filter::parse(filter.iter().copied()).unwrap(), holder)
    }

    fn judge(filter: &Filter, holder: &[(&str, &str)]) -> bool {
        let tags = |pairs: &[(&str, &str)]| -> Tags {
            pairs.iter().map(|&(key, value)| (key.into(), value.into())).collect()
        };
        let host = filter.judge_host(&tags(&[("team", "infra"), ("cluster", "east")]));
        let host =
            filter.judge_names(host, Names { host_id: "7", host: "Gpu-01", uuid: "GPU-5d1e" });
        let holder = tags(holder);
        host.passes_with(
            filter.judge_holder(&holder, |key| holder_can_set(key) && holder.contains_key(key)),
        )
    }

    #[test]
    fn each_word_may_be_in_a_name_a_uuid_or_either_sides_tags() {
        let finds = |text: &str| {
            let mut filter = Filter::default();
            filter.search(text).unwrap();
            judge(&filter, &[("user", "llm-2")])
        };
        assert!(["gpu-01", "5D1E", "cluster:ea", "LLM-2 east gpu-0"].into_iter().all(finds));
        assert!(!["gpu-02", "llm-2 west"].into_iter().any(finds));
    }

    #[test]
    fn it_narrows_to_hardware_or_to_untagged_parts() {
        let all = Filter::default();
        assert!(judge(&all.on_host("7").on_device("GPU-5d1e").within("user", None), &[]));
        assert!(!judge(&all.on_host("8"), &[]) && !judge(&all.on_device("GPU-5"), &[]));
        assert!(!judge(&all.within("user", None), &[("user", "llm-2")]));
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
