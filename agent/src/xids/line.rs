//! The driver's lines in the kernel log.

use crate::survey::pci_address;

/// The driver does not always give this fault its number.
pub const FALLEN_OFF_THE_BUS: u16 = 79;

/// One of `/dev/kmsg`: `PRIORITY,SEQUENCE,MICROSECONDS,FLAGS;TEXT`.
#[derive(Debug, PartialEq)]
pub struct Record<'a> {
    pub sequence: u64,
    pub micros_since_boot: i64,
    pub text: &'a str,
}

#[derive(Debug, PartialEq)]
pub struct Fault {
    pub pci_address: String,
    pub code: u16,
    pub message: String,
}

/// `None` also for what a program wrote to the log, which never has the kernel's own facility.
pub fn record(line: &str) -> Option<Record<'_>> {
    let (header, text) = line.split_once(';')?;
    let mut fields = header.split(',');
    fields.next()?.parse::<u8>().ok().filter(|&priority| priority < 8)?;
    let (sequence, micros_since_boot) =
        (fields.next()?.parse().ok()?, fields.next()?.parse().ok()?);
    Some(Record { sequence, micros_since_boot, text })
}

/// What tells two faults of one code apart, where the second can be graver than the first.
pub fn gravity(code: u16, message: &str) -> &str {
    match code {
        144..=150 => {
            message.split(' ').find(|word| ["Fatal", "Nonfatal"].contains(word)).unwrap_or_default()
        }
        154 => message,
        _ => "",
    }
}

/// One message can span records, so the last GPU that was named is kept.
#[derive(Default)]
pub struct Parser {
    named: Option<String>,
}

impl Parser {
    pub fn fault(&mut self, text: &str) -> Option<Fault> {
        let text = text.strip_prefix("NVRM: ")?.replace("\\x0aNVRM:", "").replace("\\x0a", " ");
        let text = Vec::from_iter(text.split_whitespace()).join(" ");
        if let Some(rest) = text.strip_prefix("Xid (") {
            let (place, rest) = rest.split_once("): ")?;
            let (code, message) = rest.split_once(',').unwrap_or((rest, ""));
            // A MIG slice's numbers follow the address.
            let pci_address = pci_address(place.trim_start_matches("PCI:").split(' ').next()?)?;
            return Some(Fault {
                pci_address,
                code: code.parse().ok()?,
                message: message.trim().into(),
            });
        }
        let address =
            |start| pci_address(text.strip_prefix(start)?.split(' ').next()?.trim_end_matches(':'));
        let here = ["The NVIDIA GPU ", "GPU at ", "GPU "].into_iter().find_map(address);
        if !text.contains("fallen off the bus") {
            let goes_on = text.starts_with("(PCI ID");
            self.named = here.or(self.named.take().filter(|_| goes_on));
            return None;
        }
        Some(Fault {
            pci_address: here.or(self.named.take())?,
            code: FALLEN_OFF_THE_BUS,
            message: text,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::mangled;

    const LINES: [(&str, Option<u16>); 14] = [
        ("NVRM: Xid (PCI:0000:9b:00): 119, pid=7, name=python, Timeout after 6s", Some(119)),
        (
            "NVRM: Xid (0000:9B:00): 13, pid='<unknown>', name=<unknown>, Graphics Exception",
            Some(13),
        ),
        ("NVRM: Xid (PCI:0000:9b:00 GPU-I:02 GPU-CI:00): 31, Ch 00000008", Some(31)),
        ("NVRM: Xid (PCI:0000:9b:00): 45, Ch 00000010, caused by previous Xid 48", Some(45)),
        ("NVRM: Xid (PCI:0000:9b:00): 145, RLW  Nonfatal   XC0 i0 Link -1 (0x0 0x1)", Some(145)),
        ("NVRM: GPU 0000:9b:00.0: GPU has fallen off the bus.", Some(79)),
        (
            "NVRM: The NVIDIA GPU 0000:9b:00.0\\x0aNVRM: (PCI ID: 10de:2330) has\\x0aNVRM: fallen off the bus",
            Some(79),
        ),
        ("NVRM: The NVIDIA GPU 0000:9b:00.0", None),
        ("NVRM: (PCI ID: 10de:2330) installed in this system has", None),
        ("NVRM: fallen off the bus and is not responding to commands.", Some(79)),
        ("NVRM: GPU at PCI:0000:9b:00: GPU-0", None),
        ("NVRM: Rate limiting GSP RPC error prints for GPU at PCI:0000:9b:00", None),
        ("nvidia-nvswitch0: SXid (PCI:0000:9b:00.0): 12028, Non-fatal", None),
        ("trap[12]: NVRM: Xid (PCI:0000:9b:00): 79, in a program's name", None),
    ];

    #[test]
    fn every_shape_of_fault_is_read_and_nothing_else() {
        let mut parser = Parser::default();
        for (text, code) in LINES {
            let found = parser.fault(text).map(|fault| (fault.pci_address, fault.code));
            assert_eq!(found, code.map(|code| ("0000:9b:00.0".to_owned(), code)), "{text}");
        }
    }

    #[test]
    fn only_the_kernels_own_records_count() {
        let expected = Record { sequence: 7, micros_since_boot: 900, text: "a;b" };
        assert_eq!(record("4,7,900,-,caller=T1;a;b"), Some(expected));
        assert_eq!((record("12,7,900,-;a"), record(" SUBSYSTEM=pci;")), (None, None));
    }

    #[test]
    fn a_damaged_line_never_invents_a_code() {
        let mut parser = Parser::default();
        for line in mangled(3, &LINES.map(|(text, _)| format!("4,7,900,-;{text}"))) {
            if let Some(fault) = record(&line).and_then(|record| parser.fault(record.text)) {
                assert!(fault.code == 79 || line.contains(&fault.code.to_string()), "{line:?}");
            }
        }
    }
}
