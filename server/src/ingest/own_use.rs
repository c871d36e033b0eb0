//! What each holder of a GPU, or of a slice, used itself.

use gpuherd_protocol::Metric;

use crate::telemetry::{Part, Reading};

fn find(readings: &[Reading], metric: Metric) -> Option<Reading> {
    readings.iter().copied().find(|reading| reading.metric() == Some(metric))
}

/// Adds the holder metrics to parts that share the `whole` readings. A sole holder has all of the
/// GPU's use. Sharers split its SM activity by their own activity, or else by their parts.
pub fn attribute(whole: &[Reading], parts: &mut [Part]) {
    let sole = parts.len() == 1;
    let activity = |part: &Part| find(&part.holder, Metric::GraphicsActivity).map(|own| own.steps);
    let weights: Option<Vec<u32>> = parts.iter().map(activity).collect();
    let weights = weights.filter(|weights| weights.iter().any(|&weight| weight > 0));
    let weights = weights.unwrap_or_else(|| parts.iter().map(|part| part.size).collect());
    let all: f64 = weights.iter().copied().map(f64::from).sum();

    for (part, weight) in parts.iter_mut().zip(weights).filter(|(part, _)| part.workload != 0) {
        let share_of = |sm: Reading| {
            let steps = (f64::from(sm.steps) * f64::from(weight) / all).round() as u32;
            (steps, sm.estimated() || (!sole && steps > 0))
        };
        let own_sm = find(&part.holder, Metric::SmActivity).map(|sm| (sm.steps, false));
        if let Some((steps, estimated)) = own_sm.or(find(whole, Metric::SmActivity).map(share_of)) {
            part.holder.push(Reading::new(Metric::WorkloadSmActivity, steps, estimated));
        }
        let of_whole = find(whole, Metric::MemoryUsed).filter(|_| sole);
        if let Some(memory) = find(&part.holder, Metric::MemoryUsed).or(of_whole) {
            let metrics = [Metric::WorkloadMemory, Metric::WorkloadPeakMemory];
            part.holder.extend(metrics.map(|metric| Reading::new(metric, memory.steps, false)));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::telemetry::State;

    fn own_use(holders: &[&[(Metric, u32)]], metric: Metric) -> Vec<Option<u32>> {
        let readings = |pairs: &[(Metric, u32)]| -> Vec<Reading> {
            pairs.iter().map(|&(metric, steps)| Reading::new(metric, steps, false)).collect()
        };
        let part = |own: &&[(Metric, u32)]| Part {
            size: 1,
            state: State::Active,
            owner: 1,
            workload: 1,
            slice: None,
            holder: readings(own),
        };
        let mut parts = Vec::from_iter(holders.iter().map(part));
        attribute(&readings(&[(Metric::SmActivity, 800), (Metric::MemoryUsed, 50)]), &mut parts);
        parts.iter().map(|part| find(&part.holder, metric).map(|own| own.steps)).collect()
    }

    #[test]
    fn sharers_split_the_sm_activity_and_never_pass_the_gpus() {
        let (sm, busy) = (Metric::WorkloadSmActivity, Metric::GraphicsActivity);
        assert_eq!(own_use(&[&[]], sm), [Some(800)]);
        assert_eq!(own_use(&[&[(busy, 900)], &[(busy, 300)]], sm), [Some(600), Some(200)]);
        assert_eq!(own_use(&[&[(busy, 900)], &[]], sm), [Some(400), Some(400)]);
    }

    #[test]
    fn a_sharers_memory_is_its_own_or_unknown() {
        let memory = Metric::WorkloadPeakMemory;
        assert_eq!(own_use(&[&[]], memory), [Some(50)]);
        assert_eq!(own_use(&[&[(Metric::MemoryUsed, 20)], &[]], memory), [Some(20), None]);
    }
}
