//! What gpuherd does by itself, through the real scheduler.

use std::time::Duration;

use gpuherd::accounts::Teams;
use gpuherd::allocations::executor::Executor;
use gpuherd::allocations::{Cordon, State, parse_request};

use gpuherd::policies::actions::{self, Action, ActionKind, ActionKind::*, ActionQuery};
use gpuherd::policies::{self, recoveries};
use gpuherd::telemetry::{DAY, HOUR};
use gpuherd_protocol::scheduling::{Allocation, State as Stage};
use serde_json::{Value, json};

use super::{STEP, Ward, free, held, host, rules, with_xid};
use crate::fixtures::{H100, Lab, block_on};
use crate::scheduler::request;

impl Ward {
    pub(super) async fn set_policy(&self, change: Value) {
        policies::change(&self.lab.store.pool, self.lab.organisation, change).await.unwrap();
    }

    async fn cordons(&self) -> Vec<Cordon> {
        self.scheduler.read(self.lab.organisation, |state| Ok(state.cordons())).await.unwrap()
    }

    /// Oldest first.
    async fn actions(&self) -> Vec<Action> {
        let all = ActionQuery { limit: 100, ..ActionQuery::default() };
        actions::page(&self.lab.store.pool, self.lab.organisation, all)
            .await
            .unwrap()
            .actions
            .into_iter()
            .rev()
            .collect()
    }

    async fn kinds(&self) -> Vec<ActionKind> {
        self.actions().await.iter().map(|action| action.kind).collect()
    }

    async fn undo_last(&self) -> Action {
        let id = self.actions().await.last().unwrap().id;
        policies::undo((&self.lab.store, &self.scheduler), self.lab.organisation, id).await.unwrap()
    }

    /// Xid 79 on these of the eight GPUs.
    async fn fail(&self, gpus: &[usize]) {
        self.play(
            STEP,
            8,
            |gpu, time| if gpus.contains(&gpu) { with_xid(free(), 79, time) } else { free() },
        )
        .await;
    }

    async fn rest(&self, seconds: i64) {
        self.play(seconds, 8, |_, _| free()).await;
    }

    /// Running allocations of one GPU each on a host of four, numbered from 1.
    pub(super) async fn allocate(&self, asks: &[(&str, Value)]) {
        self.play(STEP, 4, |_, _| free()).await;
        let terms = json!({"quotas": [{"cluster": "east", "model": H100, "gpus": 4}]});
        let team = |state: &mut State| {
            state.put_team("owner".into(), serde_json::from_value(terms).unwrap())
        };
        self.scheduler.run(self.lab.organisation, team).await.unwrap();
        for (class, tags) in asks {
            let own = request("owner", class, 1, json!({"lease_seconds": 3_600, "tags": tags}));
            let own = self.scheduler.submit(
                self.lab.organisation,
                parse_request(own.to_string().as_bytes()).unwrap(),
                None,
            );
            assert_eq!(own.await.unwrap().state, Stage::Running);
        }
    }

    async fn allocation(&self, id: u64) -> Allocation {
        self.scheduler
            .get(self.lab.organisation, &Teams::All, id, (None, Duration::ZERO))
            .await
            .unwrap()
    }

    pub(super) async fn idle_for(&self, seconds: i64) {
        self.play(seconds, 4, |_, _| free()).await;
    }
}

