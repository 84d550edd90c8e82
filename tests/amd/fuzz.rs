//! Seeded mutations of both kinds of image. `HRX_FUZZ_ROUNDS` sets how many.
//!
//! A loader may refuse an image, but must not panic, and must keep within its own limits what it
//! accepts.

use std::collections::BTreeSet;

use hrx_exec::ImageError;
use hrx_exec::code::amd::Result;
use hrx_exec::code::amd::hsaco::Hsaco;
use hrx_exec::code::amd::offload::Offload;
use hrx_exec::code::amd::xdna::{Array, Xdna};

use crate::offload::bundle;
use crate::rig::*;

/// Larger images are parsed but not laid out, to save time.
const LAID_OUT: u64 = 1 << 20;

struct Random(u64);

impl Random {
    fn below(&mut self, limit: usize) -> usize {
        self.0 =
            self.0.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        (self.0 >> 33) as usize % limit
    }
}

fn mutate(bytes: &mut Vec<u8>, random: &mut Random) {
    let width = 1 << random.below(4);
    let [at, from] = [(); 2].map(|()| random.below(bytes.len() - 8) / width * width);
    let word = |at: usize| u64::from_le_bytes(bytes[at..at + 8].try_into().unwrap());
    let value = match random.below(7) {
        0 => word(at) ^ 1 << random.below(8 * width),
        1 => word(at).wrapping_add(random.below(129) as u64).wrapping_sub(64),
        2 => word(from),
        3 => (1u64 << random.below(8 * width)) - random.below(2) as u64,
        4 => u64::MAX - random.below(300) as u64,
        5 => random.below(bytes.len() + 16) as u64,
        _ => 0,
    };
    bytes[at..at + width].copy_from_slice(&value.to_le_bytes()[..width]);
    if random.below(200) == 0 {
        bytes.truncate(at + 16);
    }
}

/// Returns how many different refusals it saw.
fn fuzz(seeds: &[Vec<u8>], load: fn(&[u8]) -> Result<()>) -> usize {
    let rounds = std::env::var("HRX_FUZZ_ROUNDS").map_or(20_000, |rounds| rounds.parse().unwrap());
    let (mut random, mut accepted, mut refusals) = (Random(6), 0, BTreeSet::new());
    seeds.iter().for_each(|seed| load(seed).unwrap());
    for round in 0..rounds {
        let mut bytes = seeds[round % seeds.len()].clone();
        (0..=random.below(6)).for_each(|_| mutate(&mut bytes, &mut random));
        use ImageError::*;
        match std::panic::catch_unwind(|| load(&bytes))
            .unwrap_or_else(|_| panic!("in round {round}"))
        {
            Ok(()) => accepted += 1,
            Err(
                Truncated { part }
                | OutOfBounds { part }
                | Oversized { part, .. }
                | Overlap { parts: part }
                | Invalid { field: part },
            ) => {
                refusals.insert(part);
            }
            Err(_) => {}
        }
    }
    eprintln!("{accepted} of {rounds} were accepted; the rest were refused for {refusals:?}");
    assert!(accepted > rounds / 100);
    refusals.len()
}

#[test]
fn mutated_code_objects_are_refused_or_load_within_bounds() {
    let source = "global int word, *volatile global to_word = &word;
        kernel void put(global int *out, int n, char c) { 
            *out = *to_word + n + c + *(constant int *)__builtin_amdgcn_implicitarg_ptr();
        }";
    let seeds = [("gfx1151", "-s"), ("gfx1201", "-s"), ("gfx942", "-fvisibility=default")];
    let seeds = seeds.map(|(target, flag)| clang(source, target, &[flag]));
    let refusals = fuzz(&seeds, |bytes| {
        let image = Hsaco::parse(bytes, None)?;
        let kernel = &image.kernel;
        assert!(
            kernel.descriptor + 64 <= image.loaded_bytes && image.loaded_bytes < (1 << 30) + 32768
        );
        assert!(
            kernel
                .arguments
                .iter()
                .all(|argument| argument.offset + argument.size <= kernel.kernarg_bytes)
        );
        if image.loaded_bytes > LAID_OUT {
            return Ok(());
        }
        image.load(&mut vec![0; image.loaded_bytes as usize], 0x7f00_0000_0000)
    });
    assert!(refusals >= 15, "the mutations reach too little of the loader");
}

#[test]
fn mutated_offload_bundles_are_refused_or_give_a_kernel() {
    let whole = bundle("put", &["gfx942"], &[]);
    let seeds = [whole, bundle("put", &["gfx942"], &["--compress"])];
    let refusals = fuzz(&seeds, |bytes| match Offload::parse(bytes)? {
        Some(offload) => offload.kernel(None)?.any().map(drop),
        None => Ok(()),
    });
    assert!(refusals >= 10, "the mutations reach too little of the reader");
}

#[test]
fn mutated_npu_images_are_refused_or_load_within_bounds() {
    let refusals = fuzz(&[npu_image().to_bytes()], |bytes| {
        let image = Xdna::parse(bytes, None)?;
        image.fits(Array {
            columns: 8,
            rows: 6,
            instruction_alignment: 32768,
            max_instruction_bytes: 1 << 20,
        })?;
        assert!(
            image.command.offset + image.command.bytes
                <= image.storage[image.command.storage].bytes
        );
        let (own, bound) =
            (vec![1 << 20; image.storage.len()], vec![1 << 40; image.bindings.len()]);
        for (index, storage) in
            image.storage.iter().enumerate().filter(|(_, storage)| storage.bytes <= LAID_OUT)
        {
            image.load(index, &mut vec![0; storage.bytes as usize], &own, &bound)?;
        }
        Ok(())
    });
    assert!(refusals >= 30, "the mutations reach too little of the loader");
}
