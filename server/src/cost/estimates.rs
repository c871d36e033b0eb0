//! Built-in prices, so that cost shows before anyone has entered theirs.
//!
//! On-demand US list prices of 2026 in dollars, divided by the instance's GPUs. They were collected
//! from public catalogues and quotes, not from the providers, and know nothing of discounts.

use serde::Serialize;
use utoipa::ToSchema;

struct Family {
    name: &'static str,
    /// Whole words that the model's name must all have.
    words: &'static [&'static str],
    prices: &'static [(&'static str, f64)],
}

/// The first match counts.
#[rustfmt::skip]
const FAMILIES: &[Family] = &[
    Family { name: "B300", words: &["B300"], prices: &[("aws", 17.80)] },
    Family { name: "B200", words: &["B200"], prices: &[("aws", 14.24), ("lambda", 6.69), ("nebius", 5.50)] },
    Family { name: "GH200", words: &["GH200"], prices: &[("lambda", 2.29)] },
    Family { name: "H200", words: &["H200"], prices: &[("aws", 7.91), ("gcp", 10.60), ("nebius", 3.50), ("oci", 10.00)] },
    Family { name: "H100 NVL", words: &["H100", "NVL"], prices: &[("azure", 6.98)] },
    Family { name: "H100", words: &["H100"], prices: &[("aws", 6.88), ("azure", 12.29), ("gcp", 11.06), ("nebius", 2.95), ("oci", 10.00)] },
    Family { name: "A100 80 GB PCIe", words: &["A100", "80GB", "PCIE"], prices: &[("azure", 3.67)] },
    Family { name: "A100 80 GB", words: &["A100", "80GB"], prices: &[("aws", 3.43), ("azure", 4.10), ("gcp", 5.07), ("oci", 4.00)] },
    Family { name: "A100 40 GB", words: &["A100"], prices: &[("aws", 2.74), ("azure", 3.40), ("gcp", 3.67), ("oci", 3.05)] },
    Family { name: "RTX PRO 6000", words: &["RTX", "PRO", "6000"], prices: &[("aws", 4.00), ("nebius", 1.80)] },
    Family { name: "L40S", words: &["L40S"], prices: &[("aws", 1.86), ("nebius", 1.55), ("oci", 3.50)] },
    Family { name: "A10G", words: &["A10G"], prices: &[("aws", 1.01)] },
    Family { name: "A10", words: &["A10"], prices: &[("azure", 3.20), ("oci", 2.00)] },
    Family { name: "L4", words: &["L4"], prices: &[("aws", 0.80), ("gcp", 0.70)] },
    Family { name: "V100", words: &["V100"], prices: &[("aws", 3.06), ("azure", 3.06), ("gcp", 2.48), ("lambda", 0.79), ("oci", 2.95)] },
    Family { name: "T4", words: &["T4"], prices: &[("aws", 0.53), ("azure", 0.53), ("gcp", 0.35)] },
];

/// A built-in price, used where the organisation has set none.
#[derive(Debug, Serialize, ToSchema)]
pub struct Estimate {
    pub family: &'static str,
    /// Matches the host's `provider` tag. Null is every other host.
    pub provider: Option<&'static str>,
    pub per_gpu_hour: f64,
}

impl Family {
    /// For other providers and owned hardware: the lowest, so that waste is not overstated.
    fn fallback(&self) -> f64 {
        self.prices.iter().map(|&(_, price)| price).fold(f64::INFINITY, f64::min)
    }
}

/// Whether a model's name has all of these, as whole words in any case.
pub fn has_words(model: &str, words: &[&str]) -> bool {
    has_all(&words_of(model), words)
}

fn words_of(model: &str) -> Vec<&str> {
    model.split([' ', '-', '_']).collect()
}

fn has_all(own: &[&str], words: &[&str]) -> bool {
    words.iter().all(|word| own.iter().any(|own| own.eq_ignore_ascii_case(word)))
}

pub fn per_gpu_hour(model: &str, provider: Option<&str>) -> Option<f64> {
    let words = words_of(model);
    let family = FAMILIES.iter().find(|family| has_all(&words, family.words))?;
    let provider = provider.unwrap_or_default();
    let listed = family.prices.iter().find(|(name, _)| name.eq_ignore_ascii_case(provider));
    Some(listed.map_or_else(|| family.fallback(), |&(_, price)| price))
}

pub fn all() -> Vec<Estimate> {
    let of_family =
        |family: &Family| {
            let name = family.name;
            let listed = family.prices.iter().map(|&(provider, price)| (Some(provider), price));
            (listed.chain([(None, family.fallback())])).map(move |(provider, per_gpu_hour)| {
                Estimate { family: name, provider, per_gpu_hour }
            })
        };
    FAMILIES.iter().flat_map(of_family).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn models_match_by_whole_words() {
        for (model, provider, expected) in [
            ("NVIDIA H100 80GB HBM3", Some("AWS"), Some(6.88)),
            ("NVIDIA H100 80GB HBM3", None, Some(2.95)),
            ("NVIDIA A100-SXM4-80GB", Some("gcp"), Some(5.07)),
            ("NVIDIA A100-SXM4-40GB", Some("gcp"), Some(3.67)),
            ("NVIDIA GH200 480GB", None, Some(2.29)),
            ("NVIDIA L40S", Some("aws"), Some(1.86)),
            ("NVIDIA L40", Some("aws"), None),
            ("NVIDIA RTX A1000", None, None),
            ("NVIDIA T400", None, None),
            ("NVIDIA GeForce RTX 3080", None, None),
        ] {
            assert_eq!(per_gpu_hour(model, provider), expected, "{model}");
        }
    }
}
