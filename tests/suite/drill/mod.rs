//! The fault drill: two replicas, Postgres, a hundred agents and competing jobs go through one fault
//! after another. Each must be seen to bite, and the service must recover by itself. Then the books
//! are audited.

mod jobs;
mod load;
mod postgres;
mod rare;
mod samples;
mod traffic;

use std::net::TcpStream;
use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use gpuherd_protocol::scheduling::Allocation;
use gpuherd_tests::{Agent, Link, Running, Server, eventually};
use nix::sys::signal::Signal;

use self::jobs::LEASE_SECONDS;
use self::load::Load;
use self::postgres::{Postgres, link_to};
use self::samples::{GPUS_PER_HOST, INTERVAL_SECONDS, await_rollups};
use self::traffic::Tally::{Pushed, Refused, Scheduled, Unanswered};
use crate::scheduler::ALLOCATIONS;

/// A lease that ran on through it would expire.
const OUTAGE: Duration = Duration::from_secs(LEASE_SECONDS + 3);
const A: usize = 0;
const B: usize = 1;

#[test]
#[ignore = "it takes minutes; run `make test-faults`"]
fn through_every_fault_no_sample_gpu_or_lease_is_lost() {
    let mut drill = Drill::start();
    // Side by side, since each must wait out a long time-out.
    thread::scope(|scope| {
        scope.spawn(|| drill.cut_the_agent_off());
        drill.cut_a_replica_from_the_database();
    });
    drill.kill_postgres();
    drill.fill_the_disk();
    drill.kill_a_replica();
    drill.restart_the_replicas_in_turn();
    drill.audit();
}

/// In the order in which they stop.
struct Drill {
    load: Load,
    agent: Agent,
    agent_process: Running,
    agent_link: Link,
    replicas: [Server; 2],
    database_links: [Link; 2],
    postgres: Postgres,
    started: Instant,
}

impl Drill {
    fn start() -> Self {
        let postgres = Postgres::start();
        let [(a, a_link), (b, b_link)] = [A, B].map(|_| {
            let (link, url) = link_to(&postgres.disk.path);
            (Server::start_on(Some(url), &["serve"]), link)
        });
        let started = Instant::now();
        // As a load balancer would, it takes the first that listens.
        let addresses = [&b, &a].map(|own| own.url["http://".len()..].parse().unwrap());
        let agent_link = Link::to(move || TcpStream::connect(&addresses[..]));
        let agent = Agent::new(&"[[gpus]]\n".repeat(GPUS_PER_HOST));
        let flags = ["--tag", "cluster=west", "--interval-seconds", &INTERVAL_SECONDS.to_string()];
        let url = format!("http://{}", agent_link.address);
        let drill = Self {
            agent_process: agent.run(&url, &a.new_agent_token(), &flags),
            load: Load::start([&a.api, &b.api]),
            agent,
            agent_link,
            replicas: [a, b],
            database_links: [a_link, b_link],
            postgres,
            started,
        };
        drill.time("both replicas serve", || drill.await_service(&[A, B]));
        drill
    }

    fn cut_the_agent_off(&self) {
        // The server has committed a sample, and the agent never hears so.
        self.agent_link.trap("accepted_samples");
        eventually(|| self.agent_link.has_caught(), |&has| has);
        self.agent_link.cut();
        self.say("the agent is cut off, in the middle of a push");
        let samples = OUTAGE.as_secs() as usize / INTERVAL_SECONDS as usize;
        eventually(|| self.agent.spooled_bytes().len(), |&waiting| waiting > samples);
        self.agent_link.mend();
        self.say("the agent's link is back");
        self.time("the agent's spool is empty", || self.await_empty_spool());
    }

    fn cut_a_replica_from_the_database(&self) {
        // Each transaction that is caught at its commit keeps its locks. A rebuild's has two numbers.
        const HOLDS_A_BLOCK: &str = "SELECT FROM pg_locks JOIN pg_stat_activity USING (pid)
            WHERE locktype = 'advisory' AND granted AND objsubid = 2
              AND state = 'idle in transaction' AND state_change < now() - interval '2 s'";
        // B is then kept waiting for `Lock::Scheduler`.
        const HOLDS_THE_SCHEDULER: &str = "SELECT FROM pg_locks
            WHERE locktype = 'advisory' AND NOT granted AND objsubid = 1 AND objid = 3
              AND waitstart < now() - interval '2 s'";
        const LISTENS: &str = "SELECT pid FROM pg_stat_activity WHERE query LIKE 'LISTEN%'";
        let listeners = || self.postgres.query::<(i32,)>(LISTENS).unwrap();
        let (link, first_listeners) = (&self.database_links[A], listeners());
        link.trap("COMMIT");
        for condition in [HOLDS_THE_SCHEDULER, HOLDS_A_BLOCK] {
            eventually(|| self.postgres.has_rows(condition), |&holds| holds);
        }
        link.cut();
        self.say("A is cut from Postgres, holding the scheduler's lock and a rollup's");
        self.outage(|| {
            self.time("B serves", || self.await_service(&[B]));
            self.time("B shows new samples", || {
                await_rollups(&self.postgres, &self.replicas[B].api);
            });
            assert_eq!(self.replicas[A].api.get("/readyz").status, 503);
        });
        link.mend();
        self.say("A's link is back");
        self.time("both replicas serve, and A listens for wakes", || {
            self.await_service(&[A, B]);
            eventually(listeners, |now| now.iter().any(|id| !first_listeners.contains(id)));
        });
    }

