//! What takes minutes, on a clock that the test sets.

use gpuherd::allocations::State;
use gpuherd::allocations::executor::Executor;
use gpuherd::allocations::retention;
use gpuherd::ingest;
use gpuherd::telemetry::DAY;
use gpuherd::telemetry::hosts::{self, HostChange};

use super::*;
use crate::fixtures::{Lab, block_on};

const START: i64 = 1_772_344_800;

struct Site {
    lab: Lab,
    executor: Executor,
}

impl Site {
    /// Three hosts, and a reserved gang on the first two.
    async fn open(has_outages: bool) -> Self {
        let lab = Lab::open(START).await;
        let executor = Executor::new(lab.store.pool.clone(), lab.organisation);
        let mut site =
            Self { lab, executor: if has_outages { executor } else { executor.with_leaps() } };
        site.report(0, &[("a", 8), ("b", 8), ("c", 8)]).await;
        let gang = request("owner", "reserved", 8, json!({"hosts": 2, "lease_seconds": 3_000}));
        let set_up = |state: &mut State| {
            state.put_team("owner".into(), serde_json::from_value(quota(16)).unwrap())?;
            state.submit(serde_json::from_value(gang).unwrap(), None)
        };
        site.executor.run(START * 1_000, set_up).await.unwrap();
        site
    }

    async fn report(&self, second: i64, hosts: &[(&str, usize)]) {
        for &(name, gpus) in hosts {
            self.send(second, free_host(name, gpus, START + second)).await;
        }
    }

    async fn send(&self, second: i64, mut batch: Value) {
        self.lab.set_time(START + second);
        batch["samples"][0]["interval_seconds"] = 10.into();
        let batch = serde_json::from_value(batch).unwrap();
        ingest::accept(&self.lab.store, self.lab.organisation, batch).await.unwrap();
    }

    /// The gang's state, its reason's code and its hosts.
    async fn gang_at(&mut self, second: i64) -> String {
        let now = (START + second) * 1_000;
        self.executor.pass(Some(now), Vec::new()).await.unwrap();
        let Some(gang) = self.executor.run(now, |state| Ok(state.allocation(1))).await.unwrap()
        else {
            return "ended".into();
        };
        let mut hosts = Vec::from_iter(gang.placement.into_iter().map(|place| place.host));
        hosts.sort();
        format!("{} {} {}", gang.state.name(), gang.reason.code, hosts.concat())
    }
}

#[test]
fn a_silent_host_requeues_its_whole_gang_and_a_lost_client_ends_it() {
    block_on(async {
        let mut site = Site::open(false).await;
        site.report(110, &[("b", 8), ("c", 8)]).await;
        assert_eq!(site.gang_at(119).await, "running in_quota ab");
        assert_eq!(site.gang_at(120).await, "releasing hardware_lost ab");
        site.report(230, &[("b", 8), ("c", 8)]).await;
        assert_eq!(site.gang_at(240).await, "running in_quota bc");
        site.report(3_000, &[("b", 8), ("c", 8)]).await;
        assert_eq!(site.gang_at(3_000).await, "releasing lease_expired bc");
        site.report(3_120, &[("b", 8), ("c", 8)]).await;
        assert_eq!(site.gang_at(3_120).await, "ended");

        for (days, left) in [(29, [1, 24]), (32, [1, 0]), (402, [0, 0])] {
            site.lab.set_time(START + days * DAY);
            retention::apply(&site.lab.store).await.unwrap();
            let counts =
                sqlx::query_as("SELECT (SELECT count(*) FROM allocations), count(*) FROM bookings");
            let counts: (i64, i64) = counts.fetch_one(&site.lab.store.pool).await.unwrap();
            assert_eq!(<[i64; 2]>::from(counts), left, "after {days} days");
        }
        site.lab.close().await;
    });
}

#[test]
fn a_gpu_that_vanishes_or_a_host_that_is_gone_requeues_its_whole_gang() {
    block_on(async {
        let mut site = Site::open(false).await;
        site.report(10, &[("a", 7)]).await;
        assert_eq!(site.gang_at(10).await, "releasing hardware_lost ab");
        site.report(125, &[("a", 7), ("b", 8), ("c", 8)]).await;
        assert_eq!(site.gang_at(130).await, "running in_quota bc");

        let gone = HostChange { gone: Some(true), life: None };
        hosts::change(&site.lab.store, site.lab.organisation, "id-c", gone).await.unwrap();
        assert_eq!(site.gang_at(130).await, "releasing hardware_lost bc");
        // The same GPUs come back under a new host id, as after a reinstall.
        let mut reinstalled = free_host("c", 8, START + 245);
        reinstalled["host"] = json!({"id": "new", "name": "d", "tags": {"cluster": "east"}});
        site.send(245, reinstalled).await;
        site.report(245, &[("a", 7), ("b", 8)]).await;
        assert_eq!(site.gang_at(250).await, "running in_quota bd");
        site.lab.close().await;
    });
}

#[test]
fn after_an_outage_hosts_get_time_to_report_before_their_work_is_moved() {
    block_on(async {
        let mut site = Site::open(true).await;
        assert_eq!(site.gang_at(DAY).await, "running in_quota ab");
        site.report(DAY + 60, &[("b", 8)]).await;
        // The first pass to hear of a host ends the outage.
        for second in (2..122).step_by(2) {
            assert_eq!(site.gang_at(DAY + second).await, "running in_quota ab");
        }
        assert_eq!(site.gang_at(DAY + 122).await, "releasing hardware_lost ab");
        site.lab.close().await;
    });
}

#[test]
fn a_fleet_that_goes_quiet_all_at_once_or_a_clock_that_is_set_back_stops_no_work() {
    block_on(async {
        let mut site = Site::open(false).await;
        for second in (100..4_000).step_by(100) {
            site.executor.pass(Some((START + second) * 1_000), Vec::new()).await.unwrap();
        }
        assert_eq!(site.gang_at(4_000).await, "running in_quota ab");
        site.report(4_010, &[("a", 8), ("b", 8), ("c", 8)]).await;
        assert_eq!(site.gang_at(4_010).await, "running in_quota ab");

        let lease = async |site: &mut Site, second: i64| {
            let gang = site.executor.run((START + second) * 1_000, |state| Ok(state.allocation(1)));
            gang.await.unwrap().unwrap().lease_expires_at.unwrap().timestamp() - START - second
        };
        let left = lease(&mut site, 4_010).await;
        assert_eq!([lease(&mut site, 10).await, lease(&mut site, 20).await], [left, left - 10]);
        site.lab.close().await;
    });
}
