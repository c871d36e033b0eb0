use super::prelude::*;
use crate::cost::budgets::Budget;

pub static RULE: Rule = Rule {
    name: "over_budget",
    rank: 340,
    title: "Budget passed, or about to be",
    meaning: "A team has spent its budget for the month, or at the pace of the last seven days will by the month's end.",
    hold_seconds: None,
    thresholds: &[Threshold {
        most: 1_000.0,
        ..Threshold::percent("forecast_percent", "Forecast over budget, at least", 100.0)
    }],
    graph: &[Measure::Derived(Derived::TotalCost)],
    source: Source::Present(sight),
    ..Rule::of(Provisioning)
};

/// It gives shares and no amounts, since those who may not see costs read findings too.
fn sight(present: &Present, limits: Limits) -> Vec<Sighting> {
    let [least] = limits.get();
    let of_budget = |budget: &Budget| {
        let (team, outlook) = (&budget.team, budget.outlook?);
        let [spent, forecast] = [outlook.spent, outlook.forecast.unwrap_or(outlook.spent)]
            .map(|amount| budget.percent(amount));
        let ahead = match (outlook.passed_on, budget.is_spent()) {
            (Some(day), true) => format!(", and passed it on {}", day.format("%-d %B")),
            (Some(day), false) => format!(
                ", and at this pace passes it on {} and ends at {forecast:.0}%",
                day.format("%-d %B")
            ),
            (None, _) => format!(", and at this pace ends at {forecast:.0}%"),
        };
        let detail = format!(
            "Team {team} has spent {}% of its budget for {}{ahead}.",
            spent.floor(),
            outlook.month.label()
        );
        let next_step = match budget.borrow_limit() {
            Some(_) => {
                "Its borrowing is limited until the month ends, and its quota stands. Raising the budget lifts the limit."
            }
            None => "Free the GPUs that it holds idle, or raise its budget under Costs.",
        };
        (forecast.max(spent) >= f64::from(least)).then(|| Sighting {
            key: serde_json::json!([team, outlook.month]).to_string(),
            subject: Subject::new("budget", team),
            gpus: Vec::new(),
            since: None,
            team: Some(team.clone()),
            words: Words::new(detail, next_step),
        })
    };
    present.roster.budgets.iter().filter_map(of_budget).collect()
}

#[cfg(test)]
#[test]
fn table() {
    use crate::cost::budgets::Outlook;
    use crate::money::Cents;
    let found = |spent, forecast: Option<i64>, day: Option<&str>| {
        let (month, passed_on) = ("2026-11".parse().unwrap(), day.map(|day| day.parse().unwrap()));
        let outlook = Some(Outlook {
            month,
            as_of: Default::default(),
            spent: Cents(spent),
            forecast: forecast.map(Cents),
            passed_on,
        });
        let mut roster = super::testing::roster("", 0);
        roster.budgets.push(Budget {
            team: "a".into(),
            monthly: Cents(1_000),
            borrow_limit_when_spent: None,
            outlook,
            reviewed_at: 0,
        });
        let found = sight(&Present { now: 0, roster: &roster, pools: &[] }, Limits(&[100.0]));
        found.first().map(|own| own.words.detail.clone())
    };
    assert_eq!(
        found(600, Some(1_200), Some("2026-11-25")).unwrap(),
        "Team a has spent 60% of its budget for November 2026, and at this pace passes it on 25 November and ends at 120%."
    );
    assert!(found(1_000, None, Some("2026-11-01")).unwrap().ends_with("passed it on 1 November."));
    assert_eq!([found(600, Some(999), None), found(999, None, None)], [None, None]);
}
