//! What is said of many operations at once in the OpenAPI document.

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
