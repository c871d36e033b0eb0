//! What an import did, and what it could not know.

use std::collections::BTreeSet;

use gpuherd_protocol::Batch;
use gpuherd_protocol::history::HistoryReceipt;

use super::Known;
use super::hosts::Target;
use super::series::LONGEST_INTERVAL_SECONDS;
use crate::clock::rfc3339;
use crate::format::{count, hours};
use crate::telemetry::{HOUR, Window};

#[derive(Default)]
pub struct Summary {
    pub receipt: HistoryReceipt,
    /// By id, as are the next two.
    hosts: BTreeSet<String>,
    /// Those for which something was new.
    hosts_read: BTreeSet<String>,
    hosts_with_holders: BTreeSet<String>,
    uuids: BTreeSet<String>,
    lacks_cluster: bool,
    /// Where the time that Prometheus has begins.
    oldest: Option<i64>,
}

impl Summary {
    pub(super) fn is_empty(&self) -> bool {
        self.hosts.is_empty()
    }

    pub(super) fn note_known(&mut self, targets: &[Target], known: &Known, page: Window) {
        let has_known = |own: &&Target| own.uuids.iter().any(|uuid| known.contains_key(uuid));
        self.hosts.extend(targets.iter().filter(has_known).map(|own| own.host.id.clone()));
        self.uuids.extend(known.keys().cloned());
        self.receipt.known_gpu_seconds +=
            known.values().map(|times| times.seconds_in(page)).sum::<i64>();
    }

    pub(super) fn note_new(&mut self, Batch { host, devices, workloads, .. }: &Batch) {
        self.hosts.insert(host.id.clone());
        self.hosts_read.insert(host.id.clone());
        if !workloads.is_empty() {
            self.hosts_with_holders.insert(host.id.clone());
        }
        self.uuids.extend(devices.iter().map(|device| device.uuid.clone()));
        self.lacks_cluster |= !host.tags.contains_key("cluster");
    }

    pub(super) fn note_data_from(&mut self, time: i64) {
        self.oldest = Some(self.oldest.map_or(time, |oldest| oldest.min(time)));
    }

    pub fn figures(&self, window: Window, is_dry_run: bool) -> String {
        let receipt = &self.receipt;
        let dropped = receipt.untimely_gpu_seconds
            + receipt.sealed_gpu_seconds
            + receipt.clashing_gpu_seconds;
        let lines = [
            ("From", rfc3339(window.from)),
            ("To", rfc3339(window.to)),
            ("Hosts", count(self.hosts.len() as f64)),
            ("GPUs", count(self.uuids.len() as f64)),
            (if is_dry_run { "Would add" } else { "Added" }, gpu_hours(receipt.added_gpu_seconds)),
            ("Already known", gpu_hours(receipt.known_gpu_seconds)),
            ("Dropped", gpu_hours(dropped)),
            ("Blank readings", count(receipt.dropped_readings as f64)),
        ];
        lines.map(|(name, value)| format!("{name:16}{value}")).join("\n")
    }

    pub fn remarks(&self, window: Window) -> Vec<String> {
        let mut remarks = Vec::new();
        if let Some(oldest) = self.oldest.filter(|own| own - window.from > LONGEST_INTERVAL_SECONDS)
        {
            remarks.push(format!(
                "Prometheus has no series of these GPUs before {}. It keeps 15 days unless its \
                 --storage.tsdb.retention.time is raised, and what it has dropped is gone.",
                rfc3339(oldest)
            ));
        }
        let unheld = self.hosts_read.difference(&self.hosts_with_holders).count();
        if unheld > 0 {
            remarks.push(format!(
                "On {unheld} of {} hosts no series has a pod or job label, so no holder is known: \
                 unused time shows as unallocated, though it may have been held and idle.",
                self.hosts_read.len()
            ));
        }
        if self.lacks_cluster {
            remarks.push(
                "Some hosts have no cluster tag. --tag and --tag-label give tags, but only to time \
                 that is not imported yet."
                    .to_owned(),
            );
        }
        let dropped = [
            (
                self.receipt.untimely_gpu_seconds,
                "passed the server's retention on the way; raise its --sample-retention-days",
            ),
            (
                self.receipt.sealed_gpu_seconds,
                "are for times whose earlier import the server keeps only as totals, which cannot \
                 be added to",
            ),
            (
                self.receipt.clashing_gpu_seconds,
                "are of hosts whose name an earlier import gave to other GPUs; tell them apart with \
                 --tag cluster:NAME or --host-label",
            ),
        ];
        let dropped = dropped.into_iter().filter(|&(seconds, _)| seconds > 0);
        remarks.extend(dropped.map(|(seconds, why)| format!("{} {why}.", gpu_hours(seconds))));
        remarks
    }
}

pub fn gpu_hours(gpu_seconds: i64) -> String {
    format!("{} GPU-hours", hours(gpu_seconds as f64 / HOUR as f64))
}
