//! A program that was written against a release keeps working.

use std::collections::BTreeSet;
use std::fs;

use gpuherd::OPENAPI_DOCUMENT as DOCUMENT;
use serde_json::{Value, json};

use super::{HELP, OPENAPI, PROMPT, RELEASES, read_json};
use crate::help::{PAGES, Pages, flags};

/// An interface, as statements about places in it.
#[derive(Default)]
struct Terms {
    /// What a caller may count on, and so must stay.
    offers: BTreeSet<(String, String)>,
    /// What a caller must give or cope with, and so may be added only in a new place.
    demands: BTreeSet<(String, String)>,
}

const EXISTS: &str = "exists";

impl Terms {
    fn offer(&mut self, place: &str, what: impl Into<String>) {
        self.offers.insert((place.into(), what.into()));
    }

    fn demand(&mut self, place: &str, what: impl Into<String>) {
        self.demands.insert((place.into(), what.into()));
    }

    fn broken_by(&self, new: &Self) -> Vec<String> {
        let lost = self.offers.difference(&new.offers);
        let is_old = |place: &String| self.offers.contains(&(place.clone(), EXISTS.into()));
        let added = new.demands.difference(&self.demands).filter(|(place, _)| is_old(place));
        let lost = lost.map(|(place, what)| format!("{place} no longer {what}"));
        lost.chain(added.map(|(place, what)| format!("{place} now {what}"))).collect()
    }

    fn of_commands(pages: &Pages) -> Self {
        let mut terms = Self::default();
        for (command, page) in pages {
            terms.offer(command, EXISTS);
            let usage = page.lines().find(|line| line.starts_with("Usage:")).unwrap();
            for needed in usage.split(' ').filter(|word| word.starts_with(['<', '-'])) {
                terms.demand(command, format!("needs {needed}"));
            }
            for flag in flags(page) {
                let place = format!("{command} {}", flag.name);
                terms.offer(
                    &place,
                    if flag.value.is_some() { "takes a value" } else { "stands alone" },
                );
                let variable = flag.variable.map(|name| format!("reads {name}"));
                let default = flag.default.map(|value| format!("defaults to {value}"));
                let choices = flag.choices.iter().map(|choice| format!("takes {choice}"));
                choices.chain(variable).chain(default).for_each(|what| terms.offer(&place, what));
            }
        }
        terms
    }

    fn of_routes(document: &Value) -> Self {
        let mut terms = Self::default();
        for (path, item) in entries(&document["paths"]) {
            for (method, operation) in entries(item) {
                terms.add_operation(document, &format!("{method} {path}"), operation);
            }
        }
        let notice = &document["components"]["schemas"]["Notice"];
        terms.add_schema(Reading::new(document, false), "a webhook's body", notice);
        terms
    }

    fn add_operation(&mut self, document: &Value, route: &str, operation: &Value) {
        let [request, reply] = [true, false].map(|is_request| Reading::new(document, is_request));
        self.offer(route, EXISTS);
        self.offer(route, format!("is named {}", operation["operationId"]));
        items(&operation["security"])
            .for_each(|scope| self.offer(route, format!("admits {scope}")));
        for parameter in items(&operation["parameters"]) {
            let name = parameter["name"].as_str().unwrap();
            if parameter["required"] == true {
                self.demand(route, format!("needs {name}"));
            }
            self.add_schema(request, &format!("{route} ?{name}"), &parameter["schema"]);
        }
        for (media, form) in entries(&operation["requestBody"]["content"]) {
            self.add_schema(request, &format!("{route} {media} "), &form["schema"]);
        }
        for (status, response) in entries(&operation["responses"]) {
            self.offer(route, format!("answers {status}"));
            for (media, form) in entries(&response["content"]) {
                self.add_schema(reply, &format!("{route} {status} {media} "), &form["schema"]);
            }
        }
    }

