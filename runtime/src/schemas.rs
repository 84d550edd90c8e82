//! Derives the JSON schemas of the manifest and the pin, and holds `manifests/schemas` to them.

use std::borrow::Cow;

use schemars::generate::SchemaSettings;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde_json::json;

use crate::Digest;
use crate::manifest::{Manifest, SCHEMA};

impl JsonSchema for Digest {
    fn schema_name() -> Cow<'static, str> {
        "Sha256".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({ "type": "string", "pattern": "^[0-9a-fA-F]{64}$" })
    }
}

/// Draft 7 is the newest that every TOML editor reads.
fn derive<T: JsonSchema>() -> serde_json::Value {
    SchemaSettings::draft07().into_generator().into_root_schema_for::<T>().to_value()
}

#[test]
fn the_schemas_are_current() {
    let (mut manifest, mut pin) = (derive::<Manifest>(), derive::<crate::pin::file::Fields>());
    manifest["properties"]["schema"]["const"] = json!(SCHEMA);
    pin["title"] = json!(crate::internal::PIN_FILE);
    for (name, mut schema) in [("manifest", manifest), ("hrx", pin)] {
        schema.sort_all_objects();
        let path = format!("{}/../manifests/schemas/{name}.json", env!("CARGO_MANIFEST_DIR"));
        expect_test::expect_file![path].assert_eq(&format!("{schema:#}\n"));
    }
}
