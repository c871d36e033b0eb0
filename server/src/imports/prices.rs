//! Prices and commitments. A row replaces what is stored for the same GPUs and dates.

use chrono::{DateTime, Utc};
use gpuherd_sheet::{Price as Row, Rate, Rows};
use sqlx::PgConnection;

use super::preview::{Change, Preview};
use super::{in_row, models};
use crate::accounts::OrganisationId;
use crate::cost::Selector;
use crate::cost::commitments::{self, Commitment, NewCommitment};
use crate::cost::prices::{self, NewPrice, Ownership, Price};
use crate::cost::settings::CostSettings;
use crate::error::{Result, require};
use crate::format;

pub struct Context {
    pub organisation: OrganisationId,
    pub models: Vec<String>,
    pub settings: CostSettings,
    pub now: DateTime<Utc>,
}

pub async fn load(
    db: &mut PgConnection,
    context: &Context,
    Rows { rows, notes }: Rows<Row>,
) -> Result<Preview> {
    let (mut preview, mut seen) = (Preview::with_notes(notes), Vec::new());
    let stored = prices::list(&mut *db, context.organisation).await?;
    let committed = commitments::list(&mut *db, context.organisation).await?;
    for (number, Row { model, tags, rate, from, to }) in rows {
        let load = async {
            let model = model
                .map(|name| models::resolve(name, &context.models, &mut preview))
                .transpose()?;
            // Two spellings of one model get past the reader's own check.
            let selector = Selector::checked(model.clone(), tags.clone())?;
            let key = (selector, from, to, matches!(rate, Rate::Commitment { .. }));
            let twin = seen.iter().find(|(_, own)| *own == key).map_or(0, |own| own.0);
            require!(twin == 0, "model: means the same GPUs and dates as row {twin}; delete one");
            seen.push((number, key));
            let price = NewPrice {
                model: model.clone(),
                tags: tags.clone(),
                from,
                to,
                ..NewPrice::default()
            };
            let change = match rate {
                Rate::PerGpuHour(amount) => {
                    context
                        .set_price(db, &stored, NewPrice { per_gpu_hour: Some(amount), ..price })
                        .await?
                }
                Rate::Owned { purchase_cost, life_years, running_cost_per_year } => {
                    let owned =
                        Some(Ownership { purchase_cost, life_years, running_cost_per_year });
                    context.set_price(db, &stored, NewPrice { owned, ..price }).await?
                }
                Rate::Commitment { gpus, per_gpu_hour } => {
                    let (from, to) = (from.unwrap_or_default(), to.unwrap_or_default());
                    let new = NewCommitment {
                        name: None,
                        model,
                        tags,
                        gpus,
                        per_gpu_hour,
                        currency: None,
                        from,
                        to,
                    };
                    context.set_commitment(db, &committed, new.checked()?).await?
                }
            };
            Ok(preview.compare(Change { row: Some(number), ..change }))
        };
        load.await.map_err(in_row(number))?;
    }
    Ok(preview)
}

impl Context {
    async fn set_price(
        &self,
        db: &mut PgConnection,
        stored: &[Price],
        new: NewPrice,
    ) -> Result<Change> {
        let new = new.checked(self.now)?;
        let old = stored.iter().find(|own| {
            (&own.selector, own.from, own.to, own.fallback)
                == (&new.selector, new.from, new.to, false)
        });
        let (before, after) = (old.map(|own| self.terms(own)), self.terms(&new));
        if before.as_ref() != Some(&after) {
            if let Some(old) = old {
                prices::delete(&mut *db, self.organisation, old.id).await?;
            }
            prices::insert(db, self.organisation, &new).await?;
        }
        Ok(Change {
            row: None,
            subject: self.subject(&new.selector, [new.from, new.to]),
            before,
            after,
        })
    }

    async fn set_commitment(
        &self,
        db: &mut PgConnection,
        stored: &[Commitment],
        new: Commitment,
    ) -> Result<Change> {
        let terms = |own: &Commitment| {
            format!(
                "{} at {} an hour",
                format::counted(f64::from(own.gpus), "GPU"),
                format::price(own.per_gpu_hour, self.settings.currency)
            )
        };
        let old =
            stored.iter().find(|own| (&own.selector, own.term()) == (&new.selector, new.term()));
        let (before, after) = (old.map(terms), terms(&new));
        let subject =
            format!("Commitment: {}", self.subject(&new.selector, [new.from, new.to].map(Some)));
        if before.as_ref() != Some(&after) {
            if let Some(old) = old {
                commitments::delete(&mut *db, self.organisation, old.id).await?;
            }
            commitments::insert(db, self.organisation, new).await?;
        }
        Ok(Change { row: None, subject, before, after })
    }

    fn subject(&self, selector: &Selector, edges: [Option<DateTime<Utc>>; 2]) -> String {
        let edges = ["from", "until"].into_iter().zip(edges).filter_map(|(word, time)| {
            Some(format!(
                ", {word} {}",
                time?.with_timezone(&self.settings.time_zone).format("%-d %b %Y %R")
            ))
        });
        format!("{selector}{}", String::from_iter(edges))
    }

    fn terms(&self, price: &Price) -> String {
        let money = |amount| format::price(amount, self.settings.currency);
        let owned =
            price.owned.map(|Ownership { purchase_cost, life_years, running_cost_per_year }| {
                format!(
                    " ({} over {life_years} years, and {} a year)",
                    money(purchase_cost),
                    money(running_cost_per_year)
                )
            });
        format!("{} an hour{}", money(price.per_gpu_hour), owned.unwrap_or_default())
    }
}
