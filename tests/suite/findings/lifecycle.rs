//! How findings open, last and close.

use chrono::Utc;
use gpuherd::allocations::executor::Executor;
use gpuherd::allocations::{State, parse_request};
use gpuherd::findings::{Resolution, Standing};
use gpuherd::telemetry::{DAY, HOUR};
use serde_json::{Value, json};

use super::{STEP, Ward, free, held, host, rules, with_xid};
use crate::fixtures::{H100, block_on};
use crate::scheduler::request;

#[test]
fn absent_readings_never_close_a_finding_however_long_they_last() {
    block_on(async {
        let ward = Ward::open().await;
        let hung = |_, _| json!({"holders": [{"workload": "4242"}], "metrics": {"graphics_activity_percent": 100, "power_watts": 110}});
        let found = ward.play(2 * HOUR, 2, hung).await;
        assert_eq!(
            (rules(&found), found[0].monthly_saving),
            (vec!["stalled"], Some(2.0 * 4.0 * 730.0))
        );

        // Its evidence is by now older than all that a pass reads.
        for _ in 0..3 {
            assert_eq!(
                rules(&ward.play(12 * HOUR, 2, |_, _| held("4242", 100)).await),
                ["stalled"]
            );
        }
        ward.wait(DAY).await;
        assert_eq!(rules(&ward.pass().await), ["stalled", "host_silent"]);

        ward.play(HOUR, 2, |_, _| held("4242", 70)).await;
        let closed = ward.findings(&[Standing::Resolved]).await;
        assert!(
            closed.len() == 2
                && closed.iter().all(|own| own.resolution == Some(Resolution::Cleared)),
            "{closed:#?}"
        );
        assert!(
            closed.iter().any(|own| (own.id, own.first_seen) == (found[0].id, found[0].first_seen))
        );
    });
}

#[test]
fn a_cause_that_comes_and_goes_stays_one_finding_and_old_evidence_opens_no_other() {
    block_on(async {
        let ward = Ward::open().await;
        let heat = |share: u32| move |_, _| json!({"holders": [{"workload": "4242"}], "metrics": {"graphics_activity_percent": 90, "throttled_thermal_percent": share}});
        let id = ward.play(HOUR, 1, heat(100)).await[0].id;
        for share in [0, 100, 0, 100, 0, 100] {
            assert_eq!(ward.play(3 * STEP, 1, heat(share)).await[0].id, id);
        }
        assert!(ward.play(9 * STEP, 1, heat(0)).await.is_empty());
        // At rest a GPU says nothing of its cooling, so only the steps that have grown coarse are left.
        for _ in 0..4 {
            assert!(ward.play(HOUR, 1, |_, _| free()).await.is_empty());
        }
    });
}

#[test]
fn a_fault_hides_its_symptoms_and_is_news_again_when_it_spreads() {
    block_on(async {
        let ward = Ward::open().await;
        let fails = |bad: usize, codes: u16| {
            move |gpu, time| match gpu == bad {
                true => with_xid(
                    json!({"holders": [{"workload": "4242"}], "metrics": {"graphics_activity_percent": 50, "ecc_uncorrected_errors": 1}}),
                    codes,
                    time,
                ),
                false => held("4242", 50),
            }
        };
        assert_eq!(rules(&ward.play(STEP, 4, fails(0, 31)).await), ["ecc_uncorrectable"]);
        let first = ward.play(STEP, 4, fails(0, 48)).await;
        assert_eq!((rules(&first), first[0].revision), (vec!["xid_hardware"], 0));
        assert_eq!(
            ward.findings(&[Standing::Resolved]).await[0].resolution,
            Some(Resolution::Superseded)
        );
        let second = ward.play(STEP, 4, fails(1, 48)).await;
        assert_eq!(
            (second.len(), second[0].id, second[0].revision, second[0].description.gpu_count),
            (1, first[0].id, 1, 2)
        );
    });
}

#[test]
fn hosts_that_fall_silent_together_are_one_finding_unless_the_service_itself_was_away() {
    block_on(async {
        let ward = Ward::open().await;
        let span = ward.wait(STEP).await;
        for name in ["a", "b", "c"] {
            ward.push(host(name, 1, span, |_, _| free())).await;
        }
        ward.pass().await;
        ward.wait(HOUR).await;
        assert!(ward.pass_after_outage().await.is_empty());
        ward.wait(STEP).await;
        let found = ward.pass().await;
        assert_eq!(
            (rules(&found), &found[0].description.hosts[..]),
            (vec!["host_silent"], &["a", "b", "c"].map(String::from)[..])
        );
    });
}

/// Two hosts of eight free GPUs, on which these were asked for two minutes ago. Returns the findings of a
/// day later.
async fn with_queue(
    quotas: [(&'static str, u32); 2],
    requests: Vec<Value>,
) -> Vec<gpuherd::findings::Finding> {
    let ward = Ward::open().await;
    let report = async |seconds| {
        let span = ward.wait(seconds).await;
        for name in ["a", "b"] {
            ward.push(host(name, 8, span, |_, _| json!({"metrics": {}}))).await;
        }
        ward.pass().await
    };
    report(STEP).await;
    let ask = move |state: &mut State| {
        for (team, gpus) in quotas {
            let terms = json!({"quotas": [{"cluster": "east", "model": H100, "gpus": gpus}]});
            state.put_team(team.into(), serde_json::from_value(terms).unwrap())?;
        }
        requests.iter().try_for_each(|own| {
            state.submit(parse_request(own.to_string().as_bytes())?, None).map(drop)
        })
    };
    let mut executor =
        Executor::new(ward.lab.store.pool.clone(), ward.lab.organisation).with_leaps();
    executor.run(Utc::now().timestamp_millis() - 120_000, ask).await.unwrap();
    executor.pass(Some(Utc::now().timestamp_millis()), Vec::new()).await.unwrap();
    assert!(
        report(STEP).await.is_empty() && report(HOUR).await.is_empty(),
        "they wait out their hold time"
    );
    report(HOUR).await;
    report(DAY).await
}

#[test]
fn the_schedulers_queue_gives_findings_and_no_gpu_is_in_two_savings() {
    let long = |team, class, gpus, host: &[&str]| {
        request(team, class, gpus, json!({"lease_seconds": 3_600, "on_hosts": host}))
    };
    let sum = |found: &[gpuherd::findings::Finding]| {
        found.iter().filter_map(|own| own.monthly_saving).sum::<f64>()
    };
    block_on(async {
        let found =
            with_queue([("owner", 16), ("guest", 0)], vec![long("guest", "reserved", 4, &[])])
                .await;
        assert_eq!(
            (rules(&found), sum(&found)),
            (vec!["unallocated", "quota_unused"], 16.0 * 2_920.0)
        );

        let found =
            with_queue([("owner", 4), ("guest", 0)], vec![long("owner", "reserved", 4, &[]); 2])
                .await;
        assert_eq!(
            (rules(&found), sum(&found)),
            (vec!["unallocated", "could_be_elastic"], 12.0 * 2_920.0)
        );

        let scattered = vec![
            long("guest", "elastic", 1, &["a"]),
            long("guest", "elastic", 1, &["b"]),
            long("guest", "elastic", 8, &[]),
        ];
        let found = with_queue([("owner", 0), ("guest", 0)], scattered).await;
        assert_eq!((rules(&found), sum(&found)), (vec!["unallocated", "stranded"], 14.0 * 2_920.0));
    });
}
