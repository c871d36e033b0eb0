//! November 2026 in New York, for three hosts. It has 721 hours, since its first day has 25. Times below are
//! hours from its start.
//!
//! | Host | Reports | Price | GPUs |
//! |---|---|---|---|
//! | east | -2 to 30 | $2, and $3 from 25 | vision has one to 29, and borrows one of speech's from 5 to 15. Speech and a user with no team share one, idle, to 29. The rest is unallocated |
//! | cloud | 700 to 710, 715 to 723 | 3 committed at $0.50, for the month | speech has both |
//! | lab | 700 to 704, 708 to 712 | Owned: ($17,520 / 2 + $4,380) / 8,760 = $1.50 | One, for a namespace that is vision's from 708 |

use gpuherd::allocations::executor::Executor;
use gpuherd::allocations::{State, TeamTerms};
use gpuherd::cost::carbon;
use gpuherd::telemetry::HOUR;

use super::*;
use crate::fixtures::{block_on, close};

pub const MONTH: &str = "2026-11";

pub fn at(hour: i64) -> i64 {
    unix("2026-11-01T00:00:00-04:00") + hour * HOUR
}

/// It is two hours past the last sample.
pub async fn november() -> Lab {
    let lab = Lab::open(at(31)).await;
    lab.set(json!({"time_zone": "America/New_York", "borrow_discount_percent": 25})).await;
    lab.price(json!({"model": "H", "per_gpu_hour": 2})).await;
    lab.price(json!({"model": "H", "per_gpu_hour": 3, "from": rfc3339(at(25))})).await;
    lab.price(json!({"model": "L", "per_gpu_hour": 9})).await;
    lab.price(json!({"tags": {"cluster": "lab"}, "from": rfc3339(at(0)),
        "owned": {"purchase_cost": 17_520, "life_years": 2, "running_cost_per_year": 4_380}}))
        .await;
    lab.commit(json!({"name": "L", "model": "L", "gpus": 3, "per_gpu_hour": 0.5, "from": rfc3339(at(0)), "to": rfc3339(at(721))})).await;
    lab.rule(
        json!({"key": "namespace", "value": "ml", "team": "vision", "from": rfc3339(at(708))}),
    )
    .await;
    carbon::set(&lab.store.pool, lab.organisation, parse(json!({"pue": 2, "grams_per_kwh": 500})))
        .await
        .unwrap();

    lab.report(("east", "cluster:east,model:H"), (at(-2), at(30)), |time| {
        let during = |from, to, holders, is_active| {
            if at(from) < time && time <= at(to) {
                gpu(holders, is_active)
            } else {
                gpu(&[], false)
            }
        };
        vec![
            during(-2, 29, &["team:vision,user:u1"], true),
            during(5, 15, &["team:vision,user:u2"], true),
            during(-2, 29, &["team:speech,user:u3", "user:u4"], false),
            gpu(&[], false),
        ]
    })
    .await;
    lend(&lab).await;
    lab.retire("east").await;

    lab.go_to(at(725)).await;
    for span in [(at(700), at(710)), (at(715), at(723))] {
        lab.report(("cloud", "cluster:west,model:L"), span, |_| {
            vec![gpu(&["team:speech,user:u3"], true); 2]
        })
        .await;
    }
    for span in [(at(700), at(704)), (at(708), at(712))] {
        lab.report(("lab", "cluster:lab,model:T"), span, |_| vec![gpu(&["namespace:ml"], true)])
            .await;
    }
    lab.retire("cloud").await;
    lab.retire("lab").await;
    lab.go_to(at(725)).await;
    lab
}

/// The real scheduler, with quotas of 1 for vision and 3 for speech.
async fn lend(lab: &Lab) {
    let ask = |class: &'static str| {
        move |state: &mut State| {
            state.submit(parse(json!({"team": "vision", "class": class, "gpus_per_host": 1, "lease_seconds": 86_400})), None)
        }
    };
    let mut executor = Executor::new(lab.store.pool.clone(), lab.organisation).with_leaps();
    for (team, gpus) in [("vision", 1), ("speech", 3)] {
        let terms: TeamTerms =
            parse(json!({"quotas": [{"cluster": "east", "model": "H", "gpus": gpus}]}));
        executor.run(at(0) * 1_000, move |state| state.put_team(team.into(), terms)).await.unwrap();
    }
    executor.run(at(0) * 1_000, ask("reserved")).await.unwrap();
    let loan = executor.run(at(5) * 1_000, ask("elastic")).await.unwrap();
    executor.run(at(15) * 1_000, move |state| state.release(loan, "a test")).await.unwrap();
    executor.pass(Some(at(30) * 1_000), Vec::new()).await.unwrap();
}

