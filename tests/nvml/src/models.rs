//! Four cards, with figures like those in public nvidia-smi captures of each.

use serde::Deserialize;

#[derive(Clone, Copy, Default, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Model {
    #[default]
    H100,
    A100,
    Rtx3080,
    Gb10,
}

/// Pairs are idle, then fully loaded.
pub struct Spec {
    pub name: &'static str,
    /// Zero where it uses the host's.
    pub memory_mib: u64,
    pub reserved_mib: u64,
    pub cores: u32,
    pub watts: [f64; 2],
    pub limit_watts: u32,
    pub celsius: [f64; 2],
    pub megahertz: [f64; 2],
    pub gpm: bool,
    pub ecc: bool,
    pub nvlinks: u32,
}

impl Model {
    pub fn spec(self) -> Spec {
        match self {
            Self::H100 => Spec {
                name: "NVIDIA H100 80GB HBM3",
                memory_mib: 81_559,
                reserved_mib: 479,
                cores: 16_896,
                watts: [70.0, 630.0],
                limit_watts: 700,
                celsius: [41.0, 59.0],
                megahertz: [345.0, 1_980.0],
                gpm: true,
                ecc: true,
                nvlinks: 18,
            },
            Self::A100 => Spec {
                name: "NVIDIA A100-SXM4-80GB",
                memory_mib: 81_920,
                reserved_mib: 869,
                cores: 6_912,
                watts: [67.0, 387.0],
                limit_watts: 400,
                celsius: [27.0, 62.0],
                megahertz: [210.0, 1_410.0],
                gpm: false,
                ecc: true,
                nvlinks: 12,
            },
            Self::Rtx3080 => Spec {
                name: "NVIDIA GeForce RTX 3080",
                memory_mib: 10_240,
                reserved_mib: 397,
                cores: 8_704,
                watts: [20.0, 310.0],
                limit_watts: 320,
                celsius: [34.0, 72.0],
                megahertz: [210.0, 1_950.0],
                gpm: false,
                ecc: false,
                nvlinks: 0,
            },
            Self::Gb10 => Spec {
                name: "NVIDIA GB10",
                memory_mib: 0,
                reserved_mib: 0,
                cores: 6_144,
                watts: [5.0, 90.0],
                limit_watts: 140,
                ..Self::Rtx3080.spec()
            },
        }
    }
}
