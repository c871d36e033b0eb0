//! The hours that have no price of the organisation's own.

use std::collections::BTreeMap;

use serde::Serialize;
use utoipa::ToSchema;

use super::priced::{Priced, gpu_hours};
use super::scan::Fleet;
use crate::cost::Selector;
use crate::error::Result;
use crate::telemetry::Window;

/// One model at one provider. A price with its selector and `fallback` closes it in every month, and overrides no price.
#[derive(Debug, Serialize, ToSchema)]
pub struct PriceGap {
    #[serde(flatten)]
    pub selector: Selector,
    pub unpriced_gpu_hours: f64,
    pub estimated_gpu_hours: f64,
    /// The built-in price, if one is used.
    pub estimate_per_gpu_hour: Option<f64>,
}

impl Fleet<'_> {
    /// The largest first.
    pub async fn price_gaps(&self, Window { from, to }: Window) -> Result<Vec<PriceGap>> {
        let usage = self.usage(&[from, to], &["provider"], BTreeMap::new()).await?;
        let mut sums = BTreeMap::<_, Priced>::new();
        for breakdown in &usage.breakdowns {
            for (place, own) in &breakdown.uses {
                let (pool, provider) =
                    (&usage.pools[place.pool as usize], &breakdown.groups[place.group as usize]);
                sums.entry((&pool.model, provider)).or_default().add(own.time);
            }
        }
        sums.retain(|_, time| time.unpriced + time.estimated > 0);
        let mut sums = Vec::from_iter(sums);
        sums.sort_by_key(|(_, time)| std::cmp::Reverse((time.unpriced, time.estimated)));
        let gap = |((model, provider), time): ((&String, &Option<String>), Priced)| {
            let tags = provider.iter().map(|name| ("provider".to_owned(), name.clone())).collect();
            let selector = Selector { model: Some(model.clone()), tags };
            PriceGap {
                unpriced_gpu_hours: gpu_hours(time.unpriced),
                estimated_gpu_hours: gpu_hours(time.estimated),
                estimate_per_gpu_hour: self.books.prices.estimate(&selector.as_tags()),
                selector,
            }
        };
        Ok(sums.into_iter().map(gap).collect())
    }
}