    fn kill_postgres(&self) {
        self.postgres.kill(|| {
            self.say("Postgres is killed");
            self.outage(|| self.load.traffic.await_more(1, &[Refused], &[A, B]));
        });
        self.say("Postgres may start");
        self.time("both replicas serve", || self.await_service(&[A, B]));
    }

    fn fill_the_disk(&self) {
        let Self { postgres, load, .. } = self;
        let outcome = |sql| {
            postgres.disk.fill();
            postgres.query::<()>(sql).map_err(|error| error.to_string())
        };
        // At first only tables that must grow are stuck, and other writes go on.
        let refusal = outcome("CREATE TABLE too_much AS SELECT 1").unwrap_err();
        assert!(refusal.contains("No space left"), "{refusal}");
        self.say("the disk is full");
        self.outage(|| load.traffic.await_more(1, &[Refused], &[A, B]));
        // Then the write-ahead log needs a new file, which would take minutes at this load.
        for sql in ["SELECT pg_switch_wal()", "SELECT"] {
            _ = eventually(|| outcome(sql), Result::is_err);
        }
        self.say("Postgres has crashed for want of a file for its log");
        load.traffic.await_more(100, &[Refused], &[A, B]);
        postgres.disk.free();
        self.say("the disk has room");
        self.time("both replicas serve", || self.await_service(&[A, B]));
    }

    /// B, so that A must run the scheduler and the rollups alone after its cut.
    fn kill_a_replica(&mut self) {
        self.replicas[B].process.stop(Signal::SIGKILL);
        self.say("B is killed");
        self.outage(|| {
            self.load.traffic.await_more(1, &[Unanswered], &[B]);
            self.time("A serves", || self.await_service(&[A]));
            self.time("A shows new samples", || {
                await_rollups(&self.postgres, &self.replicas[A].api);
            });
        });
        self.replicas[B].start_again();
        self.say("B is started");
        self.time("both replicas serve", || self.await_service(&[A, B]));
    }

    fn restart_the_replicas_in_turn(&mut self) {
        for (replica, other, name) in [(A, B, "A"), (B, A, "B")] {
            assert!(self.replicas[replica].process.stop(Signal::SIGTERM).success());
            self.load.traffic.await_more(1, &[Unanswered], &[replica]);
            self.await_service(&[other]);
            self.replicas[replica].start_again();
            self.say(&format!("{name} is restarted"));
            self.time("both replicas serve", || self.await_service(&[A, B]));
        }
    }

    fn audit(mut self) {
        let abandoned = self.abandon_a_job();
        self.await_empty_spool();
        assert!(self.agent_process.stop(Signal::SIGTERM).success());
        let acknowledged = self.load.finish();
        let replicas = self.replicas.each_ref().map(|replica| &replica.api);
        let samples = samples::audit(&self.postgres, replicas, &acknowledged);
        self.say(&format!("{samples} samples are each counted once"));
        let (made, preempted) = self.load.jobs.audit(&self.postgres, &abandoned);
        self.say(&format!("{made} allocations, {preempted} preempted, shared no GPU"));
        self.say("no lease expired but the one that was abandoned");
    }

    /// Leases would also survive if their clock had stopped for good.
    fn abandon_a_job(&self) -> Allocation {
        let job = self.load.jobs.submit(&self.load.traffic, "owner", "reserved", 1, 1);
        let now = || self.replicas[A].api.get(&format!("{ALLOCATIONS}/{}", job.id)).json();
        eventually(now, |seen| seen["reason"]["code"] == "lease_expired");
        job
    }

    /// Until each takes both samples and scheduling requests.
    #[track_caller]
    fn await_service(&self, replicas: &[usize]) {
        self.load.traffic.await_more(5, &[Pushed, Scheduled], replicas);
        self.load.assert_unharmed();
    }

    fn await_empty_spool(&self) {
        eventually(|| self.agent.spooled_bytes().len(), |&waiting| waiting == 0);
    }

    /// Runs the checks, and lasts an [`OUTAGE`] at least.
    fn outage(&self, checks: impl FnOnce()) {
        let started = Instant::now();
        checks();
        sleep(OUTAGE.saturating_sub(started.elapsed()));
    }

    fn time(&self, outcome: &str, wait: impl FnOnce()) {
        let started = Instant::now();
        wait();
        self.say(&format!("  {outcome}, after {:.1} s", started.elapsed().as_secs_f64()));
    }

    fn say(&self, news: &str) {
        println!("{:5.0} s  {news}", self.started.elapsed().as_secs_f64());
    }
}
