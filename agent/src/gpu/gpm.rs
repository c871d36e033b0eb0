//! GPU performance monitoring, on Hopper and later. Metrics come from a pair of samples, so keeping
//! the last one gives means over the whole interval.

use gpuherd_protocol::{Metric, Readings};
use nvml_wrapper::Device;
use nvml_wrapper::enums::gpm::GpmMetricId as Id;
use nvml_wrapper::gpm::{GpmSample, gpm_metrics_get};

/// NVML gives throughput in MiB/s, whatever the wrapper's comments say.
const MIB: f64 = 1024.0 * 1024.0;

const METRICS: [(Id, Metric, f64); 12] = [
    (Id::GraphicsUtil, Metric::GraphicsActivity, 1.0),
    (Id::SmUtil, Metric::SmActivity, 1.0),
    (Id::SmOccupancy, Metric::SmOccupancy, 1.0),
    (Id::AnyTensorUtil, Metric::TensorActivity, 1.0),
    (Id::Fp64Util, Metric::Fp64Activity, 1.0),
    (Id::Fp32Util, Metric::Fp32Activity, 1.0),
    (Id::Fp16Util, Metric::Fp16Activity, 1.0),
    (Id::DramBwUtil, Metric::DramActivity, 1.0),
    (Id::PcieRxPerSec, Metric::PcieRx, MIB),
    (Id::PcieTxPerSec, Metric::PcieTx, MIB),
    (Id::NvlinkTotalRxPerSec, Metric::NvlinkRx, MIB),
    (Id::NvlinkTotalTxPerSec, Metric::NvlinkTx, MIB),
];

pub struct Gpm<'nvml> {
    supported: bool,
    last: Option<GpmSample<'nvml>>,
}

impl<'nvml> Gpm<'nvml> {
    pub fn start(device: &Device<'nvml>) -> Self {
        let mut gpm = Self { supported: device.gpm_support().unwrap_or(false), last: None };
        gpm.read(device);
        gpm
    }

    /// Leaves out what fails or is out of range, so that another source can answer.
    pub fn read(&mut self, device: &Device<'nvml>) -> Readings {
        let sample = self.supported.then(|| device.gpm_sample().ok()).flatten();
        let before = std::mem::replace(&mut self.last, sample);
        let (Some(before), Some(after)) = (&before, &self.last) else { return Readings::default() };
        let results = gpm_metrics_get(device.nvml(), before, after, &METRICS.map(|(id, ..)| id));
        (results.unwrap_or_default().into_iter().zip(METRICS))
            .filter_map(|(result, (_, metric, scale))| Some((metric, result.ok()?.value * scale)))
            .filter(|&(metric, value)| metric.accepts(value))
            .collect()
    }
}
