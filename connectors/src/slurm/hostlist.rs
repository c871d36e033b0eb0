//! Slurm's short form for lists of nodes, as in `login,node[08-11,250],r[1-2]n[1-16]`.

use gpuherd_protocol::clusters::MOST_NODES;

/// Splits at the commas that are outside brackets.
pub fn items(list: &str) -> impl Iterator<Item = &str> {
    let mut depth = 0_i32;
    let at_comma = move |c| {
        match c {
            '[' | '(' => depth += 1,
            ']' | ')' => depth -= 1,
            _ => {}
        }
        c == ',' && depth <= 0
    };
    list.split(at_comma).filter(|item| !item.is_empty())
}

pub fn expand(list: &str) -> Vec<String> {
    items(list).flat_map(names).take(MOST_NODES).collect()
}

fn names(mut pattern: &str) -> Vec<String> {
    let mut names = vec![String::new()];
    while let Some((text, (ranges, rest))) =
        pattern.split_once('[').and_then(|(a, b)| Some((a, b.split_once(']')?)))
    {
        let longer = names.iter().flat_map(|name| {
            ranges.split(',').flat_map(numbers).map(move |number| format!("{name}{text}{number}"))
        });
        (names, pattern) = (longer.take(MOST_NODES).collect(), rest);
    }
    names.into_iter().map(|name| name + pattern).collect()
}

/// As wide as the first is written.
fn numbers(range: &str) -> impl Iterator<Item = String> {
    let (low, high) = range.split_once('-').unwrap_or((range, range));
    let (width, bounds) = (low.len().min(20), low.parse::<u64>().ok().zip(high.parse().ok()));
    bounds
        .into_iter()
        .flat_map(|(low, high)| low..=high)
        .map(move |number| format!("{number:0width$}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lists_keep_their_padding_and_are_bounded() {
        assert_eq!(
            expand("login,node[08-10,250],r[1-2]n[1-2]-ib").join(" "),
            "login node08 node09 node10 node250 r1n1-ib r1n2-ib r2n1-ib r2n2-ib"
        );
        assert_eq!(expand("").len(), 0);
        assert_eq!(expand("n[0-99999999999]x[0-99999999]").len(), MOST_NODES);
    }
}
