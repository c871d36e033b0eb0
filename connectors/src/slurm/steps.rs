//! From gpuherd's orders to Slurm's commands. The commands of a step are in an order that leaves the job in
//! some [`Custody`] wherever they are cut off.

use std::collections::BTreeMap;

use gpuherd_protocol::clusters::{Action, Order, Orders};
use gpuherd_protocol::scheduling::Reason;

use super::custody::Custody;
use super::job::{Job, State};
use super::mark::{Mark, Stage};
use super::node::{DRAIN_PREFIX, Drain, Node};
use super::poll::id_lists;
use super::survey::{Scene, Surveyed};
use crate::pace::{self, MOST_EXPLAINED_IN_A_PASS, Told};

/// Each takes two commands, and a flood of them must delay no notice.
const MOST_STARTED_IN_A_PASS: usize = 100;
const BACK_OFF_SECONDS: i64 = 300;
/// How Slurm's reasons begin that will not pass soon. It would keep the nodes for such a job meanwhile.
const OWN_LIMITS: [&str; 5] = ["Licenses", "QOS", "Assoc", "Partition", "JobArrayTaskLimit"];

/// Each command is run only if the one before it succeeded.
#[derive(Debug, Default)]
pub struct Step {
    /// For the log.
    pub news: Option<String>,
    pub commands: Vec<Vec<String>>,
    /// Run if one of those fails.
    pub otherwise: Vec<Vec<String>>,
}

impl Step {
    fn quiet(commands: Vec<Vec<String>>) -> Self {
        Self { commands, ..Self::default() }
    }

    fn logged(news: String, commands: Vec<Vec<String>>) -> Self {
        Self { news: Some(news), ..Self::quiet(commands) }
    }
}

struct Planner<'a> {
    scene: &'a Scene<'a>,
    stops: Vec<Step>,
    starts: Vec<Step>,
    /// Jobs that get the same commands, by their new mark.
    to_take: BTreeMap<String, Vec<&'a Job>>,
    to_hold: BTreeMap<String, Vec<&'a Job>>,
    to_explain: BTreeMap<String, Vec<&'a Job>>,
    to_free: Vec<&'a Job>,
}

/// The most urgent first. Without orders, jobs are only kept from starting out of turn and from being lost.
pub fn plan<'a>(scene: &'a Scene, jobs: &[Surveyed<'a>], orders: Option<&Orders>) -> Vec<Step> {
    let (stops, starts, to_take, to_hold, to_explain, to_free) = Default::default();
    let mut planner = Planner { scene, stops, starts, to_take, to_hold, to_explain, to_free };
    for own in jobs {
        planner.tidy(own);
        if let Some(orders) = orders {
            planner.follow(own, orders.units.get(&own.job.id));
        }
    }
    let Planner { stops, starts, to_take, to_hold, to_explain, to_free, .. } = planner;
    let managed = scene.nodes.iter().filter(|node| scene.settings.manages_one_of(&node.partitions));
    let drains =
        managed.filter_map(|node| drain(node, orders?.cordons.get(&node.name).map(String::as_str)));
    let holds = to_hold
        .iter()
        .flat_map(|(mark, jobs)| id_lists(jobs).into_iter().map(|ids| hold(&ids, mark, false)));
    let mut words = Vec::from_iter(to_explain);
    words.sort_by_key(|(_, jobs)| {
        jobs.iter().map(|job| job.mark.as_ref().map(|mark| mark.told.at)).min()
    });
    let marking = |(mark, jobs): (String, Vec<&Job>)| {
        id_lists(&jobs).into_iter().map(move |ids| Step::quiet(vec![update(&ids, &mark, None)]))
    };
    let takes = to_take.iter().flat_map(|(mark, jobs)| {
        id_lists(jobs).into_iter().map(|ids| {
            Step::quiet(vec![update(&ids, mark, None), command(["scontrol", "hold", &ids])])
        })
    });
    let words = words.into_iter().flat_map(marking);
    (drains.chain(stops).chain(takes).chain(holds).chain(starts).chain(free(&to_free, scene.now)))
        .chain(words.take(MOST_EXPLAINED_IN_A_PASS))
        .collect()
}

