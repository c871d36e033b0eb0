//! What people add to a profile, and take away.

use std::collections::BTreeSet;

use gpuherd_protocol::sharing::{Curve, Mode, Point, Probe, ProbeUpload};
use gpuherd_sheet::Limits;
use serde_json::json;
use tokio::task::spawn_blocking;

use super::may_change;
use super::profiles::{self, Entry};
use super::sources::{Kernels, Probed, Sources};
use crate::accounts::{Access, audit};
use crate::error::{Error, Result, check_text, require};
use crate::telemetry::Store;
use crate::upload::Upload;

pub const EXPORT_LIMITS: Limits = Limits { bytes: 32 << 20, expanded_bytes: 0, rows: 100_000 };
const MOST_POINTS: usize = 16;

pub async fn add_probe(store: &Store, by: &Access, upload: ProbeUpload) -> Result<Entry> {
    let ProbeUpload { profile, model, probe } = upload;
    check_name(by, &profile)?;
    check_probe(&probe)?;
    let (probed, none) =
        (Some(Probed { at: store.clock.now(), curves: probe.curves }), Sources::default());
    let sources = match probe.mode {
        Mode::Mps => Sources { mps_probe: probed, ..none },
        _ => Sources { time_slice_probe: probed, ..none },
    };
    add(store, by, "profile.add_probe", Entry { sources, ..Entry::new(&profile, &model) }).await
}

/// Without a model, the export must name one.
pub(crate) async fn add_export(
    store: &Store,
    by: &Access,
    (name, model): (&str, Option<&str>),
    upload: Upload,
) -> Result<Entry> {
    check_name(by, name)?;
    let file = upload.receive(Some(by.organisation), EXPORT_LIMITS.bytes).await?;
    let loads = spawn_blocking(move || gpuherd_sheet::ncu(file.as_ref(), EXPORT_LIMITS)).await??;
    let unnamed = || {
        Error::Invalid("model: the export names none; give the GPU's, as the fleet shows it".into())
    };
    let model = model.or(loads.model.as_deref()).ok_or_else(unnamed)?;
    if let Some(own) = loads.model.as_deref().filter(|&own| own != model) {
        check_text(format_args!("model"), own)?;
        require!(
            false,
            "model: the export was made on {own}, and a profile holds for one model; make it on {model}"
        );
    }
    let kernels = Kernels {
        at: store.clock.now(),
        launches: loads.launches,
        percents: loads.percents,
        notes: loads.notes,
    };
    let sources = Sources { nsight_compute: Some(kernels), ..Sources::default() };
    add(store, by, "profile.add_export", Entry { sources, ..Entry::new(name, model) }).await
}

pub async fn delete(store: &Store, by: &Access, id: i64) -> Result<()> {
    let entry = profiles::by_id(&store.pool, by.organisation, id).await?;
    check_right(by, &entry.name)?;
    profiles::delete(&store.pool, by.organisation, &entry).await?;
    audit::record(
        &store.pool,
        by,
        "profile.delete",
        &json!({"name": entry.name, "model": entry.model}),
    )
    .await;
    Ok(())
}

async fn add(store: &Store, by: &Access, action: &str, entry: Entry) -> Result<Entry> {
    check_text(format_args!("model"), &entry.model)?;
    profiles::check_room(&store.pool, by.organisation, &entry).await?;
    profiles::save(&store.pool, by.organisation, std::slice::from_ref(&entry), store.clock.now())
        .await?;
    audit::record(&store.pool, by, action, &json!({"name": entry.name, "model": entry.model}))
        .await;
    profiles::get(&store.pool, by.organisation, &entry.name, &entry.model).await
}

fn check_name(by: &Access, name: &str) -> Result<()> {
    check_text(format_args!("profile"), name)?;
    require!(
        name.contains('/'),
        "profile: {name:?} has no owner; name it as the workload's page does, such as vision/train"
    );
    check_right(by, name)
}

fn check_right(by: &Access, name: &str) -> Result<()> {
    match may_change(by, name) {
        true => Ok(()),
        false => Err(Error::Forbidden(format!(
            "profile: {name:?} does not begin with a team of yours; ask that team, or an admin"
        ))),
    }
}

fn check_probe(Probe { mode, curves }: &Probe) -> Result<()> {
    require!(
        *mode != Mode::Mig,
        "mode: is mig, where no stressor reaches a neighbour; use mps or time_slice"
    );
    require!(!curves.is_empty(), "curves: is empty; give one for each resource that was measured");
    let mut resources = BTreeSet::new();
    for (at, Curve { resource, points }) in curves.iter().enumerate() {
        require!(
            resources.insert(resource),
            "curves[{at}].resource: {} comes twice; keep one",
            resource.name()
        );
        let count = points.len();
        require!(
            (1..=MOST_POINTS).contains(&count),
            "curves[{at}].points: has {count}; give 1 to {MOST_POINTS}"
        );
        let mut last = 0.0;
        for (
            place,
            &Point { intensity_percent: intensity, slowdown, p90_slowdown, stressor_slowdown },
        ) in points.iter().enumerate()
        {
            let point = format!("curves[{at}].points[{place}]");
            require!(
                last < intensity && intensity <= 100.0,
                "{point}.intensity_percent: is {intensity}; give more than {last}, up to 100"
            );
            last = intensity;
            for (field, value) in [
                ("slowdown", Some(slowdown)),
                ("p90_slowdown", p90_slowdown),
                ("stressor_slowdown", stressor_slowdown),
            ] {
                let value = value.unwrap_or(1.0);
                require!(
                    (0.01..=1_000.0).contains(&value),
                    "{point}.{field}: is {value}; give 0.01 to 1000"
                );
            }
        }
    }
    Ok(())
}
