//! Static files, compiled in. Their addresses carry a hash, so browsers may keep them for good.

use std::sync::LazyLock;

use axum::extract::Path;
use axum::http::header::{CACHE_CONTROL, CONTENT_TYPE};
use axum::response::IntoResponse;
use ring::digest::{Context, SHA256};

use super::page::{self, PageResult};

const CSS: &str = "text/css; charset=utf-8";
const SCRIPT: &str = "text/javascript; charset=utf-8";

macro_rules! asset {
    ($name:literal, $kind:expr) => {
        asset!($name, $kind, $name)
    };
    ($name:literal, $kind:expr, $path:literal) => {
        ($name, $kind, include_bytes!(concat!("../../../static/", $path)))
    };
}

const FILES: [(&str, &str, &[u8]); 16] = [
    asset!("base.css", CSS),
    asset!("costs.css", CSS),
    asset!("docs.css", CSS),
    asset!("figures.css", CSS),
    asset!("findings.css", CSS),
    asset!("fleet.css", CSS),
    asset!("scheduler.css", CSS),
    asset!("sharing.css", CSS),
    asset!("app.js", SCRIPT),
    asset!("charts.js", SCRIPT),
    asset!("import.js", SCRIPT),
    asset!("live.js", SCRIPT),
    asset!("logo.svg", "image/svg+xml"),
    asset!("htmx.js", SCRIPT, "vendor/htmx-4.0.1.min.js"),
    asset!("uplot.js", SCRIPT, "vendor/uplot-1.6.32.min.js"),
    asset!("uplot.css", CSS, "vendor/uplot-1.6.32.min.css"),
];

static VERSION: LazyLock<String> = LazyLock::new(|| {
    let mut hash = Context::new(&SHA256);
    FILES.iter().for_each(|(.., bytes)| hash.update(bytes));
    hex::encode(&hash.finish().as_ref()[..6])
});

pub fn url(name: &str) -> String {
    format!("/static/{name}?v={}", *VERSION)
}

pub async fn serve(Path(name): Path<String>) -> PageResult {
    let &(_, kind, bytes) =
        FILES.iter().find(|(own, ..)| *own == name).ok_or_else(page::not_found)?;
    let headers = [(CONTENT_TYPE, kind), (CACHE_CONTROL, "public, max-age=31536000, immutable")];
    Ok((headers, bytes).into_response())
}
