//! Slurm's short forms for lists: `0-1,3` and `node[08-11],login`.

/// Device files and GRES indexes of one host. Lists of hosts are matched, never expanded.
const MOST_ITEMS: usize = 1_024;

/// Splits at the commas that are outside brackets.
pub fn items(list: &str) -> impl Iterator<Item = &str> {
    let mut depth = 0_i32;
    list.split(move |c| {
        depth += i32::from(matches!(c, '[' | '(')) - i32::from(matches!(c, ']' | ')'));
        c == ',' && depth <= 0
    })
}

fn bounds(range: &str) -> Option<(u64, u64)> {
    let (low, high) = range.split_once('-').unwrap_or((range, range));
    Some((low.parse().ok()?, high.parse().ok()?))
}

pub fn numbers(ranges: &str) -> Vec<u64> {
    let all = ranges.split(',').filter_map(bounds).flat_map(|(low, high)| low..=high);
    all.take(MOST_ITEMS).collect()
}

/// By its full name or its short one, since sites use either.
pub fn has_host(list: &str, host: &str) -> bool {
    items(list).any(|pattern| {
        [host, host.split('.').next().unwrap_or(host)].iter().any(|name| matches(pattern, name))
    })
}

fn matches(pattern: &str, host: &str) -> bool {
    let Some((prefix, rest)) = pattern.split_once('[') else { return pattern == host };
    let Some(((ranges, pattern), host)) = rest.split_once(']').zip(host.strip_prefix(prefix))
    else {
        return false;
    };
    let digits = host.bytes().take_while(u8::is_ascii_digit).count();
    (1..=digits).any(|length| {
        let (written, rest) = host.split_at(length);
        let in_range = |range: &str| {
            let width = range.split('-').next().map_or(0, str::len);
            let number = bounds(range).zip(written.parse::<u64>().ok());
            number.is_some_and(|((low, high), n)| {
                (low..=high).contains(&n) && format!("{n:0width$}") == written
            })
        };
        ranges.split(',').any(in_range) && matches(pattern, rest)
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
