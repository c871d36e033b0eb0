//! Decisions as sentences.

use gpuherd_protocol::scheduling::Reason;

use crate::Millis;
use crate::decision::{Action, Cause};
use crate::gpus::WHOLE;
use crate::job::{Right, Shape};
use crate::site::Site;

pub fn counted(count: impl TryInto<u64>, noun: &str) -> String {
    match count.try_into().unwrap_or(u64::MAX) {
        1 => format!("1 {noun}"),
        count => format!("{count} {noun}s"),
    }
}

pub fn duration(time: Millis) -> String {
    match (time.max(0) + 500) / 1_000 {
        seconds @ ..120 => format!("{seconds} s"),
        seconds @ ..7_200 => format!("{} min", (seconds + 30) / 60),
        seconds @ ..172_800 => format!("{:.1} h", seconds as f64 / 3_600.0),
        seconds => format!("{:.1} days", seconds as f64 / 86_400.0),
    }
}

fn fraction(thousandths: u32) -> String {
    format!("{} of a GPU", f64::from(thousandths) / f64::from(WHOLE))
}

pub fn size(shape: &Shape) -> String {
    match shape.min_hosts {
        _ if shape.fraction.is_some() => fraction(shape.thousandths()),
        1 if shape.mig_profile.is_some() => {
            format!("a {} MIG slice", shape.mig_profile.as_deref().unwrap_or_default())
        }
        1 => format!("{} on one host", counted(shape.gpus_per_host, "GPU")),
        hosts => format!("{hosts} hosts with {} each", counted(shape.gpus_per_host, "GPU")),
    }
}

pub(super) fn right(right: Right) -> (&'static str, &'static str) {
    match right {
        Right::Guarantee => ("reclaiming", "It fits its team's quota"),
        Right::Hold => ("gang_hold", "It has waited long while smaller work passed it"),
        Right::Priority => ("priority", "It outranks work of its own team"),
        Right::FairShare => ("fair_share", "Its team has less than its fair share"),
    }
}

fn cause(site: &Site, cause: Cause) -> (&'static str, String) {
    match cause {
        Cause::Preempted { right, by, team } => {
            let team = &site.teams[team].name;
            let why = match right {
                Right::Guarantee => "which is taking back its quota",
                Right::Hold => "a larger job that has waited since before this one was submitted",
                Right::Priority => "which has a higher priority",
                Right::FairShare => "which has less than its fair share",
            };
            ("preempted", format!("Preempted by allocation {by} of {team}, {why}."))
        }
        Cause::LendLimit => ("preempted", "Preempted to keep a team's lend limit.".into()),
        Cause::Drained(host) => {
            ("drained", format!("GPUs on {} are draining.", site.hosts[host].name))
        }
        Cause::Lost(host) => {
            ("hardware_lost", format!("GPUs on {} stopped reporting.", site.hosts[host].name))
        }
        Cause::LeaseExpired => ("lease_expired", "Its lease was not renewed.".into()),
        Cause::TimeLimit => ("time_limit", "It reached its time limit.".into()),
        Cause::Idle => ("idle", "It held its GPUs idle, and was not extended.".into()),
        Cause::Interference(with) => (
            "interference",
            format!("Sharing its GPU broke the slowdown budget of allocation {with}."),
        ),
        Cause::Released => ("released", "It was released.".into()),
    }
}

impl Action {
    /// For the history.
    pub fn kind(self) -> &'static str {
        match self {
            Self::Claimed { .. } => "claimed",
            Self::ClaimDropped => "claim_dropped",
            Self::Started { .. } => "started",
            Self::Promoted => "promoted",
            Self::Grew { .. } => "grew",
            Self::Notice { .. } => "notice",
            Self::Shrank { .. } => "shrank",
            Self::Requeued => "requeued",
            Self::Ended(_) => "ended",
        }
    }

    /// `before` is the job's last reason, which says why a notice that now runs out was given.
    pub fn reason(self, site: &Site, now: Millis, before: &Reason) -> Reason {
        let after_notice = |then: &str| {
            let why = before.message.rsplit_once(" It must ").map_or(&*before.message, |two| two.0);
            Reason::new(&before.code, format!("{why}{then}"))
        };
        match self {
            Self::Claimed { right, pool, gpus, ready_at } => {
                let (code, why) = self::right(right);
                let (gpus, pool, wait) = (counted(gpus, "GPU"), &site.pools[pool], ready_at - now);
                let text =
                    format!("{why}: {gpus} of {pool} will be clear within {}.", duration(wait));
                Reason::new(code, text)
            }
            Self::ClaimDropped => Reason::new(
                "claim_dropped",
                "The GPUs that were held for it can no longer be had, so it waits for others.",
            ),
            Self::Started { reserved, pool, gpus, thousandths, waited } => {
                let gpus =
                    if thousandths < WHOLE { fraction(thousandths) } else { counted(gpus, "GPU") };
                let pool = &site.pools[pool];
                let wait = match waited {
                    ..1_000 => "at once".into(),
                    _ => format!("after {}", duration(waited)),
                };
                match reserved {
                    true => Reason::new(
                        "in_quota",
                        format!("Started {wait} on {gpus} of {pool}, within its team's quota."),
                    ),
                    false => Reason::new(
                        "borrowing",
                        format!("Started {wait}, borrowing {gpus} of {pool}."),
                    ),
                }
            }
            Self::Promoted => Reason::new(
                "promoted",
                "Its team's quota now covers it, so it cannot be preempted.",
            ),
            Self::Grew { hosts } => {
                Reason::new("grew", format!("It grew to {hosts} hosts, on idle GPUs."))
            }
            Self::Notice { cause: why, keeps_hosts, grace } => {
                let ((code, why), grace) = (cause(site, why), duration(grace));
                match keeps_hosts {
                    0 => Reason::new(code, format!("{why} It must stop within {grace}.")),
                    hosts => Reason::new(
                        "shrinking",
                        format!(
                            "{why} It must shrink to {} within {grace}.",
                            counted(hosts, "host")
                        ),
                    ),
                }
            }
            Self::Shrank { hosts } => {
                Reason::new("shrank", format!("It now holds {}.", counted(hosts, "host")))
            }
            Self::Requeued => after_notice(" It is queued again."),
            Self::Ended(None) => after_notice(""),
            Self::Ended(Some(why)) => {
                let (code, why) = cause(site, why);
                Reason::new(code, why)
            }
        }
    }
}