#[test]
fn a_bad_gpu_returns_after_a_clean_period_and_a_repeat_offender_waits_for_a_person() {
    block_on(async {
        let ward = Ward::open().await;
        ward.play(
            STEP,
            8,
            |gpu, time| if gpu == 5 { with_xid(held("4242", 50), 31, time) } else { free() },
        )
        .await;
        assert!(ward.cordons().await.is_empty(), "a program's fault is not the GPU's");
        ward.fail(&[2]).await;
        let [cordon] = &ward.cordons().await[..] else { panic!() };
        assert_eq!((cordon.device.as_deref(), cordon.drain), (Some("GPU-gpu-01-2"), true));

        ward.rest(5 * HOUR).await;
        ward.wait(3 * HOUR).await;
        ward.pass().await;
        assert_eq!(ward.cordons().await.len(), 1, "silence is not health");
        ward.rest(STEP).await;
        assert_eq!((ward.cordons().await.len(), ward.kinds().await), (0, vec![Cordon, Return]));

        ward.fail(&[2]).await;
        ward.rest(DAY).await;
        assert_eq!(ward.cordons().await.len(), 1);
        assert!(ward.undo_last().await.text.contains("until a person clears it"));
        ward.rest(STEP).await;
        assert!(ward.cordons().await.is_empty());

        ward.fail(&[2]).await;
        assert!(ward.actions().await.last().unwrap().until.is_some(), "its count began again");
        ward.rest(7 * HOUR).await;
        assert_eq!(ward.undo_last().await.kind, Return);
        ward.rest(7 * HOUR).await;
        assert_eq!(ward.cordons().await[0].finding, None, "it is now a person's");
    });
}

#[test]
fn a_lifted_cordon_stays_lifted_until_a_new_fault_and_the_breaker_holds() {
    block_on(async {
        let ward = Ward::open().await;
        ward.set_policy(json!({"bad_gpus": {"breaker_percent": 25}})).await;
        ward.fail(&[0, 1, 2]).await;
        ward.rest(STEP).await;
        assert_eq!(ward.kinds().await, [Cordon, Cordon, HoldBack]);

        let id = ward.cordons().await[0].id;
        ward.scheduler.run(ward.lab.organisation, move |state| state.uncordon(id)).await.unwrap();
        ward.rest(STEP).await;
        ward.rest(STEP).await;
        let out = Vec::from_iter(ward.cordons().await.into_iter().filter_map(|own| own.device));
        assert_eq!(out, ["GPU-gpu-01-1", "GPU-gpu-01-2"]);
        assert!(ward.actions().await[0].undone);

        ward.set_policy(json!({"bad_gpus": {"breaker_percent": 100}})).await;
        ward.fail(&[0]).await;
        assert_eq!(ward.cordons().await.len(), 3);
    });
}

#[test]
fn only_gpuherds_own_pools_are_cordoned_and_only_while_the_policy_is_on() {
    block_on(async {
        let ward = Ward::open().await;
        let mut theirs =
            host("node", 1, ward.wait(STEP).await, |_, time| with_xid(free(), 79, time));
        theirs["host"]["managed_by"] = "kubernetes".into();
        ward.push(theirs).await;
        let found = ward.pass().await;
        assert_eq!(found[0].description.words.command.as_deref(), Some("kubectl cordon -- node"));

        ward.set_policy(json!({"bad_gpus": {"mode": "off", "breaker_percent": 100}})).await;
        ward.fail(&[3]).await;
        assert_eq!(ward.kinds().await, []);
        ward.set_policy(json!({"bad_gpus": {"mode": "dry_run"}})).await;
        ward.rest(STEP).await;
        ward.rest(STEP).await;
        assert_eq!((ward.kinds().await, ward.cordons().await.len()), (vec![Cordon], 0));

        ward.set_policy(json!({"bad_gpus": {"mode": "on"}})).await;
        let mut batch = host("gpu-01", 8, ward.wait(STEP).await, |_, _| free());
        batch["devices"][3]["recovery_action"] = "reboot_host".into();
        ward.push(batch).await;
        ward.pass().await;
        let out = Vec::from_iter(ward.cordons().await.into_iter().map(|own| own.device));
        assert_eq!(out, [Some("GPU-gpu-01-3".into()), None]);
    });
}

