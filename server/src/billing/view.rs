//! A statement as the API sends it, and as pages and exports show it.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use chrono::{DateTime, NaiveDate, Utc};
use serde::Serialize;
use utoipa::ToSchema;

use super::closed::Closed;
use super::ledger::*;
use super::statement::Statement;
use crate::clock::from_unix;
use crate::cost::calendar::{Month, span};
use crate::cost::settings::CostSettings;
use crate::fleet::CommitmentUse;
use crate::money::Cents;

/// Less time than this without a reading is only the rounding of shares.
const NO_HOURS: f64 = 1e-6;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Per {
    Month,
    /// Every line for each day, and then the adjustments, which have no day.
    Day,
    Only(NaiveDate),
}

#[derive(Debug, Serialize, ToSchema)]
#[schema(as = Statement)]
pub struct StatementPage {
    pub month: Month,
    pub from: DateTime<Utc>,
    pub to: DateTime<Utc>,
    pub by: String,
    /// For a closed month, those of its closing.
    #[serde(flatten)]
    pub settings: CostSettings,
    pub closed: Option<Closed>,
    /// Groups first, the largest first. All pages' lines sum to `total`, to the cent.
    pub lines: Vec<Line>,
    pub line_count: usize,
    /// Pass it back as `cursor` for the next page.
    pub next: Option<String>,
    pub total: Charges,
    /// Of the whole month. With the adjustments they sum to its total.
    pub days: Vec<Day>,
    /// The largest 100 of what the lines' `adjustment` is made of.
    pub adjustments: Vec<Adjustment>,
    pub commitments: Vec<CommitmentUse>,
}

#[derive(Clone, Debug, Serialize, ToSchema)]
#[schema(as = StatementLine)]
pub struct Line {
    #[serde(flatten)]
    pub id: LineId,
    pub label: String,
    /// Only by day.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub date: Option<NaiveDate>,
    #[serde(flatten)]
    pub charges: Charges,
}

/// Amounts leave out hours that have no price.
#[derive(Clone, Copy, Debug, Serialize, ToSchema)]
pub struct Charges {
    /// The next five together.
    pub total: Cents,
    /// For a group, the hours that it held and did not borrow.
    pub direct: Cents,
    /// The hours that it borrowed, after the discount.
    pub borrowed: Cents,
    /// What borrowers paid for its quota. It is negative.
    pub credit: Cents,
    /// Its share of the GPUs that nobody held, and of the cost of lending.
    pub unallocated: Cents,
    /// Corrections to closed months.
    pub adjustment: Cents,
    /// What it held and did not use, at the full price. It is part of `direct` and `borrowed`.
    pub idle: Cents,
    /// What it was let off for borrowing.
    pub discount: Cents,
    /// For a group, all that it held.
    pub gpu_hours: f64,
    /// Part of `gpu_hours`.
    pub borrowed_gpu_hours: f64,
    pub lent_gpu_hours: f64,
    pub unallocated_gpu_hours: f64,
    pub unpriced_gpu_hours: f64,
    /// At a built-in price.
    pub estimated_gpu_hours: f64,
    /// The boards', in its held and unallocated hours. Null if none of them had a reading.
    pub energy_kwh: Option<f64>,
    /// An estimate.
    pub co2e_tonnes: Option<f64>,
    /// Some of its hours have no energy reading.
    pub energy_partial: bool,
    /// Some of its hours have no energy reading, or no carbon factor.
    pub co2e_partial: bool,
}

#[derive(Clone, Copy, Debug, Serialize, ToSchema)]
#[schema(as = StatementDay)]
pub struct Day {
    pub date: NaiveDate,
    pub total: Cents,
}

#[derive(Clone, Debug, Serialize, ToSchema)]
pub struct Adjustment {
    /// The closed month that it corrects.
    pub month: Month,
    #[serde(flatten)]
    pub id: LineId,
    pub label: String,
    pub amount: Cents,
}

impl Charges {
    fn new(sums @ Sums(amounts, quantities): &Sums, adjustment: Cents) -> Self {
        let hours = quantities[HOURS] + quantities[UNALLOCATED_HOURS];
        let known = |at: usize, without: usize| {
            (hours - quantities[without] > NO_HOURS).then_some(quantities[at])
        };
        Self {
            total: sums.total() + adjustment,
            direct: amounts[DIRECT],
            borrowed: amounts[BORROWED],
            credit: amounts[CREDIT],
            unallocated: amounts[UNALLOCATED],
            adjustment,
            idle: amounts[IDLE],
            discount: amounts[DISCOUNT],
            gpu_hours: trim(quantities[HOURS]),
            borrowed_gpu_hours: trim(quantities[BORROWED_HOURS]),
            lent_gpu_hours: trim(quantities[LENT_HOURS]),
            unallocated_gpu_hours: trim(quantities[UNALLOCATED_HOURS]),
            unpriced_gpu_hours: trim(quantities[UNPRICED_HOURS]),
            estimated_gpu_hours: trim(quantities[ESTIMATED_HOURS]),
            energy_kwh: known(KWH, HOURS_WITHOUT_KWH).map(trim),
            co2e_tonnes: known(TONNES, HOURS_WITHOUT_TONNES).map(|tonnes| trim(tonnes * 1e3) / 1e3),
            energy_partial: quantities[HOURS_WITHOUT_KWH] > NO_HOURS,
            co2e_partial: quantities[HOURS_WITHOUT_TONNES] > NO_HOURS,
        }
    }

