//! A statement in the columns of the FinOps Open Cost and Usage Specification, version 1.2.
//!
//! The organisation is the provider, and each group a sub account. It bills what it has worked out, so the
//! billed, effective and contracted costs are equal.

use anyhow::Result;
use serde_json::json;

use super::ledger::{LineId, LineKind};
use super::statement::Statement;
use super::view::{Charges, Per};
use crate::accounts::organisations::Organisation;
use crate::clock::rfc3339;
use crate::cost::calendar::span;
use crate::download::as_text;
use crate::money::Cents;
use crate::telemetry::Window;

#[rustfmt::skip]
const HEADER: [&str; 30] = [
    "BilledCost", "EffectiveCost", "ContractedCost", "ListCost", "BillingCurrency",
    "BillingAccountId", "BillingAccountName", "BillingPeriodStart", "BillingPeriodEnd",
    "ChargePeriodStart", "ChargePeriodEnd", "ChargeCategory", "ChargeClass", "ChargeFrequency",
    "ChargeDescription", "PricingQuantity", "PricingUnit", "ConsumedQuantity", "ConsumedUnit",
    "ProviderName", "PublisherName", "InvoiceIssuerName", "InvoiceId",
    "ServiceCategory", "ServiceSubcategory", "ServiceName", "SubAccountId", "SubAccountName", "Tags",
    "x_LineKind",
];

struct Charge<'a> {
    line: &'a LineId,
    period: Window,
    category: &'static str,
    description: String,
    cost: Cents,
    discount: Cents,
    /// Only usage has any.
    gpu_hours: Option<f64>,
}

pub fn csv(statement: &Statement, home: &Organisation, per: Per) -> Result<Vec<u8>> {
    let mut writer = csv::Writer::from_writer(Vec::new());
    writer.write_record(HEADER)?;
    let (edges, dates) = (&statement.basis.edges, Vec::from_iter(statement.month.dates()));
    for line in statement.lines(if per == Per::Month { Per::Day } else { per }).0 {
        let Some(day) = dates.iter().position(|&date| Some(date) == line.date) else { continue };
        for charge in charges(&line.id, &line.label, span(&edges[day..day + 2]), &line.charges) {
            writer.write_record(row(statement, home, charge))?;
        }
    }
    for own in statement.adjustments().into_iter().filter(|_| !matches!(per, Per::Only(_))) {
        let charge = Charge {
            line: &own.id,
            period: span(&own.month.edges(statement.basis.settings.time_zone)),
            category: "Adjustment",
            description: format!("Correction to {}", own.month.label()),
            cost: own.amount,
            discount: Cents(0),
            gpu_hours: None,
        };
        writer.write_record(row(statement, home, charge))?;
    }
    Ok(writer.into_inner()?)
}

fn charges<'a>(
    line: &'a LineId,
    label: &str,
    period: Window,
    own: &Charges,
) -> impl Iterator<Item = Charge<'a>> {
    let is_group = line.kind == LineKind::Group;
    let [direct, unallocated] =
        if is_group { ["GPUs held", "Share of unallocated GPUs"] } else { [label; 2] };
    // The specification has no way to say that a cost is unknown.
    let note =
        if own.unpriced_gpu_hours > 0.0 { " (leaves out hours that have no price)" } else { "" };
    let charges = [
        ("Usage", direct, own.direct, Cents(0), Some(own.gpu_hours - own.borrowed_gpu_hours)),
        ("Usage", "GPUs borrowed", own.borrowed, own.discount, Some(own.borrowed_gpu_hours)),
        ("Usage", unallocated, own.unallocated, Cents(0), Some(own.unallocated_gpu_hours)),
        ("Credit", "GPUs lent", own.credit, Cents(0), None),
    ];
    let charges = charges.map(|(category, text, cost, discount, gpu_hours)| Charge {
        line,
        period,
        category,
        description: format!("{text}{note}"),
        cost,
        discount,
        gpu_hours,
    });
    charges.into_iter().filter(|own| own.cost != Cents(0) || own.gpu_hours > Some(1e-6))
}

fn row(statement: &Statement, home: &Organisation, charge: Charge) -> [String; HEADER.len()] {
    let (month, organisation) = (span(&statement.basis.edges), as_text(&home.name));
    let [cost, list_cost] =
        [charge.cost, charge.cost + charge.discount].map(|own| format!("{:.2}", own.amount()));
    let hours = charge.gpu_hours.map(|hours| format!("{hours:.6}")).unwrap_or_default();
    let (unit, frequency) =
        if charge.gpu_hours.is_some() { ("GPU-Hours", "Usage-Based") } else { ("", "One-Time") };
    let group = charge.line.name.as_deref().filter(|_| charge.line.kind == LineKind::Group);
    let tags = group.map(|name| json!({&statement.by: name}).to_string()).unwrap_or_default();
    let account = format!("gpuherd-{}", home.id.number());
    let invoice = statement
        .closed
        .as_ref()
        .map(|_| format!("{account}-{}", statement.month))
        .unwrap_or_default();
    let sub_account = as_text(group.unwrap_or_default());
    #[rustfmt::skip]
    let fields: [&str; HEADER.len()] = [
        &cost, &cost, &cost, &list_cost, statement.basis.settings.currency.code(),
        &account, &organisation, &rfc3339(month.from), &rfc3339(month.to),
        &rfc3339(charge.period.from), &rfc3339(charge.period.to), charge.category,
        if charge.category == "Adjustment" { "Correction" } else { "" }, frequency,
        &as_text(&charge.description), &hours, unit, &hours, unit,
        &organisation, &organisation, &organisation, &invoice,
        "Compute", "Other (Compute)", if home.simulated { "Simulated GPUs" } else { "GPUs" },
        &sub_account, &sub_account, &as_text(&tags),
        charge.line.kind.name(),
    ];
    fields.map(str::to_owned)
}
