//! Everything that can be a column, a graph or a sort order: the catalogue's metrics, and figures
//! worked out from them. Each of the latter is declared once, here.

use gpuherd_protocol::Metric::{self, EccCorrected, EccUncorrected, Energy, MemoryUsed};
use gpuherd_protocol::Metric::{PcieRx, PcieTx, Power, SmActivity, WorkloadSmActivity};
use gpuherd_protocol::{Aggregation, Scope};

use super::figures::{Figures, Value};
use super::totals::{ACTIVE, IDLE, Totals, UNALLOCATED, UNKNOWN};
use crate::error::{Error, Result};
use crate::money::Currency;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Measure {
    Metric(Metric),
    Derived(Derived),
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Kind {
    Level,
    /// A level that needs the distinct GPUs.
    Count,
    /// It grows with the window, so a graph shows it for each hour.
    Amount,
}

struct Spec {
    name: &'static str,
    label: &'static str,
    unit: &'static str,
    kind: Kind,
    needs: &'static [Metric],
    meaning: &'static str,
    value: fn(&Totals) -> Option<Value>,
}

macro_rules! derived {
    ($($variant:ident $name:literal $label:literal $unit:literal $kind:ident $needs:tt
       $meaning:literal $value:expr;)+) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Derived { $(#[doc = $meaning] $variant,)+ }

        const ALL_DERIVED: &[Derived] = &[$(Derived::$variant,)+];

        static SPECS: &[Spec] = &[$(Spec {
            name: $name,
            label: $label,
            unit: $unit,
            kind: Kind::$kind,
            needs: &$needs,
            meaning: $meaning,
            value: $value,
        },)+];
    };
}

derived! {
    TotalDevices "total_devices" "Total devices" "GPUs" Count []
        "GPUs that reported at least once."
        |t| Value::exact(t.devices.total);
    AllocatedDevices "allocated_devices" "Allocated devices" "GPUs" Count []
        "GPUs that were held or active at least once."
        |t| Value::exact(t.devices.allocated);
    ActiveDevices "active_devices" "Active devices" "GPUs" Count []
        "GPUs that had 1% activity or more at least once."
        |t| Value::exact(t.devices.active);
    EffectiveDevices "effective_devices" "Effective devices" "GPUs" Count []
        "GPUs whose active time, weighted by SM activity, was over half of their time."
        |t| Value::estimate(t.devices.effective.into(), t.effective_estimated);
    IdleDevices "average_idle_devices" "Average idle GPUs" "GPUs" Count []
        "GPUs held and unused at an average moment."
        |t| Value::exact(t.share(IDLE)? * t.average_gpus()?);
    GpuHours "gpu_hours" "GPU-hours" "h" Amount []
        "Time that GPUs reported, in every state."
        |t| Value::exact(t.hours());
    Usage "usage_percent" "GPU usage" "%" Level []
        "Active GPU-hours over total GPU-hours."
        |t| Value::exact(100.0 * t.share(ACTIVE)?);
    IdleShare "idle_percent" "Idle share" "%" Level []
        "GPU-hours held and unused, over total GPU-hours."
        |t| Value::exact(100.0 * t.share(IDLE)?);
    TotalCost "total_cost" "Total cost" "money" Amount []
        "GPU-hours times the price in force."
        |t| t.cost(&[ACTIVE, IDLE, UNKNOWN, UNALLOCATED]);
    IdleCost "idle_cost" "Idle cost" "money" Amount []
        "The cost of GPUs that a workload held and did not use."
        |t| t.cost(&[IDLE]);
    Waste "waste" "Waste" "money" Amount []
        "Idle cost, plus the cost of GPUs that nobody held."
        |t| t.cost(&[IDLE, UNALLOCATED]);
    HeadlineWaste "headline_waste" "Headline waste" "money" Amount []
        "Idle cost, plus the cost of GPUs that nobody held, on all but personal hosts."
        Totals::headline_waste;
    CoreUtilization "core_utilization_percent" "Core utilization" "%" Level [SmActivity]
        "Cores used over the core limit. Cores used is SM activity times the device's cores."
        |t| Some(t.share_of_capacity(SmActivity)?.times(100.0));
    CoresUsed "cores_used" "Cores used" "cores" Count [SmActivity]
        "SM activity times the device's cores, over all of the row's GPUs at an average moment."
        |t| t.used(SmActivity, t.cores);
    CoreLimit "core_limit" "Core limit" "cores" Count []
        "The CUDA cores of all of the row's GPUs at an average moment."
        |t| t.limit(t.cores);
    MemoryUtilization "memory_utilization_percent" "Memory utilization" "%" Level [MemoryUsed]
        "GPU memory used over the memory limit. It is not DRAM activity."
        |t| Some(t.share_of_capacity(MemoryUsed)?.times(100.0));
    MemoryUsedTotal "memory_used_total_bytes" "Memory used" "B" Count [MemoryUsed]
        "GPU memory in use, over all of the row's GPUs at an average moment."
        |t| t.used(MemoryUsed, t.memory_bytes);
    MemoryLimit "memory_limit_bytes" "Memory limit" "B" Count []
        "The memory of all of the row's GPUs at an average moment."
        |t| t.limit(t.memory_bytes);
    Pcie "pcie_bytes_per_second" "PCIe throughput" "B/s" Level [PcieRx, PcieTx]
        "PCIe traffic in both directions, for each GPU."
        |t| Value::sum(t.metric(PcieRx), t.metric(PcieTx));
    EccErrors "ecc_errors" "ECC errors" "errors" Level [EccCorrected, EccUncorrected]
        "New memory errors, corrected or not."
        |t| Value::sum(t.metric(EccCorrected), t.metric(EccUncorrected));
    EnergyKwh "energy_kwh" "Energy in kWh" "kWh" Amount [Energy, Power]
        "Energy that the boards used. Where one does not count it, power times time stands in."
        |t| t.energy_kwh.value();
    Co2e "co2e_tonnes" "CO2e estimate" "t" Amount [Energy, Power]
        "An estimate, in metric tons: the boards' energy times PUE times the region's grid intensity."
        |t| t.co2e_tonnes.value();
    WorkloadCoreUtilization "workload_core_utilization_percent" "Workload core utilization" "%"
        Level [WorkloadSmActivity]
        "The cores that a holder used, over the cores of its GPUs."
        |t| Some(t.share_of_capacity(WorkloadSmActivity)?.times(100.0));
}

impl From<Metric> for Measure {
    fn from(metric: Metric) -> Self {
        Self::Metric(metric)
    }
}

impl From<Derived> for Measure {
    fn from(derived: Derived) -> Self {
        Self::Derived(derived)
    }
}

impl Measure {
    pub fn all() -> impl Iterator<Item = Self> {
        let derived = ALL_DERIVED.iter().map(|&derived| derived.into());
        Metric::ALL.iter().map(|&metric| metric.into()).chain(derived)
    }

    /// `field` names where it came from, for the error.
    pub fn parse(field: &str, name: &str) -> Result<Self> {
        Self::all().find(|measure| measure.name() == name).ok_or_else(|| {
            let all = Vec::from_iter(Self::all().map(Self::name)).join(", ");
            Error::Malformed(format!("{field}: {name:?} is not a metric; use one of {all}"))
        })
    }

    fn describe<T>(self, metric: fn(&gpuherd_protocol::Spec) -> T, derived: fn(&Spec) -> T) -> T {
        match self {
            Self::Metric(own) => metric(own.spec()),
            Self::Derived(own) => derived(&SPECS[own as usize]),
        }
    }

    pub fn name(self) -> &'static str {
        self.describe(|spec| spec.name, |spec| spec.name)
    }

    pub fn label(self) -> &'static str {
        self.describe(|spec| spec.label, |spec| spec.label)
    }

    pub fn unit(self) -> &'static str {
        self.describe(|spec| spec.unit, |spec| spec.unit)
    }

    pub fn meaning(self) -> &'static str {
        self.describe(|spec| spec.meaning, |spec| spec.meaning)
    }

    pub fn is_money(self) -> bool {
        self.unit() == "money"
    }

    /// For an amount of money, the currency's code.
    pub fn unit_in(self, currency: Currency) -> &'static str {
        if self.is_money() { currency.code() } else { self.unit() }
    }

    pub fn is_of_holders(self) -> bool {
        self.needs().iter().any(|metric| metric.spec().scope == Scope::Holder)
    }

    /// Errors accrue too, but people count those and want no rate.
    pub(super) fn is_amount(self) -> bool {
        let of_metric = |spec: &gpuherd_protocol::Spec| {
            spec.aggregation == Aggregation::Sum && spec.unit != "errors"
        };
        self.describe(of_metric, |spec| spec.kind == Kind::Amount)
    }

    pub(super) fn counts_gpus(self) -> bool {
        self.describe(|_| false, |spec| spec.kind == Kind::Count)
    }

    pub(super) fn needs(self) -> &'static [Metric] {
        match self {
            Self::Metric(metric) => std::slice::from_ref(&Metric::ALL[metric as usize]),
            Self::Derived(derived) => SPECS[derived as usize].needs,
        }
    }

    pub(super) fn of(self, totals: &Totals) -> Option<Value> {
        match self {
            Self::Metric(metric) => totals.metric(metric),
            Self::Derived(derived) => (SPECS[derived as usize].value)(totals),
        }
    }
}

