//! A copy of one kind of object, which a watch keeps up to date. When a watch expires, all is listed
//! again, and no pass runs until that list is whole.

use std::collections::HashMap;
use std::fmt::Debug;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use futures_util::StreamExt;
use kube::runtime::WatchStreamExt;
use kube::runtime::watcher::{self, Event, watcher};
use kube::{Api, Resource};
use serde::de::DeserializeOwned;

use crate::link::Trouble;

/// Whole pods take tens of kilobytes each until they are cut down.
const PAGE: u32 = 250;

pub trait Versioned {
    fn uid(&self) -> &str;
    fn version(&self) -> &str;
}

/// By uid. `None` until the first list is whole, and while a new one is being read.
type Objects<T> = Option<HashMap<String, Arc<T>>>;

pub struct Mirror<T>(Arc<Mutex<Objects<T>>>);

impl<T> Clone for Mirror<T> {
    fn clone(&self) -> Self {
        Self(Arc::clone(&self.0))
    }
}

impl<T: Versioned> Mirror<T> {
    pub fn new() -> Self {
        Self(Arc::default())
    }

    fn objects(&self) -> MutexGuard<'_, Objects<T>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn snapshot(&self) -> Option<Vec<Arc<T>>> {
        Some(self.objects().as_ref()?.values().cloned().collect())
    }

    /// With the answer to a write, so that the next pass sees it even if the watch is behind.
    pub fn refresh(&self, object: T) {
        if let Some(known) = self.objects().as_mut().and_then(|all| all.get_mut(object.uid()))
            && !is_older(&object, known)
        {
            *known = Arc::new(object);
        }
    }

    pub async fn follow<K>(self, what: &str, api: Api<K>, cut_down: impl Fn(K) -> Option<T>)
    where
        K: Resource + Clone + DeserializeOwned + Debug + Send + 'static,
    {
        let mut events =
            watcher(api, watcher::Config::default().page_size(PAGE)).default_backoff().boxed();
        let (mut trouble, mut listed) = (Trouble::default(), HashMap::new());
        while let Some(event) = events.next().await {
            // A list starts anew at each attempt, which is no sign that it works.
            let event = match event {
                Ok(Event::Init) => Some(Event::Init),
                other => trouble.note(what, other.map_err(Into::into)),
            };
            let uid = |object: &K| object.meta().uid.clone().unwrap_or_default();
            match event {
                Some(Event::Init) => (*self.objects(), listed) = (None, HashMap::new()),
                Some(Event::InitApply(object)) => {
                    listed
                        .extend(cut_down(object).map(|own| (own.uid().to_owned(), Arc::new(own))));
                }
                Some(Event::InitDone) => *self.objects() = Some(std::mem::take(&mut listed)),
                Some(Event::Apply(object)) => self.set(uid(&object), cut_down(object)),
                Some(Event::Delete(object)) => self.set(uid(&object), None),
                None => {}
            }
        }
    }

    fn set(&self, uid: String, object: Option<T>) {
        let mut objects = self.objects();
        let Some(all) = objects.as_mut() else { return };
        match object {
            Some(new) if all.get(&uid).is_some_and(|known| is_older(&new, known)) => {}
            Some(new) => _ = all.insert(uid, Arc::new(new)),
            None => _ = all.remove(&uid),
        }
    }
}

/// Versions are decimal numbers of any length.
fn is_older<T: Versioned>(one: &T, other: &T) -> bool {
    let [one, other] = [one, other].map(|own| (own.version().len(), own.version()));
    one < other
}
