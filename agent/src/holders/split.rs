//! Splits one GPU or slice among those who booked it and those who use it.

use std::collections::BTreeMap;

use gpuherd_protocol::{Holder, Metric, Readings, limits};

use crate::survey::Usage;

/// What a process on a GPU counts as.
#[derive(Clone)]
pub enum Role {
    /// Part of the workload with this id.
    Of(String),
    Bystander,
    /// The driver can credit it with its clients' work.
    MpsDaemon,
}

/// `booked` has each booker's share. `role` is given a process id.
pub fn holders(
    booked: &BTreeMap<String, f64>,
    usage: &Usage,
    role: impl Fn(u32) -> Role,
) -> Vec<Holder> {
    let mut used: BTreeMap<String, Readings> =
        booked.keys().map(|id| (id.clone(), Readings::default())).collect();
    let mut is_activity_known = true;
    for (&pid, own) in &usage.processes {
        match role(pid) {
            Role::Of(id) => {
                let sums = used.entry(id).or_default();
                for (metric, value) in own.iter().filter(|&(metric, value)| metric.accepts(value)) {
                    sums.set(metric, sums.get(metric).unwrap_or(0.0) + value);
                }
            }
            Role::MpsDaemon => {
                is_activity_known &= own.get(Metric::GraphicsActivity).unwrap_or(0.0) == 0.0;
            }
            Role::Bystander => {}
        }
    }

    // Each process is timed by itself, so their times can overlap.
    let mut totals = Readings::default();
    for (metric, value) in used.values().flat_map(Readings::iter) {
        totals.set(metric, totals.get(metric).unwrap_or(0.0) + value);
    }
    totals.retain(|metric| is_activity_known || metric == Metric::MemoryUsed);
    let fitted = |own: &Readings| {
        let fit = |(metric, total): (Metric, f64)| {
            // A booker with no process has used nothing of what the others' processes report.
            let value = own.get(metric).or(own.is_empty().then_some(0.0))?;
            let whole = usage.measured.get(metric).unwrap_or(metric.spec().max);
            let value = if total > whole { value * whole / total } else { value };
            // Rounded down, so that the sum stays inside the whole.
            Some((metric, metric.from_steps((value / metric.spec().precision + 1e-6).floor())))
        };
        totals.iter().filter_map(fit).collect()
    };

    // Pods can share one claim on a whole GPU.
    let all_shares = booked.values().sum::<f64>().max(1.0);
    let holder = |(id, own): (&String, &Readings)| Holder {
        workload: id.clone(),
        share: booked.get(id).map(|share| share / all_shares),
        metrics: fitted(own),
    };
    used.iter().take(limits::HOLDERS).map(holder).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    const METRICS: [Metric; 2] = [Metric::GraphicsActivity, Metric::MemoryUsed];

    #[test]
    fn neither_shares_nor_use_ever_sum_past_the_device() {
        let mut rng = fastrand::Rng::with_seed(4);
        for _ in 0..2_000 {
            let readings = |rng: &mut fastrand::Rng| {
                Readings::from_iter(METRICS.map(|own| (own, rng.f64() * own.spec().max))).rounded()
            };
            let mut usage = Usage::default();
            usage.measured.readings = readings(&mut rng);
            usage.processes = (0..rng.u32(..9)).map(|pid| (pid, readings(&mut rng))).collect();
            let booked = (0..rng.u32(..4)).map(|at| (at.to_string(), rng.f64())).collect();
            let split = holders(&booked, &usage, |pid| Role::Of((pid % 3).to_string()));
            assert!(booked.keys().all(|id| split.iter().any(|holder| holder.workload == *id)));
            assert!(split.iter().filter_map(|holder| holder.share).sum::<f64>() <= 1.0 + 1e-9);
            for metric in METRICS {
                let sum: f64 = split.iter().filter_map(|holder| holder.metrics.get(metric)).sum();
                assert!(sum <= usage.measured.get(metric).unwrap() + 1e-6, "{metric:?}");
            }
        }
    }

    #[test]
    fn clients_whose_work_is_credited_to_mps_are_not_called_idle() {
        let own = |busy| Readings::from_iter(METRICS.into_iter().zip([busy, 2_048.0]));
        let usage = Usage { processes: [(1, own(90.0)), (2, own(0.0))].into(), ..Usage::default() };
        let role = |pid| if pid == 1 { Role::MpsDaemon } else { Role::Of("client".into()) };
        let [client] = &holders(&BTreeMap::new(), &usage, role)[..] else { panic!("one holder") };
        assert_eq!(METRICS.map(|metric| client.metrics.get(metric)), [None, Some(2_048.0)]);
    }
}
