//! The geometry of the page's bars and of its timeline.

use std::ops::Range;

use chrono::{DateTime, Utc};
use gpuherd_protocol::scheduling::{Pool, TeamUse};

use crate::allocations::timeline::{HostLine, Span, Timeline};
use crate::web::format;

/// In percent of a bar, or of a host's lane.
pub struct Block {
    pub class: &'static str,
    pub x: f64,
    pub width: f64,
    pub y: f64,
    pub height: f64,
    pub title: String,
}

fn stacked<const N: usize>(pieces: [(&'static str, &str, f64); N], whole: f64) -> Vec<Block> {
    let mut x = 0.0;
    let block = |(class, what, gpus): (&'static str, &str, f64)| {
        let width = 100.0 * gpus / whole.max(1.0);
        x += width;
        Block { class, x: x - width, width, y: 0.0, height: 100.0, title: format!("{gpus} {what}") }
    };
    pieces.into_iter().filter(|piece| piece.2 > 0.0).map(block).collect()
}

pub fn of_pool(pool: &Pool) -> Vec<Block> {
    // Fractions of several teams can be on one GPU, so what they borrow does not add up.
    let reserved: u32 = pool.teams.iter().map(|team| team.reserved_gpus).sum();
    let pieces = [
        ("effective", "reserved", reserved.into()),
        ("allocated", "borrowed", pool.allocated_gpus.saturating_sub(reserved).into()),
        ("unallocated", "free", pool.free_gpus.into()),
    ];
    stacked(pieces, pool.gpus.max(pool.allocated_gpus + pool.free_gpus).into())
}

/// Its quota and then what it borrows, on one scale for all of the pool's teams.
pub fn of_team(pool: &Pool, team: &TeamUse) -> Vec<Block> {
    let length = |team: &TeamUse| team.quota_gpus.max(team.reserved_gpus) + team.borrowed_gpus;
    let idle = team.quota_gpus.saturating_sub(team.reserved_gpus);
    let pieces = [
        ("effective", "reserved", team.reserved_gpus.into()),
        ("unallocated", "of its quota not reserved", idle.into()),
        ("allocated", "borrowed", team.borrowed_gpus.into()),
    ];
    stacked(pieces, pool.teams.iter().map(length).max().unwrap_or(0).into())
}

/// One block for each run of neighbouring GPUs, with its allocation.
pub fn of_host<'a>(timeline: &Timeline, host: &'a HostLine) -> Vec<(&'a str, Block)> {
    let seconds = (timeline.to - timeline.from).as_seconds_f64();
    let at = |time: DateTime<Utc>| {
        (100.0 * (time - timeline.from).as_seconds_f64() / seconds).clamp(0.0, 100.0)
    };
    let per_gpu = 100.0 / host.devices.len() as f64;
    // For each GPU, the fractions so far: when each ends, and where it lies in the GPU's lane.
    let mut laid = vec![Vec::new(); host.devices.len()];
    let blocks = |span: &'a Span| {
        let (top, size) = span
            .fraction
            .map_or((0.0, 1.0), |size| (lay(&mut laid[span.gpus[0]], span, size), size));
        let (x, end): (f64, f64) = (at(span.from), span.to.map_or(100.0, at));
        let (class, how) =
            if span.preemptible { ("allocated", "borrowed") } else { ("effective", "reserved") };
        let name = span.name.as_ref().map(|name| format!(" {name}")).unwrap_or_default();
        let gpus = span.fraction.map_or(format::counted(span.gpus.len() as f64, "GPU"), |own| {
            format!("{own} of a GPU")
        });
        let title = format!("{}{name} of {}: {gpus}, {how}", span.allocation, span.team);
        // What has only just begun still shows.
        let (x, width) = (x.min(99.8), (end - x).max(0.2));
        span.gpus.chunk_by(|a, b| a + 1 == *b).map(move |run| {
            let (y, height) = ((run[0] as f64 + top) * per_gpu, run.len() as f64 * size * per_gpu);
            (&*span.allocation, Block { class, x, width, y, height, title: title.clone() })
        })
    };
    host.spans.iter().flat_map(blocks).collect()
}

/// The first gap that holds it, or else the bottom of the lane.
fn lay(laid: &mut Vec<(Option<DateTime<Utc>>, Range<f64>)>, span: &Span, size: f64) -> f64 {
    laid.retain(|(end, _)| end.is_none_or(|end| end > span.from));
    laid.sort_by(|a, b| a.1.start.total_cmp(&b.1.start));
    let top =
        laid.iter().fold(
            0.0,
            |top: f64, (_, own)| if own.start < top + size - 1e-9 { top.max(own.end) } else { top },
        );
    let top = top.min(1.0 - size);
    laid.push((span.to, top..top + size));
    top
}

/// For a screen reader.
pub fn summary(host: &HostLine) -> String {
    let now = host.spans.iter().filter(|span| span.to.is_none());
    let now = Vec::from_iter(now.map(|span| {
        format!("{} for {}", span.fraction.unwrap_or(span.gpus.len() as f64), span.team)
    }));
    let now = if now.is_empty() { "none".into() } else { now.join(", ") };
    format!(
        "{} in the time frame. GPUs allocated now: {now}.",
        format::counted(host.spans.len() as f64, "allocation")
    )
}
