//! Shares reads between requests, and is never stale: a read that began after a request arrived has seen
//! all that was committed before.

use std::collections::VecDeque;
use std::sync::{Mutex, PoisonError};
use std::time::Instant;

use crate::error::Result;

const KEPT: usize = 16;

pub struct Latest<T>(Mutex<VecDeque<Read<T>>>);

struct Read<T> {
    key: Vec<u8>,
    began: Instant,
    value: T,
}

impl<T: Clone> Latest<T> {
    pub const fn new() -> Self {
        Self(Mutex::new(VecDeque::new()))
    }

    pub async fn read(
        &self,
        key: Vec<u8>,
        arrived: Instant,
        own: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        let reads = || self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(read) = reads().iter().find(|read| read.began > arrived && read.key == key) {
            return Ok(read.value.clone());
        }
        let began = Instant::now();
        let value = own.await?;
        let mut reads = reads();
        reads.truncate(KEPT - 1);
        reads.push_front(Read { key, began, value: value.clone() });
        Ok(value)
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[tokio::test]
    async fn only_a_read_of_the_same_key_that_began_later_is_shared() -> Result<()> {
        let (latest, before) = (Latest::new(), Instant::now() - Duration::from_secs(1));
        let during = latest.read(vec![1], before, async { Ok(Instant::now()) }).await?;
        assert_eq!(latest.read(vec![1], before, async { Ok(before) }).await?, during);
        assert_eq!(latest.read(vec![2], before, async { Ok(before) }).await?, before);
        assert_eq!(latest.read(vec![1], during, async { Ok(before) }).await?, before);
        Ok(())
    }
}
