//! Prometheus' text format.

use std::fmt::Write;

#[derive(Default)]
pub struct Page(String);

/// A metric whose heading is written. Its samples follow.
pub struct Family<'a> {
    text: &'a mut String,
    name: &'a str,
}

impl Page {
    pub fn family<'a>(&'a mut self, name: &'a str, kind: &str, help: &str) -> Family<'a> {
        _ = writeln!(self.0, "# HELP {name} {help}\n# TYPE {name} {kind}");
        Family { text: &mut self.0, name }
    }

    pub fn gauge<'a>(&'a mut self, name: &'a str, help: &str) -> Family<'a> {
        self.family(name, "gauge", help)
    }

    pub fn finish(self) -> String {
        self.0
    }
}

impl Family<'_> {
    pub fn add(&mut self, labels: &[(&str, &str)], value: impl Into<f64>) {
        self.add_part("", labels, value.into());
    }

    /// An unknown value gets no sample.
    pub fn add_known(&mut self, labels: &[(&str, &str)], value: Option<f64>) {
        value.into_iter().for_each(|value| self.add(labels, value));
    }

    /// Of a histogram.
    pub fn add_part(&mut self, suffix: &str, labels: &[(&str, &str)], value: f64) {
        let label = |(name, text): &(&str, &str)| {
            format!(
                "{name}=\"{}\"",
                text.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n")
            )
        };
        _ = match labels {
            [] => writeln!(self.text, "{}{suffix} {value}", self.name),
            _ => {
                let labels = Vec::from_iter(labels.iter().map(label)).join(",");
                writeln!(self.text, "{}{suffix}{{{labels}}} {value}", self.name)
            }
        };
    }
}
