//! A budget, from its forecast to the limit on its team's borrowing.

use gpuherd::advisor::Advisor;
use gpuherd::allocations::Scheduler;
use gpuherd::billing::outlook;
use gpuherd::cost::budgets;
use gpuherd::findings::list::{self, FindingQuery};
use gpuherd::fleet::Filter;
use gpuherd::telemetry::{DAY, HOUR};
use gpuherd_protocol::scheduling::State;

use super::*;
use crate::fixtures::block_on;

/// The scheduler keeps the real time, and takes samples from the future as fresh.
fn day(days: i64) -> i64 {
    unix("2101-04-01T00:00:00Z") + days * DAY
}

#[test]
fn a_budget_warns_ahead_then_stops_borrowing_and_never_the_guarantee() {
    block_on(async {
        let lab = &Lab::open(day(2)).await;
        let (store, organisation, scheduler) =
            (&lab.store, lab.organisation, &Scheduler::new(lab.store.pool.clone()));
        let budget = async |monthly: f64| {
            budgets::set(
                &store.pool,
                organisation,
                "a".into(),
                parse(json!({"monthly": monthly, "borrow_limit_when_spent": 0})),
            )
            .await
            .unwrap();
        };
        let pass = async || {
            Advisor { store, scheduler, site_url: "" }.pass(organisation).await.unwrap();
            let query = FindingQuery {
                rules: vec!["over_budget"],
                ..FindingQuery::open(&Filter::default(), 9)
            };
            let found = list::page(store, organisation.admins(), &query).await.unwrap().findings;
            Vec::from_iter(found.into_iter().map(|own| own.description.words.detail))
        };
        let ask = async |class: &str| {
            let request = parse(json!({"team": "a", "class": class, "gpus_per_host": 1}));
            scheduler.submit(organisation, request, None).await.unwrap()
        };
        lab.price(json!({"per_gpu_hour": 5})).await;
        let free = || gpu(&[], false);
        lab.report(("h", "cluster:east,model:H"), (day(0), day(2)), |_| {
            vec![gpu(&["team:a"], true), free(), free(), free()]
        })
        .await;
        lab.go_to(day(2)).await;
        for team in ["a", "b"] {
            let terms = parse(json!({"quotas": [{"cluster": "east", "model": "H", "gpus": 1}]}));
            scheduler.run(organisation, |state| state.put_team(team.into(), terms)).await.unwrap();
        }

        // $120 a day, for 30 days.
        budget(3_601.0).await;
        assert_eq!(pass().await, [""; 0]);
        let outlook = outlook::review(store, organisation).await.unwrap()[0].outlook.unwrap();
        assert_eq!(
            (outlook.spent.amount(), outlook.forecast, outlook.passed_on),
            (240.0, Some(Cents(360_000)), None)
        );
        budget(1_250.0).await;
        assert_eq!(
            pass().await,
            [
                "Team a has spent 19% of its budget for April 2101, and at this pace passes it on 11 April and ends at 288%."
            ]
        );
        let borrower = ask("elastic").await;
        assert_eq!(borrower.state, State::Running);

        budget(200.0).await;
        assert_eq!(
            pass().await,
            ["Team a has spent 120% of its budget for April 2101, and passed it on 2 April."]
        );
        let [guaranteed, beyond] = [ask("auto").await, ask("auto").await];
        assert_eq!((guaranteed.state, guaranteed.preemptible), (State::Running, false));
        assert_eq!((beyond.state, &*beyond.reason.code), (State::Queued, "budget_spent"));
        let state = async |id: &str| {
            let id = id.parse().unwrap();
            scheduler
                .read(organisation, move |state| Ok(state.allocation(id).unwrap().state))
                .await
                .unwrap()
        };
        assert_eq!(state(&borrower.id).await, State::Running);

        let terms =
            parse(json!({"weight": 2, "quotas": [{"cluster": "east", "model": "H", "gpus": 1}]}));
        let team =
            scheduler.run(organisation, |state| state.put_team("a".into(), terms)).await.unwrap();
        assert_eq!(team.budget_borrow_limit, Some(0), "setting its quota does not lift the limit");
        lab.go_to(day(30) + HOUR).await;
        pass().await;
        assert_eq!(state(&beyond.id).await, State::Running, "a new month lifts it");
    });
}

#[test]
fn a_pass_of_the_advisor_is_no_sign_that_clients_can_reach_the_scheduler() {
    block_on(async {
        let long_ago = unix("2020-04-01T00:00:00Z");
        let lab = &Lab::open(long_ago + HOUR).await;
        let (store, organisation) = (&lab.store, lab.organisation);
        for name in ["a", "b", "c"] {
            lab.report((name, "model:H"), (long_ago, long_ago + HOUR), |_| vec![gpu(&[], false)])
                .await;
        }
        let scheduler = &Scheduler::new(store.pool.clone());
        let own = scheduler.for_own_work();
        own.run(organisation, |state| state.put_team("a".into(), parse(json!({"quotas": []}))))
            .await
            .unwrap();
        Advisor { store, scheduler, site_url: "" }.pass(organisation).await.unwrap();

        let lease_clock = async || -> i64 {
            own.read(organisation, |_| Ok(())).await.unwrap();
            sqlx::query_scalar("SELECT alive_at - paused FROM schedulers")
                .fetch_one(&store.pool)
                .await
                .unwrap()
        };
        let before = lease_clock().await;
        tokio::time::sleep(std::time::Duration::from_millis(50)).await;
        assert_eq!(lease_clock().await, before, "with every host quiet, leases stand still");
    });
}
