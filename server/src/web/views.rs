//! Figures arranged for the overview's template, with the definitions that it shows on hover.

use gpuherd_protocol::Metric;

use super::format;
use crate::fleet::{Figures, Row};

/// One step of the funnel.
pub struct Stage {
    pub label: &'static str,
    pub class: &'static str,
    pub meaning: &'static str,
    pub gpu_hours: f64,
    pub percent: f64,
    pub devices: f64,
    pub estimated: bool,
}

/// One state's piece of a stacked bar.
pub struct Piece {
    pub label: &'static str,
    pub class: &'static str,
    pub meaning: &'static str,
    pub gpu_hours: f64,
    pub cost: Option<f64>,
    pub start_percent: f64,
    pub percent: f64,
}

/// A metric's cell in a table.
pub struct Cell {
    pub text: String,
    pub class: &'static str,
    pub note: Option<&'static str>,
}

fn percent_of(part: f64, whole: f64) -> f64 {
    if whole > 0.0 { 100.0 * (part / whole) } else { 0.0 }
}

/// Such as "12% of the total", where there is a total to compare with.
pub fn share_of_cost(part: &Option<f64>, figures: &Figures) -> Option<String> {
    let (part, whole) = part.zip(figures.cost.total.filter(|&total| total > 0.0))?;
    Some(format!("{} of the total", format::percent(percent_of(part, whole))))
}

pub fn stages(figures: &Figures) -> [Stage; 4] {
    let Figures { gpu_hours: hours, devices, .. } = figures;
    let stage = |label, class, gpu_hours, devices: u32, meaning| Stage {
        label,
        class,
        meaning,
        gpu_hours,
        percent: percent_of(gpu_hours, hours.total),
        devices: devices.into(),
        estimated: false,
    };
    let effective =
        "Active time weighted by SM activity. A GPU counts if that is over half of its time.";
    [
        stage("Total", "total", hours.total, devices.total, "All the time that GPUs reported."),
        stage(
            "Allocated",
            "allocated",
            hours.allocated,
            devices.allocated,
            "Held by a workload, or active.",
        ),
        stage("Active", "active", hours.active, devices.active, ACTIVE),
        Stage {
            estimated: figures.effective_estimated,
            ..stage("Effective", "effective", hours.effective, devices.effective, effective)
        },
    ]
}

const ACTIVE: &str = "Graphics, encoder or decoder activity of 1% or more.";

pub fn pieces(figures: &Figures) -> [Piece; 4] {
    let Figures { gpu_hours: hours, cost, .. } = figures;
    let mut next_start = 0.0;
    [
        ("Active", "active", hours.active, cost.active, ACTIVE),
        ("Idle", "idle", hours.idle, cost.idle, "Held by a workload, with under 1% activity."),
        (
            "Unallocated",
            "unallocated",
            hours.unallocated,
            cost.unallocated,
            "Neither held nor active.",
        ),
        (
            "Unknown",
            "unknown",
            hours.unknown,
            cost.unknown,
            "Held, with no activity reported. Never counted as idle.",
        ),
    ]
    .map(|(label, class, gpu_hours, cost, meaning)| {
        let (start_percent, percent) = (next_start, percent_of(gpu_hours, hours.total));
        next_start += percent;
        Piece { label, class, meaning, gpu_hours, cost, start_percent, percent }
    })
}

/// A stacked bar in words.
pub fn describe(pieces: &[Piece; 4]) -> String {
    let present = pieces.iter().filter(|piece| piece.percent > 0.0);
    let words = present.map(|piece| format!("{} {}", piece.label, format::percent(piece.percent)));
    Vec::from_iter(words).join(", ")
}

pub fn cell(row: &Row, metric: &Metric) -> Cell {
    let Some(value) = row.figures.metrics.get(*metric) else {
        let note = Some("This host did not report it.");
        return Cell { text: format::ABSENT.to_owned(), class: "absent", note };
    };
    let text = format::reading(*metric, value);
    match row.figures.estimated_metrics.contains(&metric.name()) {
        true => Cell {
            text,
            class: "estimate",
            note: Some("An estimate: this GPU does not measure it."),
        },
        false => Cell { text, class: "", note: None },
    }
}

pub fn cost_cell(amount: &Option<f64>, figures: &Figures) -> Cell {
    let (class, note) = if amount.is_none() {
        ("absent", Some("There is no price for this model."))
    } else if figures.cost.unpriced_gpu_hours > 0.0 {
        ("partial", Some("Leaves out hours that have no price."))
    } else if figures.cost.estimated_gpu_hours > 0.0 && *amount != Some(0.0) {
        ("estimate", Some("At a built-in price, which is an estimate."))
    } else {
        ("", None)
    };
    Cell { text: format::money(amount), class, note }
}

/// Such as "8 × H100 80GB HBM3".
pub fn hardware(row: &Row) -> String {
    let models = row.models.iter().map(|model| model.trim_start_matches("NVIDIA "));
    format!("{} × {}", row.figures.devices.total, Vec::from_iter(models).join(", "))
}
