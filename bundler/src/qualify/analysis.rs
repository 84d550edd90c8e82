//! From the raw pairs to the verdicts. Nothing here reads anything but the record.

use serde::Serialize;

use super::record::{Comparison, Measurement, PatchName, Record, Role, Row, Standing};
use super::statistics::Interval;

/// What a row shows. The order is that of precedence: a comparison's verdict is its first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Verdict {
    /// The control moved, so no timing of the run can be trusted.
    Void,
    /// Both arms fail.
    Broken,
    /// Only the candidate fails.
    Wrong,
    Regression,
    Gain,
    Inconclusive,
    Equal,
    Identical,
    /// Only the baseline fails.
    Mended,
    Skipped,
}

impl std::fmt::Display for Verdict {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.serialize(f)
    }
}

#[derive(Serialize)]
pub struct Finding {
    pub case: String,
    pub mode: String,
    pub verdict: Verdict,
    pub interval: Option<Interval>,
    pub repeat: Option<Interval>,
    pub control: Option<Interval>,
    /// The median time of each arm's graph, in nanoseconds.
    pub medians: Option<[u64; 2]>,
    pub note: Option<String>,
}

#[derive(Serialize)]
pub struct Judgement {
    pub title: String,
    pub role: Role,
    pub patches: Vec<PatchName>,
    pub verdict: Verdict,
    pub reason: String,
    pub rows: Vec<Finding>,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Status {
    Qualified,
    /// Some optional patches do not earn their place. The rest hold.
    Drop,
    Failed,
    /// Nothing was measured, or the run is void.
    NotQualified,
}

#[derive(Serialize)]
pub struct Analysis {
    pub status: Status,
    pub summary: String,
    pub comparisons: Vec<Judgement>,
}

impl Finding {
    fn of(Row { case, mode, result }: &Row) -> Self {
        let blank = |verdict, note| Self {
            case: case.clone(),
            mode: mode.clone(),
            verdict,
            interval: None,
            repeat: None,
            control: None,
            medians: None,
            note,
        };
        let (artifacts, control, pairs, repeat) = match result {
            Measurement::Timed { artifacts, control, pairs, repeat } => {
                (artifacts, control, pairs, repeat)
            }
            Measurement::Skipped { reason } => {
                return blank(Verdict::Skipped, Some(reason.clone()));
            }
            Measurement::Failed { baseline, candidate } => {
                let verdict = match (baseline, candidate) {
                    (None, _) => Verdict::Wrong,
                    (_, None) => Verdict::Mended,
                    _ => Verdict::Broken,
                };
                return blank(verdict, candidate.clone().or(baseline.clone()));
            }
        };
        let (control, interval) = (Interval::of(control), Interval::of(pairs));
        let repeat = repeat.as_deref().map(Interval::of);
        let verdict = match () {
            () if control.is_beyond() => Verdict::Void,
            () if artifacts[0] == artifacts[1] => Verdict::Identical,
            () if interval.is_regression() => Verdict::Regression,
            // One case in a corpus will often show a gain by chance, but seldom twice.
            () if interval.is_gain() && repeat.is_some_and(Interval::is_gain) => Verdict::Gain,
            () if interval.is_narrow() => Verdict::Equal,
            () => Verdict::Inconclusive,
        };
        let median = |arm: usize| {
            let mut times: Vec<_> = pairs.iter().map(|pair| pair[arm]).collect();
            *times.select_nth_unstable(pairs.len() / 2).1
        };
        Self {
            interval: Some(interval),
            repeat,
            control: Some(control),
            medians: Some([0, 1].map(median)),
            ..blank(verdict, None)
        }
    }

    /// The case, with its mode unless that is the default.
    pub fn name(&self) -> String {
        match self.mode.as_str() {
            super::measure::DEFAULT_MODE => self.case.clone(),
            mode => format!("{} in {mode} mode", self.case),
        }
    }

