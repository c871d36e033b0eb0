//! One statement for all who want the same kind of thing at about the same time. A round trip costs far
//! more than a row, and a fleet makes a thousand a second.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use tokio::sync::oneshot;

use crate::database::{ROUND_TRIP, within};
use crate::error::Result;

/// It cuts a pause short.
const ENOUGH: usize = 50;
const MOST_WAITING: usize = 2_048;

type Lines<I, O> = BTreeMap<i32, Vec<(I, oneshot::Sender<O>)>>;

/// It has a line for each key. A line exists while a task serves it.
pub struct Gather<I, O> {
    lines: Arc<Mutex<Lines<I, O>>>,
    pace: Pace,
}

/// The pause between groups, while callers keep coming. One that comes alone does not wait.
#[derive(Clone, Copy)]
struct Pace {
    pause: Duration,
    /// It is taken up to so many times, while several wait and they are not enough.
    most_pauses: usize,
}

impl<I, O> Gather<I, O> {
    /// No agent minds a short wait.
    pub fn for_agents() -> Self {
        Self {
            lines: Arc::default(),
            pace: Pace { pause: Duration::from_millis(50), most_pauses: 4 },
        }
    }

    pub fn for_people() -> Self {
        Self {
            lines: Arc::default(),
            pace: Pace { pause: Duration::from_millis(1), most_pauses: 1 },
        }
    }
}

impl<I: Send + 'static, O: Send + 'static> Gather<I, O> {
    /// `work` answers each item in order, and begins after this call. `None` if it fails or the line is
    /// full: the caller then goes on alone, and so learns the cause.
    pub async fn join<F>(
        &self,
        key: i32,
        item: I,
        work: impl Fn(Vec<I>) -> F + Send + 'static,
    ) -> Option<O>
    where
        F: Future<Output = Result<Vec<O>>> + Send + 'static,
    {
        let (answer, answered) = oneshot::channel();
        match lock(&self.lines).entry(key) {
            Entry::Occupied(line) if line.get().len() >= MOST_WAITING => return None,
            Entry::Occupied(line) => line.into_mut().push((item, answer)),
            Entry::Vacant(line) => {
                line.insert(vec![(item, answer)]);
                tokio::spawn(serve(Arc::clone(&self.lines), key, self.pace, work));
            }
        }
        answered.await.ok()
    }
}

async fn serve<I, O, F>(
    lines: Arc<Mutex<Lines<I, O>>>,
    key: i32,
    pace: Pace,
    work: impl Fn(Vec<I>) -> F,
) where
    F: Future<Output = Result<Vec<O>>>,
{
    let close_if_empty = || {
        let mut lines = lock(&lines);
        lines.get(&key).is_none_or(Vec::is_empty) && lines.remove(&key).is_some()
    };
    loop {
        let group = lock(&lines).get_mut(&key).map(std::mem::take).unwrap_or_default();
        let (items, answers): (Vec<_>, Vec<_>) = group.into_iter().unzip();
        let outcomes = within(ROUND_TRIP, work(items)).await.unwrap_or_default();
        // Before the answer, so that a lone caller's next request is not taken for company.
        let is_over = answers.len() == 1 && close_if_empty();
        answers.into_iter().zip(outcomes).for_each(|(answer, own)| _ = answer.send(own));
        if is_over {
            return;
        }
        for _ in 0..pace.most_pauses {
            tokio::time::sleep(pace.pause).await;
            if lock(&lines).get(&key).is_none_or(|line| !(2..ENOUGH).contains(&line.len())) {
                break;
            }
        }
        if close_if_empty() {
            return;
        }
    }
}

fn lock<T>(lines: &Mutex<T>) -> MutexGuard<'_, T> {
    lines.lock().unwrap_or_else(PoisonError::into_inner)
}

#[cfg(test)]
mod tests {
    use futures_util::future::join_all;

    use super::*;
    use crate::error::require;

    async fn with_sum(items: Vec<u32>) -> Result<Vec<(u32, u32)>> {
        require!(!items.contains(&0), "zero");
        Ok(items.iter().map(|&own| (own, items.iter().sum())).collect())
    }

    #[tokio::test]
    async fn callers_with_one_key_share_the_work_and_its_failure() {
        let gather = Gather::for_people();
        let ask = |(key, item)| gather.join(key, item, with_sum);
        let answers = join_all([(1, 1), (2, 10), (1, 2), (3, 0), (3, 5)].map(ask)).await;
        assert_eq!(answers, [Some((1, 3)), Some((10, 10)), Some((2, 3)), None, None]);
        assert_eq!([ask((3, 4)).await, ask((2, 6)).await], [Some((4, 4)), Some((6, 6))]);
        assert!(!lock(&gather.lines).contains_key(&2));
    }
}
