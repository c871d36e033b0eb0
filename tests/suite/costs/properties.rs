//! A random fleet over a month's end and a change of clocks, under random prices, commitments, rules and loans.

use std::collections::BTreeMap;

use fastrand::Rng;
use gpuherd::billing::LineKind;
use gpuherd::cost::calendar::span;
use gpuherd::telemetry::HOUR;

use super::*;
use crate::fixtures::block_on;

const HOURS: i64 = 54;
/// Havana's clocks go back at the very midnight that ends October.
const ZONES: [&str; 6] = [
    "America/New_York",
    "America/Havana",
    "Asia/Kolkata",
    "Asia/Kathmandu",
    "Pacific/Kiritimati",
    "UTC",
];
const HOLDERS: [&str; 5] =
    ["team:a,user:u1", "team:b,user:u1", "team:b,user:u2", "user:u3", "user:u4"];
const HOSTS: [(&str, &str); 4] = [
    ("h0", "cluster:east,model:H"),
    ("h1", "cluster:east,model:H,rack:r1"),
    ("h2", "cluster:west,model:H"),
    ("h3", "cluster:west,model:unheard-of"),
];

fn hour(hours: i64) -> i64 {
    unix("2026-10-31T04:00:00Z") + hours * HOUR
}

/// They change every 35 minutes, which no bucket lines up with.
fn holders(host: usize, gpu: u64, time: i64) -> Vec<&'static str> {
    let mut rng = Rng::with_seed(((time - 1) / 2_100) as u64 * 100 + host as u64 * 10 + gpu);
    let count = rng.usize(..4);
    rng.choose_multiple(HOLDERS, count)
}

/// Each host is silent for a while.
fn spans(host: usize) -> [(i64, i64); 2] {
    let silent = hour(12 + 5 * host as i64) + 600;
    [(hour(0), silent), (silent + 7 * HOUR + 1_500, hour(HOURS))]
}

struct Terms {
    /// For each cluster's H, the price before an hour and from it on.
    prices: [(f64, i64, f64); 2],
    /// On east: GPUs, price and term.
    commitment: (f64, f64, (i64, i64)),
    /// When u3 joins team a.
    joins: i64,
}

impl Terms {
    async fn set(lab: &Lab, rng: &mut Rng) -> Self {
        let mut price = || f64::from(rng.u32(1..9_000_000)) / 1e6;
        let amounts = [price(), price(), price(), price(), price()];
        let mut time = |range| hour(rng.i64(range));
        let prices =
            [(amounts[0], time(0..HOURS), amounts[1]), (amounts[2], time(0..HOURS), amounts[3])];
        let (term, joins) = ((time(-9..20), time(30..HOURS + 9)), time(0..HOURS));
        let gpus = rng.u8(1..9);
        sqlx::raw_sql("TRUNCATE prices, commitments, team_rules, loans")
            .execute(&lab.store.pool)
            .await
            .unwrap();
        for (cluster, (before, change, after)) in ["east", "west"].into_iter().zip(prices) {
            lab.price(json!({"model": "H", "tags": {"cluster": cluster}, "per_gpu_hour": before}))
                .await;
            lab.price(json!({"model": "H", "tags": {"cluster": cluster}, "per_gpu_hour": after, "from": rfc3339(change)})).await;
        }
        lab.commit(json!({"tags": {"cluster": "east"}, "gpus": gpus, "per_gpu_hour": amounts[4], "from": rfc3339(term.0), "to": rfc3339(term.1)})).await;
        lab.rule(json!({"key": "user", "value": "u3", "team": "a", "from": rfc3339(joins)})).await;
        for (at, team) in (0..HOURS)
            .flat_map(|at| ["a", "b", "only-lends"].map(|team| (at, team)))
            .filter(|own| own.0 % 5 == 0)
        {
            let loan =
                sqlx::query("INSERT INTO loans VALUES ($1, $2, 'east', 'H', $3, $4, $5, $6)")
                    .bind(lab.organisation)
                    .bind(hour(at))
                    .bind(team);
            let [quota, borrowed, lent] =
                [0; 3].map(|_| f64::from(rng.u8(..3)) * rng.f64() * 9_000.0);
            loan.bind(quota).bind(borrowed).bind(lent).execute(&lab.store.pool).await.unwrap();
        }
        Self { prices, commitment: (gpus.into(), amounts[4], term), joins }
    }

