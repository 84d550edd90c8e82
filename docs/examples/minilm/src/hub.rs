//! Downloading the model from Hugging Face.

use std::path::PathBuf;
use std::time::Duration;
use std::{env, fs, process};

use anyhow::{Context, Result, ensure};
use ureq::tls::{RootCerts, TlsConfig};

const REPOSITORY: &str = "https://huggingface.co/sentence-transformers/all-MiniLM-L6-v2";
const REVISION: &str = "1110a243fdf4706b3f48f1d95db1a4f5529b4d41";
/// Each file with its SHA-256.
const FILES: [(&str, &str); 2] = [
    ("tokenizer.json", "be50c3628f2bf5bb5e3a7f17b1f74611b2561a3a27eeab05e5aa30f411572037"),
    ("model.safetensors", "53aa51172d142c89d9012cce15ae4d6cc0ca6895895114379cacb4fab128d9db"),
];
const MAX_BYTES: u64 = 100 << 20;

/// The folder in the user's cache that holds the model, after fetching what it lacks.
pub fn download() -> Result<PathBuf> {
    let cache = env::var_os("XDG_CACHE_HOME").filter(|set| !set.is_empty()).map(PathBuf::from);
    let cache = cache.or_else(|| Some(env::home_dir()?.join(".cache")));
    let folder =
        cache.context("there is no home directory; use --model")?.join("hrx-minilm").join(REVISION);
    fs::create_dir_all(&folder).with_context(|| format!("cannot make {}", folder.display()))?;
    let agent = ureq::Agent::config_builder()
        .tls_config(TlsConfig::builder().root_certs(RootCerts::PlatformVerifier).build())
        .timeout_global(Some(Duration::from_secs(900)))
        .build()
        .new_agent();
    for (name, digest) in FILES {
        let path = folder.join(name);
        if path.exists() {
            continue;
        }
        let url = format!("{REPOSITORY}/resolve/{REVISION}/{name}");
        eprintln!("downloading {url}");
        let fetch =
            || agent.get(&url).call()?.body_mut().with_config().limit(MAX_BYTES).read_to_vec();
        let bytes =
            fetch().with_context(|| format!("cannot fetch {url}; --model takes a folder"))?;
        ensure!(hrx::Digest::of(&bytes).to_string() == digest, "{url} is not the expected file");
        // The file gets its name only when it is whole.
        let partial = folder.join(format!("{name}.{}", process::id()));
        fs::write(&partial, bytes)
            .and_then(|()| fs::rename(&partial, &path))
            .with_context(|| format!("cannot write {}", path.display()))?;
    }
    Ok(folder)
}