impl<'a> Planner<'a> {
    fn tidy(&mut self, &Surveyed { job, custody, .. }: &Surveyed<'a>) {
        match custody {
            Custody::Loose if job.mark.is_none() => {
                let mark = self.mark(job, Stage::Taken, &is_new(), 0);
                self.to_take.entry(mark).or_default().push(job);
            }
            // Slurm has held it itself, since it can never run where it was put.
            Custody::Loose
                if job.stage() == Some(Stage::Started)
                    && job.reason.starts_with("BadConstraints") =>
            {
                self.roll_back(job)
            }
            Custody::Loose => {
                let mark = self.mark(job, Stage::Waiting, &is_new(), 0);
                match job.is_pinned() {
                    // Slurm changes the nodes of only one job at a time.
                    true => self.stops.push(hold(&job.id, &mark, true)),
                    false => self.to_hold.entry(mark).or_default().push(job),
                }
            }
            Custody::Stray => self.to_free.push(job),
            Custody::Yielded => self.stops.push(requeue(job)),
            _ => {}
        }
    }

    fn follow(
        &mut self,
        &Surveyed { job, custody, ref problem }: &Surveyed<'a>,
        order: Option<&Order>,
    ) {
        let now = self.scene.now;
        let Some(mark) = &job.mark else { return };
        match (custody, order.map(|own| (own.action, own))) {
            (Custody::Held, Some((Action::Run, order))) => self.start(job, order),
            (Custody::Held, _) => {
                let reason = problem.as_ref().or(order.map(|own| &own.reason));
                if let Some(reason) =
                    reason.filter(|own| mark.told.is_outdated_by(&Mark::fitted(own), now))
                {
                    self.explain(job, mark, reason);
                }
            }
            (Custody::Starting, Some((Action::Yield | Action::End, order))) => {
                self.take_back(job, &order.reason, 0)
            }
            // Slurm itself has requeued it, and it must not keep its place meanwhile.
            (Custody::Starting, _) if job.submitted_at.timestamp() > mark.told.at => {
                self.take_back(job, &is_new(), 0)
            }
            (Custody::Starting, _)
                if now >= mark.until
                    || OWN_LIMITS.iter().any(|own| job.reason.starts_with(own)) =>
            {
                self.roll_back(job)
            }
            (Custody::Running, Some((Action::Run, order))) if job.state == State::Running => {
                if let Some(note) =
                    order.note.as_ref().filter(|note| Mark::fitted(note) != mark.told.reason)
                {
                    self.explain(job, mark, note);
                }
            }
            (Custody::Running, Some((Action::End, order))) => {
                self.stop(job, mark, Stage::Ending, order)
            }
            (Custody::Running, Some((Action::Yield, order))) if job.can_requeue => {
                self.stop(job, mark, Stage::Yielding, order)
            }
            _ => {}
        }
    }

    fn start(&mut self, job: &Job, order: &Order) {
        if self.starts.len() == MOST_STARTED_IN_A_PASS {
            return;
        }
        let Scene { settings, now, .. } = *self.scene;
        let (nodes, count) = (order.nodes.join(","), order.nodes.len().max(1) as u32);
        let mark =
            self.mark(job, Stage::Started, &order.reason, now + i64::from(settings.start_seconds));
        let mut pin = update(&job.id, &mark, Some(&nodes));
        // Otherwise Slurm could add nodes.
        pin.push(format!("NumNodes={count}-{count}"));
        let refused = rolled_back(&format!(
            "Slurm refused to release it onto {nodes}; the connector's log says why."
        ));
        let refused = self.mark(job, Stage::Waiting, &refused, now + BACK_OFF_SECONDS);
        self.starts.push(Step {
            news: Some(format!("job {} is released onto {nodes}", job.id)),
            commands: vec![pin, command(["scontrol", "release", &job.id])],
            otherwise: hold(&job.id, &refused, job.required_nodes.is_empty()).commands,
        });
    }

    fn roll_back(&mut self, job: &Job) {
        let why =
            format!("Slurm did not start it on {} ({}).", job.required_nodes.join(","), job.reason);
        self.take_back(job, &rolled_back(&why), self.scene.now + BACK_OFF_SECONDS);
    }

    fn take_back(&mut self, job: &Job, reason: &Reason, until: i64) {
        let step = hold(&job.id, &self.mark(job, Stage::Waiting, reason, until), job.is_pinned());
        self.stops.push(Step {
            news: Some(format!("job {} is held again: {}", job.id, reason.message)),
            ..step
        });
    }

