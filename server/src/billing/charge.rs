//! Shares a month's usage out among lines. It is pure, and moves money without ever making or losing any.
//!
//! Borrowed hours are treated as if their GPUs had stood unallocated, and the borrower then pays the lender
//! for them, less the discount. So lending never costs a lender more than standing idle would have.

use std::collections::BTreeMap;

use gpuherd_scheduler::PoolName;
use rustc_hash::FxHashMap;

use super::ledger::*;
use crate::allocations::loans::Loan;
use crate::cost::settings::{CostSettings, Spread};
use crate::error::{Error, Result};
use crate::fleet::{Breakdown, Place, Priced, Usage, Use, gpu_hours};
use crate::money::Cents;
use crate::ownership::TEAM;
use crate::telemetry::HOUR;

/// Spreading gives each of them an entry on every day, which comes to 80 MB.
const MOST_LINES: usize = 20_000;

type Exact = Sums<f64>;
/// Lines, each with a weight.
type Weights = BTreeMap<usize, f64>;

/// What one pool leaves to be shared out on one day.
#[derive(Clone, Default)]
struct Pot {
    unallocated: Exact,
    /// What borrowers were let off, and then what lenders were paid.
    lending: f64,
    paid_by_borrowers: f64,
}

struct Charger<'a> {
    usage: &'a Usage,
    breakdown: &'a Breakdown,
    settings: &'a CostSettings,
    /// By day and pool.
    loans: BTreeMap<(usize, usize), Vec<&'a Loan>>,
    pots: BTreeMap<(usize, usize), Pot>,
    /// The hours that each line held in the month, by pool and team.
    holdings: BTreeMap<(usize, Option<&'a str>), Weights>,
    /// The breakdown's groups come first, in its order.
    lines: Vec<(LineId, Vec<Exact>)>,
    places: BTreeMap<LineId, usize>,
}

pub fn charge(
    usage: &Usage,
    breakdown: &Breakdown,
    loans: &[Loan],
    settings: &CostSettings,
) -> Result<Ledger> {
    if breakdown.groups.len() > MOST_LINES {
        let key = &breakdown.key;
        return Err(Error::Malformed(format!(
            "by: {key} has over {MOST_LINES} values; choose a tag with fewer"
        )));
    }
    let (by_pool, pots, holdings, lines, places) = Default::default();
    let mut charger =
        Charger { usage, breakdown, settings, loans: by_pool, pots, holdings, lines, places };
    for name in &breakdown.groups {
        charger.line(LineId::group(name.clone()));
    }
    let pools = BTreeMap::from_iter(usage.pools.iter().zip(0..));
    for loan in loans {
        let name = PoolName { cluster: loan.cluster.clone(), model: loan.model.clone() };
        if let Some(&pool) = pools.get(&name) {
            charger.loans.entry((loan.bucket as usize, pool)).or_default().push(loan);
        }
    }
    charger.charge_holders();
    charger.credit_lenders();
    charger.spread_pots();
    charger.add_what_is_beside();
    Ok(rounded(charger.lines, Cents::nearest(usage.reported.amount())))
}

