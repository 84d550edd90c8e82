//! Each case's interval as a line on one axis, above its control's.

use hrx_tools::terminal;
use plotters::coord::ranged1d::Ranged;
use plotters::coord::types::RangedCoordf64;
use plotters::prelude::*;

use super::analysis::{Analysis, Verdict};
use super::statistics::{Interval, THRESHOLD};

const WIDTH: i32 = 960;
const AXIS: (i32, i32) = (400, 850);
const ROW: i32 = 22;
const GREY: RGBColor = RGBColor(0x9a, 0xa0, 0xa6);
const BAND: RGBColor = RGBColor(0xec, 0xef, 0xf1);

enum Line {
    Heading(String),
    Case { name: String, verdict: Verdict, interval: Interval, control: Interval },
}

/// The plot as SVG, unless nothing was timed.
pub fn draw(analysis: &Analysis) -> Option<String> {
    let mut lines = Vec::new();
    let (mut low, mut high) = (-2.0 * THRESHOLD, 2.0 * THRESHOLD);
    for judgement in &analysis.comparisons {
        lines.push(Line::Heading(judgement.title.clone()));
        for row in &judgement.rows {
            let Some((interval, control)) = row.interval.zip(row.control) else { continue };
            (low, high) =
                (low.min(interval.low).min(control.low), high.max(interval.high).max(control.high));
            lines.push(Line::Case { name: row.name(), verdict: row.verdict, interval, control });
        }
    }
    let mut svg = String::new();
    let any = lines.iter().any(|line| matches!(line, Line::Case { .. }));
    any.then(|| paint(&mut svg, &lines, (low * 105.0..high * 105.0).into()))?.ok()?;
    Some(svg)
}

fn paint(
    svg: &mut String,
    lines: &[Line],
    percent: RangedCoordf64,
) -> Result<(), DrawingAreaErrorKind<std::io::Error>> {
    let bottom = ROW * (lines.len() as i32 + 1);
    let area =
        SVGBackend::with_string(svg, (WIDTH as u32, (bottom + 3 * ROW) as u32)).into_drawing_area();
    let x = |share: f64| percent.map(&(share * 100.0), AXIS);
    let text = |text: &str, at, size: u32| {
        area.draw(&Text::new(terminal::plain(text), at, ("sans-serif", size)))
    };
    let stroke = |from, to, colour: RGBColor, width| {
        area.draw(&PathElement::new([from, to], colour.stroke_width(width)))
    };
    area.fill(&WHITE)?;
    area.draw(&Rectangle::new([(x(-THRESHOLD), ROW), (x(THRESHOLD), bottom)], BAND.filled()))?;
    stroke((x(0.0), ROW), (x(0.0), bottom), GREY, 1)?;
    stroke((AXIS.0, bottom), (AXIS.1, bottom), BLACK, 1)?;
    for tick in percent.key_points(8) {
        let at = x(tick / 100.0);
        stroke((at, bottom), (at, bottom + 4), BLACK, 1)?;
        text(&format!("{:.0}%", tick + 0.0), (at - 10, bottom + 8), 14)?;
    }
    text("Time saved, with 95% intervals. Grey: the control, and ±3%.", (AXIS.0, bottom + 32), 15)?;
    for (line, y) in lines.iter().zip((ROW / 2..).step_by(ROW as usize)) {
        match line {
            Line::Heading(title) => text(title, (10, y), 19)?,
            Line::Case { name, verdict, interval, control } => {
                let colour = match verdict {
                    Verdict::Gain => RGBColor(0x1f, 0x6f, 0xb4),
                    Verdict::Regression | Verdict::Void => RGBColor(0xc6, 0x3d, 0x17),
                    _ => BLACK,
                };
                text(name, (20, y + 2), 14)?;
                text(&verdict.to_string(), (AXIS.1 + 15, y + 2), 14)?;
                stroke((x(control.low), y + 14), (x(control.high), y + 14), GREY, 2)?;
                area.draw(&Circle::new((x(control.gain), y + 14), 2, GREY.filled()))?;
                stroke((x(interval.low), y + 7), (x(interval.high), y + 7), colour, 2)?;
                area.draw(&Circle::new((x(interval.gain), y + 7), 3, colour.filled()))?;
            }
        }
    }
    area.present()
}
