//! Prometheus' text format, with the quoted names of Prometheus 3 and OpenMetrics' exemplars.

use std::borrow::Cow;

use gpuherd_protocol::dcgm::Labels;

#[derive(Debug, PartialEq)]
pub struct Row<'a> {
    pub name: Cow<'a, str>,
    labels: Vec<(Cow<'a, str>, Cow<'a, str>)>,
    pub value: f64,
}

impl Labels for Row<'_> {
    fn get(&self, name: &str) -> Option<&str> {
        self.labels.iter().find(|(own, _)| own == name).map(|(_, value)| &**value)
    }
}

/// Each sample, or the number of a line that is none.
pub fn rows(text: &str) -> impl Iterator<Item = Result<Row<'_>, usize>> {
    let lines = (1..).zip(text.trim_start_matches('\u{feff}').lines().map(str::trim));
    let samples = lines.filter(|(_, line)| !line.is_empty() && !line.starts_with('#'));
    samples.map(|(number, line)| Cursor(line).row().ok_or(number))
}

struct Cursor<'a>(&'a str);

impl<'a> Cursor<'a> {
    fn row(mut self) -> Option<Row<'a>> {
        let (mut name, mut labels) = (self.word().map(Cow::Borrowed), Vec::new());
        if self.eat('{') {
            while !self.eat('}') {
                let key = self.word().map(Cow::Borrowed).or_else(|| self.quoted())?;
                match self.eat('=') {
                    true => labels.push((key, self.quoted()?)),
                    false if name.is_none() => name = Some(key),
                    false => return None,
                }
                (self.eat(',') || self.0.starts_with('}')).then_some(())?;
            }
        }
        let mut rest = self.0.split_whitespace().take_while(|&word| word != "#");
        let value = rest.next()?.parse().ok()?;
        // The timestamp is ignored: a reading belongs to the interval in which it was fetched.
        let ends_well =
            rest.next().is_none_or(|stamp| stamp.parse::<f64>().is_ok()) && rest.next().is_none();
        ends_well.then_some(Row { name: name?, labels, value })
    }

    fn eat(&mut self, wanted: char) -> bool {
        self.0 = self.0.trim_start();
        self.0.strip_prefix(wanted).map(|rest| self.0 = rest.trim_start()).is_some()
    }

    fn word(&mut self) -> Option<&'a str> {
        let is_inside = |c: char| c.is_ascii_alphanumeric() || c == '_' || c == ':';
        let (word, rest) = self.0.split_at(self.0.find(|c| !is_inside(c)).unwrap_or(self.0.len()));
        self.0 = rest;
        Some(word).filter(|word| !word.is_empty())
    }

    fn quoted(&mut self) -> Option<Cow<'a, str>> {
        let inside = self.0.strip_prefix('"')?;
        let mut is_escaped = false;
        let end = inside.find(|c| {
            let ends = c == '"' && !is_escaped;
            is_escaped = c == '\\' && !is_escaped;
            ends
        })?;
        let raw = &inside[..end];
        self.0 = &inside[end + 1..];
        Some(if raw.contains('\\') { unescaped(raw).into() } else { raw.into() })
    }
}

fn unescaped(raw: &str) -> String {
    let pieces = raw.split("\\\\").map(|piece| piece.replace("\\n", "\n").replace("\\\"", "\""));
    Vec::from_iter(pieces).join("\\")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::exporter::escaped;
    use crate::testing::mangled;

    const TEXT: &str = "\u{feff}# HELP a Some {text}\r\n# TYPE a gauge\r\n\r\n\
        a 1\r\n\
        \ta{} \t 2e0   1700000000000\n\
        a { x = \"}\" , } +3.0 # {trace=\"1\"} 9\n\
        {\"a\",\"x.y\"=\"\"} 4\n\
        a{x=\"1\"}5\n\
        a NaN\na -Inf\n# EOF";

    #[test]
    fn every_way_to_write_a_sample_is_read() {
        let all = Vec::from_iter(rows(TEXT).map(Result::unwrap));
        assert!(all.iter().all(|row| row.name == "a"));
        let values = Vec::from_iter(all.iter().map(|row| row.value.to_string()));
        assert_eq!(values, ["1", "2", "3", "4", "5", "NaN", "-inf"]);
        assert_eq!((all[2].label(&["y", "x"]), all[3].label(&["x.y"])), (Some("}"), None));
    }

    #[test]
    fn a_bad_line_is_named_and_spoils_no_other() {
        for bad in [
            "a",
            "a{x=1} 1",
            "a{x=\"1} 1",
            "a{x=\"1\" y=\"2\"} 1",
            "a 1 2 3",
            "a one",
            "{} 1",
            "<html>",
        ] {
            let text = format!("a 1\n{bad}\na 2");
            let values = Vec::from_iter(rows(&text).map(|row| row.map(|row| row.value)));
            assert_eq!(values, [Ok(1.0), Err(2), Ok(2.0)], "{bad}");
        }
    }

    #[test]
    fn any_label_survives_being_written_and_no_text_breaks_the_parser() {
        for text in mangled(5, &[TEXT, "\\n\\\\\"n"]) {
            assert!(rows(&text).count() <= text.lines().count());
            let line = format!("a{{x=\"{}\"}} 1", escaped(&text));
            let [Ok(row)] = &Vec::from_iter(rows(&line))[..] else { panic!("{line:?}") };
            assert_eq!(row.label(&["x"]).unwrap_or_default(), text);
        }
    }
}
