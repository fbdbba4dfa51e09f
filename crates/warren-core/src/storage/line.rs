//! A waiting line, which any member can leave at once.

use std::hash::Hash;

use hashlink::LinkedHashSet;
use warren_format::{Convert, DecodeError};

/// Distinct values, in the order in which they have joined. Nothing depends on their hashes.
pub(crate) struct Line<T>(LinkedHashSet<T>);

impl<T: Eq + Hash> Default for Line<T> {
    fn default() -> Self {
        Self(LinkedHashSet::new())
    }
}

impl<T: Copy + Eq + Hash> Line<T> {
    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn first(&self) -> Option<T> {
        self.0.front().copied()
    }

    pub fn iter(&self) -> impl Iterator<Item = T> + use<'_, T> {
        self.0.iter().copied()
    }

    /// Adds a value at the back. One that is in the line keeps its place.
    pub fn join(&mut self, value: T) {
        self.0.replace(value);
    }

    pub fn leave(&mut self, value: T) {
        self.0.remove(&value);
    }

    pub fn pop_first(&mut self) -> Option<T> {
        self.0.pop_front()
    }
}

impl<T: Convert + Copy + Eq + Hash> Convert for Line<T> {
    type Form = Vec<T::Form>;

    fn to_form(&self) -> Self::Form {
        self.0.iter().map(T::to_form).collect()
    }

    fn from_form(form: Self::Form) -> Result<Self, DecodeError> {
        form.into_iter().map(T::from_form).collect::<Result<_, _>>().map(Self)
    }
}
