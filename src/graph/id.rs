//! Places in a list that cannot be taken for places in another. The list itself is a `TiVec`.

use std::{marker::PhantomData, ops::Range};

/// Defines a newtype for a place in one kind of list.
macro_rules! id {
    ($(#[$documentation:meta])* $visibility:vis struct $name:ident;) => {
        $(#[$documentation])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
        $visibility struct $name(usize);

        impl $name {
            pub const fn new(index: usize) -> Self {
                Self(index)
            }

            pub const fn index(self) -> usize {
                self.0
            }
        }

        impl From<usize> for $name {
            fn from(index: usize) -> Self {
                Self::new(index)
            }
        }

        impl From<$name> for usize {
            fn from(id: $name) -> Self {
                id.index()
            }
        }
    };
}

pub(crate) use id;

/// Ids that follow one another.
#[derive(Clone, Debug, Default)]
pub struct IdRange<Id> {
    indices: Range<usize>,
    id: PhantomData<Id>,
}

impl<Id: From<usize> + Into<usize>> IdRange<Id> {
    pub fn new(start: Id, count: usize) -> Self {
        let start = start.into();
        Self { indices: start..start + count, id: PhantomData }
    }

    pub fn iter(&self) -> impl DoubleEndedIterator<Item = Id> + ExactSizeIterator + Clone + use<Id> {
        self.indices.clone().map(Id::from)
    }

    pub fn len(&self) -> usize {
        self.indices.len()
    }

    pub fn contains(&self, id: Id) -> bool {
        self.indices.contains(&id.into())
    }

    /// How many ids of the range come before this one.
    pub fn position(&self, id: Id) -> usize {
        id.into() - self.indices.start
    }
}
