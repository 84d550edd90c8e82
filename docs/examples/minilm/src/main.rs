//! Sentence embeddings with all-MiniLM-L6-v2, on any Vulkan device.

mod hub;
mod model;
mod weights;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};
use clap::Parser;
use hrx::exec::{Device, Selector};
use serde_json::json;
use tokenizers::{Tokenizer, TruncationParams};

use model::{MAX_TOKENS, Model};

/// Print each sentence's tokens and embedding as a line of JSON
#[derive(Parser)]
struct Args {
    #[arg(required = true)]
    sentences: Vec<String>,
    /// A folder with model.safetensors and tokenizer.json [default: download them from Hugging Face]
    #[arg(long, value_name = "DIR")]
    model: Option<PathBuf>,
    /// gpu, cpu or an index [default: a GPU if there is one]
    #[arg(long)]
    device: Option<Selector>,
    /// Also give the median time from ids to vector, and the device's time for each kind of step
    #[arg(long)]
    time: bool,
}

fn main() -> Result<()> {
    let args = Args::parse();
    let bundle = hrx::Bundle::resolve()?;
    let device = Device::open(&bundle, args.device.unwrap_or(Selector::GpuOrCpu))?;
    let folder = args.model.map_or_else(hub::download, Ok)?;

    let path = folder.join("tokenizer.json");
    let mut tokenizer = Tokenizer::from_file(&path)
        .map_err(|error| anyhow!(error))
        .with_context(|| format!("cannot read {}", path.display()))?;
    let truncation = TruncationParams { max_length: MAX_TOKENS, ..Default::default() };
    tokenizer
        .with_padding(None)
        .with_truncation(Some(truncation))
        .map_err(|error| anyhow!(error))?;
    let mut model = Model::load(&bundle, &device, &folder.join("model.safetensors"))?;

    for sentence in &args.sentences {
        let tokens = tokenizer.encode(sentence.as_str(), true).map_err(|error| anyhow!(error))?;
        let ids = tokens.get_ids();
        let mut line = json!({ "ids": ids, "embedding": model.embed(ids)? });
        if args.time {
            line["seconds"] = json!(median_seconds(&mut model, ids)?);
            let mut steps = BTreeMap::<_, f64>::new();
            for node in model.profile()? {
                *steps.entry(node.label).or_default() += node.time.as_secs_f64();
            }
            line["steps"] = json!(steps);
        }
        println!("{line}");
    }
    Ok(())
}

/// Embeds for two seconds, by the host's clock.
fn median_seconds(model: &mut Model, ids: &[u32]) -> Result<f64> {
    let (mut times, begun) = (Vec::new(), Instant::now());
    while begun.elapsed() < Duration::from_secs(2) {
        let start = Instant::now();
        model.embed(ids)?;
        times.push(start.elapsed());
    }
    times.sort();
    Ok(times[times.len() / 2].as_secs_f64())
}