#[test]
fn idle_work_is_warned_then_reclaimed_elastic_first_and_what_follows_is_measured() {
    block_on(async {
        let ward = Ward::open().await;
        ward.allocate(&[
            ("reserved", json!({})),
            ("elastic", json!({})),
            ("elastic", json!({"env": "prod"})),
        ])
        .await;
        ward.set_policy(json!({"idle_allocations": {"exempt_tags": ["env:prod"]}})).await;
        let states = async || {
            [
                ward.allocation(1).await.state,
                ward.allocation(2).await.state,
                ward.allocation(3).await.state,
            ]
        };
        for hours in [11, 5, 1] {
            ward.idle_for(hours * HOUR).await;
        }
        assert_eq!(
            (ward.kinds().await, states().await),
            (vec![Warn, Warn, Reclaim, Reclaim], [Stage::Running; 3]),
            "a dry run"
        );

        ward.set_policy(json!({"idle_allocations": {"mode": "on"}})).await;
        ward.idle_for(STEP).await;
        ward.idle_for(HOUR - STEP).await;
        assert_eq!(states().await, [Stage::Running; 3]);
        ward.idle_for(STEP).await;
        assert_eq!(states().await, [Stage::Running, Stage::Releasing, Stage::Running]);
        assert_eq!(ward.allocation(2).await.reason.code, "idle");
        let freed = ward.allocation(2).await.placement[0].devices[0].clone();
        ward.scheduler
            .act(ward.lab.organisation, &Teams::All, 2, |state, id| state.confirm(id, None))
            .await
            .unwrap();

        let extension =
            policies::extend((&ward.lab.store, &ward.scheduler), ward.lab.organisation, 1)
                .await
                .unwrap();
        ward.idle_for(HOUR).await;
        ward.idle_for(HOUR).await;
        let reused =
            |gpu, _| if freed.ends_with(&format!("-{gpu}")) { held("4242", 90) } else { free() };
        ward.play(3 * HOUR, 4, reused).await;
        ward.idle_for(HOUR).await;
        assert_eq!(
            (states().await, ward.actions().await.last().unwrap().id),
            ([Stage::Running, Stage::Ended, Stage::Running], extension.id)
        );
        let won =
            recoveries::summary(&ward.lab.store, ward.lab.organisation.admins()).await.unwrap();
        assert_eq!(
            (
                won.by_policy.count,
                won.by_policy.gpu_hours,
                won.by_policy.cost,
                won.after_findings.count
            ),
            (1, 3.0, Some(12.0), 0)
        );

        let reclaim = ward.actions().await.into_iter().rfind(|own| own.kind == Reclaim).unwrap();
        let undo = || {
            policies::undo((&ward.lab.store, &ward.scheduler), ward.lab.organisation, reclaim.id)
        };
        assert!(undo().await.unwrap().text.ends_with("as allocation 4.") && undo().await.is_err());
        assert_eq!(ward.allocation(4).await.request, ward.allocation(2).await.request);
        ward.idle_for(19 * HOUR).await;
        let warned =
            ward.actions().await.into_iter().filter(|own| own.kind == Warn && own.is_in_force());
        assert!(
            warned.filter_map(|own| own.allocation()).any(|id| id == 1),
            "its extension has run out"
        );
    });
}

#[test]
fn nothing_is_reclaimed_on_stale_data_unknown_activity_a_snooze_or_after_use() {
    type Interlude = fn(usize, i64) -> Value;
    let unknown: Interlude = |_, _| json!({"metrics": {"power_watts": 70}});
    let used: Interlude = |_, _| json!({"metrics": {"graphics_activity_percent": 5}});
    block_on(async {
        for case in ["stale", "unknown", "used", "snoozed", "outage"] {
            let ward = Ward::open().await;
            ward.allocate(&[("elastic", json!({}))]).await;
            ward.set_policy(json!({"idle_allocations": {"mode": "on"}})).await;
            ward.idle_for(11 * HOUR).await;
            ward.idle_for(HOUR - STEP).await;
            let finding = ward.actions().await[0].finding;
            match case {
                "stale" => {
                    _ = (ward.wait(HOUR).await, ward.pass().await, ward.idle_for(HOUR).await)
                }
                "unknown" => _ = (ward.play(HOUR, 4, unknown).await, ward.idle_for(HOUR).await),
                "used" => _ = (ward.play(STEP, 4, used).await, ward.idle_for(HOUR).await),
                "snoozed" => _ = (ward.snooze(finding).await, ward.idle_for(HOUR).await),
                _ => {
                    ward.push(host("gpu-01", 4, ward.wait(HOUR).await, |_, _| free())).await;
                    ward.pass_after_outage().await;
                }
            }
            assert_eq!(
                (ward.kinds().await, ward.allocation(1).await.state),
                (vec![Warn], Stage::Running),
                "{case}"
            );
            assert_eq!(ward.actions().await[0].is_in_force(), case == "outage", "{case}");
        }
    });
}