impl Charger<'_> {
    fn line(&mut self, id: LineId) -> usize {
        *self.places.entry(id).or_insert_with_key(|id| {
            self.lines
                .push((id.clone(), vec![Exact::default(); self.usage.beside.unreported.len()]));
            self.lines.len() - 1
        })
    }

    /// The team's own line, in a statement by team.
    fn team_line(&mut self, team: &str) -> Option<usize> {
        (self.breakdown.key == TEAM).then(|| self.line(LineId::group(Some(team.to_owned()))))
    }

    /// Of each team's held time in a pool on a day. The scheduler knows how much, and not which.
    fn borrowed_shares(&self) -> FxHashMap<(u32, u32, u32), f64> {
        let mut shares = FxHashMap::<_, f64>::default();
        for (place, own) in self.breakdown.uses.iter().filter(|(place, _)| place.is_held) {
            *shares.entry((place.period, place.pool, place.team)).or_default() +=
                gpu_hours(own.time.weight);
        }
        for (&(day, pool, team), held_hours) in &mut shares {
            let mut loans = self.loans.get(&(day as usize, pool as usize)).into_iter().flatten();
            let own =
                loans.find(|loan| Some(&loan.team) == self.usage.teams[team as usize].as_ref());
            *held_hours =
                own.map_or(0.0, |loan| (loan.borrowed / HOUR as f64 / *held_hours).min(1.0));
        }
        shares
    }

    fn charge_holders(&mut self) {
        let (shares, discount) =
            (self.borrowed_shares(), self.settings.borrow_discount_percent / 100.0);
        for &(Place { period, pool, team, group, is_held }, ref own) in &self.breakdown.uses {
            let (day, line) = (period as usize, group as usize);
            let pot = self.pots.entry((day, pool as usize)).or_default();
            let (mut sums, cost, hours) =
                (measured(own), own.time.amount(), gpu_hours(own.time.weight));
            if !is_held {
                (sums.0[UNALLOCATED], sums.1[UNALLOCATED_HOURS]) = (cost, hours);
                let stays = self.settings.unallocated == Spread::Host
                    && self.breakdown.groups[line].is_some();
                if stays { &mut self.lines[line].1[day] } else { &mut pot.unallocated }.add(&sums);
                continue;
            }
            let share = shares.get(&(period, pool, team)).copied().unwrap_or(0.0);
            sums.0[DIRECT] = cost * (1.0 - share);
            sums.0[BORROWED] = cost * share * (1.0 - discount);
            sums.0[DISCOUNT] = cost * share * discount;
            sums.0[IDLE] = Priced { cost: own.idle_cost, ..own.time }.amount();
            (sums.1[HOURS], sums.1[BORROWED_HOURS]) = (hours, hours * share);
            pot.lending += sums.0[DISCOUNT];
            pot.paid_by_borrowers += sums.0[BORROWED];
            self.lines[line].1[day].add(&sums);
            let holder = (pool as usize, self.usage.teams[team as usize].as_deref());
            *self.holdings.entry(holder).or_default().entry(line).or_default() += hours;
        }
    }

    /// What was borrowed from nobody's quota earns nobody a credit.
    fn credit_lenders(&mut self) {
        for ((day, pool), loans) in self.loans.clone() {
            let [borrowed, lent] =
                loans.iter().fold([0.0; 2], |[a, b], own| [a + own.borrowed, b + own.lent]);
            for loan in loans.into_iter().filter(|loan| loan.lent > 0.0) {
                let pot = self.pots.entry((day, pool)).or_default();
                let credit = pot.paid_by_borrowers * loan.lent / borrowed.max(lent);
                pot.lending += credit;
                let line = self
                    .team_line(&loan.team)
                    .unwrap_or_else(|| self.line(LineId::of(LineKind::Lending)));
                let sums = &mut self.lines[line].1[day];
                sums.0[CREDIT] -= credit;
                sums.1[LENT_HOURS] += loan.lent / HOUR as f64;
            }
        }
    }

    /// The lines that bear a pool's pot, each with its share, and the share that nobody bears.
    fn bearers(&mut self, pool: usize) -> (Weights, f64) {
        let mut parties = BTreeMap::<Option<&str>, f64>::new();
        match self.settings.unallocated {
            Spread::Apart | Spread::Host => {}
            Spread::Use => {
                let holders = self.holdings.iter().filter(|(holder, _)| holder.0 == pool);
                parties.extend(holders.map(|(holder, lines)| (holder.1, lines.values().sum())));
            }
            Spread::Quota => {
                for loan in
                    self.loans.iter().filter(|(at, _)| at.1 == pool).flat_map(|(_, loans)| loans)
                {
                    *parties.entry(Some(&loan.team)).or_default() += loan.quota;
                }
            }
        }
        parties.retain(|_, weight| *weight > 0.0);
        let all: f64 = parties.values().sum();
        let (mut bearers, mut left) = (Weights::new(), if parties.is_empty() { 1.0 } else { 0.0 });
        for (team, weight) in parties {
            let lines = self.holdings.get(&(pool, team)).cloned();
            let lines =
                lines.or_else(|| Some([(self.team_line(team?)?, 1.0)].into())).unwrap_or_default();
            let held: f64 = lines.values().sum();
            left += if lines.is_empty() { weight / all } else { 0.0 };
            for (line, hours) in lines {
                *bearers.entry(line).or_default() += weight / all * hours / held;
            }
        }
        (bearers, left)
    }

    fn spread_pots(&mut self) {
        let bearers = Vec::from_iter((0..self.usage.pools.len()).map(|pool| self.bearers(pool)));
        let [unallocated, lending] =
            [LineKind::Unallocated, LineKind::Lending].map(|kind| self.line(LineId::of(kind)));
        for (&(day, pool), pot) in &self.pots {
            let (bearers, left) = &bearers[pool];
            let shares = bearers.iter().map(|(&line, &share)| ([line; 2], share));
            for ([line, for_lending], share) in shares.chain([([unallocated, lending], *left)]) {
                let Sums(amounts, quantities) = pot.unallocated;
                self.lines[line].1[day]
                    .add(&Sums(amounts.map(|own| own * share), quantities.map(|own| own * share)));
                self.lines[for_lending].1[day].0[UNALLOCATED] += pot.lending * share;
            }
        }
    }

    fn add_what_is_beside(&mut self) {
        let beside = &self.usage.beside;
        let unused = beside.commitments.iter().map(|(commitment, days)| {
            (LineId { kind: LineKind::UnusedCommitment, name: Some(commitment.name.clone()) }, days)
        });
        for (id, days) in unused.chain([(LineId::of(LineKind::Unreported), &beside.unreported)]) {
            let line = self.line(id);
            for (sums, time) in self.lines[line].1.iter_mut().zip(days) {
                // Silent hours that a commitment pays for are on its line.
                let time = Priced { weight: time.weight - time.committed, ..*time };
                sums.add(&measured(&Use { time, ..Use::default() }));
                sums.0[DIRECT] += time.amount();
                sums.1[HOURS] += gpu_hours(time.weight);
            }
        }
    }
}

