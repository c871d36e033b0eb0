//! The numbers and the hosts that Slurm's lists stand for.

use gpuherd_protocol::slurm::{items, ranges};

/// Device files and GRES indexes of one host. Lists of hosts are matched, never expanded.
const MOST_ITEMS: usize = 1_024;

pub fn numbers(list: &str) -> Vec<u64> {
    ranges(list).flat_map(|range| range.numbers).take(MOST_ITEMS).collect()
}

/// By its full name or its short one, since sites use either.
pub fn has_host(list: &str, host: &str) -> bool {
    items(list).any(|pattern| {
        [host, host.split('.').next().unwrap_or(host)].iter().any(|name| matches(pattern, name))
    })
}

fn matches(pattern: &str, host: &str) -> bool {
    let Some((prefix, rest)) = pattern.split_once('[') else { return pattern == host };
    let Some(((list, pattern), host)) = rest.split_once(']').zip(host.strip_prefix(prefix)) else {
        return false;
    };
    let digits = host.bytes().take_while(u8::is_ascii_digit).count();
    (1..=digits).any(|length| {
        let (written, rest) = host.split_at(length);
        let is_listed = |number: u64| {
            ranges(list)
                .any(|range| range.numbers.contains(&number) && range.written(number) == written)
        };
        written.parse::<u64>().is_ok_and(is_listed) && matches(pattern, rest)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_host_is_in_a_list_only_as_it_is_written_there() {
        let list = "login,node[08-11,250],r[1-2]n[1-16]-ib";
        for host in ["login", "node08", "node11", "node250", "r2n16-ib"] {
            assert!(has_host(list, host), "{host}");
        }
        for host in ["node8", "node12", "node0250", "node", "r2n16", "r3n1-ib", "log"] {
            assert!(!has_host(list, host), "{host}");
        }
    }

    #[test]
    fn any_set_of_numbers_survives_its_short_form() {
        let mut rng = fastrand::Rng::with_seed(8);
        for _ in 0..500 {
            let set = Vec::from_iter((0..40).filter(|_| rng.bool()));
            let runs = set
                .chunk_by(|a, b| a + 1 == *b)
                .map(|run| format!("{:02}-{:02}", run[0], run[run.len() - 1]));
            let written = Vec::from_iter(runs).join(",");
            assert_eq!(numbers(&written), set);
            let found =
                (0..40).filter(|n| has_host(&format!("a,n[{written}]x"), &format!("n{n:02}x")));
            assert_eq!(Vec::from_iter(found), set);
        }
        assert_eq!(numbers("0-99999999999").len(), MOST_ITEMS);
    }
}
