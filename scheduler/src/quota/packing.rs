use rustc_hash::FxHashSet;

use super::Sizes;

/// Packing is hard in general. Only remainders that nearly fill the pool need a search at all, and
/// one that takes more steps than this is answered with no.
const MOST_STEPS: usize = 2_000;

/// Whether every cell fits into some room.
pub fn packs(cells: &Sizes, rooms: &Sizes) -> bool {
    let (mut rooms, mut rest) = (rooms.clone(), Vec::new());
    if cells.gpus() > rooms.gpus() {
        return false;
    }
    // A room of just its size is never the wrong place for a cell.
    for (size, count) in cells.counts().rev() {
        rest.extend(std::iter::repeat_n(size, (count - rooms.take(size, count)) as usize));
    }
    let mut greedy = rooms.clone();
    rest.iter().all(|&cell| greedy.fill_best(cell))
        || search(&rest, rooms, &mut FxHashSet::default())
}

/// The cells come largest first. What is left of the rooms also tells how many cells are placed.
fn search(cells: &[u32], rooms: Sizes, tried: &mut FxHashSet<Sizes>) -> bool {
    let (Some((&cell, rest)), Some(&smallest)) = (cells.split_first(), cells.last()) else {
        return true;
    };
    let of_use = rooms.counts().filter(|&(size, _)| size >= smallest);
    if of_use.map(|(size, count)| size * count).sum::<u32>() < cells.iter().sum()
        || tried.len() >= MOST_STEPS
        || !tried.insert(rooms.clone())
    {
        return false;
    }
    rooms.at_least(cell).any(|room| {
        let mut after = rooms.clone();
        after.fill(room, cell);
        search(rest, after, tried)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn by_trying_everything(cells: &[u32], rooms: &mut [u32]) -> bool {
        let Some((&cell, rest)) = cells.split_first() else { return true };
        (0..rooms.len()).any(|at| {
            rooms[at] >= cell && {
                rooms[at] -= cell;
                let fits = by_trying_everything(rest, rooms);
                rooms[at] += cell;
                fits
            }
        })
    }

    fn sizes(each: &[u32]) -> Sizes {
        each.iter().copied().collect()
    }

    #[test]
    fn enough_gpus_are_not_enough() {
        assert!(!packs(&sizes(&[5, 5, 5]), &sizes(&[8, 8])));
        assert!(packs(&sizes(&[4, 3, 3, 2, 2, 2]), &sizes(&[8, 8])), "best fit alone fails here");
    }

    #[test]
    fn it_agrees_with_trying_everything() {
        let mut rng = fastrand::Rng::with_seed(4);
        for _ in 0..2_000 {
            let mut rooms = Vec::from_iter((0..rng.usize(1..5)).map(|_| rng.u32(4..=8)));
            let cells = Vec::from_iter((0..rng.usize(1..8)).map(|_| rng.u32(1..=6)));
            assert_eq!(
                packs(&sizes(&cells), &sizes(&rooms)),
                by_trying_everything(&cells, &mut rooms),
                "{cells:?} in {rooms:?}"
            );
        }
    }
}
