//! What is assumed of GPU models: nominal figures, for where a card does not report its own. A
//! rule that needs one for a model that is not here says nothing.

use crate::cost::estimates::has_words;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Model {
    words: &'static [&'static str],
    /// The default power limit.
    pub watts: f32,
    /// In one direction.
    pub pcie_bytes_per_lane: f32,
    /// In one direction, over all links.
    pub nvlink_bytes: Option<f32>,
    /// It can be cut into sevenths.
    pub has_mig: bool,
}

const GEN3: f32 = 0.985e9;
const GEN4: f32 = 2.0 * GEN3;
const GEN5: f32 = 4.0 * GEN3;

const fn model(
    words: &'static [&'static str],
    watts: f32,
    pcie_bytes_per_lane: f32,
    nvlink_bytes: Option<f32>,
    has_mig: bool,
) -> Model {
    Model { words, watts, pcie_bytes_per_lane, nvlink_bytes, has_mig }
}

/// The first match counts.
const MODELS: &[Model] = &[
    model(&["B200"], 1_000.0, GEN5, Some(900e9), true),
    model(&["H200", "NVL"], 600.0, GEN5, Some(450e9), true),
    model(&["H200"], 700.0, GEN5, Some(450e9), true),
    model(&["H100", "NVL"], 400.0, GEN5, Some(300e9), true),
    model(&["H100", "PCIE"], 350.0, GEN5, Some(300e9), true),
    model(&["H100"], 700.0, GEN5, Some(450e9), true),
    model(&["A100", "PCIE", "40GB"], 250.0, GEN4, Some(300e9), true),
    model(&["A100", "PCIE"], 300.0, GEN4, Some(300e9), true),
    model(&["A100"], 400.0, GEN4, Some(300e9), true),
    model(&["L40S"], 350.0, GEN4, None, false),
    model(&["L40"], 300.0, GEN4, None, false),
    model(&["A40"], 300.0, GEN4, None, false),
    model(&["A10G"], 300.0, GEN4, None, false),
    model(&["A10"], 150.0, GEN4, None, false),
    model(&["L4"], 72.0, GEN4, None, false),
    model(&["V100", "PCIE"], 250.0, GEN3, None, false),
    model(&["V100"], 300.0, GEN3, Some(150e9), false),
    model(&["T4"], 70.0, GEN3, None, false),
];

pub fn find(name: &str) -> Option<&'static Model> {
    MODELS.iter().find(|model| has_words(name, model.words))
}
