//! From a GPU's energy to CO2e: times the site's PUE, times its grid's intensity.
//!
//! The built-in figures for GCP are Google's `region-carbon-info` for 2024. Those for AWS and Azure,
//! and each PUE, are Cloud Carbon Footprint's of March 2024. Both are Apache-2.0.

use gpuherd_protocol::Tags;
use serde::{Deserialize, Serialize};
use sqlx::PgPool;
use utoipa::ToSchema;

use crate::accounts::OrganisationId;
use crate::error::{Error, Result, check_deleted, check_text, require};

const MOST_FACTORS: i64 = 1_000;

/// Provider, PUE, and grams for each kWh by region. An empty region is any other.
type Provider = (&'static str, f64, &'static [(&'static str, u16)]);

#[rustfmt::skip]
const BUILT_IN: [Provider; 3] = [
    ("aws", 1.135, &[
        ("ap-northeast-1", 466), ("ap-northeast-2", 416), ("ap-south-1", 708),
        ("ap-southeast-1", 408), ("ap-southeast-2", 760), ("ca-central-1", 120),
        ("eu-central-1", 311), ("eu-north-1", 9), ("eu-west-1", 279), ("eu-west-2", 225),
        ("eu-west-3", 51), ("sa-east-1", 62), ("us-east-1", 379), ("us-east-2", 411),
        ("us-west-1", 322), ("us-west-2", 322), ("", 393),
    ]),
    ("azure", 1.185, &[
        ("australiaeast", 790), ("canadacentral", 120), ("centralindia", 708), ("centralus", 426),
        ("eastus", 379), ("eastus2", 379), ("francecentral", 51), ("germanywestcentral", 339),
        ("japaneast", 466), ("northcentralus", 411), ("northeurope", 279), ("southcentralus", 373),
        ("southeastasia", 408), ("swedencentral", 6), ("uksouth", 225), ("westeurope", 328),
        ("westus", 322), ("westus2", 322), ("westus3", 322), ("", 351),
    ]),
    ("gcp", 1.1, &[
        ("asia-east1", 439), ("asia-northeast1", 453), ("asia-northeast3", 357),
        ("asia-south1", 679), ("asia-southeast1", 367), ("australia-southeast1", 498),
        ("europe-north1", 39), ("europe-west1", 103), ("europe-west2", 106), ("europe-west3", 276),
        ("europe-west4", 209), ("europe-west9", 16), ("me-west1", 434),
        ("northamerica-northeast1", 5), ("us-central1", 413), ("us-east1", 576), ("us-east4", 323),
        ("us-east5", 323), ("us-south1", 303), ("us-west1", 79), ("us-west2", 169),
        ("us-west3", 555), ("us-west4", 357),
    ]),
];

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema, sqlx::FromRow)]
#[serde(deny_unknown_fields)]
#[schema(as = CarbonFactor)]
pub struct Factor {
    /// Absent on a built-in one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schema(read_only)]
    pub id: Option<i64>,
    /// The host's `provider` tag. Null is any.
    pub provider: Option<String>,
    /// The host's `region` tag, or its `data_center`. Null is any.
    pub region: Option<String>,
    /// The site's energy over its computers' energy.
    pub pue: f64,
    /// Of CO2e.
    pub grams_per_kwh: f64,
}

pub fn built_in() -> Vec<Factor> {
    let of_provider = |(provider, pue, regions): Provider| {
        regions.iter().map(move |&(region, grams)| Factor {
            id: None,
            provider: Some(provider.to_owned()),
            region: (!region.is_empty()).then(|| region.to_owned()),
            pue,
            grams_per_kwh: grams.into(),
        })
    };
    BUILT_IN.into_iter().flat_map(of_provider).collect()
}

/// The organisation's own factors, the most specific first, and then the built-in ones.
pub struct CarbonBook(Vec<Factor>);

impl CarbonBook {
    pub fn new(mut own: Vec<Factor>) -> Self {
        own.sort_by_key(|factor| (factor.region.is_none(), factor.provider.is_none()));
        Self([own, built_in()].concat())
    }

    /// For each kWh that a GPU on this host uses.
    pub fn micrograms_per_kwh(&self, tags: &Tags) -> Option<u64> {
        let [provider, region, data_center] =
            ["provider", "region", "data_center"].map(|key| tags.get(key));
        let fits = |wanted: &Option<String>, own: Option<&String>| {
            wanted.as_ref().is_none_or(|name| own.is_some_and(|own| own.eq_ignore_ascii_case(name)))
        };
        let factor = self.0.iter().find(|factor| {
            fits(&factor.provider, provider)
                && (fits(&factor.region, region) || fits(&factor.region, data_center))
        });
        factor.map(|factor| (factor.pue * factor.grams_per_kwh * 1e6).round() as u64)
    }
}

/// Replaces any factor for the same provider and region.
pub async fn set(pool: &PgPool, organisation: OrganisationId, factor: Factor) -> Result<Factor> {
    let Factor { provider, region, pue, grams_per_kwh: grams, .. } = factor;
    require!((1.0..=5.0).contains(&pue), "pue: is {pue}; give a ratio from 1 to 5");
    require!((0.0..=2_000.0).contains(&grams), "grams_per_kwh: is {grams}; give 0 to 2000");
    for (field, text) in [("provider", &provider), ("region", &region)] {
        text.iter().try_for_each(|text| check_text(format_args!("{field}"), text))?;
    }
    let query = sqlx::query_as(
        "INSERT INTO carbon_factors (organisation_id, provider, region, pue, grams_per_kwh)
         SELECT $1, $2, $3, $4, $5
         WHERE (SELECT count(*) FROM carbon_factors
                WHERE organisation_id = $1 AND (provider, region) IS DISTINCT FROM ($2, $3)) < $6
         ON CONFLICT (organisation_id, provider, region) DO UPDATE SET pue = $4, grams_per_kwh = $5
         RETURNING *",
    );
    let query = query.bind(organisation).bind(provider).bind(region).bind(pue).bind(grams);
    let full = || Error::Invalid(format!("there are {MOST_FACTORS} factors already; delete some"));
    query.bind(MOST_FACTORS).fetch_optional(pool).await?.ok_or_else(full)
}

pub async fn list(pool: &PgPool, organisation: OrganisationId) -> Result<Vec<Factor>> {
    let query = sqlx::query_as(
        "SELECT * FROM carbon_factors WHERE organisation_id = $1 ORDER BY provider, region",
    );
    Ok(query.bind(organisation).fetch_all(pool).await?)
}

pub async fn delete(pool: &PgPool, organisation: OrganisationId, id: i64) -> Result<()> {
    let query = sqlx::query("DELETE FROM carbon_factors WHERE organisation_id = $1 AND id = $2");
    check_deleted(&query.bind(organisation).bind(id).execute(pool).await?, "factor", id)
}
