//! Reads a TOML file, and turns its faults into messages with a line and a suggestion.

use std::path::{Path, PathBuf};

use serde::de::DeserializeOwned;

use super::error::{Place, RecipeError, Rule};
use super::text::nearest;
use crate::disk::tree::Node;

/// The version of the recipe, image, series and lock formats.
pub const SCHEMA: u32 = 1;
const MAX_SIZE: u64 = 4 << 20;

/// A file's text, as UTF-8 with Unix line ends whatever editor saved it.
pub struct Document {
    path: PathBuf,
    text: String,
}

impl Document {
    pub fn read(path: &Path) -> crate::Result<Self> {
        let bytes = match hrx_install::files::read_limited(
            path,
            "a recipe, image, series or lock",
            MAX_SIZE,
        ) {
            Err(hrx_install::Error::NotFound { .. }) => {
                return Err(RecipeError::Missing { path: path.to_owned() }.into());
            }
            bytes => bytes?,
        };
        let text = hrx_install::text::decode(&bytes)
            .ok_or_else(|| RecipeError::Encoding { path: path.to_owned() })?;
        Ok(Self::new(path, &text))
    }

    pub fn new(path: &Path, text: &str) -> Self {
        Self { path: path.to_owned(), text: text.replace("\r\n", "\n") }
    }

    /// The copy that goes into a bundle.
    pub fn node(&self) -> Node {
        Node::bytes(self.text.as_bytes(), false)
    }

    pub fn parse<T: DeserializeOwned>(&self) -> Result<T, RecipeError> {
        #[derive(serde::Deserialize)]
        struct Versioned {
            schema: Option<i64>,
        }
        let versioned: Versioned =
            toml::from_str(&self.text).map_err(|error| self.explain(&error))?;
        if let Some(found) = versioned.schema.filter(|found| *found != i64::from(SCHEMA)) {
            return Err(RecipeError::Schema { path: self.path.clone(), found, known: SCHEMA });
        }
        toml::from_str(&self.text).map_err(|error| self.explain(&error))
    }

    fn explain(&self, error: &toml::de::Error) -> RecipeError {
        let (place, message) =
            (self.place(error.span().map_or(0, |span| span.start)), error.message());
        for (opening, kind) in [("unknown field `", "key"), ("unknown variant `", "value")] {
            if let Some((found, valid)) =
                message.strip_prefix(opening).and_then(|rest| rest.rsplit_once("`, expected "))
            {
                let valid: Vec<_> = valid.split('`').skip(1).step_by(2).collect();
                return unknown(place, kind, found, &valid);
            }
        }
        RecipeError::Syntax { place, message: message.replace("missing field", "missing key") }
    }

    fn place(&self, offset: usize) -> Place {
        let line = self.text.bytes().take(offset).filter(|byte| *byte == b'\n').count() + 1;
        Place { path: self.path.clone(), line }
    }

    /// Where `key` stands in entry number `index` of the array of tables called `table`.
    pub fn place_of(&self, table: &str, index: usize, key: &str) -> Place {
        let offset = toml::de::DeTable::parse(&self.text).ok().and_then(|root| {
            let entry = root.get_ref().get(table)?.get_ref().get(index)?;
            Some(entry.get_ref().get(key).unwrap_or(entry).span().start)
        });
        self.place(offset.unwrap_or(0))
    }
}

/// The error for a word that is none of the `valid` ones.
pub fn unknown(place: Place, kind: &'static str, found: &str, valid: &[&str]) -> RecipeError {
    match nearest(found, valid.iter().copied()) {
        Some(nearest) => RecipeError::Unknown {
            place,
            kind,
            found: found.to_owned(),
            nearest: nearest.to_owned(),
            valid: valid.join(", "),
        },
        None => RecipeError::Rule {
            place,
            subject: format!("the {kind} `{found}`"),
            rule: Rule::Undefined,
        },
    }
}
