//! The BERT encoder of all-MiniLM-L6-v2 in fp32, as one graph that serves every length.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use hrx::Bundle;
use hrx::exec::{
    Arg, Buffer, CompileRequest, Compiler, Device, Graph, GraphBuilder, Kernel, Node, NodeTime,
    Source, Stream, args,
};

use crate::weights::Weights;

/// Where sentence-transformers cuts a text for this model.
pub const MAX_TOKENS: usize = 256;
const VOCABULARY: usize = 30522;
const POSITIONS: usize = 512;
const LAYERS: usize = 6;
const HEADS: usize = 12;
const WIDTH: usize = 384;
const INNER: usize = 1536;
/// The tokens, and the outputs of each, that one workgroup of `linear.comp` makes.
const TILE: usize = 8;

pub struct Model {
    stream: Stream,
    graph: Graph,
    steps: Vec<Step>,
    ids: Buffer<u32>,
    embedding: Buffer<f32>,
}

/// A node of the graph, and how it depends on the number of tokens.
struct Step {
    node: Node,
    /// The position of the argument that is the number of tokens.
    argument: usize,
    /// The grid is this many workgroups wide, and has a row for each `tokens_per_row` tokens.
    across: usize,
    tokens_per_row: usize,
}

impl Step {
    fn grid(&self, tokens: usize) -> [u32; 2] {
        [self.across as u32, tokens.div_ceil(self.tokens_per_row) as u32]
    }
}

/// Uploads the weights and records the graph, which keeps them alive.
struct Builder {
    compiler: Compiler,
    weights: Weights,
    stream: Stream,
    graph: GraphBuilder,
    steps: Vec<Step>,
}

impl Builder {
    fn kernel(&self, name: &str, text: &str, constants: &[(&str, usize)]) -> Result<Kernel> {
        let device = self.stream.device();
        let source =
            Source::new(name, text).with_file("total.glsl", include_str!("../kernels/total.glsl"));
        let mut request = CompileRequest::new(source, &device.info().target);
        let sizes =
            [("WIDTH", WIDTH), ("HEADS", HEADS), ("MAX_TOKENS", MAX_TOKENS), ("TILE", TILE)];
        for (name, value) in sizes.iter().chain(constants) {
            request = request.constant(*name, value);
        }
        Ok(device.load(&self.compiler.compile(&request)?)?)
    }

    /// The `part` of each of these modules, in one buffer.
    fn tensor(&mut self, modules: &[String], part: &str, shape: &[usize]) -> Result<Buffer<f32>> {
        let names: Vec<_> = modules.iter().map(|module| format!("{module}.{part}")).collect();
        self.weights.upload(&mut self.stream, &names, shape)
    }

