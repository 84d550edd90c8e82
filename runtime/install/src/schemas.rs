//! Derives the JSON schemas of the manifest, the pin, the index and the key list, and holds `manifests/schemas` to them.

use std::borrow::Cow;

use schemars::generate::SchemaSettings;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde_json::json;

use crate::Digest;
use crate::index::{Index, KeyList};
use crate::manifest::{Manifest, SCHEMA};
use crate::pin::file::{Format1, Format2};

impl JsonSchema for Digest {
    fn schema_name() -> Cow<'static, str> {
        "Sha256".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({ "type": "string", "pattern": "^[0-9a-fA-F]{64}$" })
    }
}

impl JsonSchema for crate::PublicKey {
    fn schema_name() -> Cow<'static, str> {
        "PublicKey".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({ "type": "string", "pattern": "RW[0-9A-Za-z+/]{54}" })
    }
}

/// A pin, in either format.
#[derive(JsonSchema)]
#[schemars(untagged)]
#[expect(dead_code, reason = "only its schema is used")]
enum AnyPin {
    Current(Format2),
    First(Format1),
}

/// Draft 7 is the newest that every TOML editor reads.
fn derive<T: JsonSchema>() -> serde_json::Value {
    SchemaSettings::draft07().into_generator().into_root_schema_for::<T>().to_value()
}

#[test]
fn the_schemas_are_current() {
    let (mut manifest, mut pin) = (derive::<Manifest>(), derive::<AnyPin>());
    manifest["properties"]["schema"]["const"] = json!(SCHEMA);
    pin["title"] = json!(crate::pin::file::PIN_FILE);
    for (name, mut schema) in [
        ("manifest", manifest),
        ("hrx", pin),
        ("index", derive::<Index>()),
        ("keys", derive::<KeyList>()),
    ] {
        schema.sort_all_objects();
        let path = format!("{}/../../manifests/schemas/{name}.json", env!("CARGO_MANIFEST_DIR"));
        expect_test::expect_file![path].assert_eq(&format!("{schema:#}\n"));
    }
}
