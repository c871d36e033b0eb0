//! What a team rule would change, before it is made.

use std::collections::BTreeMap;

use chrono::{DateTime, Utc};
use serde::Serialize;
use utoipa::ToSchema;

use super::query::{Grouping, Question};
use super::scan::Fleet;
use super::sieve::Books;
use crate::clock::from_unix;
use crate::error::Result;
use crate::ownership::{NewRule, TEAM};
use crate::telemetry::{DAY, Level, Window};

#[derive(Debug, Serialize, ToSchema)]
#[schema(as = TeamRulePreview)]
pub struct Preview {
    /// The last week.
    pub from: DateTime<Utc>,
    pub to: DateTime<Utc>,
    /// Only those whose hours would change.
    pub teams: Vec<TeamChange>,
}

#[derive(Debug, Serialize, ToSchema)]
pub struct TeamChange {
    /// Null is the time with no team.
    pub team: Option<String>,
    pub before: Share,
    pub after: Share,
}

#[derive(Clone, Copy, Debug, Serialize, ToSchema)]
pub struct Share {
    pub gpu_hours: f64,
    pub cost: Option<f64>,
}

impl Fleet<'_> {
    pub async fn preview(mut self, rule: NewRule) -> Result<Preview> {
        rule.validate()?;
        // The open minute would grow between the two readings.
        let to = Level::Minute.floor(self.store.clock.unix() - 30);
        let window = Window { from: Level::Quarter.floor(to - 7 * DAY), to };
        let question = Question { grouping: Grouping::tag(TEAM), ..Question::default() };
        let before = self.answer(window, question.clone()).await?;
        let Books { prices, rules, carbon, .. } = self.books;
        self.books = Books::new(prices, rules.with(rule), carbon);
        let after = self.answer(window, question).await?;

        let nothing = Share { gpu_hours: 0.0, cost: Some(0.0) };
        let mut teams: BTreeMap<Option<&str>, [Share; 2]> = BTreeMap::new();
        for (side, answer) in [&before, &after].into_iter().enumerate() {
            for group in &answer.groups {
                let figures = group.totals.bare_figures();
                let share = Share { gpu_hours: figures.gpu_hours.total, cost: figures.cost.total };
                teams.entry(group.name()).or_insert([nothing; 2])[side] = share;
            }
        }
        teams.retain(|_, [before, after]| before.gpu_hours != after.gpu_hours);
        let change = |(team, [before, after]): (Option<&str>, [Share; 2])| TeamChange {
            team: team.map(str::to_owned),
            before,
            after,
        };
        let teams = teams.into_iter().map(change).collect();
        Ok(Preview { from: from_unix(window.from), to: from_unix(window.to), teams })
    }
}