    /// The mark goes first. A job that then exits on the signal is known to have been told to.
    fn stop(&mut self, job: &Job, mark: &Mark, stage: Stage, order: &Order) {
        let Scene { settings, config, now, .. } = *self.scene;
        if job.state != State::Running {
            return;
        }
        if mark.stage != stage || mark.until == 0 {
            let overhead =
                pace::overhead_seconds(settings.interval_seconds + 1) + config.kill_wait_seconds;
            let until = now + i64::from(pace::own_grace_seconds(order.grace_seconds, overhead));
            let signal =
                command(["scancel", "--full", &format!("--signal={}", settings.signal), &job.id]);
            let [before, after] = [0, until]
                .map(|until| update(&job.id, &self.mark(job, stage, &order.reason, until), None));
            let news = format!("job {} has notice: {}", job.id, order.reason.message);
            self.stops.push(Step::logged(news, vec![before, signal, after]));
        } else if now >= mark.until && stage == Stage::Yielding {
            self.stops.push(requeue(job));
        } else if now >= mark.until {
            self.stops.push(Step::logged(
                format!("job {} is cancelled", job.id),
                vec![command(["scancel", &job.id])],
            ));
        }
    }

    fn explain(&mut self, job: &'a Job, mark: &Mark, reason: &Reason) {
        let mark = self.mark(job, mark.stage, reason, mark.until);
        self.to_explain.entry(mark).or_default().push(job);
    }

    fn mark(&self, job: &Job, stage: Stage, reason: &Reason, until: i64) -> String {
        let has_own_nodes = !job.is_pinned() && !job.required_nodes.is_empty();
        Mark {
            stage,
            told: Told { reason: reason.clone(), at: self.scene.now },
            until,
            has_own_nodes,
        }
        .to_string()
    }
}

/// Leaves them to Slurm, for good.
pub fn free(jobs: &[&Job], now: i64) -> Vec<Step> {
    let told = Told { reason: Reason::new("free", "It is left to Slurm."), at: now };
    let mark = Mark { stage: Stage::Free, told, ..Mark::default() }.to_string();
    let (pinned, others): (Vec<&Job>, Vec<&Job>) = jobs.iter().partition(|job| job.is_pinned());
    let lists = pinned
        .iter()
        .map(|job| (job.id.clone(), Some("")))
        .chain(id_lists(&others).into_iter().map(|ids| (ids, None)));
    lists
        .map(|(ids, nodes)| {
            Step::quiet(vec![command(["scontrol", "release", &ids]), update(&ids, &mark, nodes)])
        })
        .collect()
}

/// With no reason, gpuherd's drain comes off. Anybody else's is left as it is.
pub fn drain(node: &Node, reason: Option<&str>) -> Option<Step> {
    let change = match (&node.drain, reason) {
        (Drain::None, Some(reason)) => {
            let reason = reason.replace(|c: char| c.is_control() || c == '"', " ");
            command(["State=DRAIN", &format!("Reason={DRAIN_PREFIX}{reason}")])
        }
        (Drain::Own(_), None) => command(["State=UNDRAIN"]),
        _ => return None,
    };
    let update =
        [command(["scontrol", "update", &format!("NodeName={}", node.name)]), change].concat();
    Some(Step::logged(
        format!("{}: {}", node.name, reason.unwrap_or("the drain is lifted")),
        vec![update],
    ))
}

fn hold(ids: &str, mark: &str, unpin: bool) -> Step {
    let mut update = update(ids, mark, unpin.then_some(""));
    // A requeue puts its begin time off by minutes, in which any GPUs that it was given would stand idle.
    update.extend(unpin.then(|| "StartTime=now".to_owned()));
    Step::quiet(vec![command(["scontrol", "hold", ids]), update])
}

fn requeue(job: &Job) -> Step {
    Step::logged(
        format!("job {} is requeued", job.id),
        vec![command(["scontrol", "requeuehold", &job.id])],
    )
}

fn is_new() -> Reason {
    Reason::new("new", "It waits for gpuherd.")
}

fn rolled_back(why: &str) -> Reason {
    Reason::new(
        "rolled_back",
        format!("{why} It is tried again in {} minutes.", BACK_OFF_SECONDS / 60),
    )
}

fn update(ids: &str, mark: &str, nodes: Option<&str>) -> Vec<String> {
    let mut words =
        command(["scontrol", "update", &format!("JobId={ids}"), &format!("AdminComment={mark}")]);
    words.extend(nodes.map(|nodes| format!("ReqNodeList={nodes}")));
    words
}

fn command<const N: usize>(words: [&str; N]) -> Vec<String> {
    words.map(str::to_owned).into()
}
