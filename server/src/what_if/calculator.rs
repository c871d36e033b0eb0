//! What a fleet costs in a year, and what using more of it is worth.

use serde::Serialize;
use utoipa::ToSchema;

use crate::accounts::Audience;
use crate::cost::HOURS_IN_A_YEAR;
use crate::error::{Error, Result};
use crate::fleet::{Derived, Fleet, Question};
use crate::money::{Cents, Currency};
use crate::telemetry::{DAY, Level, Store, Window, hosts};

const USUAL_TARGET_PERCENT: f64 = 85.0;

/// What is left out comes from the fleet's last 30 days.
#[derive(Clone, Copy, Debug, Default)]
pub struct Inputs {
    pub gpus: Option<f64>,
    pub per_gpu_hour: Option<f64>,
    pub from_percent: Option<f64>,
    pub to_percent: Option<f64>,
}

/// Null where neither you nor the fleet gave what it needs.
#[derive(Clone, Copy, Debug, Serialize, ToSchema)]
pub struct Calculation {
    pub currency: Currency,
    /// By default the fleet's, at an average moment.
    pub gpus: Option<f64>,
    /// By default the fleet's mean.
    pub per_gpu_hour: Option<f64>,
    pub price_estimated: bool,
    /// By default the fleet's active share.
    pub from_percent: Option<f64>,
    /// By default 85, or where it is now if that is more.
    pub to_percent: f64,
    /// For 8,760 hours.
    pub yearly_cost: Option<Cents>,
    /// The cost of the hours that would be put to work.
    pub yearly_recovered: Option<Cents>,
    /// The same, in GPUs.
    pub recovered_gpus: Option<f64>,
}

pub async fn calculate(store: &Store, audience: Audience, given: Inputs) -> Result<Calculation> {
    for (name, percent) in [("from_percent", given.from_percent), ("to_percent", given.to_percent)]
    {
        if percent > Some(100.0) {
            return Err(Error::Malformed(format!(
                "{name}: is over 100; give a share of the GPUs' time"
            )));
        }
    }
    let to = Level::Minute.floor(store.clock.unix());
    let window = Window { from: Level::SixHours.floor(to - 30 * DAY), to };
    let question = Question { measures: vec![Derived::Usage.into()], ..Question::default() };
    let figures = Fleet::open(store, audience).await?.answer(window, question).await?.figures();
    let hours = hosts::reported_part(store, audience.organisation, window).await?.seconds() as f64
        / 3_600.0;
    let mean_gpus = (figures.gpu_hours.total > 0.0)
        .then(|| (figures.gpu_hours.total / hours).round().min(figures.devices.total.into()));

    let (gpus, per_gpu_hour) = (
        given.gpus.or(mean_gpus),
        given.per_gpu_hour.or(figures.mean_price().map(|price| Cents::nearest(price).amount())),
    );
    let from_percent =
        given.from_percent.or(figures.value(Derived::Usage).map(|value| value.number.round()));
    let to_percent =
        given.to_percent.unwrap_or(from_percent.unwrap_or(0.0).max(USUAL_TARGET_PERCENT));
    let gain = from_percent.map(|from| (to_percent - from) / 100.0);
    let yearly = gpus.zip(per_gpu_hour).map(|(gpus, price)| gpus * price * HOURS_IN_A_YEAR);
    Ok(Calculation {
        currency: figures.cost.currency,
        price_estimated: given.per_gpu_hour.is_none() && figures.cost.estimated_gpu_hours > 0.0,
        yearly_cost: yearly.map(Cents::nearest),
        yearly_recovered: yearly.zip(gain).map(|(cost, gain)| Cents::nearest(cost * gain)),
        recovered_gpus: gpus.zip(gain).map(|(gpus, gain)| (gpus * gain * 10.0).round() / 10.0),
        gpus,
        per_gpu_hour,
        from_percent,
        to_percent,
    })
}
