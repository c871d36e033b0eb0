//! Which labels of pods and containers become tags.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use gpuherd_protocol::Tags;

use crate::host;

const USUAL: [&str; 6] =
    ["gpuherd.io/team=team", "team", "user", "env", "service", "app.kubernetes.io/name=service"];

pub type Labels = BTreeMap<String, String>;

/// Pairs of a label and its tag. Of two labels for one tag, the earlier wins.
#[derive(Clone)]
pub struct ChosenLabels(Vec<(String, String)>);

impl ChosenLabels {
    /// Each is `LABEL` or `LABEL=TAG`. With none, the usual ones.
    pub fn parse(choices: &[String]) -> Result<Self> {
        let usual = USUAL.into_iter().filter(|_| choices.is_empty());
        let pair = |choice: &str| {
            let (label, tag) = choice.split_once('=').unwrap_or((choice, choice));
            let (label, tag) = (label.trim(), tag.trim());
            ensure!(
                !label.is_empty() && !tag.is_empty(),
                "the label {choice:?} is not like LABEL or LABEL=TAG"
            );
            Ok((label.to_owned(), tag.to_owned()))
        };
        choices.iter().map(String::as_str).chain(usual).map(pair).collect::<Result<_>>().map(Self)
    }

    pub fn add(&self, labels: &Labels, tags: &mut Tags) {
        for (label, tag) in &self.0 {
            host::tag(tags, tag, labels.get(label).map_or("", String::as_str));
        }
    }
}
