//! Our notes on the runtime's objects, by the addresses that the program holds.

use std::{collections::BTreeMap, sync::Mutex};

use crate::guard::lock;

pub struct Handles<T>(Mutex<BTreeMap<usize, T>>);

impl<T> Handles<T> {
    pub const fn new() -> Self {
        Self(Mutex::new(BTreeMap::new()))
    }

    pub fn insert<H>(&self, handle: *const H, notes: T) {
        lock(&self.0).insert(handle.addr(), notes);
    }

    /// This must come before the object is released, since another thread may get its address at once.
    pub fn remove<H>(&self, handle: *const H) {
        lock(&self.0).remove(&handle.addr());
    }

    pub fn get<H>(&self, handle: *const H) -> Option<T>
    where
        T: Clone,
    {
        lock(&self.0).get(&handle.addr()).cloned()
    }

    pub fn change<H>(&self, handle: *const H, change: impl FnOnce(&mut T))
    where
        T: Default,
    {
        change(lock(&self.0).entry(handle.addr()).or_default());
    }
}
