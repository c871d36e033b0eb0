//! How findings open, last and close.

use chrono::Utc;
use gpuherd::allocations::executor::Executor;
use gpuherd::allocations::{State, parse_request};
use gpuherd::findings::list::{self, FindingQuery};
use gpuherd::findings::{Resolution, Standing};
use gpuherd::fleet::Filter;
use gpuherd::telemetry::{DAY, HOUR};
use gpuherd_protocol::Cause;
use serde_json::{Value, json};

use super::{STEP, Ward, free, held, host, rules, with_xid};
use crate::fixtures::{H100, Lab, block_on};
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

#[test]
fn a_moments_use_at_the_end_of_a_step_closes_an_idle_finding() {
    block_on(async {
        let ward = Ward::open().await;
        ward.wait(2 * STEP - ward.now() % (3 * STEP) + 3 * STEP).await;
        assert_eq!(ward.play(11 * HOUR, 1, |_, _| held("4242", 0)).await.len(), 1);
        ward.play(STEP, 1, |_, _| held("4242", 50)).await;
        assert!(ward.play(STEP, 1, |_, _| held("4242", 0)).await.is_empty());
    });
}

#[test]
fn a_job_is_not_idle_while_one_of_its_hosts_is_unseen() {
    block_on(async {
        let ward = Ward::open().await;
        let start = ward.now();
        ward.push(host("other", 1, ward.wait(STEP).await, |_, _| held("4242", 90))).await;
        ward.lab.set_time(start);
        assert_eq!(rules(&ward.play(12 * HOUR, 1, |_, _| held("4242", 0)).await), ["host_silent"]);
    });
}

#[test]
fn a_holder_that_is_missing_has_ended_unless_its_own_source_is_failing() {
    block_on(async {
        let ward = Ward::open().await;
        ward.play(11 * HOUR, 1, |_, _| held("4242", 0)).await;
        for (cause, open) in [(Cause::SlurmFailing, 1), (Cause::ProcessesHidden, 0)] {
            let mut batch = host("gpu-01", 1, ward.wait(HOUR).await, |_, _| free());
            batch["host"]["advice"] = json!([cause.problem("why")]);
            ward.push(batch).await;
            assert_eq!(ward.pass().await.len(), open, "{cause:?}");
        }
    });
}

#[test]
fn a_host_whose_clock_is_behind_is_not_silent_and_one_missed_reading_loses_no_gpu() {
    block_on(async {
        let ward = Ward::open().await;
        let (from, to) = ward.wait(STEP).await;
        ward.push(host("slow", 1, (from - 4 * STEP, to - 4 * STEP), |_, _| free())).await;
        assert!(ward.pass().await.is_empty());

        let one_of_two = |gpu, _| if gpu == 0 { free() } else { Value::Null };
        assert!(ward.play(STEP, 2, one_of_two).await.is_empty());
        assert_eq!(rules(&ward.play(STEP, 2, one_of_two).await), ["gpu_lost"]);
    });
}

#[test]
fn an_outage_of_the_service_ends_nothing_on_a_spot_host() {
    block_on(async {
        let ward = Ward::open().await;
        let report = async |seconds| {
            let mut batch = host("spot", 1, ward.wait(seconds).await, |_, _| held("4242", 0));
            batch["host"]["ephemeral"] = true.into();
            ward.push(batch).await;
            ward.pass().await
        };
        let before = report(11 * HOUR).await;
        let (start, _) = ward.wait(HOUR).await;
        ward.pass_after_outage().await;
        ward.lab.set_time(start);
        let after = report(HOUR).await;
        assert_eq!(
            (after[0].id, after[0].monthly_saving),
            (before[0].id, before[0].monthly_saving)
        );
    });
}

#[test]
fn a_programs_fault_stays_its_own_when_another_takes_the_gpu() {
    block_on(async {
        let ward = Ward::open().await;
        ward.wait(3 * STEP - ward.now() % (3 * STEP)).await;
        let first = ward.play(STEP, 1, |_, time| with_xid(held("4242", 50), 31, time)).await;
        let then = ward.play(STEP, 1, |_, _| held("pod-0", 50)).await;
        assert_eq!((then[0].id, &*then[0].description.subject.name), (first[0].id, "notebook"));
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

        let two_teams = ["owner", "guest"].map(|team| long(team, "reserved", 4, &[]));
        let found = with_queue([("owner", 0), ("guest", 0)], two_teams.into()).await;
        assert_eq!((found.len(), sum(&found)), (3, 16.0 * 2_920.0));

        let scattered = vec![
            long("guest", "elastic", 1, &["a"]),
            long("guest", "elastic", 1, &["b"]),
            long("guest", "elastic", 8, &[]),
        ];
        let found = with_queue([("owner", 0), ("guest", 0)], scattered).await;
        assert_eq!((rules(&found), sum(&found)), (vec!["unallocated", "stranded"], 14.0 * 2_920.0));
    });
}

#[test]
fn a_list_agrees_with_its_totals_while_findings_open_and_close() {
    block_on(async {
        let ward = Ward::open().await;
        assert_eq!(ward.play(12 * HOUR, 1, |_, _| held("4242", 0)).await.len(), 1);
        let Lab { store, organisation, .. } = &ward.lab;
        let flicker = async {
            loop {
                let flip =
                    "UPDATE findings SET opened_at = CASE WHEN opened_at IS NULL THEN now() END";
                sqlx::query(flip).execute(&store.pool).await.unwrap();
            }
        };
        let read = async {
            let query = FindingQuery::open(&Filter::default(), 10);
            for _ in 0..200 {
                let page = list::page(store, organisation.admins(), &query).await.unwrap();
                assert_eq!(page.findings.len() as i64, page.totals.count);
            }
        };
        tokio::select! { () = flicker => (), () = read => () }
        ward.lab.close().await;
    });
}
