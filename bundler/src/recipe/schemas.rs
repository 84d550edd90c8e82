//! Holds `manifests/schemas` to the types that read a recipe, an image and a series.

use schemars::generate::SchemaSettings;
use serde_json::json;

use super::format::{Image, Recipe, Series};

#[test]
fn the_schemas_are_current() {
    let draft = || SchemaSettings::draft07().into_generator();
    for (name, schema) in [
        ("recipe", draft().into_root_schema_for::<Recipe>()),
        ("image", draft().into_root_schema_for::<Image>()),
        ("series", draft().into_root_schema_for::<Series>()),
    ] {
        let mut schema = schema.to_value();
        schema["properties"]["schema"] =
            json!({ "description": "The format's version.", "const": super::document::SCHEMA });
        schema.sort_all_objects();
        let path = format!("{}/../manifests/schemas/{name}.json", env!("CARGO_MANIFEST_DIR"));
        expect_test::expect_file![path].assert_eq(&format!("{schema:#}\n"));
    }
}
