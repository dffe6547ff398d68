//! Values that are not plain numbers: strings, sequences, maps and absent optionals.
//!
//! Each is a [`Tensor`] too, so that a run, a record and a pane carry it as they carry any other value.
//! It has no bytes of its own, so code that reads numbers sees it as empty.

use bytes::Bytes;

use super::{DType, Tensor, counted};

#[derive(PartialEq)]
pub(super) enum Contents {
    Numbers,
    Strings(Vec<String>),
    /// The elements of a sequence, or the keys and the values of a map.
    Items(Vec<Tensor>),
    /// With the dtype that its elements would have, if that is known.
    EmptySequence(Option<DType>),
}

impl Tensor {
    /// The caller gives exactly as many strings as the shape has.
    pub fn from_strings(shape: Vec<usize>, strings: Vec<String>) -> Self {
        Self::holding(DType::String, shape, Bytes::new(), Contents::Strings(strings))
    }

    pub fn sequence(items: Vec<Self>) -> Self {
        if items.is_empty() {
            return Self::empty_sequence(None);
        }
        Self::holding(DType::Sequence, vec![items.len()], Bytes::new(), Contents::Items(items))
    }

    pub fn empty_sequence(element: Option<DType>) -> Self {
        Self::holding(DType::Sequence, vec![0], Bytes::new(), Contents::EmptySequence(element))
    }

    pub fn map(keys: Self, values: Self) -> Self {
        Self::holding(DType::Map, keys.shape().to_vec(), Bytes::new(), Contents::Items(vec![keys, values]))
    }

    pub fn absent() -> Self {
        Self::holding(DType::Absent, Vec::new(), Bytes::new(), Contents::Numbers)
    }

    pub fn is_absent(&self) -> bool {
        self.dtype() == DType::Absent
    }

    /// Empty unless the dtype is `String`.
    pub fn strings(&self) -> &[String] {
        if let Contents::Strings(strings) = &self.0.contents {
            strings
        } else {
            &[]
        }
    }

    /// The elements of a sequence, or the keys and the values of a map.
    pub fn items(&self) -> &[Self] {
        if let Contents::Items(items) = &self.0.contents {
            items
        } else {
            &[]
        }
    }

    /// The dtype of a sequence's elements.
    pub fn item_dtype(&self) -> Option<DType> {
        match &self.0.contents {
            Contents::EmptySequence(dtype) => *dtype,
            _ => self.items().first().map(Self::dtype),
        }
    }

    /// The tensors of numbers or strings that it is made of. Item `i` of `name` is named `name.i`.
    pub fn leaves(&self, name: &str) -> Vec<(String, Self)> {
        match self.dtype() {
            DType::Absent => Vec::new(),
            DType::Sequence | DType::Map => {
                let items = self.items().iter().enumerate();
                items
                    .flat_map(|(index, item)| item.leaves(&format!("{name}.{index}")))
                    .collect()
            }
            _ => vec![(name.to_owned(), self.clone())],
        }
    }

    /// Whether it is of a float type, or holds a tensor that is.
    pub fn has_floats(&self) -> bool {
        self.dtype().is_float() || self.items().iter().any(Self::has_floats)
    }

    /// The memory that its elements take, with those of its items.
    pub fn byte_len(&self) -> usize {
        let of_strings: usize = self.strings().iter().map(String::len).sum();
        let of_items: usize = self.items().iter().map(Self::byte_len).sum();
        self.len() * self.dtype().size() + of_strings + of_items
    }

    /// Gives `hash` the bytes that tell this value from any other of its dtype and shape.
    pub fn hash_contents(&self, hash: &mut dyn FnMut(&[u8])) {
        self.parts().for_each(|part| hash(part.bytes()));
        for string in self.strings() {
            hash(&(string.len() as u64).to_le_bytes());
            hash(string.as_bytes());
        }
        for item in self.items() {
            hash(&item.digest().0);
        }
    }

    /// The first `limit` strings, or the types of the first items.
    pub(super) fn contents_text(&self, limit: usize) -> String {
        let strings = self.strings().iter().map(|string| format!("{:.60}", format!("{string:?}")));
        let mut words: Vec<_> = strings.chain(self.items().iter().map(Self::to_string)).take(limit).collect();
        let count = self.strings().len() + self.items().len();
        if count > limit {
            words.push(format!("… {} in all", counted(count, "item")));
        }
        if words.is_empty() {
            "holds nothing".into()
        } else {
            words.join(" ")
        }
    }
}
