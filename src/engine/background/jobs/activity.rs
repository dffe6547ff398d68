//! Kinds of job. A job replaces an earlier one of its kind, unless it saves.

/// It is shown as its word.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Activity {
    pub word: &'static str,
}

impl Activity {
    /// The census, which starts unasked.
    pub const COUNTING: Self = Self { word: "counting" };
    pub const RELOADING: Self = Self { word: "reloading" };
    /// It cannot be cancelled, and is finished before the program ends.
    pub const SAVING: Self = Self { word: "saving" };

    /// Whether the user waits for it, sees its progress, and may cancel it.
    pub fn is_in_foreground(self) -> bool {
        ![Self::COUNTING, Self::RELOADING, Self::SAVING].contains(&self)
    }
}
