//! Pages of the manual that follow from the code.

use std::fs;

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
    let expected = format!("{head}{RULE}{metrics}{DERIVED}{derived}");
    if std::env::var_os("UPDATE_DOCS").is_some() {
        fs::write(&path, &expected).unwrap();
    }
    assert!(fs::read_to_string(&path).unwrap() == expected, "run `UPDATE_DOCS=1 make test`");
}
