//! Writes artifacts to an OCI registry, as `oras push` does.

use std::sync::Arc;

use hrx_install::fetch::http::{Call, Upload, header};
use hrx_install::fetch::registry::{Registry, TITLE};
use hrx_install::{Digest, Error, Result};
use hrx_tools::terminal;
use reqwest::Method;
use reqwest::header::{CONTENT_TYPE, LINK, LOCATION};
use serde::Deserialize;
use serde_json::json;

use super::site::{Blob, Content};

const MANIFEST_TYPE: &str = "application/vnd.oci.image.manifest.v1+json";
/// An artifact has this in place of an image's configuration.
const EMPTY: &[u8] = b"{}";

/// Uploads the `blobs` that the repository lacks, and gives the manifest of an artifact of them.
pub fn upload(registry: &Registry, kind: &str, blobs: &[Blob]) -> Result<Vec<u8>> {
    let config = Blob::bytes("", EMPTY.to_vec());
    blobs.iter().chain([&config]).try_for_each(|blob| upload_blob(registry, blob))?;
    let layer = |blob: &Blob| {
        json!({
            "mediaType": "application/octet-stream", "digest": format!("sha256:{}", blob.digest),
            "size": blob.size, "annotations": { TITLE: blob.name },
        })
    };
    let manifest = json!({
        "schemaVersion": 2,
        "mediaType": MANIFEST_TYPE,
        "artifactType": format!("application/vnd.hrx.{kind}.v1"),
        "config": { "mediaType": "application/vnd.oci.empty.v1+json", "digest": format!("sha256:{}", config.digest), "size": config.size },
        "layers": blobs.iter().map(layer).collect::<Vec<_>>(),
    });
    Ok(manifest.to_string().into_bytes())
}

/// Points `tag` at `manifest`.
pub fn tag(registry: &Registry, tag: &str, manifest: &[u8]) -> Result<()> {
    let call = registry.call(Method::PUT, &format!("manifests/{tag}"))?;
    registry.request(&call.header(CONTENT_TYPE, MANIFEST_TYPE).body(manifest.to_vec())).map(drop)
}

fn upload_blob(registry: &Registry, blob: &Blob) -> Result<()> {
    match registry.request(&registry.call(Method::HEAD, &format!("blobs/sha256:{}", blob.digest))?)
    {
        Err(Error::NotFound { .. }) => {}
        known => return known.map(drop),
    }
    let _spinner = terminal::spinner(format!("Uploading {}", blob.name));
    let started =
        registry.request(&registry.call(Method::POST, "blobs/uploads/")?.body(Vec::new()))?;
    let mut call = registry.call(Method::PUT, header(&started, LOCATION).unwrap_or_default())?;
    call.url.query_pairs_mut().append_pair("digest", &format!("sha256:{}", blob.digest));
    let mut call: Call = call.header(CONTENT_TYPE, "application/octet-stream");
    match blob.content.clone() {
        Content::Bytes(bytes) => call = call.body(bytes),
        Content::File(path) => {
            let open = move || Ok(tokio::fs::File::from_std(std::fs::File::open(&path)?).into());
            call.upload = Some(Upload { size: blob.size, open: Arc::new(open) });
        }
    }
    registry.request(&call).map(drop)
}

/// Every tag of the repository. One that does not exist yet has none.
pub fn tags(registry: &Registry) -> Result<Vec<String>> {
    #[derive(Deserialize)]
    struct Page {
        tags: Option<Vec<String>>,
    }
    let (mut tags, mut next) = (Vec::new(), Some("tags/list".to_owned()));
    while let Some(path) = next {
        let response = match registry.request(&registry.call(Method::GET, &path)?) {
            Err(Error::NotFound { .. }) => break,
            response => response?,
        };
        let link =
            header(&response, LINK).and_then(|link| link.strip_prefix('<')?.split('>').next());
        next = link.filter(|link| *link != path).map(str::to_owned);
        tags.extend(registry.parse::<Page>(&registry.bytes(response)?)?.tags.unwrap_or_default());
    }
    Ok(tags)
}

/// The contents of a small blob.
pub fn read(registry: &Arc<Registry>, digest: Digest, limit: u64) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    hrx_install::fetch::download_blob(registry, digest, limit, &mut bytes).map(|()| bytes)
}
