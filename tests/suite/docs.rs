//! Pages of the manual that follow from the code.

use std::collections::BTreeMap;
use std::fs;

use gpuherd::OPENAPI_DOCUMENT as DOCUMENT;
use gpuherd::findings::{Rule, rules};
use gpuherd::fleet::Measure;
use gpuherd_protocol::{Aggregation, Metric, Scope};
use gpuherd_tests::repository;

use crate::help::{Flag, PAGES, flags};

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

#[test]
fn the_settings_page_lists_the_flags_of_each_service() {
    let row = |Flag { name, value, variable, default, choices, mut meaning }| {
        let flag = [name].into_iter().chain(value).collect::<Vec<String>>().join(" ");
        let variable = variable.map(|name| format!("`{name}`")).unwrap_or_default();
        if !choices.is_empty() && choices != ["true", "false"] {
            meaning += &format!(": {}", choices.join(", "));
        }
        format!("| `{flag}` | {variable} | {} | {meaning} |\n", default.unwrap_or_default())
    };
    let table = |command: &str| {
        let rows = String::from_iter(flags(&PAGES[command]).into_iter().map(row));
        format!(
            "\n## {command}\n\n| Flag | Variable | Default | Meaning |\n|---|---|---|---|\n{rows}"
        )
    };
    let services = [
        "gpuherd serve",
        "gpuherd-agent run",
        "gpuherd-connector kubernetes run",
        "gpuherd-connector slurm run",
    ];
    check_sections("docs/settings.md", &String::from_iter(services.map(table)));
}

#[test]
fn the_routes_page_lists_the_openapi_document() {
    let mut by_tag = BTreeMap::<&str, String>::new();
    for (path, item) in DOCUMENT["paths"].as_object().unwrap() {
        for (method, own) in item.as_object().unwrap() {
            let choices = own["security"].as_array().into_iter().flatten();
            let scopes = Vec::from_iter(choices.filter_map(|choice| choice["token"][0].as_str()));
            let summary =
                own["summary"].as_str().unwrap_or_else(|| panic!("{path} has no summary"));
            let (method, summary) = (method.to_uppercase(), summary.replace('\n', " "));
            *by_tag.entry(own["tags"][0].as_str().unwrap()).or_default() +=
                &format!("| `{method} {path}` | {} | {summary} |\n", scopes.join(", "));
        }
    }
    let table =
        |(tag, rows)| format!("\n## {tag}\n\n| Route | Scope | Does |\n|---|---|---|\n{rows}");
    check_sections("docs/routes.md", &String::from_iter(by_tag.into_iter().map(table)));
}

/// All from the first heading below the title.
#[track_caller]
fn check_sections(name: &str, sections: &str) {
    let page = fs::read_to_string(repository().join(name)).unwrap();
    check_page(name, &format!("{}{sections}", page.split("\n## ").next().unwrap()));
}

#[track_caller]
fn check_page(name: &str, expected: &str) {
    let path = repository().join(name);
    if std::env::var_os("UPDATE_DOCS").is_some() {
        fs::write(&path, expected).unwrap();
    }
    assert!(fs::read_to_string(&path).unwrap() == expected, "run `UPDATE_DOCS=1 make test`");
}
