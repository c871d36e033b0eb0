//! The header of a price list, and what it says about currencies and units.

use super::tags;
use crate::schema::{self, Schema};
use crate::table::Table;
use crate::value::currency;
use crate::wording::quoted;
use crate::{Error, Options, source};

pub const SELECTORS: [&str; 6] =
    ["provider", "region", "data_center", "cluster", "instance_type", "spot"];
const MONEY: [&str; 3] = ["per_gpu_hour", "purchase_cost", "running_cost_per_year"];

/// Aliases are compared after [`key`], so they have no "per" and no currency.
const COLUMNS: &[(&str, &str)] = &[
    ("model", "gpu gpumodel gputype gpuname modelname accelerator"),
    (
        "per_gpu_hour",
        "price rate hour hourly hourlyprice hourlyrate hourlycost pricehour ratehour costhour \
         pricegpuhour rategpuhour costgpuhour gpuhourprice gpuhourrate gpuhourcost unitprice",
    ),
    ("purchase_cost", "purchaseprice purchasecostgpu purchasepricegpu capex"),
    ("life_years", "life lifetimeyears usefullifeyears depreciationyears"),
    ("running_cost_per_year", "annualrunningcost yearlyrunningcost runningcostgpuyear opexyear"),
    ("committed_gpus", "committed gpuscommitted reservedgpus commitmentgpus"),
    ("from", "since start startdate fromdate validfrom effectivefrom effectivedate"),
    ("to", "until end enddate todate validto validuntil effectiveto"),
    ("currency", "currencycode ccy"),
    ("provider", "cloud cloudprovider"),
    ("region", "cloudregion"),
    ("data_center", "datacentre dc"),
    ("cluster", "clustername"),
    ("instance_type", "instance machinetype"),
    ("spot", "isspot preemptible capacitytype"),
    ("tags", ""),
];

pub fn read(bytes: &[u8], options: Options, code: &str) -> Result<Table, Error> {
    let schema = Schema {
        holds: "prices",
        columns: COLUMNS,
        needs: &[&["per_gpu_hour", "purchase_cost"]],
        key: &|title| key(title, code),
        other: tags::explicit,
        advice: "begin it with model,per_gpu_hour, or with model,purchase_cost,life_years",
        is_sacct: false,
    };
    let table = source::read(bytes, options, &[schema])?;
    check_currency(&table, code)?;
    check_unit(&table, code)?;
    Ok(table)
}

/// Keeps `$` with the letters before it, as in US$.
fn words(title: &str) -> impl Iterator<Item = &str> {
    let words = title.split(|letter: char| !letter.is_alphanumeric() && letter != '$');
    words.flat_map(|word| word.split_inclusive('$'))
}

/// "USD/GPU-hr" and "per_gpu_hour" are both `gpuhour`.
fn key(title: &str, code: &str) -> String {
    let is_currency = |word: &str| currency::is_known(word) || word.eq_ignore_ascii_case(code);
    let words = words(title).filter(|word| !is_currency(word)).map(schema::key);
    let key = String::from_iter(words.map(|word| match &*word {
        "in" => String::new(),
        "h" | "hr" => "hour".into(),
        "yr" => "year".into(),
        _ => word,
    }));
    // Without spaces, as in PricePerGpuHour, "per" is no word of its own.
    key.replace("per", "")
}

fn check_currency(table: &Table, code: &str) -> Result<(), Error> {
    for column in table.columns.iter().filter(|column| MONEY.contains(&&*column.name)) {
        let in_any_case = words(&column.title).filter(|word| currency::is_known(word));
        let mut named =
            in_any_case.chain(currency::named_in(&column.title).map(|sign| -> &str { sign }));
        if let Some(other) = named.find(|named| !currency::fits(named, code)) {
            let problem = currency::mismatch(other, code);
            return Err(Error::of_cell(table.header_row, &column.title, problem));
        }
    }
    // A title that names our currency too, as in "USD, converted from EUR", is no conflict.
    let named = || {
        let cells = table.preamble.iter();
        cells.flat_map(|(row, text)| currency::named_in(text).map(move |named| (*row, text, named)))
    };
    match named().next() {
        Some((row, text, other)) if !named().any(|(.., named)| currency::fits(named, code)) => {
            Err(Error::of_row(row, format!("{} {}", quoted(text), currency::mismatch(other, code))))
        }
        _ => Ok(()),
    }
}

/// Clouds list the price of a whole instance beside its number of GPUs.
fn check_unit(table: &Table, code: &str) -> Result<(), Error> {
    let is_count = |title: &&String| {
        matches!(&*key(title, code), "gpus" | "gpucount" | "numgpus" | "numberofgpus")
    };
    match (table.column("per_gpu_hour"), table.ignored.iter().find(is_count)) {
        (Some(price), Some(count)) if !key(&price.title, code).contains("gpu") => {
            let problem = format!(
                "may be for one GPU or for all those in column {count}; \
                 give the price of one, and call the column per_gpu_hour"
            );
            Err(Error::of_cell(table.header_row, &price.title, problem))
        }
        _ => Ok(()),
    }
}