#[test]
fn a_fault_that_nobody_resets_is_one_fault_and_its_gpu_stays_out_until_it_is_well() {
    block_on(async {
        let ward = Ward::open().await;
        ward.set_policy(json!({"bad_gpus": {"clean_seconds": 1_800}})).await;
        let unwell = async |seconds, xid: bool| {
            let reading =
                |gpu, time| if xid && gpu == 2 { with_xid(free(), 48, time) } else { free() };
            let mut batch = host("gpu-01", 8, ward.wait(seconds).await, reading);
            batch["devices"][2]["recovery_action"] = "reset_gpu".into();
            ward.push(batch).await;
            ward.pass().await
        };
        assert_eq!(rules(&unwell(STEP, true).await), ["xid_hardware"]);
        unwell(2 * HOUR, false).await;
        assert_eq!(rules(&unwell(STEP, false).await), ["gpu_needs_recovery"]);
        assert_eq!(ward.kinds().await, [Cordon]);
        ward.rest(HOUR).await;
        assert_eq!(ward.kinds().await, [Cordon, Return]);
    });
}

#[test]
fn a_snooze_of_one_gpus_fault_hides_no_other_and_a_cordon_that_loses_its_end_is_news() {
    block_on(async {
        let ward = Ward::open().await;
        ward.set_policy(json!({"bad_gpus": {"breaker_percent": 100}})).await;
        ward.fail(&[0]).await;
        ward.snooze(ward.actions().await[0].finding).await;
        ward.fail(&[5]).await;
        assert_eq!((ward.cordons().await.len(), ward.pass().await.len()), (2, 1));

        ward.rest(2 * HOUR).await;
        let Lab { store, organisation, .. } = &ward.lab;
        let new = json!({"name": "a", "kind": "webhook", "url": "http://127.0.0.1:9"});
        let courier =
            gpuherd::notify::Courier::new(&super::delivery::on_loopback(None), String::new());
        courier
            .unwrap()
            .add_destination(store, *organisation, serde_json::from_value(new).unwrap())
            .await
            .unwrap();
        ward.fail(&[5]).await;
        let said: String = sqlx::query_scalar("SELECT notices::text FROM messages")
            .fetch_one(&store.pool)
            .await
            .unwrap();
        assert!(said.contains("It failed again"), "{said}");
    });
}

#[test]
fn a_fault_in_a_backlog_is_found_and_cordoned_once() {
    block_on(async {
        let ward = Ward::open().await;
        let first = ward.now() + STEP;
        let backlog =
            |gpu, time| if (gpu, time) == (2, first) { with_xid(free(), 48, time) } else { free() };
        assert_eq!(rules(&ward.play(3 * HOUR, 8, backlog).await), ["xid_hardware"]);
        for (seconds, open) in [(STEP, 1), (HOUR, 0), (STEP, 0), (2 * HOUR, 0)] {
            assert_eq!(ward.play(seconds, 8, |_, _| free()).await.len(), open);
        }
        assert_eq!(ward.kinds().await, [Cordon, Return]);
    });
}

#[test]
fn a_cordon_waits_for_a_gpu_that_has_left_and_goes_with_it_to_another_host() {
    block_on(async {
        let ward = Ward::open().await;
        ward.fail(&[7]).await;
        ward.play(7 * HOUR, 7, |_, _| free()).await;
        ward.play(STEP, 7, |_, _| free()).await;
        assert_eq!(ward.kinds().await, [Cordon]);

        let batch = host("other", 1, ward.wait(STEP).await, |_, _| free()).to_string();
        ward.push(serde_json::from_str(&batch.replace("GPU-other-0", "GPU-gpu-01-7")).unwrap())
            .await;
        let mut executor = Executor::new(ward.lab.store.pool.clone(), ward.lab.organisation);
        let pools = executor.run(ward.now() * 1_000, |state: &mut State| Ok(state.pools())).await;
        assert_eq!(pools.unwrap()[0].usable_gpus, 7);
    });
}
