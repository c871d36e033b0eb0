//! Pages of the manual that follow from the code.

use std::fs;

use gpuherd::findings::{Rule, rules};
use gpuherd::fleet::Measure;
use gpuherd_protocol::{Aggregation, Metric, Scope};
use gpuherd_tests::repository;

const DERIVED: &str = "
## Derived figures

These are worked out when a query runs. Pages and the API take them wherever they take a metric.

| Name | Unit | Meaning |
|---|---|---|
";

fn row(metric: &Metric) -> String {
    let spec = metric.spec();
    let scope = match spec.scope {
        Scope::Host => "host",
        Scope::Card => "card",
        Scope::Engine => "engine",
        Scope::Holder => "holder",
    };
    let combined = match spec.aggregation {
        Aggregation::Mean => "mean",
        Aggregation::Sum => "sum",
        Aggregation::Max => "maximum",
    };
    let (id, name, unit, meaning) = (spec.id, spec.name, spec.unit, spec.meaning);
    let (max, step) = (spec.max, spec.precision);
    format!("| {id} | `{name}` | {unit} | {max} | {step} | {scope} | {combined} | {meaning} |\n")
}

/// A changed id or step would misread stored data, so this table also shows such a change in review.
#[test]
fn the_metrics_page_lists_the_catalogue() {
    const RULE: &str = "|---|---|---|---|---|---|---|---|\n";
    let path = repository().join("docs/metrics.md");
    let page = fs::read_to_string(&path).unwrap();
    let (head, _) = page.split_once(RULE).unwrap();
    let derived = Measure::all().skip(Metric::COUNT).map(|measure| {
        format!("| `{}` | {} | {} |\n", measure.name(), measure.unit(), measure.meaning())
    });
    let (metrics, derived) =
        (String::from_iter(Metric::ALL.iter().map(row)), String::from_iter(derived));
    check_page("docs/metrics.md", &format!("{head}{RULE}{metrics}{DERIVED}{derived}"));
}

#[test]
fn the_recommendations_page_lists_the_rules() {
    const RULE: &str = "|---|---|---|---|---|\n";
    let page = fs::read_to_string(repository().join("docs/recommendations.md")).unwrap();
    let (head, rest) = page.split_once(RULE).unwrap();
    let tail =
        String::from_iter(rest.split_inclusive('\n').skip_while(|line| line.starts_with('|')));
    let row = |rule: &&Rule| {
        let hold = match rule.hold_seconds {
            None => "None".to_owned(),
            Some(seconds @ ..3_600) => format!("{} min", seconds / 60),
            Some(seconds) => format!("{} h", seconds / 3_600),
        };
        let (kind, severity) = (rule.kind.name(), rule.severity.name());
        let saves = if rule.saves.is_some() { " It has a saving." } else { "" };
        format!("| `{}` | {kind} | {severity} | {hold} | {}{saves} |\n", rule.name, rule.meaning)
    };
    let rows = String::from_iter(rules::ALL.iter().map(row));
    check_page("docs/recommendations.md", &format!("{head}{RULE}{rows}{tail}"));
}

#[track_caller]
fn check_page(name: &str, expected: &str) {
    let path = repository().join(name);
    if std::env::var_os("UPDATE_DOCS").is_some() {
        fs::write(&path, expected).unwrap();
    }
    assert!(fs::read_to_string(&path).unwrap() == expected, "run `UPDATE_DOCS=1 make test`");
}
