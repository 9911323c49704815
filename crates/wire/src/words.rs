//! Enums whose values are written as words.

/// Declares such an enum with each variant's word, and gives it `ALL`, `as_str` and `parse`. It is
/// also displayed and serialized as its word.
#[macro_export]
#[doc(hidden)]
macro_rules! words {
    ($(#[$meta:meta])* pub enum $name:ident { $($(#[$doc:meta])* $variant:ident = $word:literal,)* }) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[derive(serde::Serialize, serde::Deserialize)]
        $(#[$meta])*
        pub enum $name {
            $($(#[$doc])* #[serde(rename = $word)] $variant,)*
        }

        impl $name {
            /// Every value, each at the position that `as usize` gives it.
            pub const ALL: [Self; [$($word),*].len()] = [$(Self::$variant),*];

            /// The value's word.
            pub fn as_str(self) -> &'static str {
                [$($word),*][self as usize]
            }

            /// The value that has this word.
            pub fn parse(word: &str) -> Option<Self> {
                Self::ALL.into_iter().find(|value| value.as_str() == word)
            }
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.pad(self.as_str())
            }
        }
    };
}
