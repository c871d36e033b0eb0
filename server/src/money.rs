//! Currencies, and amounts that must add up to the cent.

use std::fmt;
use std::iter::Sum;
use std::ops::{Add, AddAssign, Sub};

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};
use utoipa::openapi::{RefOr, Schema};
use utoipa::{PartialSchema, ToSchema};

/// ISO 4217.
const CODES: &str = "AED AFN ALL AMD AOA ARS AUD AWG AZN BAM BBD BDT BHD BIF BMD BND BOB BRL BSD BTN \
    BWP BYN BZD CAD CDF CHF CLP CNY COP CRC CUP CVE CZK DJF DKK DOP DZD EGP ERN ETB EUR FJD FKP GBP \
    GEL GHS GIP GMD GNF GTQ GYD HKD HNL HTG HUF IDR ILS INR IQD IRR ISK JMD JOD JPY KES KGS KHR KMF \
    KPW KRW KWD KYD KZT LAK LBP LKR LRD LSL LYD MAD MDL MGA MKD MMK MNT MOP MRU MUR MVR MWK MXN MYR \
    MZN NAD NGN NIO NOK NPR NZD OMR PAB PEN PGK PHP PKR PLN PYG QAR RON RSD RUB RWF SAR SBD SCR SDG \
    SEK SGD SHP SLE SOS SRD SSP STN SVC SYP SZL THB TJS TMT TND TOP TRY TTD TWD TZS UAH UGX USD UYU \
    UZS VES VND VUV WST XAF XCD XCG XOF XPF YER ZAR ZMW ZWG";

#[rustfmt::skip]
const SIGNS: [(&str, &str); 12] = [
    ("USD", "$"), ("EUR", "€"), ("GBP", "£"), ("JPY", "¥"), ("INR", "₹"), ("KRW", "₩"),
    ("ILS", "₪"), ("CNY", "CN¥"), ("CAD", "CA$"), ("AUD", "A$"), ("SGD", "S$"), ("BRL", "R$"),
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Currency(&'static str);

/// Hundredths of a currency. In JSON it is a decimal number of whole units.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, sqlx::Type)]
#[sqlx(transparent)]
pub struct Cents(pub i64);

impl Currency {
    pub const USD: Self = Self("USD");

    pub fn all() -> impl Iterator<Item = Self> {
        CODES.split(' ').map(Self)
    }

    pub fn find(code: &str) -> Option<Self> {
        Self::all().find(|own| own.0 == code)
    }

    pub fn code(self) -> &'static str {
        self.0
    }

    /// What stands before an amount.
    pub fn sign(self) -> String {
        let known = SIGNS.iter().find(|(code, _)| *code == self.0);
        known.map_or_else(|| format!("{}\u{a0}", self.0), |(_, sign)| (*sign).to_owned())
    }
}

impl Default for Currency {
    fn default() -> Self {
        Self::USD
    }
}

impl fmt::Display for Currency {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(self.0)
    }
}

impl TryFrom<String> for Currency {
    type Error = String;

    fn try_from(code: String) -> Result<Self, String> {
        Self::find(&code.to_ascii_uppercase())
            .ok_or_else(|| format!("{code:.20} is not an ISO 4217 code such as USD or EUR"))
    }
}

impl Serialize for Currency {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.0)
    }
}

impl<'de> Deserialize<'de> for Currency {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?.try_into().map_err(de::Error::custom)
    }
}

impl PartialSchema for Currency {
    fn schema() -> RefOr<Schema> {
        String::schema()
    }
}

impl ToSchema for Currency {}

impl Cents {
    pub fn nearest(amount: f64) -> Self {
        Self((amount * 100.0).round() as i64)
    }

    pub fn amount(self) -> f64 {
        self.0 as f64 / 100.0
    }

    /// Splits it into parts that are each as near to these amounts as their sum allows. The amounts
    /// should come to about as much.
    pub fn apportion(self, amounts: &[f64]) -> Vec<Self> {
        let mut parts = Vec::from_iter(amounts.iter().map(|&amount| Self::nearest(amount)));
        let missing = (self - parts.iter().copied().sum()).0;
        let step = missing.signum();
        let owed = |at: usize| (amounts[at] * 100.0 - parts[at].0 as f64) * step as f64;
        // Nothing stays nothing. Rounding keeps the last digits of a float from breaking a tie.
        let mut order = Vec::from_iter(0..parts.len());
        order.sort_by_cached_key(|&at| (amounts[at] == 0.0, -(owed(at) * 1e5).round() as i64));
        order.truncate(amounts.iter().filter(|&&amount| amount != 0.0).count().max(1));
        for &at in order.iter().cycle().take(missing.unsigned_abs() as usize) {
            parts[at].0 += step;
        }
        parts
    }
}

impl Add for Cents {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self(self.0.saturating_add(other.0))
    }
}

impl Sub for Cents {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        Self(self.0.saturating_sub(other.0))
    }
}

impl AddAssign for Cents {
    fn add_assign(&mut self, other: Self) {
        *self = *self + other;
    }
}

impl Sum for Cents {
    fn sum<I: Iterator<Item = Self>>(parts: I) -> Self {
        parts.fold(Self(0), Add::add)
    }
}

impl Serialize for Cents {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_f64(self.amount())
    }
}

impl<'de> Deserialize<'de> for Cents {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        f64::deserialize(deserializer).map(Self::nearest)
    }
}

impl PartialSchema for Cents {
    fn schema() -> RefOr<Schema> {
        f64::schema()
    }
}

impl ToSchema for Cents {}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parts_sum_to_the_whole_and_each_is_within_a_cent() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..2_000 {
            let amount = |_| [0.0, 0.005, -1.0, 1e7][rng.usize(..4)] * rng.f64();
            let amounts = Vec::from_iter((0..30).map(amount));
            let whole = Cents::nearest(amounts.iter().sum());
            let parts = whole.apportion(&amounts);
            assert_eq!(parts.iter().copied().sum::<Cents>(), whole);
            for (part, amount) in parts.iter().zip(amounts) {
                assert!((part.amount() - amount).abs() < 0.01 && (amount != 0.0 || part.0 == 0));
            }
        }
        assert_eq!(Cents(100).apportion(&[1.0 / 3.0; 3]), [34, 33, 33].map(Cents));
    }

    #[test]
    fn every_code_has_three_letters_and_every_sign_a_code() {
        assert!(Currency::all().all(|own| own.code().len() == 3));
        assert!(SIGNS.iter().all(|(code, _)| Currency::find(code).is_some()));
    }
}
