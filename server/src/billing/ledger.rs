//! A month by one tag, for each line and day. Closed months are stored in these forms, by position, so a new
//! amount or quantity can only be added with a migration.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::money::Cents;

// The first four amounts sum to a line's total. `Charges` says what each of these means.
pub const DIRECT: usize = 0;
pub const BORROWED: usize = 1;
pub const CREDIT: usize = 2;
pub const UNALLOCATED: usize = 3;
pub const CHARGED: usize = 4;
pub const IDLE: usize = 4;
pub const DISCOUNT: usize = 5;
pub const AMOUNTS: usize = 6;

pub const HOURS: usize = 0;
pub const BORROWED_HOURS: usize = 1;
pub const LENT_HOURS: usize = 2;
pub const UNALLOCATED_HOURS: usize = 3;
pub const UNPRICED_HOURS: usize = 4;
pub const ESTIMATED_HOURS: usize = 5;
pub const KWH: usize = 6;
pub const HOURS_WITHOUT_KWH: usize = 7;
pub const TONNES: usize = 8;
pub const HOURS_WITHOUT_TONNES: usize = 9;
pub const QUANTITIES: usize = 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum LineKind {
    /// One value of the tag, or with no name what was held without it.
    Group,
    /// GPUs that nobody held, where they are not spread.
    Unallocated,
    /// The discounts and the lenders' credits, where they are not spread.
    Lending,
    /// Silent hosts, beyond what commitments pay for.
    Unreported,
    /// Named for its commitment.
    UnusedCommitment,
    /// A change to a month that was not closed by this tag.
    Correction,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema)]
pub struct LineId {
    pub kind: LineKind,
    pub name: Option<String>,
}

/// Amounts, and quantities.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Sums<Money = Cents>(pub [Money; AMOUNTS], pub [f64; QUANTITIES]);

/// Each line, with the days that have anything, by their places in the month.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Ledger(pub Vec<(LineId, Vec<(usize, Sums)>)>);

/// Each line's total, or a change to it. None is zero.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct LineTotals(pub Vec<(LineId, Cents)>);

impl LineKind {
    pub fn name(self) -> &'static str {
        match self {
            Self::Group => "group",
            Self::Unallocated => "unallocated",
            Self::Lending => "lending",
            Self::Unreported => "unreported",
            Self::UnusedCommitment => "unused_commitment",
            Self::Correction => "correction",
        }
    }
}

impl LineId {
    pub fn of(kind: LineKind) -> Self {
        Self { kind, name: None }
    }

    pub fn group(name: Option<String>) -> Self {
        Self { kind: LineKind::Group, name }
    }

    /// For people, in a statement by this key.
    pub fn label(&self, key: &str) -> String {
        match (self.kind, &self.name) {
            (LineKind::Group, Some(name)) => name.clone(),
            (LineKind::Group, None) => format!("No {key}"),
            (LineKind::Unallocated, _) => "Unallocated".into(),
            (LineKind::Lending, _) => "Cost of lending".into(),
            (LineKind::Unreported, _) => "Unreported".into(),
            (LineKind::UnusedCommitment, name) => {
                format!("Unused commitment: {}", name.as_deref().unwrap_or_default())
            }
            (LineKind::Correction, _) => format!("Corrections, not by {key}"),
        }
    }
}

impl<Money: Copy + std::ops::AddAssign> Sums<Money> {
    pub fn add(&mut self, other: &Self) {
        self.0.iter_mut().zip(other.0).for_each(|(own, more)| *own += more);
        self.1.iter_mut().zip(other.1).for_each(|(own, more)| *own += more);
    }
}

impl Sums {
    pub fn total(&self) -> Cents {
        self.0[..CHARGED].iter().copied().sum()
    }
}

impl Ledger {
    pub fn totals(&self) -> LineTotals {
        let days = self
            .0
            .iter()
            .flat_map(|(line, days)| days.iter().map(move |(_, sums)| (line, sums.total())));
        LineTotals::summed(days)
    }
}

impl LineTotals {
    pub fn summed<'a>(amounts: impl IntoIterator<Item = (&'a LineId, Cents)>) -> Self {
        let mut sums = BTreeMap::<_, Cents>::new();
        amounts.into_iter().for_each(|(line, amount)| *sums.entry(line).or_default() += amount);
        Self(
            sums.into_iter()
                .filter(|own| own.1 != Cents(0))
                .map(|(line, sum)| (line.clone(), sum))
                .collect(),
        )
    }

    pub fn each(&self) -> impl Iterator<Item = (&LineId, Cents)> {
        self.0.iter().map(|(line, amount)| (line, *amount))
    }

    #[must_use]
    pub fn less(&self, other: &Self) -> Self {
        Self::summed(
            self.each().chain(other.each().map(|(line, amount)| (line, Cents(0) - amount))),
        )
    }

    pub fn sum(&self) -> Cents {
        self.each().map(|(_, amount)| amount).sum()
    }
}
