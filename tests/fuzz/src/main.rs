//! libFuzzer's entry point. `HRX_FUZZ_READER` names the reader, and the corpus directory is seeded.

#![no_main]

use std::sync::LazyLock;

use hrx_fuzz::{Reader, Site};

static READER: LazyLock<Reader> = LazyLock::new(|| {
    let name = std::env::var("HRX_FUZZ_READER").unwrap_or_default();
    Reader::ALL.into_iter().find(|reader| reader.name() == name).expect("HRX_FUZZ_READER")
});
static SITE: LazyLock<Site> = LazyLock::new(Site::new);

libfuzzer_sys::fuzz_target!(
    init: {
        let corpus = std::path::PathBuf::from(std::env::args().nth(1).expect("a corpus directory"));
        std::fs::write(corpus.join("seed"), SITE.seed(*READER)).unwrap();
    },
    |input: &[u8]| {
        SITE.feed(*READER, input);
    }
);
