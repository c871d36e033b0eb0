//! What is said of many operations at once in the OpenAPI document.

use serde_json::Value;
use utoipa::openapi::OpenApi;
use utoipa::openapi::path::Operation;
use utoipa::openapi::security::SecurityRequirement;

use crate::accounts::Permission;

pub const SCHEME: &str = "token";

pub fn operations(document: &mut OpenApi) -> impl Iterator<Item = &mut Operation> {
    let items = document.paths.paths.values_mut();
    items
        .flat_map(|item| {
            [&mut item.get, &mut item.post, &mut item.put, &mut item.patch, &mut item.delete]
        })
        .flatten()
}

pub fn require(document: &mut OpenApi, any_of: &[Permission]) {
    let choices =
        Vec::from_iter(any_of.iter().map(|scope| SecurityRequirement::new(SCHEME, [scope.name()])));
    operations(document).for_each(|operation| operation.security = Some(choices.clone()));
}

/// A request's schema allows no other fields. Where a reply adds some to it, the reply gets an open copy.
pub fn open_extended_schemas(schemas: &mut Value) {
    let originals = schemas.clone();
    let extended = schemas
        .as_object_mut()
        .into_iter()
        .flatten()
        .filter_map(|(_, schema)| schema.get_mut("allOf")?.as_array_mut());
    for part in extended.flatten() {
        let name =
            part["$ref"].as_str().and_then(|path| path.rsplit('/').next()).unwrap_or_default();
        if originals[name]["additionalProperties"] == false {
            *part = originals[name].clone();
            part["additionalProperties"] = true.into();
        }
    }
}
