//! Rows of a price list that contradict each other.

use std::collections::{BTreeMap, HashMap};

use chrono::{DateTime, Utc};

use super::price::{Price, Rate};
use crate::Error;
use crate::table::Row;

type Selectors = (Option<String>, BTreeMap<String, String>);
type Bound = Option<DateTime<Utc>>;

#[derive(Default)]
pub struct Seen {
    rates: HashMap<(Selectors, Bound, Bound), (u64, Rate)>,
    /// The end and the row of each, by its start. Those under one key never overlap.
    commitments: HashMap<Selectors, BTreeMap<Bound, (Bound, u64)>>,
}

impl Seen {
    /// False if an earlier row says exactly the same.
    pub fn add(&mut self, row: Row, price: &Price) -> Result<bool, Error> {
        let selectors = (price.model.as_deref().map(str::to_lowercase), price.tags.clone());
        let column = match price.rate {
            Rate::Commitment { .. } => return self.commit(row, selectors, price).map(|()| true),
            Rate::Owned { .. } => "purchase_cost",
            Rate::PerGpuHour(_) => "per_gpu_hour",
        };
        let entry = self.rates.entry((selectors, price.from, price.to));
        let &mut (first, rate) = entry.or_insert((row.number, price.rate));
        if rate != price.rate {
            return Err(row.need(column)?.error(format!(
                "differs from the price in row {first}, which is for the same GPUs and dates; \
                 keep one, or add a column that tells them apart"
            )));
        }
        Ok(first == row.number)
    }

    fn commit(&mut self, row: Row, selectors: Selectors, price: &Price) -> Result<(), Error> {
        let periods = self.commitments.entry(selectors).or_default();
        if let Some((_, &(end, first))) = periods.range(..price.to).next_back()
            && end > price.from
        {
            return Err(row.need("from")?.error(format!(
                "begins a commitment that overlaps the one for the same GPUs in row {first}; \
                 split them into periods that do not overlap, and add up the GPUs in each"
            )));
        }
        periods.insert(price.from, (price.to, row.number));
        Ok(())
    }
}
