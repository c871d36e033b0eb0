//! What must hold on any cluster: lending and reclaiming, gangs, and moving off a faulty node.

use std::time::Instant;

use chrono::Utc;
use gpuherd_tests::{Server, eventually};
use nix::sys::signal::Signal;

use super::{GPUS_PER_NODE, RECLAIM_SECONDS, allocations, await_a_pass, give_quotas, items, text};
use crate::findings::with_xid;
use crate::fixtures::INGEST;
use crate::scheduler::free_host;

/// Each job takes all the GPUs of its nodes, and runs until it is finished.
pub trait Cluster {
    fn submit(&self, name: &str, team: &str, nodes: usize);
    /// Where it runs now.
    fn nodes(&self, name: &str) -> Vec<String>;
    /// How often its work has begun on any one node, or on its first.
    fn starts(&self, name: &str) -> usize;
    fn has_had_notice(&self, name: &str) -> bool;
    /// What the cluster's own tools show of its wait.
    fn explanation(&self, name: &str) -> String;
    fn finish(&self, name: &str);
    /// With gpuherd's reason, if gpuherd has closed it.
    fn closure(&self, node: &str) -> Option<String>;
    fn kill_connector(&mut self);
    fn start_connector(&mut self);

    #[track_caller]
    fn await_words(&self, name: &str, words: &str) {
        eventually(|| self.explanation(name), |own| own.contains(words));
    }

    #[track_caller]
    fn await_running(&self, name: &str, nodes: usize) -> Vec<String> {
        eventually(|| self.nodes(name), |own| own.len() == nodes)
    }

    #[track_caller]
    fn await_starts(&self, name: &str, count: usize) {
        eventually(|| self.starts(name), |&starts| starts == count);
    }
}

struct Story<'a, C> {
    cluster: &'a mut C,
    server: &'a mut Server,
    has_crashes: bool,
}

pub fn tell<C: Cluster>(cluster: &mut C, server: &mut Server, has_crashes: bool) {
    give_quotas(&server.api);
    let mut story = Story { cluster, server, has_crashes };
    story.idle_gpus_are_lent_and_reclaimed();
    story.a_gang_starts_whole();
    story.work_leaves_a_faulty_node();
}

impl<C: Cluster> Story<'_, C> {
    fn await_no_allocations(&self) {
        eventually(|| allocations(&self.server.api), Vec::is_empty);
    }

    fn crash_connector(&mut self, meanwhile: impl FnOnce(&Self)) {
        if self.has_crashes {
            self.cluster.kill_connector();
        }
        meanwhile(self);
        if self.has_crashes {
            self.cluster.start_connector();
        }
    }

    fn crash_server(&mut self) {
        if self.has_crashes {
            self.server.process.stop(Signal::SIGKILL);
            self.server.start_again();
        }
    }

    fn idle_gpus_are_lent_and_reclaimed(&mut self) {
        let loans = ["loan-1", "loan-2", "loan-3"];
        loans.iter().for_each(|name| self.cluster.submit(name, "guest", 1));
        self.crash_server();
        let places = loans.map(|name| self.cluster.await_running(name, 1));
        assert!(allocations(&self.server.api).iter().all(|own| own["preemptible"] == true));

        let asked = Instant::now();
        self.cluster.submit("claim", "owner", 1);
        let noticed = || {
            Vec::from_iter((0..loans.len()).filter(|&at| self.cluster.has_had_notice(loans[at])))
        };
        let victim = eventually(noticed, |own| !own.is_empty())[0];
        self.crash_connector(|_| {});
        assert_eq!(self.cluster.await_running("claim", 1), places[victim]);
        assert!(self.has_crashes || asked.elapsed().as_secs() <= RECLAIM_SECONDS);

        self.cluster.await_words(loans[victim], "has 0 of 12 free");
        self.cluster.finish("claim");
        self.cluster.await_running(loans[victim], 1);
        for (at, name) in loans.into_iter().enumerate() {
            self.cluster.await_starts(name, 1 + usize::from(at == victim));
            assert_eq!(self.cluster.has_had_notice(name), at == victim, "{name}");
            self.cluster.finish(name);
        }
        assert_eq!(self.cluster.starts("claim"), 1);
        self.await_no_allocations();
    }

    fn a_gang_starts_whole(&mut self) {
        self.cluster.submit("in-the-way", "owner", 1);
        self.cluster.await_running("in-the-way", 1);
        self.cluster.submit("gang", "guest", 3);
        self.cluster.await_words("gang", "It needs 12 GPUs");
        self.crash_server();
        await_a_pass(&self.server.api);
        assert_eq!((self.cluster.starts("gang"), self.cluster.nodes("in-the-way").len()), (0, 1));

        self.cluster.finish("in-the-way");
        assert_eq!(self.cluster.await_running("gang", 3), super::NODES);
        self.cluster.await_starts("gang", 1);
        self.cluster.finish("gang");
        self.await_no_allocations();
    }

    fn work_leaves_a_faulty_node(&mut self) {
        self.cluster.submit("mover", "owner", 1);
        let faulty = self.cluster.await_running("mover", 1).remove(0);
        self.cluster.await_starts("mover", 1);
        self.crash_connector(|story| {
            let now = Utc::now().timestamp();
            let mut batch = free_host(&faulty, GPUS_PER_NODE, now);
            let gpu = &mut batch["samples"][0]["devices"][2];
            *gpu = with_xid(gpu.take(), 79, now);
            story.server.api.post(INGEST, &batch).json();
            eventually(
                || allocations(&story.server.api),
                |all| all[0]["state"] == "releasing" || all[0]["placement"][0]["host"] != *faulty,
            );
        });
        eventually(|| self.cluster.nodes("mover"), |own| own.len() == 1 && own[0] != faulty);
        assert!(self.cluster.closure(&faulty).is_some_and(|why| why.contains("hardware fault")));
        assert!(self.cluster.has_had_notice("mover"));
        self.cluster.await_starts("mover", 2);
        let actions = self.server.api.get("/api/v1/actions").text;
        assert!(actions.contains("was on it") && !actions.contains("No allocation"), "{actions}");

        for cordon in items(&self.server.api.get("/api/v1/cordons").json()["cordons"]) {
            assert_eq!(text(&cordon["host"]), faulty);
            assert_eq!(
                self.server.api.delete(&format!("/api/v1/cordons/{}", cordon["id"])).status,
                204
            );
        }
        eventually(|| self.cluster.closure(&faulty), Option::is_none);
        self.cluster.finish("mover");
        self.await_no_allocations();
    }
}
