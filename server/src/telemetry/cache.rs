//! A bounded map that keeps what is in use. If it started afresh when full, a whole fleet would ask the
//! database for its ids in the same ten seconds.

use std::hash::Hash;
use std::sync::{Mutex, MutexGuard, PoisonError};

use foldhash::HashMap;

use crate::accounts::OrganisationId;

pub struct Cache<K, V>(Mutex<Generations<(OrganisationId, K), V>>);

/// When the young fill up they become the old, of which each that is used becomes young again.
struct Generations<K, V> {
    young: HashMap<K, V>,
    old: HashMap<K, V>,
    size: usize,
}

impl<K: Eq + Hash + Clone, V: Clone> Cache<K, V> {
    /// It holds up to twice this.
    pub fn new(size: usize) -> Self {
        Self(Mutex::new(Generations::new(size)))
    }

    fn entries(&self) -> MutexGuard<'_, Generations<(OrganisationId, K), V>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn get(&self, organisation: OrganisationId, key: K) -> Option<V> {
        self.entries().get((organisation, key))
    }

    pub fn insert(&self, organisation: OrganisationId, key: K, value: V) {
        self.entries().insert((organisation, key), value);
    }

    /// The entries that it has, and the keys that it lacks.
    pub fn split(&self, organisation: OrganisationId, keys: &[K]) -> (Vec<(K, V)>, Vec<K>) {
        let (mut found, mut missing) = (Vec::with_capacity(keys.len()), Vec::new());
        let mut entries = self.entries();
        for key in keys {
            match entries.get((organisation, key.clone())) {
                Some(value) => found.push((key.clone(), value)),
                None => missing.push(key.clone()),
            }
        }
        (found, missing)
    }
}

impl<K: Eq + Hash, V: Clone> Generations<K, V> {
    fn new(size: usize) -> Self {
        Self { young: HashMap::default(), old: HashMap::default(), size }
    }

    fn get(&mut self, key: K) -> Option<V> {
        if let Some(value) = self.young.get(&key) {
            return Some(value.clone());
        }
        let value = self.old.remove(&key)?;
        self.insert(key, value.clone());
        Some(value)
    }

    fn insert(&mut self, key: K, value: V) {
        if self.young.len() >= self.size {
            self.old = std::mem::take(&mut self.young);
        }
        self.young.insert(key, value);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_is_in_use_outlasts_any_number_of_others() {
        let mut cache = Generations::new(4);
        cache.insert(0, 0);
        for key in 1..100 {
            cache.insert(key, key);
            assert_eq!(cache.get(0), Some(0));
            assert!(cache.young.len() + cache.old.len() <= 8);
        }
        assert_eq!([cache.get(1), cache.get(99)], [None, Some(99)]);
    }
}
