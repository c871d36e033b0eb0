//! The quick filters, with how many GPUs each value would give.

use std::cmp::Reverse;

use serde::Serialize;
use utoipa::ToSchema;

use super::filter::Filter;
use super::keys::QUICK_FILTERS;
use super::query::{Grouping, Question};
use super::scan::Fleet;
use crate::error::Result;
use crate::telemetry::Window;

/// Search reaches the others.
const MOST_VALUES: usize = 100;

#[derive(Debug, Serialize, ToSchema)]
pub struct Facet {
    pub key: &'static str,
    pub label: &'static str,
    /// Those in the filter and those with the most GPUs, largest first.
    pub values: Vec<FacetValue>,
    /// Including those that are not listed.
    pub value_count: usize,
}

#[derive(Debug, Serialize, ToSchema)]
pub struct FacetValue {
    pub value: String,
    /// GPUs that had the value at least once, under the filter's other keys.
    pub devices: u32,
    pub chosen: bool,
}

impl Fleet<'_> {
    pub async fn facets(&self, window: Window, filter: &Filter) -> Result<Vec<Facet>> {
        let questions = QUICK_FILTERS
            .map(|(key, _)| Question::new(&filter.ignoring(key), Grouping::tag(key), &[]));
        let answers = self.answers(window, questions.into()).await?;
        let mut facets = Vec::new();
        for ((key, label), answer) in QUICK_FILTERS.into_iter().zip(answers) {
            let value = |value: &str, devices| {
                let chosen = filter.values(key).any(|own| own == value);
                FacetValue { value: value.to_owned(), devices, chosen }
            };
            let counted =
                answer.groups.iter().filter_map(|g| Some(value(g.name()?, g.totals.devices.total)));
            let mut values = Vec::from_iter(counted);
            let unseen = |own: &&str| answer.groups.iter().all(|group| group.name() != Some(own));
            values.extend(filter.values(key).filter(unseen).map(|own| value(own, 0)));
            values.sort_by_cached_key(|v| (!v.chosen, Reverse(v.devices), v.value.clone()));
            let value_count = values.len();
            values.truncate(MOST_VALUES.max(filter.values(key).count()));
            // The list must not jump about as its boxes are ticked.
            values.sort_by_cached_key(|v| (Reverse(v.devices), v.value.clone()));
            facets.push(Facet { key, label, values, value_count });
        }
        Ok(facets)
    }
}