/// The stored metrics behind these measures, each once.
pub(super) fn metrics_for<'a>(measures: impl IntoIterator<Item = &'a Measure>) -> Vec<Metric> {
    let mut metrics = Vec::from_iter(measures.into_iter().flat_map(|m| m.needs()).copied());
    metrics.sort_unstable();
    metrics.dedup();
    metrics
}

impl Figures {
    /// `None` if it is unknown, or was not asked for.
    pub fn value(&self, measure: impl Into<Measure>) -> Option<Value> {
        let measure = measure.into();
        let name = measure.name();
        let number = match measure {
            Measure::Metric(metric) => self.metrics.get(metric).or(self.totals.get(metric)),
            Measure::Derived(_) => self.derived.get(name).copied(),
        };
        let estimated = self.estimated_metrics.contains(&name);
        Some(Value { number: number?, estimated, partial: self.partial_metrics.contains(&name) })
    }
}

impl Totals {
    pub fn figures(&self, measures: &[Measure]) -> Figures {
        let mut figures = self.bare_figures();
        for &measure in measures {
            let Some(value) = measure.of(self).filter(|_| figures.value(measure).is_none()) else {
                continue;
            };
            match measure {
                Measure::Derived(_) => _ = figures.derived.insert(measure.name(), value.number),
                Measure::Metric(metric) => match metric.spec().aggregation {
                    Aggregation::Mean => figures.metrics.set(metric, value.number),
                    _ => figures.totals.set(metric, value.number),
                },
            }
            figures.estimated_metrics.extend(value.estimated.then(|| measure.name()));
            figures.partial_metrics.extend(value.partial.then(|| measure.name()));
        }
        figures
    }
}
