//! Which price is in force for a device at a time.

use gpuherd_protocol::Tags;

use super::prices::Price;
use super::{MICROS, estimates};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Rate {
    pub micros_per_gpu_hour: u64,
    /// Built in, not set by the organisation.
    pub estimated: bool,
}

pub struct PriceBook {
    /// Best first.
    prices: Vec<Price>,
    has_estimates: bool,
}

impl PriceBook {
    pub fn new(mut prices: Vec<Price>) -> Self {
        prices.sort_by_key(|price| std::cmp::Reverse((price.selector_count(), price.id)));
        Self { prices, has_estimates: true }
    }

    /// For those who may not see costs.
    pub fn blank() -> Self {
        Self { prices: Vec::new(), has_estimates: false }
    }

    /// The times at which some price starts or ends.
    pub fn changes(&self) -> impl Iterator<Item = i64> {
        let edges = self.prices.iter().flat_map(|price| [price.from, price.to]);
        edges.flatten().map(|time| time.timestamp())
    }

    /// For the stretch that starts at `time`, on a device with these host tags and `model`.
    pub fn rate(&self, tags: &Tags, time: i64) -> Option<Rate> {
        let in_force = |price: &&Price| {
            price.from.is_none_or(|from| from.timestamp() <= time)
                && price.to.is_none_or(|to| time < to.timestamp())
                && price.model.as_ref().is_none_or(|model| tags.get("model") == Some(model))
                && price.tags.iter().all(|(key, value)| tags.get(key) == Some(value))
        };
        let own = self.prices.iter().find(in_force).map(|price| (price.per_gpu_hour, false));
        let provider = tags.get("provider").map(String::as_str);
        let estimate = || Some((estimates::per_gpu_hour(tags.get("model")?, provider)?, true));
        let (per_gpu_hour, estimated) = own.or_else(|| self.has_estimates.then(estimate)?)?;
        Some(Rate { micros_per_gpu_hour: (per_gpu_hour * MICROS).round() as u64, estimated })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::clock::from_unix;

    fn tags(pairs: &[(&str, &str)]) -> Tags {
        pairs.iter().map(|&(key, value)| (key.into(), value.into())).collect()
    }

    fn price(id: i64, model: Option<&str>, selectors: &[(&str, &str)]) -> Price {
        let (model, tags) = (model.map(Into::into), tags(selectors));
        let (from, to, created_at) = (None, None, from_unix(0));
        Price { id, model, tags, per_gpu_hour: id as f64, from, to, created_at }
    }

    fn dollars(book: &PriceBook, device: &[(&str, &str)], time: i64) -> Option<u64> {
        book.rate(&tags(device), time).map(|rate| rate.micros_per_gpu_hour / 1_000_000)
    }

    #[test]
    fn most_selectors_win_and_then_the_newest() {
        let book = PriceBook::new(vec![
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
    fn outside_its_dates_a_price_gives_way_to_the_estimate_or_to_nothing() {
        let (from, to) = (Some(from_unix(3_600)), Some(from_unix(7_200)));
        let book = PriceBook::new(vec![Price { from, to, ..price(9, None, &[]) }]);
        let at = |time| dollars(&book, &[("model", "X")], time);
        assert_eq!([3_540, 3_600, 7_140, 7_200].map(at), [None, Some(9), Some(9), None]);
        assert!(book.rate(&tags(&[("model", "NVIDIA L4")]), 0).unwrap().estimated);
        assert_eq!(Vec::from_iter(book.changes()), [3_600, 7_200]);
    }
}