    fn explain(&self) -> String {
        let (name, note) = (self.name(), self.note.as_deref().unwrap_or_default());
        let [interval, control] =
            [self.interval, self.control].map(|it| it.map(|it| it.to_string()).unwrap_or_default());
        match self.verdict {
            Verdict::Void => format!("the baseline differs from itself by {control} on {name}"),
            Verdict::Broken => format!("both compilers fail {name}: {note}"),
            Verdict::Wrong => format!("it fails {name}: {note}"),
            Verdict::Regression => format!("it is slower on {name}: {interval}"),
            Verdict::Gain => format!("it gains {interval} on {name}, with no regression"),
            Verdict::Inconclusive => {
                format!("no gain of 3% is shown, and {name} is inconclusive: {interval}")
            }
            Verdict::Equal => "every case is within 3% of the baseline".into(),
            Verdict::Identical => "it compiles every case to the baseline's code".into(),
            Verdict::Mended => {
                format!("nothing was timed, because the baseline fails {name}: {note}")
            }
            Verdict::Skipped => format!("every case was skipped; {name} because {note}"),
        }
    }
}

impl Judgement {
    pub fn of(comparison: &Comparison) -> Self {
        let rows: Vec<_> = comparison.rows.iter().map(Finding::of).collect();
        let size = |row: &Finding| row.interval.map_or(0.0, |interval| interval.gain.abs());
        let first =
            rows.iter().min_by(|a, b| a.verdict.cmp(&b.verdict).then(size(b).total_cmp(&size(a))));
        let verdict = first.map_or(Verdict::Skipped, |row| row.verdict);
        let mut reason = first.map_or("the corpus has no case".into(), Finding::explain);
        let untimed = rows.iter().filter(|row| row.interval.is_none()).count();
        if untimed > 0 && matches!(verdict, Verdict::Equal | Verdict::Identical) {
            reason += &format!(", apart from {untimed} that could not be compared");
        }
        Self {
            title: comparison.title(),
            role: comparison.role,
            patches: comparison.patches.clone(),
            verdict,
            reason,
            rows,
        }
    }

    /// Whether it says enough to keep or drop a patch by.
    pub fn decides(&self) -> bool {
        !matches!(
            self.verdict,
            Verdict::Void | Verdict::Broken | Verdict::Mended | Verdict::Skipped
        )
    }

    /// For an optional patch that shows no gain, a case that would fail if it were dropped.
    pub fn needed_by(&self) -> Option<&Finding> {
        let would_go = self.role == Role::Alone && self.verdict != Verdict::Gain;
        self.rows.iter().find(|row| would_go && row.verdict == Verdict::Mended)
    }

    /// A case that the candidate fails, in words.
    fn fault(&self) -> Option<String> {
        let fails = |row: &&Finding| matches!(row.verdict, Verdict::Wrong | Verdict::Broken);
        self.rows.iter().find(fails).map(|row| format!("{}: {}", self.title, row.explain()))
    }

    fn sentence(&self) -> String {
        format!("{}: {}", self.title, self.reason)
    }
}

impl Analysis {
    pub fn of(record: &Record) -> Self {
        let comparisons: Vec<_> = record.comparisons.iter().map(Judgement::of).collect();
        let (status, summary) = conclude(record, &comparisons);
        Self { status, summary, comparisons }
    }

    /// The optional patches that are to go, each with its own comparison.
    pub fn dropped(&self) -> impl Iterator<Item = &Judgement> {
        let alone = self.comparisons.iter().filter(|it| it.role == Role::Alone);
        alone.filter(|it| it.verdict != Verdict::Gain && self.status == Status::Drop)
    }
}

fn conclude(record: &Record, all: &[Judgement]) -> (Status, String) {
    let with = |verdict| all.iter().find(|it| it.verdict == verdict);
    let role = |role| all.iter().filter(move |it| it.role == role);
    let standing = |standing| record.required.iter().filter(move |it| it.standing == standing);
    let failed = |why: String| (Status::Failed, format!("Failed. {why}"));
    // A release goes on when it is only not qualified, and a wrong answer owes nothing to the clock.
    let unmeasured = |why: String| match all.iter().find_map(Judgement::fault) {
        Some(fault) => failed(format!("{fault}. {why}")),
        None => (Status::NotQualified, format!("Not qualified. {why}")),
    };

    if let Some(obstacle) = &record.obstacle {
        return unmeasured(format!("Nothing was measured: {obstacle}"));
    }
    if let Some(void) = with(Verdict::Void) {
        return unmeasured(format!("The run is void: {}", void.reason));
    }
    if let Some((patch, row)) = all.iter().find_map(|it| Some((&it.title, it.needed_by()?))) {
        return failed(format!(
            "{patch} shows no gain, but {} fails without it: make it required, with that case",
            row.name()
        ));
    }
    if let Some(broken) = with(Verdict::Broken) {
        return failed(broken.sentence());
    }
    if let Some(broken) = standing(Standing::Broken).next() {
        return failed(format!("{} does not mend its case: {}", broken.patch.file, broken.detail));
    }
    if let Some(empty) = all.iter().find(|it| !it.decides()) {
        return unmeasured(empty.sentence());
    }
    if let Some(only) = role(Role::Bundles).next() {
        return match only.verdict {
            Verdict::Wrong | Verdict::Regression => failed(only.sentence()),
            Verdict::Gain => (Status::Qualified, format!("Gain. {}", only.sentence())),
            _ => (
                Status::Qualified,
                format!("No gain, and no regression shown. {}", only.sentence()),
            ),
        };
    }
    if all.is_empty() && standing(Standing::NotChecked).count() == record.required.len() {
        return unmeasured("Nothing was measured: there is no optional patch, and no required patch's case was run".into());
    }
    let kept = role(Role::Alone).filter(|it| it.verdict == Verdict::Gain).count();
    match role(Role::Retained).next() {
        Some(last) if last.verdict != Verdict::Gain => return failed(last.sentence()),
        None if kept > 0 => return unmeasured("The final library was not measured".into()),
        _ => {}
    }
    let dropped = role(Role::Alone).count() - kept;
    let mut summary = format!("Optional patches: {kept} kept, {dropped} dropped");
    if !record.required.is_empty() {
        let [needed, spare, unknown] =
            [Standing::Needed, Standing::CanRetire, Standing::NotChecked]
                .map(|it| standing(it).count());
        summary += &format!(
            ". Required patches: {needed} needed, {spare} can retire, {unknown} not checked"
        );
    }
    (if dropped == 0 { Status::Qualified } else { Status::Drop }, summary)
}

#[cfg(test)]
mod tests {
    use hrx_install::Digest;

