use std::cmp::Reverse;

use super::Sizes;

/// Each quota's cells in a pool with these hosts. Where hosts differ, the largest are dealt first, to
/// the largest quotas. What exceeds the pool is cut too, and then does not pack.
pub fn cut(quotas: &[u32], hosts: &Sizes) -> Vec<Sizes> {
    let mut cells = vec![Sizes::default(); quotas.len()];
    let mut left = Vec::from_iter(quotas.iter().copied().zip(0..).filter(|&(gpus, _)| gpus > 0));
    let mut rooms = Sizes::default();
    let mut classes = hosts.counts().rev().peekable();
    while let Some((size, mut count)) = classes.next() {
        left.sort_unstable_by_key(|&(gpus, team)| (Reverse(gpus), team));
        for (gpus, team) in &mut left {
            let whole = count.min(*gpus / size);
            cells[*team].add(size, whole);
            (count, *gpus) = (count - whole, *gpus - whole * size);
        }
        rooms.add(size, count);
        // A remainder stays in one piece if it can, so it goes here if no smaller host takes it.
        let Some(&(smaller, _)) = classes.peek() else { break };
        left.sort_unstable_by_key(|&(gpus, team)| (Reverse(gpus), team));
        for (gpus, team) in &mut left {
            if *gpus > smaller && rooms.fill_best(*gpus) {
                cells[*team].add(std::mem::take(gpus), 1);
            }
        }
    }
    let Some(largest) = hosts.at_least(0).next_back() else { return cells };
    for (gpus, team) in left {
        cells[team].add(largest, gpus / largest);
        cells[team].add(gpus % largest, 1);
    }
    cells
}

#[cfg(test)]
mod tests {
    use super::*;

    fn cells(quotas: &[u32], hosts: &[u32]) -> Vec<Vec<u32>> {
        let each = |cells: &Sizes| {
            cells.counts().rev().flat_map(|(size, count)| vec![size; count as usize]).collect()
        };
        cut(quotas, &hosts.iter().copied().collect()).iter().map(each).collect()
    }

    #[test]
    fn a_quota_is_whole_hosts_and_one_remainder() {
        assert_eq!(cells(&[19, 0, 5], &[8; 3]), [vec![8, 8, 3], vec![], vec![5]]);
        assert_eq!(cells(&[20], &[8]), [[8, 8, 4]]);
    }

    #[test]
    fn unlike_hosts_are_dealt_so_that_the_cells_pack() {
        assert_eq!(cells(&[8, 8], &[8, 4, 4]), [vec![8], vec![4, 4]]);
        assert_eq!(cells(&[4, 8], &[8, 4, 4]), [[4], [8]]);
        assert_eq!(cells(&[12, 12], &[16, 8, 8]), [vec![12], vec![8, 4]]);
        assert_eq!(cells(&[13], &[8, 8, 4, 1]), [[8, 5]]);
        assert_eq!(cells(&[8, 8], &[8, 7]), [vec![8], vec![7, 1]]);
    }
}
