//! Every constant, structure and function of our two ABI files, beside the peer's.
//!
//! The build script makes the list from our files, so a new item cannot be left out, and one that
//! the peer lacks does not compile.

use std::any::type_name;
use std::ffi::CStr;
use std::mem::offset_of;

use hrx_exec::backends::amdf::abi as amdf_abi;
use hrx_exec::compilers::loom::abi as loomc_abi;

/// One fact, as each side has it.
#[derive(Debug)]
pub struct Fact {
    /// `constant`, `structure`, `field` or `function`.
    pub kind: &'static str,
    /// What it is about.
    pub name: &'static str,
    /// A value; a size and an alignment; an offset and a size; or a signature.
    pub ours: String,
    /// The same, from the peer.
    pub theirs: String,
}

/// A constant, as text.
trait Value {
    fn text(&self) -> String;
}

macro_rules! displayed {
    ($($type:ty),*) => {$(
        impl Value for $type {
            fn text(&self) -> String {
                self.to_string()
            }
        }
    )*};
}

displayed!(u32, i32, u64, &str);

impl<const N: usize> Value for &[u8; N] {
    fn text(&self) -> String {
        CStr::from_bytes_with_nul(*self).unwrap().to_string_lossy().into()
    }
}

fn size_of_field<S, F>(_: fn(&S) -> &F) -> usize {
    size_of::<F>()
}

/// A function's type, with names in one spelling.
fn signature<S, F>(_: fn(&S) -> &F) -> String {
    let word = |word: &str| {
        let name = word.rsplit("::").next().unwrap().to_lowercase();
        let name = name.trim_start_matches("amdf_").trim_start_matches("loomc_");
        name.trim_end_matches("_t").replace('_', "")
    };
    let words =
        type_name::<F>().split([' ', '(', ')', ',', '<', '>']).filter(|word| !word.is_empty());
    words.map(word).collect::<Vec<_>>().join(" ")
}

impl Fact {
    /// Whether the sides agree. Where we pass only null, our pointer has no type.
    pub fn holds(&self) -> bool {
        let (ours, theirs) = (self.ours.split(' '), self.theirs.split(' '));
        ours.clone().count() == theirs.clone().count()
            && ours.zip(theirs).all(|(ours, theirs)| ours == theirs || ours == "cvoid")
    }
}

macro_rules! facts {
    ($name:ident, $ours:path, $peer:path) => {
        /// The facts of one library.
        pub fn $name() -> Vec<Fact> {
            use {$ours as ours, $peer as peer};
            let mut facts = Vec::new();
            let mut add = |kind, name, ours, theirs| facts.push(Fact { kind, name, ours, theirs });
            facts!(@macros add ours peer $);
            include!(concat!(env!("OUT_DIR"), "/", stringify!($name), ".rs"));
            facts
        }
    };
    (@macros $add:ident $o:ident $p:ident $d:tt) => {
        macro_rules! constant {
            ($d ours:expr, $d theirs:expr) => {
                $add("constant", stringify!($d ours), $d ours.text(), $d theirs.text())
            };
        }
        macro_rules! structure {
            ($d ours:ident, $d theirs:ident: $d($d field:ident)*) => {
                $add("structure", stringify!($d ours), layout::<$o::$d ours>(), layout::<$p::$d theirs>());
                $d($add(
                    "field",
                    stringify!($d ours.$d field),
                    field!($o::$d ours, $d field),
                    field!($p::$d theirs, $d field),
                );)*
            };
        }
        macro_rules! function {
            ($d ours:ident $d our:ident, $d theirs:ident $d their:ident) => {
                $add(
                    "function",
                    stringify!($d ours.$d our),
                    signature(|table: &$o::$d ours| &table.$d our),
                    signature(|table: &$p::$d theirs| &table.$d their),
                )
            };
        }
    };
}

fn layout<T>() -> String {
    format!("{} {}", size_of::<T>(), align_of::<T>())
}

macro_rules! field {
    ($type:ty, $field:ident) => {
        format!("{} {}", offset_of!($type, $field), size_of_field(|whole: &$type| &whole.$field))
    };
}

facts!(amdf, amdf_abi, crate::fabric::native);
facts!(loomc, loomc_abi, crate::loom_ffi);
