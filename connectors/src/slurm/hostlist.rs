//! Slurm's short form for lists of nodes, as in `login,node[08-11,250],r[1-2]n[1-16]`.

use gpuherd_protocol::clusters::MOST_NODES;
use gpuherd_protocol::slurm::{Range, items, ranges};

pub fn expand(list: &str) -> Vec<String> {
    items(list).flat_map(names).take(MOST_NODES).collect()
}

fn names(mut pattern: &str) -> Vec<String> {
    let mut names = vec![String::new()];
    while let Some((text, (list, rest))) =
        pattern.split_once('[').and_then(|(a, b)| Some((a, b.split_once(']')?)))
    {
        let longer = names.iter().flat_map(|name| {
            ranges(list).flat_map(numbers).map(move |number| format!("{name}{text}{number}"))
        });
        (names, pattern) = (longer.take(MOST_NODES).collect(), rest);
    }
    names.into_iter().map(|name| name + pattern).collect()
}

fn numbers(range: Range) -> impl Iterator<Item = String> {
    range.numbers.clone().map(move |number| range.written(number))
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