    /// Adds a kernel that takes these buffers and then the number of tokens.
    fn step(
        &mut self,
        label: &str,
        kernel: &Kernel,
        [across, tokens_per_row]: [usize; 2],
        buffers: &[Arg<'_>],
    ) -> Result<()> {
        self.graph.label(label);
        // SAFETY: with one token, every kernel stays within buffers that have room for MAX_TOKENS.
        unsafe { self.graph.dispatch(kernel, across as u32, &[buffers, args![1u32]].concat()) }?;
        let node = self.graph.last_node().context("the graph is empty")?;
        self.steps.push(Step { node, argument: buffers.len(), across, tokens_per_row });
        Ok(())
    }

    fn linear_kernel(&self, inputs: usize, outputs: usize, gelu: bool) -> Result<Linear> {
        let constants = [("INPUTS", inputs), ("OUTPUTS", outputs), ("GELU", gelu.into())];
        let kernel =
            self.kernel("linear.comp", include_str!("../kernels/linear.comp"), &constants)?;
        Ok(Linear { kernel, inputs, outputs })
    }

    /// Applies these modules side by side.
    fn linear(
        &mut self,
        linear: &Linear,
        modules: &[String],
        from: &Buffer<f32>,
        to: &Buffer<f32>,
    ) -> Result<()> {
        let each = linear.outputs / modules.len();
        let weight = self.tensor(modules, "weight", &[each, linear.inputs])?;
        let bias = self.tensor(modules, "bias", &[each])?;
        self.step(
            "linear",
            &linear.kernel,
            [linear.outputs / TILE, TILE],
            args![from, &weight, &bias, to],
        )
    }

    /// Adds `change` to `state`, and normalises each row.
    fn norm(
        &mut self,
        kernel: &Kernel,
        module: &[String],
        change: &Buffer<f32>,
        state: &Buffer<f32>,
    ) -> Result<()> {
        let (weight, bias) =
            (self.tensor(module, "weight", &[WIDTH])?, self.tensor(module, "bias", &[WIDTH])?);
        self.step("norm", kernel, [1, 1], args![change, &weight, &bias, state])
    }

    fn forward(&mut self, ids: &Buffer<u32>, embedding: &Buffer<f32>) -> Result<()> {
        let embed = self.kernel("embed.comp", include_str!("../kernels/embed.comp"), &[])?;
        let norm = self.kernel("norm.comp", include_str!("../kernels/norm.comp"), &[])?;
        let attend = self.kernel("attend.comp", include_str!("../kernels/attend.comp"), &[])?;
        let pool = self.kernel("pool.comp", include_str!("../kernels/pool.comp"), &[])?;
        let project = self.linear_kernel(WIDTH, 3 * WIDTH, false)?;
        let mix = self.linear_kernel(WIDTH, WIDTH, false)?;
        let widen = self.linear_kernel(WIDTH, INNER, true)?;
        let narrow = self.linear_kernel(INNER, WIDTH, false)?;
        let rows = |width| self.stream.device().buffer::<f32>(MAX_TOKENS * width);
        let (state, change, heads, wide) = (rows(WIDTH)?, rows(WIDTH)?, rows(WIDTH)?, rows(INNER)?);

        let named = |name: &str| [format!("embeddings.{name}")];
        let words = self.tensor(&named("word_embeddings"), "weight", &[VOCABULARY, WIDTH])?;
        let positions =
            self.tensor(&named("position_embeddings"), "weight", &[POSITIONS, WIDTH])?;
        let types = self.tensor(&named("token_type_embeddings"), "weight", &[2, WIDTH])?;
        self.step(
            "embed",
            &embed,
            [1, 1],
            args![ids, &words, &positions, &types, &change, &state],
        )?;
        self.norm(&norm, &named("LayerNorm"), &change, &state)?;
        for layer in 0..LAYERS {
            let named = |name: &str| [format!("encoder.layer.{layer}.{name}")];
            let projections =
                ["query", "key", "value"].map(|part| named(&format!("attention.self.{part}")));
            self.linear(&project, projections.as_flattened(), &state, &wide)?;
            self.step("attend", &attend, [HEADS, 1], args![&wide, &heads])?;
            self.linear(&mix, &named("attention.output.dense"), &heads, &change)?;
            self.norm(&norm, &named("attention.output.LayerNorm"), &change, &state)?;
            self.linear(&widen, &named("intermediate.dense"), &state, &wide)?;
            self.linear(&narrow, &named("output.dense"), &wide, &change)?;
            self.norm(&norm, &named("output.LayerNorm"), &change, &state)?;
        }
        self.step("pool", &pool, [1, MAX_TOKENS], args![&state, embedding])
    }
}

/// `linear.comp`, compiled for one size.
struct Linear {
    kernel: Kernel,
    inputs: usize,
    outputs: usize,
}

impl Model {
    pub fn load(bundle: &Bundle, device: &Device, path: &Path) -> Result<Self> {
        let failed = || format!("cannot load the model from {}", path.display());
        let mut builder = Builder {
            compiler: Compiler::new(bundle)?,
            weights: Weights::open(path).with_context(failed)?,
            stream: device.stream()?,
            graph: device.graph(),
            steps: Vec::new(),
        };
        let (ids, embedding) = (device.buffer(MAX_TOKENS)?, device.buffer(WIDTH)?);
        builder.forward(&ids, &embedding).with_context(failed)?;
        let Builder { stream, graph, steps, .. } = builder;
        Ok(Self { stream, graph: graph.finish()?, steps, ids, embedding })
    }

    /// The mean of the tokens' final states, scaled to length 1.
    pub fn embed(&mut self, ids: &[u32]) -> Result<Vec<f32>> {
        ensure!((1..=MAX_TOKENS).contains(&ids.len()), "a text has 1 to {MAX_TOKENS} tokens");
        ensure!(
            ids.iter().all(|&id| (id as usize) < VOCABULARY),
            "the tokenizer is another model's"
        );
        for step in &self.steps {
            // SAFETY: the buffers have room for that many tokens, and each id is a row of the table.
            unsafe {
                self.graph.set_grid(step.node, step.grid(ids.len()))?;
                self.graph.set_value(step.node, step.argument, ids.len() as u32)?;
            }
        }
        self.stream.upload(self.ids.slice(..ids.len())?, ids)?;
        self.stream.launch(&self.graph)?;
        Ok(self.stream.download(&self.embedding)?)
    }

    /// The device's time for each step, on the text that was embedded last.
    pub fn profile(&mut self) -> Result<Vec<NodeTime>> {
        Ok(self.stream.profile(&self.graph)?)
    }
}
