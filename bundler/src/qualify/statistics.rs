//! The interval for a series of paired timings.

use hrx_tools::random::SplitMix;
use serde::Serialize;

pub const RESAMPLES: usize = 10_000;
pub const SEED: u64 = 0x6872_7871;
/// The smallest change that matters.
pub const THRESHOLD: f64 = 0.03;

/// The baseline's time and then the candidate's, in nanoseconds.
pub type Pair = [u64; 2];

/// The share of the baseline's time that the candidate saves, with its 95% interval.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Interval {
    pub gain: f64,
    pub low: f64,
    pub high: f64,
}

impl Interval {
    /// A percentile bootstrap of the mean log ratio. `pairs` is not empty, and has no zero.
    pub fn of(pairs: &[Pair]) -> Self {
        let logs: Vec<_> = pairs
            .iter()
            .map(|&[baseline, candidate]| (candidate as f64 / baseline as f64).ln())
            .collect();
        let (logs, mut random) = (logs.as_slice(), SplitMix(SEED));
        let count = logs.len();
        let resample = || (0..count).map(|_| logs[random.below(count)]).sum::<f64>() / count as f64;
        let mut means: Vec<_> = std::iter::repeat_with(resample).take(RESAMPLES).collect();
        means.sort_unstable_by(f64::total_cmp);
        let saved = |log: f64| 0.0 - log.exp_m1();
        Self {
            gain: saved(logs.iter().sum::<f64>() / count as f64),
            low: saved(quantile(&means, 0.975)),
            high: saved(quantile(&means, 0.025)),
        }
    }

    pub fn is_gain(self) -> bool {
        self.gain >= THRESHOLD && self.low > 0.0
    }

    pub fn is_regression(self) -> bool {
        self.gain < -THRESHOLD && self.high < 0.0
    }

    /// Whether it lies wholly within the threshold, on either side.
    pub fn is_narrow(self) -> bool {
        self.low >= -THRESHOLD && self.high <= THRESHOLD
    }

    /// Whether it lies wholly beyond the threshold, on either side.
    pub fn is_beyond(self) -> bool {
        self.low > THRESHOLD || self.high < -THRESHOLD
    }
}

impl std::fmt::Display for Interval {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let [gain, low, high] = [self.gain, self.low, self.high].map(|share| share * 100.0);
        write!(f, "{gain:+.1}% ({low:+.1} to {high:+.1})")
    }
}

/// Interpolates between the two nearest of the `sorted` values.
fn quantile(sorted: &[f64], share: f64) -> f64 {
    let place = share * (sorted.len() - 1) as f64;
    let (below, above) = (sorted[place.floor() as usize], sorted[place.ceil() as usize]);
    below + (above - below) * place.fract()
}
