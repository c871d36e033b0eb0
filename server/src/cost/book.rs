//! Which price is in force for a device at a time.

use std::cmp::Reverse;

use gpuherd_protocol::Tags;
use sqlx::PgPool;

use super::commitments::{self, Commitment};
use super::prices::{self, Price};
use super::settings::{self, CostSettings};
use super::{MICROS, estimates};
use crate::accounts::Audience;
use crate::database::BEGIN_SNAPSHOT;
use crate::error::Result;
use crate::money::Currency;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Rate {
    pub micros_per_gpu_hour: u64,
    /// Built in, not set by the organisation.
    pub estimated: bool,
}

/// The default has no price at all.
#[derive(Default)]
pub struct PriceBook {
    /// Best first.
    prices: Vec<Price>,
    pub commitments: Vec<Commitment>,
    pub currency: Currency,
    /// From a built-in price to the currency. Without it they are not used.
    estimate_factor: Option<f64>,
}

impl PriceBook {
    pub fn new(
        mut prices: Vec<Price>,
        commitments: Vec<Commitment>,
        settings: &CostSettings,
    ) -> Self {
        prices.sort_by_key(|price| {
            (price.fallback, Reverse((price.selector.conditions().count(), price.from, price.id)))
        });
        Self {
            prices,
            commitments,
            currency: settings.currency,
            estimate_factor: settings.estimate_factor(),
        }
    }

    /// It is empty for those who may not see costs.
    pub async fn load(
        pool: &PgPool,
        Audience { organisation, sees_costs }: Audience,
    ) -> Result<Self> {
        if !sees_costs {
            return Ok(Self {
                currency: settings::get(pool, organisation).await?.currency,
                ..Self::default()
            });
        }
        let mut db = pool.begin_with(BEGIN_SNAPSHOT).await?;
        let book = Self::new(
            prices::list(&mut *db, organisation).await?,
            commitments::list(&mut *db, organisation).await?,
            &settings::get(&mut *db, organisation).await?,
        );
        db.commit().await?;
        Ok(book)
    }

    /// The times at which some price or commitment starts, changes or ends.
    pub fn changes(&self) -> impl Iterator<Item = i64> {
        let edges = self.prices.iter().flat_map(|price| [price.from, price.to]).flatten();
        let edges = edges.chain(self.commitments.iter().flat_map(|own| [own.from, own.to]));
        edges
            .map(|time| time.timestamp())
            .chain(self.prices.iter().filter_map(Price::written_off_at))
    }

    /// For the stretch that starts at `time`, on a device with these host tags and `model`, where no
    /// commitment covers it.
    pub fn rate(&self, tags: &Tags, time: i64) -> Option<Rate> {
        let mut matching = self.prices.iter().filter(|price| price.is_for(tags));
        let own = matching.find_map(|price| price.at(time)).map(|price| (price, false));
        let (per_gpu_hour, estimated) = own.or_else(|| Some((self.estimate(tags)?, true)))?;
        Some(Rate { micros_per_gpu_hour: (per_gpu_hour * MICROS).round() as u64, estimated })
    }

    /// The built-in price of a GPU-hour, in the currency.
    pub fn estimate(&self, tags: &Tags) -> Option<f64> {
        let provider = tags.get("provider").map(String::as_str);
        Some(self.estimate_factor? * estimates::per_gpu_hour(tags.get("model")?, provider)?)
    }

    /// The place of the one that may cover such a device then.
    pub fn commitment(&self, tags: &Tags, time: i64) -> Option<usize> {
        let is_in_force = |own: &Commitment| (own.term().from..own.term().to).contains(&time);
        self.commitments.iter().position(|own| is_in_force(own) && own.selector.matches(tags))
    }

    /// What an hour of such a device is worth, taking a commitment to cover it.
    pub fn worth(&self, tags: &Tags, time: i64) -> Option<Rate> {
        let committed = self.commitment(tags, time).map(|at| Rate::of(&self.commitments[at]));
        committed.or_else(|| self.rate(tags, time))
    }
}

