//! Every metric, declared once. Validation, storage, pages and `docs/metrics.md` follow from here.

/// What a reading describes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scope {
    /// The machine.
    Host,
    /// The whole card, however it is sliced: power, heat, links.
    Card,
    /// Engines, which each MIG slice has for itself.
    Engine,
    /// One holder's own use. The server works these out, and ignores them in a batch.
    Holder,
}

/// How readings combine over time and over devices.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Aggregation {
    /// A level, averaged by seconds times part.
    Mean,
    /// An amount that accrued during the sample's interval, added up.
    Sum,
    /// The largest reading.
    Max,
}

#[derive(Clone, Copy, Debug)]
pub struct Spec {
    /// Names the metric in stored data. Never reuse one.
    pub id: u16,
    pub name: &'static str,
    pub label: &'static str,
    pub unit: &'static str,
    /// Readings are valid from zero to this.
    pub max: f64,
    /// Readings are stored as whole multiples of this, so it is fixed along with the id.
    pub precision: f64,
    pub scope: Scope,
    pub aggregation: Aggregation,
    pub meaning: &'static str,
}

macro_rules! catalogue {
    ($($id:literal $variant:ident $name:literal $label:literal
       $measure:ident $scope:ident $aggregation:ident $meaning:literal;)+) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub enum Metric { $(#[doc = $meaning] $variant,)+ }

        impl Metric {
            pub const ALL: &[Self] = &[$(Self::$variant,)+];

            pub fn from_name(name: &str) -> Option<Self> {
                match name { $($name => Some(Self::$variant),)+ _ => None }
            }

            pub fn from_id(id: u16) -> Option<Self> {
                match id { $($id => Some(Self::$variant),)+ _ => None }
            }
        }

        static SPECS: &[Spec] = &[$(Spec {
            id: $id,
            name: $name,
            label: $label,
            unit: $measure.unit,
            max: $measure.max,
            precision: $measure.precision,
            scope: Scope::$scope,
            aggregation: Aggregation::$aggregation,
            meaning: $meaning,
        },)+];
    };
}

struct Measure {
    unit: &'static str,
    max: f64,
    precision: f64,
}

const KIB: f64 = 1024.0;
const MIB: f64 = KIB * KIB;
const TIB: f64 = MIB * MIB;

const PERCENT: Measure = Measure { unit: "%", max: 100.0, precision: 0.1 };
const GPU_BYTES: Measure = Measure { unit: "B", max: 2.0 * TIB, precision: KIB };
const HOST_BYTES: Measure = Measure { unit: "B", max: 1024.0 * TIB, precision: MIB };
const WATTS: Measure = Measure { unit: "W", max: 10_000.0, precision: 0.1 };
const JOULES: Measure = Measure { unit: "J", max: 3e6, precision: 1.0 };
const CELSIUS: Measure = Measure { unit: "°C", max: 150.0, precision: 0.1 };
const MEGAHERTZ: Measure = Measure { unit: "MHz", max: 10_000.0, precision: 1.0 };
const THROUGHPUT: Measure = Measure { unit: "B/s", max: 1e13, precision: 1e4 };
const PAGES: Measure = Measure { unit: "pages", max: 1e6, precision: 1.0 };
const ROWS: Measure = Measure { unit: "rows", max: 1e6, precision: 1.0 };
const FLAG: Measure = Measure { unit: "flag", max: 1.0, precision: 1.0 };
const LANES: Measure = Measure { unit: "lanes", max: 64.0, precision: 1.0 };
// Below 2,147,483,632, where DCGM's markers for a blank value begin.
const ERRORS: Measure = Measure { unit: "errors", max: 2e9, precision: 1.0 };

catalogue! {
    1 GraphicsActivity "graphics_activity_percent" "Graphics activity" PERCENT Engine Mean
        "Share of the interval in which any kernel ran, however little of the GPU it used.";
    2 SmActivity "sm_activity_percent" "SM activity" PERCENT Engine Mean
        "Share of the streaming multiprocessors that were busy, averaged over the interval.";
    3 SmOccupancy "sm_occupancy_percent" "SM occupancy" PERCENT Engine Mean
        "Resident warps as a share of the most that fit.";
    4 TensorActivity "tensor_activity_percent" "Tensor pipes" PERCENT Engine Mean
        "Share of the time in which tensor cores worked.";
    5 Fp64Activity "fp64_activity_percent" "FP64 pipes" PERCENT Engine Mean
        "Share of the time spent on 64-bit floating point outside the tensor cores.";
    6 Fp32Activity "fp32_activity_percent" "FP32 pipes" PERCENT Engine Mean
        "Share of the time spent on 32-bit floating point outside the tensor cores.";
    7 Fp16Activity "fp16_activity_percent" "FP16 pipes" PERCENT Engine Mean
        "Share of the time spent on 16-bit floating point outside the tensor cores.";
    8 DramActivity "dram_activity_percent" "DRAM activity" PERCENT Engine Mean
        "Share of the peak memory bandwidth in use.";
    9 EncoderActivity "encoder_activity_percent" "Encoder activity" PERCENT Engine Mean
        "How busy the video encoders were.";
    10 DecoderActivity "decoder_activity_percent" "Decoder activity" PERCENT Engine Mean
        "How busy the video decoders were.";
    11 MemoryUsed "memory_used_bytes" "GPU memory" GPU_BYTES Card Mean
        "GPU memory in use, without what the driver reserves.";
    12 Power "power_watts" "Power" WATTS Card Mean
        "Power drawn by the board.";
    13 PowerLimit "power_limit_watts" "Power limit" WATTS Card Mean
        "The power limit in force.";
    14 Energy "energy_joules" "Energy" JOULES Card Sum
        "Energy that the board used in the interval.";
    15 Temperature "temperature_celsius" "Temperature" CELSIUS Card Mean
        "Temperature of the GPU die.";
    16 SmClock "sm_clock_megahertz" "SM clock" MEGAHERTZ Card Mean
        "Clock rate of the streaming multiprocessors.";
    17 ThrottledByPower "throttled_power_percent" "Throttled by power" PERCENT Card Mean
        "Share of the time in which the power cap held the clocks down. Routine at full load.";
    18 ThrottledByHeat "throttled_thermal_percent" "Throttled by heat" PERCENT Card Mean
        "Share of the time in which heat held the clocks down.";
    19 ThrottledByHardware "throttled_hardware_percent" "Throttled by hardware" PERCENT Card Mean
        "Share of the time with a hardware slowdown or the power brake on.";
    20 ThrottledBySettings "throttled_settings_percent" "Throttled by settings" PERCENT Card Mean
        "Share of readings in which application clocks, sync boost or the display set the clocks.";
    21 PcieRx "pcie_rx_bytes_per_second" "PCIe RX" THROUGHPUT Card Mean
        "PCIe traffic into the GPU.";
    22 PcieTx "pcie_tx_bytes_per_second" "PCIe TX" THROUGHPUT Card Mean
        "PCIe traffic out of the GPU.";
    23 NvlinkRx "nvlink_rx_bytes_per_second" "NVLink RX" THROUGHPUT Card Mean
        "Traffic into the GPU over all its NVLinks.";
    24 NvlinkTx "nvlink_tx_bytes_per_second" "NVLink TX" THROUGHPUT Card Mean
        "Traffic out of the GPU over all its NVLinks.";
    25 EccCorrected "ecc_corrected_errors" "ECC corrected" ERRORS Card Sum
        "Memory errors corrected in the interval.";
    26 EccUncorrected "ecc_uncorrected_errors" "ECC uncorrected" ERRORS Card Sum
        "Memory errors in the interval that could not be corrected.";
    27 EccCorrectedLifetime "ecc_corrected_lifetime_errors" "ECC corrected, lifetime" ERRORS Card Mean
        "The card's own running count of corrected errors, which outlasts reboots.";
    28 EccUncorrectedLifetime "ecc_uncorrected_lifetime_errors" "ECC uncorrected, lifetime" ERRORS Card Mean
        "The card's own running count of uncorrected errors, which outlasts reboots.";
    29 CpuUser "cpu_user_percent" "CPU user" PERCENT Host Mean
        "Share of the host's CPU time spent in user code.";
    30 CpuTotal "cpu_total_percent" "CPU" PERCENT Host Mean
        "Share of the host's CPU time that was neither idle nor waiting for I/O.";
    31 HostMemoryUsed "host_memory_used_bytes" "Host memory" HOST_BYTES Host Mean
        "Host memory that is not available to new programs.";
    32 HostMemoryTotal "host_memory_total_bytes" "Host memory total" HOST_BYTES Host Mean
        "All of the host's usable memory.";
    33 IoUtilization "io_utilization_percent" "I/O utilization" PERCENT Host Mean
        "Share of the interval in which the host's busiest disk had requests in flight.";
    34 XidErrors "xid_errors" "Xid errors" ERRORS Card Sum
        "Faults that the driver logged in the interval.";
    35 WorkloadSmActivity "workload_sm_activity_percent" "Workload SM activity" PERCENT Holder Mean
        "A holder's share of its GPU's SM activity. Sharers split it by their own activity, as an estimate.";
    36 WorkloadMemory "workload_memory_bytes" "Workload memory" GPU_BYTES Holder Mean
        "GPU memory that a holder used on one GPU. A sharer that reports none of its own has none.";
    37 WorkloadPeakMemory "workload_peak_memory_bytes" "Peak memory" GPU_BYTES Holder Max
        "The most GPU memory that a holder used on any one GPU.";
    38 RetiredPages "retired_pages" "Retired pages" PAGES Card Max
        "Memory pages taken out of use after errors, over the card's life. Before Ampere.";
    39 RemappedRows "remapped_rows" "Remapped rows" ROWS Card Max
        "Memory rows replaced by spares after errors, over the card's life. From Ampere on.";
    40 RepairPending "memory_repair_pending" "Memory repair pending" FLAG Card Max
        "1 while a page or a row waits for a reset to be taken out of use.";
    41 RepairFailed "memory_repair_failed" "Memory repair failed" FLAG Card Max
        "1 once a row could not be remapped, which calls for a new card.";
    42 NvlinkErrors "nvlink_errors" "NVLink errors" ERRORS Card Sum
        "Checksum errors, replays and recoveries on all NVLinks in the interval.";
    43 PcieReplays "pcie_replays" "PCIe replays" ERRORS Card Sum
        "PCIe packets that had to be sent again in the interval.";
    44 PcieLanes "pcie_lanes" "PCIe link width" LANES Card Mean
        "PCIe lanes in use. Fewer than the slot has means a bad link, unless the card is asleep.";
}

impl Metric {
    pub const COUNT: usize = Self::ALL.len();

    pub fn spec(self) -> &'static Spec {
        &SPECS[self as usize]
    }

    pub fn name(self) -> &'static str {
        self.spec().name
    }

    pub fn accepts(self, value: f64) -> bool {
        (0.0..=self.spec().max).contains(&value)
    }

    /// A reading as a whole number of precision steps, or `None` if it is out of range.
    pub fn to_steps(self, value: f64) -> Option<u32> {
        self.accepts(value).then(|| (value / self.spec().precision).round() as u32)
    }

    /// A number of precision steps in the metric's own unit.
    pub fn from_steps(self, steps: f64) -> f64 {
        let precision = self.spec().precision;
        // 6124 / 10 prints as 612.4, and 6124 * 0.1 does not.
        if precision < 1.0 { steps / precision.recip() } else { steps * precision }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_metric_is_found_by_its_own_name_and_id() {
        for &metric in Metric::ALL {
            assert_eq!(Metric::from_name(metric.name()), Some(metric));
            assert_eq!(Metric::from_id(metric.spec().id), Some(metric));
        }
    }

    #[test]
    fn the_largest_reading_fits_its_stored_form() {
        for &metric in Metric::ALL {
            let spec = metric.spec();
            assert!(spec.max / spec.precision <= f64::from(u32::MAX), "{}", spec.name);
        }
    }

    #[test]
    fn out_of_range_readings_are_refused_and_not_clamped() {
        for value in [-0.1, 100.1, 808_334_905.0, f64::NAN, f64::INFINITY] {
            assert_eq!(Metric::GraphicsActivity.to_steps(value), None, "{value}");
        }
        assert_eq!(Metric::EccCorrected.to_steps(2_147_483_632.0), None);
    }

    #[test]
    fn a_reading_survives_its_stored_form() {
        let steps = Metric::Power.to_steps(612.4).unwrap();
        assert_eq!(Metric::Power.from_steps(steps.into()), 612.4);
    }
}