#[test]
fn a_month_worked_out_by_hand_matches_line_for_line() {
    block_on(async {
        let lab = november().await;
        let statement = lab.statement(MONTH, "team", None).await;
        let (lines, total) = statement.lines(Per::Month);
        let figures = |own: &Charges| {
            let [direct, borrowed, credit, unallocated, total, idle] =
                [own.direct, own.borrowed, own.credit, own.unallocated, own.total, own.idle]
                    .map(Cents::amount);
            [
                direct,
                borrowed,
                credit,
                unallocated,
                total,
                idle,
                own.gpu_hours + own.unallocated_gpu_hours,
            ]
        };
        #[rustfmt::skip]
        let expected = [
            //                        direct  borrowed credit unallocated total   idle  hours
            // 25 × 2 + 4 × 3 in east and 4 × 1.5 in the lab; 10 × 2 borrowed, less a quarter.
            ("vision",               [68.0,    15.0,   0.0,     0.0,    83.0,    0.0,    43.0]),
            // Half of 62 in east, and 32 committed hours.
            ("speech",               [47.0,     0.0, -15.0,     0.0,    32.0,   31.0,    46.5]),
            ("No team",              [37.0,     0.0,   0.0,     0.0,    37.0,   31.0,    18.5]),
            // East costs 4 × (25 × 2 + 5 × 3) = 260, of which 144 was held.
            ("Unallocated",          [0.0,      0.0,   0.0,   116.0,   116.0,    0.0,    52.0]),
            ("Cost of lending",      [0.0,      0.0,   0.0,    20.0,    20.0,    0.0,     0.0]),
            // The lab's four silent hours. The cloud's ten are in the next line.
            ("Unreported",           [6.0,      0.0,   0.0,     0.0,     6.0,    0.0,     4.0]),
            // 3 × 721 - 32 hours.
            ("Unused commitment: L", [1_065.5,  0.0,   0.0,     0.0, 1_065.5,    0.0, 2_131.0]),
        ];
        assert_eq!(
            Vec::from_iter(lines.iter().map(|line| (&*line.label, figures(&line.charges)))),
            expected
        );
        assert_eq!(total.total.amount(), 1_359.5);
        let (vision, speech) = (lines[0].charges, lines[1].charges);
        assert_eq!(
            (vision.borrowed_gpu_hours, vision.discount.amount(), speech.lent_gpu_hours),
            (10.0, 5.0, 10.0)
        );
        assert_eq!(
            (vision.energy_kwh, vision.energy_partial, lines[5].charges.energy_kwh),
            (Some(4.3), false, None)
        );
        assert!(close(vision.co2e_tonnes.unwrap(), 0.0043));

        // East leaves 136 to spread: by 39, 14.5 and 14.5 hours held, or by quotas of 1 and 3.
        let beside = "Unreported 6, Unused commitment: L 1065.5, Total 1359.5";
        for (spread, by, expected) in [
            (Spread::Use, "team", "vision 161, speech 61, No team 66"),
            (Spread::Quota, "team", "speech 134, vision 117, No team 37"),
            (Spread::Use, "cluster", "east 275, west 16, lab 12, Cost of lending -15"),
        ] {
            assert_eq!(
                totals(&lab.statement(MONTH, by, Some(spread)).await),
                format!("{expected}, {beside}")
            );
        }
        // On the first, vision held 35 hours for $70, and 3 × 25 committed hours went unused.
        let first = amounts(&statement, Per::Only("2026-11-01".parse().unwrap()), |own| own.total);
        assert_eq!(
            first,
            "vision 65, speech 10, No team 25, Unallocated 80, Cost of lending 20, Unused commitment: L 37.5, Total 237.5"
        );
        assert_eq!(
            totals(&lab.statement("2026-10", "team", None).await),
            "vision 4, speech 2, No team 2, Unallocated 8, Total 16"
        );
        assert_eq!(
            totals(&lab.statement("2026-12", "team", None).await),
            "speech 36, Total 36",
            "the commitment has ended"
        );

        let funnel = lab.funnel(Window { from: at(0), to: at(721) }).await;
        let (cost, silent, commitment) =
            (&funnel.figures.cost, &funnel.unreported, &funnel.commitments[0]);
        assert_eq!((cost.total, cost.committed_gpu_hours), (Some(288.0), 32.0));
        assert_eq!(
            (silent.gpu_hours, silent.committed_gpu_hours, silent.cost),
            (14.0, 10.0, Some(6.0))
        );
        assert_eq!((commitment.unused_cost, commitment.ends_at.timestamp()), (1_065.5, at(721)));
        lab.close().await;
    });
}

#[test]
fn gpus_in_nobodys_quota_earn_nobody_a_credit() {
    block_on(async {
        let lab = Lab::open(at(12)).await;
        lab.price(json!({"per_gpu_hour": 2})).await;
        // The scheduler goes by the last sample, in which they must be free.
        let borrowed = |time| {
            vec![if time <= at(10) { gpu(&["team:vision"], true) } else { gpu(&[], false) }; 4]
        };
        lab.report(("east", "cluster:east,model:H"), (at(0), at(11)), borrowed).await;
        let mut executor = Executor::new(lab.store.pool.clone(), lab.organisation).with_leaps();
        let quota = json!({"quotas": [{"cluster": "east", "model": "H", "gpus": 1}]});
        let make_teams = move |state: &mut State| {
            state.put_team("speech".into(), parse(quota))?;
            state.put_team("vision".into(), parse(json!({})))
        };
        executor.run(at(0) * 1_000, make_teams).await.unwrap();
        let request = json!({"team": "vision", "class": "elastic", "gpus_per_host": 4, "lease_seconds": 86_400});
        let ask = move |state: &mut State| state.submit(parse(request), None);
        let loan = executor.run(at(0) * 1_000, ask).await.unwrap();
        executor.run(at(10) * 1_000, move |state| state.release(loan, "a test")).await.unwrap();
        executor.pass(Some(at(11) * 1_000), Vec::new()).await.unwrap();
        lab.retire("east").await;
        lab.go_to(at(12)).await;

        // Of 40 borrowed hours at $2, 10 were speech's.
        let statement = lab.statement(MONTH, "team", None).await;
        let (lines, _) = statement.lines(Per::Month);
        let of = |team| lines.iter().find(|line| line.label == team).unwrap().charges;
        assert_eq!([of("vision").borrowed, of("speech").credit].map(Cents::amount), [80.0, -20.0]);
        lab.close().await;
    });
}