impl Rate {
    pub fn of(commitment: &Commitment) -> Self {
        Self { micros_per_gpu_hour: commitment.micros_per_gpu_hour(), estimated: false }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::clock::from_unix;
    use crate::cost::Selector;
    use crate::cost::prices::{NewPrice, Ownership};

    fn tags(pairs: &[(&str, &str)]) -> Tags {
        pairs.iter().map(|&(key, value)| (key.into(), value.into())).collect()
    }

    fn price(id: i64, model: Option<&str>, selectors: &[(&str, &str)]) -> Price {
        let selector = Selector { model: model.map(Into::into), tags: tags(selectors) };
        Price { id, selector, per_gpu_hour: id as f64, ..Price::default() }
    }

    fn book(prices: Vec<Price>) -> PriceBook {
        PriceBook::new(prices, Vec::new(), &CostSettings::default())
    }

    #[test]
    fn a_fallback_yields_to_any_other_price_and_a_host_with_no_spot_tag_is_on_demand() {
        let book = book(vec![
            price(1, None, &[("spot", "false")]),
            Price { fallback: true, ..price(2, Some("X"), &[("region", "west")]) },
        ]);
        assert_eq!(dollars(&book, &[("model", "X"), ("region", "west")], 0), Some(1));
        assert_eq!(
            dollars(&book, &[("model", "X"), ("region", "west"), ("spot", "true")], 0),
            Some(2)
        );
    }

    #[test]
    fn owned_hardware_costs_only_its_running_once_its_life_is_over() {
        let owned = Some(Ownership {
            purchase_cost: 52_560.0,
            life_years: 3.0,
            running_cost_per_year: 8_760.0,
        });
        let new = NewPrice { owned, from: Some(from_unix(0)), ..NewPrice::default() };
        let (book, end) = (book(vec![new.checked(from_unix(0)).unwrap()]), 3 * 8_760 * 3_600);
        assert_eq!([end - 1, end].map(|time| dollars(&book, &[], time)), [Some(3), Some(1)]);
        assert_eq!(Vec::from_iter(book.changes()), [0, end]);
    }

    #[test]
    fn built_in_prices_need_an_exchange_rate_in_another_currency() {
        let in_yen = |per_us_dollar| {
            let currency = Currency::find("JPY").unwrap();
            let settings = CostSettings { currency, per_us_dollar, ..CostSettings::default() };
            dollars(&PriceBook::new(vec![], vec![], &settings), &[("model", "NVIDIA L4")], 0)
        };
        assert_eq!([None, Some(150.0)].map(in_yen), [None, Some(105)]);
    }

    fn dollars(book: &PriceBook, device: &[(&str, &str)], time: i64) -> Option<u64> {
        book.rate(&tags(device), time).map(|rate| rate.micros_per_gpu_hour / 1_000_000)
    }

    #[test]
    fn most_selectors_win_and_then_the_newest() {
        let book = book(vec![
            price(1, Some("X"), &[("region", "west")]),
            price(2, Some("X"), &[]),
            price(3, Some("X"), &[]),
            price(4, None, &[]),
        ]);
        assert_eq!(dollars(&book, &[("model", "X"), ("region", "west")], 0), Some(1));
        assert_eq!(dollars(&book, &[("model", "X"), ("region", "east")], 0), Some(3));
        assert_eq!(dollars(&book, &[("model", "NVIDIA L4")], 0), Some(4));
    }

    #[test]
    fn the_latest_start_wins_in_whatever_order_prices_were_set() {
        let from =
            |hours: i64, id| Price { from: Some(from_unix(3_600 * hours)), ..price(id, None, &[]) };
        let book = book(vec![from(2, 1), from(1, 2), price(3, None, &[])]);
        assert_eq!([0, 3_600, 7_200].map(|time| dollars(&book, &[], time)), [3, 2, 1].map(Some));
    }

    #[test]
    fn a_fallback_with_no_provider_leaves_providers_hosts_alone() {
        let book = book(vec![Price { fallback: true, ..price(7, Some("X"), &[]) }]);
        assert_eq!(dollars(&book, &[("model", "X")], 0), Some(7));
        assert_eq!(dollars(&book, &[("model", "X"), ("provider", "aws")], 0), None);
    }

    #[test]
    fn outside_its_dates_a_price_gives_way_to_the_estimate_or_to_nothing() {
        let (from, to) = (Some(from_unix(3_600)), Some(from_unix(7_200)));
        let book = book(vec![Price { from, to, ..price(9, None, &[]) }]);
        let at = |time| dollars(&book, &[("model", "X")], time);
        assert_eq!([3_540, 3_600, 7_140, 7_200].map(at), [None, Some(9), Some(9), None]);
        assert!(book.rate(&tags(&[("model", "NVIDIA L4")]), 0).unwrap().estimated);
        assert_eq!(Vec::from_iter(book.changes()), [3_600, 7_200]);
    }
}
