//! The output of Nsight Compute's `ncu --csv`, as a load on each shared resource.

mod names;
mod pages;

use std::collections::BTreeMap;

use gpuherd_protocol::sharing::Resource;

use self::names::{Figure, NAMES};
use self::pages::Entry;
use crate::table::DecimalMark;
use crate::value::{Readings, agreed};
use crate::wording::{counted, quoted, size};
use crate::{Error, Limits, source};

pub const NCU_COMMAND: &str = "ncu --csv --page raw --print-units base --log-file profile.csv \\
  --section SpeedOfLight --section ComputeWorkloadAnalysis --section Occupancy \\
  --metrics l1tex__data_pipe_lsu_wavefronts_mem_shared.sum.pct_of_peak_sustained_elapsed \\
  --launch-skip 2000 --launch-count 1000 COMMAND";

/// A metric that takes several passes of a kernel can come out a little over 100%.
const MOST_PERCENT: f64 = 110.0;

#[derive(Clone, Debug, PartialEq)]
pub struct KernelLoads {
    /// The GPU's, if the export names it.
    pub model: Option<String>,
    pub launches: usize,
    /// While kernels ran, weighted by their time. What is absent was not measured.
    pub percents: BTreeMap<Resource, f64>,
    /// Whole sentences on what is missing.
    pub notes: Vec<String>,
}

/// One launch's figures, by their places in [`NAMES`].
type Launch = Vec<(usize, f64)>;

/// `limits.rows` counts launches.
pub fn ncu(bytes: &[u8], limits: Limits) -> Result<KernelLoads, Error> {
    if bytes.len() > limits.bytes {
        let limit = size(limits.bytes as u64);
        return Err(Error::of_size(format!(
            "the file is larger than the limit of {limit}; export fewer launches or metrics"
        )));
    }
    let not_text = |_| {
        Error::of_file(
            "the file is not text, so it is not what ncu --csv prints; export a report with ncu --import REPORT --csv --page raw",
        )
    };
    let export = pages::read(&source::decode(bytes).map_err(not_text)?.0, limits.rows)?;
    if export.launches == 0 {
        return Err(Error::of_file(
            "the export has a header and no launches, so it may be cut off; export it again",
        ));
    }
    // ncu writes numbers as its user's locale does.
    let mark = agreed(export.entries.iter().filter_map(|own| Readings::of(&own.text).mark(false)));
    let mut durations = export.entries.iter().filter(|own| NAMES[own.name].0 == Figure::Duration);
    let has_units = durations.any(|own| !own.unit.is_empty());
    let mut launches = vec![Launch::new(); export.launches];
    for entry in &export.entries {
        launches[entry.launch].push((entry.name, value(entry, mark, has_units)?));
    }
    let (percents, notes) = weigh(&launches)?;
    Ok(KernelLoads { model: export.model, launches: export.launches, percents, notes })
}

/// A percentage, or a time. Old reports have no units, which does no harm to times that are only weights.
fn value(entry: &Entry, mark: Option<DecimalMark>, has_units: bool) -> Result<f64, Error> {
    let (figure, _, name) = NAMES[entry.name];
    let refuse = |problem: String| {
        Error::of_cell(
            entry.row,
            name,
            format!("{problem}; export it again with --print-units base"),
        )
    };
    let (scale, most) = match (figure, entry.unit.to_lowercase().as_str()) {
        (Figure::Duration, "") if !has_units => (1.0, 1e18),
        (Figure::Duration, "ns" | "nsecond") => (1.0, 1e18),
        (Figure::Duration, "us" | "µs" | "usecond") => (1e3, 1e15),
        (Figure::Duration, "ms" | "msecond") => (1e6, 1e12),
        (Figure::Duration, "s" | "second") => (1e9, 1e9),
        (Figure::Percent(_) | Figure::MostOccupancy, "%" | "") => (1.0, MOST_PERCENT),
        (_, unit) => return Err(refuse(format!("has the unknown unit {}", quoted(unit)))),
    };
    match Readings::of(&entry.text).under(mark) {
        Some(number) if (0.0..=most).contains(&number) => Ok(number * scale),
        Some(number) => Err(refuse(format!("is {number}, which is out of range"))),
        None => Err(refuse(format!("{} is not one clear number", quoted(&entry.text)))),
    }
}

fn best(launch: &Launch, figure: Figure) -> Option<f64> {
    launch.iter().filter(|own| NAMES[own.0].0 == figure).min_by_key(|own| own.0).map(|own| own.1)
}

fn percent(launch: &Launch, resource: Resource) -> Option<f64> {
    // A kernel that has all the warps that its registers allow leaves no room, however few those are.
    let most = best(launch, Figure::MostOccupancy)
        .filter(|&most| resource == Resource::BlockScheduler && most > 0.0);
    Some((100.0 * best(launch, Figure::Percent(resource))? / most.unwrap_or(100.0)).min(100.0))
}

fn weigh(launches: &[Launch]) -> Result<(BTreeMap<Resource, f64>, Vec<String>), Error> {
    let timed =
        Vec::from_iter(launches.iter().filter_map(|own| Some((own, best(own, Figure::Duration)?))));
    let (all_time, untimed) =
        (timed.iter().map(|own| own.1).sum::<f64>(), launches.len() - timed.len());
    if all_time <= 0.0 {
        let metric = Figure::Duration.metric();
        return Err(Error::of_file(format!(
            "the export has no kernel times to weigh by; add {metric} to --metrics"
        )));
    }
    let (mut percents, mut notes) = (BTreeMap::new(), Vec::new());
    notes.extend(
        (untimed > 0)
            .then(|| format!("Left out {} with no duration.", counted(untimed, "kernel run"))),
    );
    for resource in Resource::ALL {
        let known =
            timed.iter().filter_map(|&(launch, time)| Some((percent(launch, resource)?, time)));
        let (sum, time) = known
            .fold((0.0, 0.0), |(sum, all), (percent, time)| (sum + percent * time, all + time));
        let (label, metric, covered) = (
            resource.label(),
            Figure::Percent(resource).metric(),
            (100.0 * time / all_time).floor(),
        );
        if covered < 50.0 {
            notes.push(format!("Not measured: {label}, which needs {metric}."));
            continue;
        }
        notes.extend(
            (covered < 99.0)
                .then(|| format!("Known for only {covered}% of the kernel time: {label}.")),
        );
        percents.insert(resource, (100.0 * sum / time).round() / 100.0);
    }
    match percents.is_empty() {
        true => Err(Error::of_file(
            "the export has no metric of any shared resource; add --section SpeedOfLight",
        )),
        false => Ok((percents, notes)),
    }
}
