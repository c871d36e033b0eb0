//! The funnel's stages and the four states, with the definitions that pages show on hover.

use std::borrow::Borrow;

use super::cell::Cell;
use super::format;
use super::link::{FLEET, Link};
use crate::fleet::{Derived, Figures, Measure};

/// One step of the funnel.
pub struct Stage {
    pub label: &'static str,
    pub class: &'static str,
    pub meaning: &'static str,
    pub gpu_hours: f64,
    pub percent: f64,
    pub devices: f64,
    pub estimated: bool,
    /// Its count of devices.
    pub measure: Measure,
}

/// One state's piece of a stacked bar.
pub struct Piece {
    pub label: &'static str,
    pub class: &'static str,
    pub meaning: &'static str,
    pub cost: Cell,
    pub start_percent: f64,
    pub percent: f64,
}

fn percent_of(part: f64, whole: f64) -> f64 {
    if whole > 0.0 { 100.0 * (part / whole) } else { 0.0 }
}

/// The fleet's table, sorted by a figure and with that figure on the graph.
pub fn rows_behind(link: &Link, measure: impl Borrow<Measure>) -> Link {
    let name = measure.borrow().name();
    let fleet = if link.path() == FLEET {
        link.without(&["order"])
    } else {
        link.at(FLEET).with("by", "host")
    };
    fleet.with("sort", name).with("graph", name)
}

pub fn stages(figures: &Figures) -> [Stage; 4] {
    let Figures { gpu_hours: hours, devices, .. } = figures;
    let effective =
        "Active time weighted by SM activity. A GPU counts if that is over half of its time.";
    [
        (
            "Total",
            "total",
            hours.total,
            devices.total,
            Derived::TotalDevices,
            "All the time that GPUs reported.",
        ),
        (
            "Allocated",
            "allocated",
            hours.allocated,
            devices.allocated,
            Derived::AllocatedDevices,
            "Held by a workload, or active.",
        ),
        ("Active", "active", hours.active, devices.active, Derived::ActiveDevices, ACTIVE),
        (
            "Effective",
            "effective",
            hours.effective,
            devices.effective,
            Derived::EffectiveDevices,
            effective,
        ),
    ]
    .map(|(label, class, gpu_hours, devices, count, meaning)| Stage {
        percent: percent_of(gpu_hours, hours.total),
        devices: devices.into(),
        estimated: count == Derived::EffectiveDevices && figures.effective_estimated,
        measure: count.into(),
        label,
        class,
        meaning,
        gpu_hours,
    })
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
        Piece {
            label,
            class,
            meaning,
            cost: Cell::money(cost, gpu_hours, figures),
            start_percent,
            percent,
        }
    })
}

/// A stacked bar in words.
pub fn describe(pieces: &[Piece; 4]) -> String {
    let present = pieces.iter().filter(|piece| piece.percent > 0.0);
    let words = present.map(|piece| format!("{} {}", piece.label, format::percent(piece.percent)));
    Vec::from_iter(words).join(", ")
}
