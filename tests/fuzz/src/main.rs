//! One program for all parsers, so that there is one build. `PARSER` names a folder of `seeds`.

#![no_main]

use std::sync::LazyLock;

static PARSE: LazyLock<fn(&[u8])> = LazyLock::new(|| {
    gpuherd_fuzz::named(&std::env::var("PARSER").unwrap_or_default()).expect("PARSER names one")
});

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| PARSE(bytes));