    use super::*;
    use crate::qualify::statistics::Pair;
    use hrx_tools::random::SplitMix;

    /// Timings with log-normal noise, a drift that both arms share, and a stall in one of fifty.
    fn series(random: &mut SplitMix, gain: f64, noise: f64) -> Vec<Pair> {
        let mut uniform = || (random.below(1 << 30) as f64 + 0.5) / f64::from(1 << 30);
        let mut time = |mean: f64| {
            let normal = (-2.0 * uniform().ln()).sqrt() * (std::f64::consts::TAU * uniform()).cos();
            let stall = if uniform() < 0.02 { 1.2 } else { 1.0 };
            (mean * (noise * normal).exp() * stall) as u64
        };
        let drift = (0..50).map(|at| 1e6 + 4e3 * f64::from(at));
        drift.map(|mean| [time(mean), time(mean * (1.0 - gain))]).collect()
    }

    /// How many trials keep a patch that has these true gains, one for each case.
    fn kept(trials: u64, gains: &[f64], noise: f64) -> usize {
        let trial = |seed: &u64| {
            let mut random = SplitMix(
                Digest::of(seed.to_le_bytes()).as_bytes()[..8]
                    .try_into()
                    .map(u64::from_le_bytes)
                    .unwrap(),
            );
            let row = |gain: &f64| {
                let (control, pairs) =
                    (series(&mut random, 0.0, noise), series(&mut random, *gain, noise));
                // The analysis ignores the repeat of a series that shows no gain, so none is made.
                let mean: f64 =
                    pairs.iter().map(|[a, b]| (*b as f64 / *a as f64).ln() / 50.0).sum();
                let repeat = (mean < -0.03).then(|| series(&mut random, *gain, noise));
                let artifacts = ["a", "b"].map(Digest::of);
                Row {
                    case: "case".into(),
                    mode: "default".into(),
                    result: Measurement::Timed { artifacts, control, pairs, repeat },
                }
            };
            let rows = gains.iter().map(row).collect();
            let comparison = Comparison {
                role: Role::Alone,
                patches: Vec::new(),
                baseline: None,
                candidate: None,
                rows,
            };
            Judgement::of(&comparison).verdict == Verdict::Gain
        };
        let kept = (0..trials).filter(trial).count();
        println!("{kept} of {trials} kept, with gains {gains:?} and noise {noise}");
        kept
    }

    #[test]
    fn a_true_gain_of_eight_percent_is_kept() {
        assert_eq!(kept(100, &[0.08], 0.04), 100);
    }

    #[test]
    fn no_gain_is_kept_in_at_most_five_percent_of_trials() {
        assert!(kept(100, &[0.0], 0.04) <= 5);
        assert!(kept(100, &[0.0], 0.15) <= 5);
    }

    #[test]
    fn nor_does_a_noisy_corpus_of_many_cases_raise_that() {
        assert!(kept(40, &[0.0; 12], 0.1) <= 2);
    }
}