    fn add_schema(&mut self, reading: Reading, place: &str, schema: &Value) {
        let Some(deeper) = reading.deeper().filter(|_| schema.is_object()) else { return };
        if let Some(target) = schema["$ref"].as_str() {
            self.add_schema(deeper, place, reading.document.pointer(&target[1..]).unwrap());
        }
        self.offer(place, EXISTS);
        for kind in items(&schema["type"]).chain([&schema["type"]]).filter_map(Value::as_str) {
            match reading.is_request {
                true => self.offer(place, format!("may be {kind}")),
                false => self.demand(place, format!("may be {kind}")),
            }
        }
        for name in items(&schema["required"]) {
            match reading.is_request {
                true => self.demand(place, format!("needs {name}")),
                false => self.offer(place, format!("always has {name}")),
            }
        }
        items(&schema["enum"]).for_each(|value| self.offer(place, format!("may be {value}")));
        for part in ["allOf", "anyOf", "oneOf"].into_iter().flat_map(|key| items(&schema[key])) {
            self.add_schema(deeper, place, part);
        }
        for (name, field) in entries(&schema["properties"]) {
            self.add_schema(deeper, &format!("{place}.{name}"), field);
        }
        for key in ["items", "additionalProperties"] {
            self.add_schema(deeper, &format!("{place}[]"), &schema[key]);
        }
    }
}

#[derive(Clone, Copy)]
struct Reading<'a> {
    document: &'a Value,
    is_request: bool,
    /// A schema may refer to itself.
    levels_left: u8,
}

impl<'a> Reading<'a> {
    fn new(document: &'a Value, is_request: bool) -> Self {
        Self { document, is_request, levels_left: 24 }
    }

    fn deeper(self) -> Option<Self> {
        Some(Self { levels_left: self.levels_left.checked_sub(1)?, ..self })
    }
}

fn entries(object: &Value) -> impl Iterator<Item = (&String, &Value)> {
    object.as_object().into_iter().flatten()
}

fn items(array: &Value) -> impl Iterator<Item = &Value> {
    array.as_array().into_iter().flatten()
}

#[test]
fn released_commands_keep_their_flags_variables_and_defaults() {
    for release in RELEASES.iter() {
        let text = fs::read_to_string(release.join(HELP)).unwrap();
        let separator = format!("\n{PROMPT}");
        let pages = text[PROMPT.len()..].split(&separator).map(|page| {
            let (command, page) = page.split_once(" --help\n").unwrap();
            (command.to_owned(), page.to_owned())
        });
        let broken = Terms::of_commands(&pages.collect()).broken_by(&Terms::of_commands(&PAGES));
        assert_eq!(broken, [""; 0], "{release:?}");
    }
}

#[test]
fn released_routes_keep_their_parameters_and_fields() {
    let now = Terms::of_routes(&DOCUMENT);
    for release in RELEASES.iter() {
        let broken = Terms::of_routes(&read_json(&release.join(OPENAPI))).broken_by(&now);
        assert_eq!(broken, [""; 0], "{release:?}");
    }
}

#[test]
fn a_renamed_variable_is_a_break() {
    let mut pages = PAGES.clone();
    let page = pages.get_mut("gpuherd serve").unwrap();
    *page = page.replace("GPUHERD_LISTEN", "GPUHERD_BIND");
    let broken = Terms::of_commands(&PAGES).broken_by(&Terms::of_commands(&pages));
    assert_eq!(broken, ["gpuherd serve --listen no longer reads GPUHERD_LISTEN"]);
}

#[test]
fn a_lost_field_is_a_break_and_a_new_one_is_not() {
    let released = Terms::of_routes(&DOCUMENT);
    let broken_with = |pointer: &str, change: fn(&mut Value)| {
        let mut document = DOCUMENT.clone();
        change(document.pointer_mut(&format!("/components/schemas/{pointer}")).unwrap());
        released.broken_by(&Terms::of_routes(&document)).join("\n")
    };
    let added =
        broken_with("Allocation/allOf/1/properties", |all| all["new"] = json!({"type": "string"}));
    assert_eq!(added, "");
    let lost = broken_with("Allocation/allOf/1/properties/version", |own| *own = Value::Null);
    assert!(lost.contains(".version no longer exists"), "{lost}");
    let nullable = broken_with("Allocation/allOf/1/properties/id/type", |own| {
        *own = json!(["string", "null"])
    });
    assert!(nullable.contains(".id now may be null"), "{nullable}");
    let needed = broken_with("Batch/required", |all| all[0] = "new".into());
    assert!(needed.contains("now needs \"new\""), "{needed}");
}
