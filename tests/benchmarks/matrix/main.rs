//! Sets the results of `hrx bench`, the MiniLM example and PyTorch side by side.
//!
//! It takes the directory where `ci/bench matrix` left them, and the chart's path. It prints the
//! figures of `docs/execution-speed.md`, and draws that chart.

use std::error::Error;
use std::path::Path;
use std::{env, fs};

use plotters::prelude::*;
use serde_json::Value;

type Result<T = ()> = std::result::Result<T, Box<dyn Error>>;

const WIDTH: i32 = 640;
const LABELS: i32 = 150;
const ROW: i32 = 20;

/// One problem, and each kernel's TFLOP/s on it.
struct Panel {
    title: String,
    bars: Vec<Bar>,
}

struct Bar {
    kernel: String,
    tflops: f64,
    is_ours: bool,
}

/// The bars of a report's timed cases at one shape.
fn bars(report: &Value, shape: &str, is_ours: bool) -> Vec<Bar> {
    let bar = |case: &Value| {
        let (kernel, own) = case["name"].as_str()?.split_once('/')?;
        let tflops = case["tflops"].as_f64()?;
        (own == shape && kernel != "gemm-i8").then(|| Bar {
            kernel: kernel.into(),
            tflops,
            is_ours,
        })
    };
    report["cases"].as_array().into_iter().flatten().filter_map(bar).collect()
}

fn draw(path: &str, panels: &[Panel]) -> Result {
    let rows: usize = panels.iter().map(|panel| panel.bars.len() + 2).sum();
    let area = SVGBackend::new(path, (WIDTH as u32, rows as u32 * ROW as u32)).into_drawing_area();
    area.fill(&WHITE)?;
    let text = |text: String, at, size: u32| area.draw(&Text::new(text, at, ("sans-serif", size)));
    let longest =
        panels.iter().flat_map(|panel| &panel.bars).map(|bar| bar.tflops).fold(0.0, f64::max);
    let mut y = 10;
    for panel in panels {
        text(format!("{}, in TFLOP/s", panel.title), (10, y), 18)?;
        for bar in &panel.bars {
            y += ROW;
            let end = LABELS + (bar.tflops / longest * f64::from(WIDTH - LABELS - 50)) as i32;
            let colour =
                if bar.is_ours { RGBColor(0x1f, 0x6f, 0xb4) } else { RGBColor(0xb0, 0xb6, 0xbd) };
            area.draw(&Rectangle::new([(LABELS, y), (end, y + ROW - 5)], colour.filled()))?;
            text(bar.kernel.clone(), (10, y + 2), 16)?;
            text(format!("{:.0}", bar.tflops), (end + 6, y + 2), 16)?;
        }
        y += 2 * ROW;
    }
    Ok(area.present()?)
}

fn main() -> Result {
    let [_, directory, chart] = &Vec::from_iter(env::args())[..] else {
        return Err("usage: hrx-matrix-bench DIRECTORY CHART".into());
    };
    let read = |name| -> Result<Value> {
        Ok(serde_json::from_slice(&fs::read(Path::new(directory).join(name))?)?)
    };
    let (ours, theirs, minilm) = (read("hrx.json")?, read("pytorch.json")?, read("minilm.json")?);
    let mut problems = vec![("GEMM, 4096³".to_owned(), "m=4096,n=4096,k=4096".to_owned())];
    for tokens in [2048, 8192] {
        for (causal, mask) in ["full", "causal"].into_iter().enumerate() {
            let shape = format!("tokens={tokens},heads=32,kv_heads=8,dim=128,causal={causal}");
            problems.push((format!("Attention, {tokens} tokens, {mask}"), shape));
        }
    }
    let mut panels = Vec::new();
    println!("{}, PyTorch {}", ours["device"]["name"], theirs["pytorch"]);
    for (title, shape) in problems {
        let (mut all, others) = (bars(&ours, &shape, true), bars(&theirs, &shape, false));
        let baseline = others.first().ok_or("PyTorch's results lack a shape")?.tflops;
        all.extend(others);
        println!("{title}");
        for Bar { kernel, tflops, .. } in &all {
            println!("  {kernel:18}{tflops:6.1} TFLOP/s {:5.2}", tflops / baseline);
        }
        panels.push(Panel { title, bars: all });
    }
    let vector = |run: &Value| serde_json::from_value::<Vec<f64>>(run["embedding"].clone());
    let (got, expected) = (vector(&minilm)?, vector(&theirs["minilm"])?);
    if got.len() != expected.len() || got.iter().zip(&expected).any(|(a, b)| (a - b).abs() > 1e-5) {
        return Err("MiniLM's embedding is not PyTorch's".into());
    }
    let times = minilm["seconds"].as_f64().zip(theirs["minilm"]["seconds"].as_f64());
    let (with_hrx, with_pytorch) = times.ok_or("the results lack MiniLM's time")?;
    println!("MiniLM: {:.3} ms, and {:.3} ms in PyTorch", with_hrx * 1e3, with_pytorch * 1e3);
    draw(chart, &panels)
}