/// The quantities that go with some time wherever it is charged.
fn measured(&Use { time, energy_kwh, co2e_tonnes, .. }: &Use) -> Exact {
    let mut sums = Exact::default();
    (sums.1[UNPRICED_HOURS], sums.1[ESTIMATED_HOURS]) =
        (gpu_hours(time.unpriced), gpu_hours(time.estimated));
    (sums.1[KWH], sums.1[HOURS_WITHOUT_KWH]) =
        (energy_kwh.0, gpu_hours(time.weight.saturating_sub(energy_kwh.1)));
    (sums.1[TONNES], sums.1[HOURS_WITHOUT_TONNES]) =
        (co2e_tonnes.0, gpu_hours(time.weight.saturating_sub(co2e_tonnes.1)));
    sums
}

/// From the top down, so that each level sums to the one above: the funnel's cost into the kinds of line, each
/// kind into lines, each line into its amounts, and each of those into days.
fn rounded(mut lines: Vec<(LineId, Vec<Exact>)>, reported: Cents) -> Ledger {
    lines.sort_by(|a, b| a.0.cmp(&b.0));
    let of_month = |days: &[Exact], at: usize| days.iter().map(|day| day.0[at]).sum::<f64>();
    let of_line =
        |(_, days): &(LineId, Vec<Exact>)| (0..CHARGED).map(|at| of_month(days, at)).sum::<f64>();
    let kinds = Vec::from_iter(lines.chunk_by(|a, b| a.0.kind == b.0.kind));
    let exact = Vec::from_iter(kinds.iter().map(|lines| lines.iter().map(of_line).sum::<f64>()));
    let (in_funnel, beside) =
        exact.split_at(kinds.partition_point(|own| own[0].0.kind <= LineKind::Lending));
    let of_kinds =
        reported.apportion(in_funnel).into_iter().chain(beside.iter().copied().map(Cents::nearest));

    let mut ledger = Ledger::default();
    for (lines, of_kind) in kinds.into_iter().zip(of_kinds) {
        let totals = of_kind.apportion(&Vec::from_iter(lines.iter().map(of_line)));
        for ((id, days), total) in lines.iter().zip(totals) {
            let exact: [f64; AMOUNTS] = std::array::from_fn(|at| of_month(days, at));
            let amounts = total
                .apportion(&exact[..CHARGED])
                .into_iter()
                .chain(exact[CHARGED..].iter().copied().map(Cents::nearest));
            let mut sums =
                Vec::from_iter(days.iter().map(|day| Sums([Cents(0); AMOUNTS], day.1)).enumerate());
            for (at, amount) in amounts.enumerate().filter(|&(_, amount)| amount != Cents(0)) {
                let parts = amount.apportion(&Vec::from_iter(days.iter().map(|day| day.0[at])));
                sums.iter_mut().zip(parts).for_each(|((_, own), part)| own.0[at] = part);
            }
            sums.retain(|(_, own)| *own != Sums::default());
            ledger.0.extend((!sums.is_empty()).then(|| (id.clone(), sums)));
        }
    }
    ledger
}
