//! What an Xid means. Meanings and steps follow NVIDIA's catalogue; the classes are gpuherd's own.

use serde::Serialize;
use utoipa::ToSchema;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum XidClass {
    /// The program's fault. The GPU is well.
    Application,
    /// The GPU goes on working. Watch whether it repeats.
    Warning,
    /// The GPU, its firmware or a link needs attention before more work.
    Hardware,
    /// It follows from another Xid, which is the one to look at.
    Consequence,
    Unknown,
}

#[derive(Clone, Copy, Debug, Serialize, ToSchema)]
pub struct XidMeaning {
    pub class: XidClass,
    pub meaning: &'static str,
    pub next_step: &'static str,
}

const RESTART: &str = "Restart the program";
const RESET: &str = "Reset the GPU";
const WATCH: &str = "Nothing, unless it repeats";
const FOLLOW: &str = "Look at the Xid before it";

pub fn explain(code: u16, message: &str) -> XidMeaning {
    use XidClass::*;
    let says = |word: &str| message.split_whitespace().any(|own| own == word);
    let (class, meaning, next_step) = match code {
        8 => (Application, "Work stalled", RESTART),
        11 | 32 => (Application, "Bad command stream", RESTART),
        13 => (Application, "Graphics engine exception", RESTART),
        31 => (Application, "Page fault", RESTART),
        43 => (Application, "Work stopped after a software fault", RESTART),
        45 => (Consequence, "Clean-up after an earlier error", FOLLOW),
        46 | 158 => (Hardware, "The GPU timed out", RESET),
        48 => (Hardware, "Double-bit memory error", RESET),
        54 => (Hardware, "Auxiliary power is missing", "Check the power cables"),
        62 => (Hardware, "A microcontroller halted", RESET),
        63 => (Warning, "A memory row will be remapped", "Reset the GPU when it is free"),
        64 => (Hardware, "A memory row could not be remapped", RESET),
        68 => (Application, "Video decoder exception", RESTART),
        69 => (Application, "Graphics class error", RESTART),
        74 | 155 => (Hardware, "NVLink error", RESET),
        79 => (Hardware, "The GPU fell off the bus", "Reboot the host"),
        92 => (Warning, "Many single-bit memory errors", WATCH),
        94 => (Warning, "Contained memory error", RESTART),
        95 => (Hardware, "Uncontained memory error", RESET),
        109 => (Hardware, "A context switch timed out", RESET),
        110 => (Hardware, "Security fault", RESET),
        119 => (Hardware, "The firmware timed out", RESET),
        120 => (Hardware, "Firmware error", RESET),
        121 => (Warning, "Chip-to-chip link error", WATCH),
        136 => (Hardware, "Link training failed", RESET),
        137 => (Application, "NVLink privilege error", RESTART),
        140 => (Hardware, "Unrecovered memory error", RESET),
        143 => (Hardware, "The GPU failed to start", RESET),
        144..=150 if says("Nonfatal") => (Warning, "NVLink error, recovered", WATCH),
        144..=150 if says("Fatal") => (Hardware, "Fatal NVLink error", RESET),
        144..=150 => (Unknown, "NVLink error", "See whether the kernel log calls it fatal"),
        151 => (Hardware, "Key rotation failed", "Restart the virtual machine"),
        154 => (Consequence, "The recovery action changed", "Do what its message names"),
        156 => (Hardware, "A resource was retired", RESET),
        157 => (Warning, "A resource could not be retired", WATCH),
        _ => (Unknown, "Not a code that gpuherd knows", "Look it up in NVIDIA's Xid catalogue"),
    };
    match message.contains("caused by previous Xid") {
        true => XidMeaning { class: Consequence, meaning, next_step: FOLLOW },
        false => XidMeaning { class, meaning, next_step },
    }
}

impl XidClass {
    pub fn name(self) -> &'static str {
        match self {
            Self::Application => "application",
            Self::Warning => "warning",
            Self::Hardware => "hardware",
            Self::Consequence => "consequence",
            Self::Unknown => "unknown",
        }
    }
}
