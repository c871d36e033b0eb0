//! What each kind of user comes for, from start to end and through the pages.

mod budget;
mod lab;
mod platform;
mod researcher;

/// The first word that begins so, such as a link.
#[track_caller]
fn word<'a>(page: &'a str, start: &str) -> &'a str {
    let rest = &page[page.find(start).unwrap_or_else(|| panic!("no {start} in {page}"))..];
    rest.split([' ', '"', '<', '\n']).next().unwrap()
}

#[track_caller]
fn assert_says(page: &str, phrases: &[&str]) {
    for phrase in phrases {
        assert!(page.contains(phrase), "no {phrase:?} in {page}");
    }
}
