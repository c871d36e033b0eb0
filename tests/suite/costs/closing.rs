//! Closed months, and what happens to them afterwards.

use gpuherd::accounts::Access;
use gpuherd::billing::closing;
use gpuherd::telemetry::DAY;

use super::by_hand::{MONTH, at, november};
use super::*;
use crate::fixtures::block_on;

const DECEMBER: &str = "2026-12";

fn adjustments(statement: &Statement) -> String {
    let mut each = Vec::from_iter(
        statement
            .adjustments()
            .iter()
            .map(|own| format!("{} {} {}", own.month, own.label, own.amount.amount())),
    );
    each.sort_unstable();
    each.join(", ")
}

#[test]
fn a_closed_month_stays_and_each_correction_is_adjusted_exactly_once() {
    block_on(async {
        let lab = &november().await;
        let admin = &Access::outside(lab.organisation, "a test");
        let close = async |month: &str| {
            closing::close(&lab.store, admin, month.parse().unwrap(), Vec::new())
                .await
                .map_err(|why| why.to_string())
        };
        let reopen = async |month: &str| {
            closing::reopen(&lab.store, admin, month.parse().unwrap())
                .await
                .map_err(|why| why.to_string())
        };
        let days = async |month, by| {
            amounts(&lab.statement(month, by, None).await, Per::Day, |own| own.total)
        };
        let before = [days(MONTH, "team").await, days(MONTH, "user").await];
        assert!(close(DECEMBER).await.unwrap_err().contains("after its end"));
        assert!(close(MONTH).await.unwrap().keys.contains(&"cluster".into()));
        assert!(close(MONTH).await.unwrap_err().contains("closed already"));
        assert!(close("2026-09").await.unwrap_err().contains("would skip 2026-10"));

        // A new policy or time zone is no correction, and December still begins where November ended.
        lab.set(json!({"borrow_discount_percent": 80, "unallocated": "use", "time_zone": "Europe/Berlin"})).await;
        assert_eq!(totals(&lab.statement(DECEMBER, "team", None).await), "speech 36, Total 36");
        let refused = settings::change(
            &lab.store.pool,
            lab.organisation,
            parse(json!({"currency": "EUR", "keep_amounts": true})),
        )
        .await;
        assert!(refused.unwrap_err().to_string().contains("closed in USD"));

        lab.rule(json!({"key": "user", "value": "u4", "team": "vision"})).await;
        let december = lab.statement(DECEMBER, "team", None).await;
        assert_eq!(adjustments(&december), "2026-11 No team -31, 2026-11 vision 31");
        assert_eq!(totals(&december), "speech 36, vision 31, No team -31, Total 36");

        // The lab's spool arrives, and the price of its eight hours was wrong too.
        lab.report(("lab", "cluster:lab,model:T,rack:r1"), (at(704), at(708)), |_| {
            vec![gpu(&["team:speech"], true)]
        })
        .await;
        lab.go_to(at(726)).await;
        assert!(
            adjustments(&lab.statement(DECEMBER, "team", None).await)
                .contains("Unreported -6, 2026-11 speech 6")
        );
        let price =
            lab.price(json!({"model": "T", "tags": {"cluster": "lab"}, "per_gpu_hour": 2.5})).await;
        let expected =
            "2026-11 No team -27, 2026-11 Unreported -6, 2026-11 speech 10, 2026-11 vision 35";
        assert_eq!(adjustments(&lab.statement(DECEMBER, "team", None).await), expected);
        assert_eq!([days(MONTH, "team").await, days(MONTH, "user").await], before);

        // Nothing had a rack when it was closed.
        assert!(
            totals(&lab.statement(MONTH, "rack", None).await)
                .ends_with("Corrections, not by rack -12, Total 1359.5")
        );
        assert_eq!(
            adjustments(&lab.statement(DECEMBER, "rack", None).await),
            "2026-11 Corrections, not by rack 12"
        );

        lab.go_to(at(721) + 65 * DAY).await;
        assert!(close("2027-01").await.unwrap_err().contains("would skip 2026-12"));
        close(DECEMBER).await.unwrap();
        assert_eq!(adjustments(&lab.statement("2027-01", "team", None).await), "");
        prices::delete(&lab.store.pool, lab.organisation, price).await.unwrap();
        assert_eq!(adjustments(&lab.statement(DECEMBER, "team", None).await), expected);
        assert_eq!(
            totals(&lab.statement("2027-01", "team", None).await),
            "speech -4, vision -4, No team -4, Total -12"
        );

        assert!(reopen(MONTH).await.unwrap_err().contains("only the last"));
        reopen(DECEMBER).await.unwrap();
        assert_eq!(
            totals(&lab.statement(DECEMBER, "team", None).await),
            "speech 42, vision 31, No team -31, Unreported -6, Total 36"
        );

        lab.go_to(at(721) + 500 * DAY).await;
        assert_eq!(
            [days(MONTH, "team").await, days(MONTH, "user").await],
            before,
            "it outlives its rollups"
        );
        assert!(reopen(MONTH).await.unwrap_err().contains("no longer kept"));

        // December is gone too, so the first month that is whole follows November.
        assert!(close("2027-05").await.unwrap_err().contains("would skip 2027-04"));
        close("2027-04").await.unwrap();
    });
}

#[test]
fn a_gpu_that_a_host_loses_later_does_not_reprice_its_silence_in_a_closed_month() {
    block_on(async {
        let lab = &Lab::open(at(725)).await;
        lab.price(json!({"per_gpu_hour": 4})).await;
        let report = async |span, gpus| {
            lab.report(("a", "model:H"), span, |_| vec![gpu(&["team:a"], true); gpus]).await;
            lab.go_to(at(725)).await;
        };
        report((at(700), at(701)), 2).await;
        report((at(711), at(722)), 2).await;
        let admin = &Access::outside(lab.organisation, "a test");
        closing::close(&lab.store, admin, MONTH.parse().unwrap(), Vec::new()).await.unwrap();
        assert!(totals(&lab.statement(MONTH, "team", None).await).contains("Unreported 80"));

        report((at(722), at(724)), 1).await;
        lab.rule(json!({"key": "user", "value": "nobody", "team": "b"})).await;
        assert_eq!(adjustments(&lab.statement(DECEMBER, "team", None).await), "");
    });
}