    /// Sample by sample, with nothing of the server's: the cost of what each team held, and of the rest.
    fn held(&self, window: Window) -> BTreeMap<&'static str, f64> {
        let reports = |host, time| {
            window.from < time
                && time <= window.to
                && spans(host).iter().any(|&(from, to)| from < time && time <= to)
        };
        let mut costs = BTreeMap::new();
        for start in (0..HOURS).map(hour) {
            let times = || (1..=12).map(move |step| start + step * STEP);
            let in_east = times()
                .map(|time| (0..2).filter(|&host| reports(host, time)).count())
                .sum::<usize>() as f64
                * 3.0
                / 12.0;
            let (gpus, committed, term) = self.commitment;
            let length = window.intersection(Window { from: start, to: start + HOUR }).seconds()
                as f64
                / HOUR as f64;
            let covered = if (term.0..term.1).contains(&start) {
                (gpus * length / in_east).min(1.0)
            } else {
                0.0
            };
            for (host, time) in (0..3)
                .flat_map(|host| times().map(move |time| (host, time)))
                .filter(|&(host, time)| reports(host, time))
            {
                let (before, change, after) = self.prices[host / 2];
                let covered = if host < 2 { covered } else { 0.0 };
                let cost = (covered * committed
                    + (1.0 - covered) * if start < change { before } else { after })
                    / 12.0;
                for holders in (0..3).map(|gpu| holders(host, gpu, time)) {
                    *costs.entry("Unallocated").or_default() +=
                        if holders.is_empty() { cost } else { 0.0 };
                    for &holder in &holders {
                        let by_rule = if holder == "user:u3" && start >= self.joins {
                            "a"
                        } else {
                            "No team"
                        };
                        *costs
                            .entry(holder.strip_prefix("team:").map_or(by_rule, |rest| &rest[..1]))
                            .or_default() += cost / holders.len() as f64;
                    }
                }
            }
        }
        costs
    }
}

fn check_sums(statement: &Statement, what: &str) -> Cents {
    let (lines, total) = statement.lines(Per::Month);
    let (daily, _) = statement.lines(Per::Day);
    assert_eq!(lines.iter().map(|line| line.charges.total).sum::<Cents>(), total.total, "{what}");
    assert_eq!(
        statement.days(None).iter().map(|day| day.total).sum::<Cents>(),
        total.total,
        "{what}"
    );
    assert_eq!(
        statement.largest_lines(3).iter().map(|line| line.charges.total).sum::<Cents>(),
        total.total,
        "{what}"
    );
    for line in &lines {
        let (own, days) = (line.charges, daily.iter().filter(|day| day.id == line.id));
        assert_eq!(
            own.direct + own.borrowed + own.credit + own.unallocated,
            own.total,
            "{what}: {line:?}"
        );
        assert_eq!(days.map(|day| day.charges.total).sum::<Cents>(), own.total, "{what}: {line:?}");
        assert!(
            own.credit <= Cents(0) && own.direct.min(own.borrowed).min(own.unallocated) >= Cents(0),
            "{what}: {line:?}"
        );
    }
    total.total
}

#[test]
fn every_breakdown_sums_to_the_same_total_which_is_the_samples_own() {
    block_on(async {
        let lab = Lab::open(hour(HOURS + 12)).await;
        for (at, host) in HOSTS.into_iter().enumerate() {
            for span in spans(at) {
                lab.report(host, span, |time| {
                    (0..3).map(|index| gpu(&holders(at, index, time), false)).collect()
                })
                .await;
            }
        }
        lab.go_to(hour(HOURS + 12)).await;
        for (seed, zone) in (0..12).zip(ZONES.into_iter().cycle()) {
            let rng = &mut Rng::with_seed(seed);
            let terms = Terms::set(&lab, rng).await;
            lab.set(json!({"time_zone": zone, "borrow_discount_percent": rng.u8(..=100)})).await;
            let mut reported_hours = 0.0;
            for month in ["2026-10", "2026-11"] {
                let (statement, what) =
                    (lab.statement(month, "team", None).await, format!("seed {seed}, {month}"));
                let (total, window) = (check_sums(&statement, &what), span(&statement.basis.edges));
                let funnel = lab.funnel(window).await;
                let costs = [
                    funnel.figures.cost.total,
                    funnel.unreported.cost,
                    funnel.commitments.first().map(|own| own.unused_cost),
                ];
                assert_eq!(total, costs.into_iter().flatten().map(Cents::nearest).sum(), "{what}");
                reported_hours += funnel.figures.gpu_hours.total;

                let (expected, lines) = (terms.held(window), statement.lines(Per::Month).0);
                assert!(
                    (funnel.figures.cost.total.unwrap() - expected.values().sum::<f64>()).abs()
                        < 1e-4,
                    "{what}"
                );
                for line in lines.iter().filter(|line| line.id.kind <= LineKind::Unallocated) {
                    let (own, exact) =
                        (line.charges, expected.get(&*line.label).copied().unwrap_or(0.0));
                    let held =
                        (own.direct + own.borrowed + own.discount + own.unallocated).amount();
                    assert!((held - exact).abs() < 0.03, "{what}: {exact} is not {line:?}");
                }
                for (by, spread) in ["team", "user", "rack", "cluster"]
                    .into_iter()
                    .zip(Spread::ALL.into_iter().cycle().skip(seed as usize))
                {
                    let (other, what) = (
                        lab.statement(month, by, Some(spread)).await,
                        format!("{what}, by {by}, {spread:?}"),
                    );
                    assert_eq!(check_sums(&other, &what), total, "{what}");
                    let kwh = other
                        .lines(Per::Month)
                        .0
                        .iter()
                        .filter_map(|line| line.charges.energy_kwh)
                        .sum::<f64>();
                    assert!((kwh - funnel.figures.gpu_hours.total / 10.0).abs() < 1e-4, "{what}");
                }
            }
            assert!(
                (reported_hours - 12.0 * (HOURS as f64 - 7.0 - 25.0 / 60.0)).abs() < 1e-6,
                "seed {seed}: each sample is in one month"
            );
        }
        lab.close().await;
    });
}
