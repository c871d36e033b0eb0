//! People write "H100" where a GPU calls itself "NVIDIA H100 80GB HBM3".

use super::preview::Preview;
use crate::cost::estimates::has_words;
use crate::error::{Error, Result};

/// The one model in the fleet that has all of its words, or else the name as it was written.
pub fn resolve(written: String, known: &[String], preview: &mut Preview) -> Result<String> {
    if known.contains(&written) {
        return Ok(written);
    }
    let words = Vec::from_iter(written.split([' ', '-', '_']).filter(|word| !word.is_empty()));
    let is_meant = |model: &&String| {
        has_words(model, &words) && has_words(model, &["MIG"]) == has_words(&written, &["MIG"])
    };
    match Vec::from_iter(known.iter().filter(is_meant))[..] {
        [] => {
            preview.note(format!("No host reports the model {written:?}, so it applies only once one reports exactly that."));
            Ok(written)
        }
        [only] => {
            preview.note(format!("{written:?} is taken for {only:?}."));
            Ok(only.clone())
        }
        ref several => Err(Error::Invalid(format!(
            "model: {written:?} could be any of {several:?}; write one in full"
        ))),
    }
}
