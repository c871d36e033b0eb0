//! NVML and dcgm-exporter as one source. Where NVML is there it says which GPUs exist, and DCGM only
//! improves their readings: with a hung driver, the exporter goes on serving its last values.

use std::time::{Duration, Instant};

use anyhow::Result;
use gpuherd_protocol::{Cause, Problem};

use crate::dcgm::Dcgm;
use crate::driver::Driver;
use crate::holders::Claim;
use crate::nvml::NO_LIBRARY_FIX;
use crate::pause::Gate;
use crate::settings::Sampling;
use crate::survey::Survey;

pub struct Sources {
    driver: Option<Driver>,
    dcgm: Option<Dcgm>,
}

#[derive(Default)]
pub struct Found {
    pub survey: Survey,
    /// A source listed the GPUs, so any that it left out is lost.
    pub is_whole: bool,
    pub hearsay: Vec<Claim>,
}

impl Sources {
    pub fn new(sampling: &Sampling) -> Result<Self> {
        let driver = |library| {
            Driver::new(library, sampling.files.root.clone(), Gate(sampling.state.clone()))
        };
        Ok(Self {
            driver: sampling.nvml_library.clone().map(driver),
            dcgm: sampling.dcgm_url.as_ref().map(Dcgm::new).transpose()?,
        })
    }

    /// See [`Driver::tend`].
    pub fn tend(&mut self, patience: Duration) -> Option<Survey> {
        self.driver.as_mut()?.tend(patience)
    }

    /// Ends an interval of so many seconds.
    pub fn read(&mut self, seconds: u32, patience: Duration) -> Found {
        let deadline = Instant::now() + patience;
        self.dcgm.iter_mut().for_each(Dcgm::ask);
        let by_nvml = self.driver.as_mut().map(Driver::read);
        let by_dcgm = self.dcgm.as_mut().map(|dcgm| dcgm.answer(deadline));
        let is_unusable = |problem: &Problem| problem.code == Cause::NoDriver.code();
        let mut found = Found::default();
        match (by_nvml, by_dcgm) {
            (Some(Ok(survey)), second) => {
                (found.survey, found.is_whole) = (survey, true);
                match second {
                    Some(Ok(scrape)) => {
                        found.survey.improve(scrape.survey);
                        found.hearsay = scrape.claims;
                    }
                    other => found.survey.problems.extend(other.and_then(Result::err)),
                }
            }
            (first, Some(Ok(scrape)))
                if first.as_ref().is_none_or(|own| own.as_ref().is_err_and(is_unusable)) =>
            {
                found = Found { survey: scrape.survey, is_whole: true, hearsay: scrape.claims };
                // A library that is there and fails still needs putting right.
                let broken = first
                    .and_then(Result::err)
                    .filter(|own| !own.message.ends_with(NO_LIBRARY_FIX));
                found.survey.problems.extend(broken);
            }
            (first, second) => {
                let alone = || {
                    Cause::NoGpus.problem("dcgm-exporter is the only source, and it shows no GPU")
                };
                found.survey.problems.push(first.and_then(Result::err).unwrap_or_else(alone));
                found.survey.problems.extend(second.and_then(Result::err));
            }
        }
        found.survey.gpus.iter_mut().for_each(|gpu| gpu.settle(seconds));
        found
    }
}
