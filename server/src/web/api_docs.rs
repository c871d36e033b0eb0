//! The OpenAPI document as a page.

use std::collections::BTreeMap;

use askama::Template;
use askama::filters::{Html, Safe, escape};
use serde_json::Value;

use super::page::{PageResult, render};
use crate::api;

#[derive(Template)]
#[template(path = "api_docs.html")]
struct DocsPage {
    by_tag: BTreeMap<&'static str, Vec<Operation>>,
    schemas: Vec<Schema>,
}

struct Operation {
    id: &'static str,
    method: String,
    path: &'static str,
    summary: &'static str,
    description: &'static str,
    /// Any one will do.
    scopes: Vec<&'static str>,
    /// Its parameters, then its body, then its answers.
    rows: Vec<Row>,
}

struct Schema {
    name: &'static str,
    description: &'static str,
    /// What it is, or what it has beside its own fields.
    shape: Safe<String>,
    rows: Vec<Row>,
}

struct Row {
    name: String,
    is_required: bool,
    shape: Safe<String>,
    description: &'static str,
}

pub async fn show() -> PageResult {
    let (document, mut by_tag): (&'static Value, BTreeMap<_, Vec<_>>) =
        (&api::DOCUMENT, BTreeMap::new());
    for (path, item) in entries(&document["paths"]) {
        for (method, own) in entries(item) {
            by_tag.entry(text(&own["tags"][0])).or_default().push(operation(method, path, own));
        }
    }
    render(&DocsPage {
        by_tag,
        schemas: entries(&document["components"]["schemas"]).map(schema).collect(),
    })
}

fn entries(object: &'static Value) -> impl Iterator<Item = (&'static String, &'static Value)> {
    object.as_object().into_iter().flatten()
}

fn items(array: &'static Value) -> impl Iterator<Item = &'static Value> {
    array.as_array().into_iter().flatten()
}

fn text(value: &'static Value) -> &'static str {
    value.as_str().unwrap_or_default()
}

fn operation(method: &str, path: &'static str, own: &'static Value) -> Operation {
    let parameters = items(&own["parameters"]).map(|parameter| Row {
        name: text(&parameter["name"]).into(),
        is_required: parameter["required"] == true,
        shape: Safe(shape(&parameter["schema"])),
        description: text(&parameter["description"]),
    });
    let message = |name: String, message: &'static Value| {
        let forms = entries(&message["content"]).map(|(media, form)| match media.as_str() {
            "application/json" | "application/problem+json" => shape(&form["schema"]),
            other => other.to_owned(),
        });
        let shape = Safe(Vec::from_iter(forms).join(" or "));
        Row { name, is_required: false, shape, description: text(&message["description"]) }
    };
    let body = own.get("requestBody").map(|body| message("Body".into(), body));
    let answers = entries(&own["responses"]).filter(|(status, _)| *status != "default");
    Operation {
        id: text(&own["operationId"]),
        method: method.to_uppercase(),
        path,
        summary: text(&own["summary"]),
        description: text(&own["description"]),
        scopes: items(&own["security"])
            .flat_map(entries)
            .flat_map(|(_, scopes)| items(scopes))
            .map(text)
            .collect(),
        rows: parameters
            .chain(body)
            .chain(answers.map(|(status, answer)| message(format!("Answer {status}"), answer)))
            .collect(),
    }
}

fn schema((name, own): (&'static String, &'static Value)) -> Schema {
    let parts = [own].into_iter().chain(items(&own["allOf"])).chain(items(&own["oneOf"]));
    let rows = parts.flat_map(|part| {
        entries(&part["properties"]).map(move |(name, field)| {
            let described = [field]
                .into_iter()
                .chain(items(&field["oneOf"]))
                .map(|own| text(&own["description"]));
            Row {
                name: name.clone(),
                is_required: items(&part["required"]).any(|required| required == name),
                shape: Safe(shape(field)),
                description: described.max_by_key(|text| text.len()).unwrap_or_default(),
            }
        })
    });
    Schema {
        name,
        description: text(&own["description"]),
        shape: Safe(shape(own)),
        rows: rows.collect(),
    }
}

/// As HTML. The document is this program's own.
fn shape(schema: &'static Value) -> String {
    let joined =
        |name: &str, between| Vec::from_iter(items(&schema[name]).map(shape)).join(between);
    if let Some((_, name)) = text(&schema["$ref"]).rsplit_once('/') {
        return format!("<a href=\"#schema-{name}\">{name}</a>");
    }
    match schema {
        _ if schema["enum"].is_array() => {
            Vec::from_iter(items(&schema["enum"]).map(|own| format!("<code>{}</code>", text(own))))
                .join(", ")
        }
        _ if schema["oneOf"].is_array() => joined("oneOf", " or "),
        _ if schema["allOf"].is_array() => joined("allOf", " and "),
        _ => {
            let one = |kind: &'static Value| match text(kind) {
                "array" => format!("list of {}", shape(&schema["items"])),
                "object" if schema["additionalProperties"].is_object() => {
                    format!("map of {}", shape(&schema["additionalProperties"]))
                }
                "string" if schema["format"] == "date-time" => "time".into(),
                "" => "any".into(),
                plain => plain.into(),
            };
            let kinds = &schema["type"];
            if kinds.is_array() {
                Vec::from_iter(items(kinds).map(one)).join(" or ")
            } else {
                one(kinds)
            }
        }
    }
}

/// What is between backticks becomes code.
fn prose(text: &str) -> Safe<String> {
    let piece = |(at, piece): (usize, &str)| {
        let Ok(piece) = escape(piece, Html);
        if at % 2 == 1 { format!("<code>{piece}</code>") } else { piece.to_string() }
    };
    Safe(text.split('`').enumerate().map(piece).collect())
}
