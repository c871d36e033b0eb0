//! A price list.

use std::collections::BTreeMap;

use super::price::{Price, Rate};
use super::price_clashes::Seen;
use super::price_columns::{self, SELECTORS};
use super::{MOST_GPUS, tags, totals};
use crate::table::{Cell, Row};
use crate::value::{Edge, Hours, currency};
use crate::wording::{counted, listed, quoted};
use crate::{Error, Options, Rows, schema};

/// Longer than any hardware lasts, and short of a life given in months by mistake.
const MOST_LIFE_YEARS: f64 = 30.0;

/// `currency` is the organisation's ISO code.
pub fn prices(bytes: &[u8], options: Options, currency: &str) -> Result<Rows<Price>, Error> {
    let table = price_columns::read(bytes, options, currency)?;
    let (mut hours, mut seen) = (Hours::default(), Seen::default());
    let (mut rows, mut repeats) = (Vec::new(), Vec::new());
    for row in table.rows() {
        let price = price(row, currency, &mut hours)?;
        if seen.add(row, &price)? {
            rows.push((row.number, price));
        } else {
            repeats.push(row.number.to_string());
        }
    }
    let mut notes = table.notes;
    notes.extend(hours.note(options.zone));
    if !repeats.is_empty() {
        let count = counted(repeats.len(), "repeat");
        notes.push(format!("Skipped {count} of an earlier price: row {}.", listed(&repeats)));
    }
    Ok(Rows { rows, notes })
}

fn price(row: Row, code: &str, hours: &mut Hours) -> Result<Price, Error> {
    row.cells().take(1).chain(row.get("model")).try_for_each(totals::refuse_label)?;
    if let Some(named) = row.get("currency").filter(|named| !currency::fits(named.text, code)) {
        return Err(row.error(
            "currency",
            format!("the row {}", currency::mismatch(&quoted(named.text), code)),
        ));
    }
    let rate = rate(row, code)?;
    let from = hours.read(row.get("from"), Edge::From)?;
    let to = hours.read(row.get("to"), Edge::To)?;
    let no_edge = ["from", "to"].into_iter().find(|edge| row.get(edge).is_none());
    if let (Rate::Commitment { .. }, Some(edge)) = (rate, no_edge) {
        return Err(row.error(edge, "is empty; give a commitment both from and to"));
    }
    if to.is_some() && to <= from {
        return Err(row.need("to")?.error("is not after from; correct one of them"));
    }
    Ok(Price { model: row.text("model"), tags: selectors(row)?, rate, from, to })
}

fn rate(row: Row, code: &str) -> Result<Rate, Error> {
    let owned = ["purchase_cost", "life_years", "running_cost_per_year"];
    let owned = owned.into_iter().find_map(|name| row.get(name));
    let rented = row.get("per_gpu_hour").or_else(|| row.get("committed_gpus"));
    match (owned, rented) {
        (Some(owned), Some(rented)) => Err(owned.error(format!(
            "is for owned hardware, but the row has {} too; empty one of them",
            rented.name()
        ))),
        (Some(_), None) => {
            let need = |name| {
                let problem = "is empty; give owned hardware both purchase_cost and life_years";
                row.get(name).ok_or_else(|| row.error(name, problem))
            };
            let running = row.get("running_cost_per_year");
            Ok(Rate::Owned {
                purchase_cost: need("purchase_cost")?.money(code)?,
                life_years: life_years(need("life_years")?)?,
                running_cost_per_year: running.map_or(Ok(0.0), |cell| cell.money(code))?,
            })
        }
        (None, _) => {
            let per_gpu_hour = row.need("per_gpu_hour")?.money(code)?;
            Ok(match row.get("committed_gpus") {
                Some(gpus) => Rate::Commitment { gpus: gpus.whole(1, MOST_GPUS)?, per_gpu_hour },
                None => Rate::PerGpuHour(per_gpu_hour),
            })
        }
    }
}

fn life_years(cell: Cell) -> Result<f64, Error> {
    cell.number()?.filter(|&years| years > 0.0 && years <= MOST_LIFE_YEARS).ok_or_else(|| {
        cell.error(format!(
            "is not a number of years above 0 and up to {MOST_LIFE_YEARS}; correct it"
        ))
    })
}

fn selectors(row: Row) -> Result<BTreeMap<String, String>, Error> {
    let mut selectors = BTreeMap::new();
    for cell in row.cells() {
        let pairs = match cell.name() {
            "tags" => pairs(cell)?,
            name if SELECTORS.contains(&name) => vec![(name, cell.text)],
            name => Vec::from_iter(name.strip_prefix(tags::PREFIX).map(|key| (key, cell.text))),
        };
        for (key, value) in pairs {
            let value = if key == "spot" { spot(cell, value)? } else { value };
            let earlier = selectors.insert(key.to_owned(), value.to_owned());
            if let Some(earlier) = earlier.filter(|earlier| earlier != value) {
                let earlier = quoted(&earlier);
                return Err(cell.error(format!("sets {key}, which is {earlier} already; keep one")));
            }
        }
    }
    Ok(selectors)
}

fn pairs(cell: Cell<'_>) -> Result<Vec<(&str, &str)>, Error> {
    let pairs = cell.text.split([',', ';', '\n']).filter(|pair| !pair.trim().is_empty());
    let pairs = pairs.map(|pair| {
        let (key, value) = pair.split_once([':', '='])?;
        Some((key.trim(), value.trim())).filter(|(key, value)| !key.is_empty() && !value.is_empty())
    });
    let pairs = pairs.collect::<Option<_>>();
    pairs.ok_or_else(|| cell.error("is not a list of tags; write it like rack:a1, tier:gold"))
}

fn spot(cell: Cell, value: &str) -> Result<&'static str, Error> {
    match &*schema::key(value) {
        "yes" | "y" | "true" | "1" | "spot" | "preemptible" => Ok("true"),
        "no" | "n" | "false" | "0" | "ondemand" => Ok("false"),
        _ => Err(cell.error("does not say whether the price is for spot; write yes or no")),
    }
}