    /// It has hours, and none of them has a price. So its amounts are unknown, and not zero.
    pub fn is_unpriced(&self) -> bool {
        self.unpriced_gpu_hours > 0.0
            && self.gpu_hours + self.unallocated_gpu_hours - self.unpriced_gpu_hours < 1e-5
            && self.total == Cents(0)
    }
}

/// To a millionth, which drops the noise of floating point.
fn trim(quantity: f64) -> f64 {
    (quantity * 1e6).round() / 1e6
}

impl Statement {
    /// All of them, and their total.
    pub fn lines(&self, per: Per) -> (Vec<Line>, Charges) {
        let dates = Vec::from_iter(self.month.dates());
        let mut rows = BTreeMap::<_, (Sums, Cents)>::new();
        for (id, days) in &self.ledger.0 {
            for (day, sums) in days
                .iter()
                .filter(|(day, _)| !matches!(per, Per::Only(date) if date != dates[*day]))
            {
                rows.entry(((per != Per::Month).then_some(dates[*day]), id))
                    .or_default()
                    .0
                    .add(sums);
            }
        }
        if !matches!(per, Per::Only(_)) {
            for (id, amount) in self.adjustments.values().flat_map(LineTotals::each) {
                rows.entry((None, id)).or_default().1 += amount;
            }
        }
        let mut all = (Sums::default(), Cents(0));
        let line = |((date, id), (sums, adjustment)): ((_, &LineId), (Sums, Cents))| {
            all.0.add(&sums);
            all.1 += adjustment;
            Line {
                id: id.clone(),
                label: id.label(&self.by),
                date,
                charges: Charges::new(&sums, adjustment),
            }
        };
        let mut lines = Vec::from_iter(rows.into_iter().map(line));
        lines.sort_by_key(|own| {
            (
                own.date.is_none(),
                own.date,
                own.id.kind,
                own.id.name.is_none(),
                Reverse(own.charges.total),
            )
        });
        (lines, Charges::new(&all.0, all.1))
    }

    /// At most so many for the month, with the smallest joined in a last one, so that they still sum to the total.
    pub fn largest_lines(&self, most: usize) -> Vec<Line> {
        let (mut lines, _) = self.lines(Per::Month);
        if lines.len() <= most {
            return lines;
        }
        let mut by_size = Vec::from_iter(
            lines.iter().map(|own| (Reverse(own.charges.total.0.unsigned_abs()), own.id.clone())),
        );
        by_size.sort_unstable();
        let small = BTreeSet::from_iter(by_size.into_iter().skip(most - 1).map(|(_, id)| id));
        let (mut sums, joined) =
            (Sums::default(), lines.extract_if(.., |own| small.contains(&own.id)));
        let adjustment = joined.map(|own| own.charges.adjustment).sum();
        self.ledger
            .0
            .iter()
            .filter(|(id, _)| small.contains(id))
            .flat_map(|(_, days)| days)
            .for_each(|(_, own)| sums.add(own));
        let (id, label) = (LineId::group(None), format!("{} others", small.len()));
        lines.push(Line { id, label, date: None, charges: Charges::new(&sums, adjustment) });
        lines
    }

    /// Of one line, or of all.
    pub fn days(&self, only: Option<&LineId>) -> Vec<Day> {
        let mut days = Vec::from_iter(self.month.dates().map(|date| Day { date, total: Cents(0) }));
        for (_, own) in self.ledger.0.iter().filter(|(id, _)| only.is_none_or(|only| only == id)) {
            own.iter().for_each(|(day, sums)| days[*day].total += sums.total());
        }
        days
    }

    /// The largest first.
    pub fn adjustments(&self) -> Vec<Adjustment> {
        let each = self.adjustments.iter().flat_map(|(&month, lines)| {
            lines.each().map(move |(id, amount)| Adjustment {
                month,
                id: id.clone(),
                label: id.label(&self.by),
                amount,
            })
        });
        let mut all = Vec::from_iter(each);
        all.sort_by_key(|own| Reverse(own.amount.0.unsigned_abs()));
        all
    }

    pub fn page(&self, per: Per, skip: usize, limit: usize) -> StatementPage {
        let ((lines, total), window) = (self.lines(per), span(&self.basis.edges));
        StatementPage {
            month: self.month,
            from: from_unix(window.from),
            to: from_unix(window.to),
            by: self.by.clone(),
            settings: self.basis.settings,
            closed: self.closed.clone(),
            line_count: lines.len(),
            next: Some(skip + limit)
                .filter(|&next| next < lines.len())
                .map(|next| next.to_string()),
            lines: lines.into_iter().skip(skip).take(limit).collect(),
            total,
            days: self.days(None),
            adjustments: self.adjustments().into_iter().take(100).collect(),
            commitments: self.basis.commitments.clone(),
        }
    }
}
