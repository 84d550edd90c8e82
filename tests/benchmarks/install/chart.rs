//! The bar chart in the docs.

use plotters::prelude::*;

const WIDTH: i32 = 640;
const LABELS: i32 = 130;
const ROW: i32 = 24;
const PANEL: i32 = 6 * ROW;

pub struct Panel {
    pub title: String,
    /// Names and milliseconds. The first is ours.
    pub bars: Vec<(&'static str, f64)>,
}

pub fn draw(path: &str, panels: &[Panel]) {
    let size = (WIDTH as u32, (PANEL * panels.len() as i32) as u32);
    let area = SVGBackend::new(path, size).into_drawing_area();
    area.fill(&WHITE).unwrap();
    let text = |text: &str, at, size: u32| {
        area.draw(&Text::new(text.to_owned(), at, ("sans-serif", size))).unwrap()
    };
    for (panel, top) in panels.iter().zip((10..).step_by(PANEL as usize)) {
        text(&panel.title, (10, top), 19);
        let longest = panel.bars.iter().map(|(_, time)| *time).fold(0.0, f64::max);
        for ((name, time), row) in panel.bars.iter().zip(1..) {
            let (y, end) = (
                top + row * ROW,
                LABELS + (time / longest * f64::from(WIDTH - LABELS - 80)) as i32,
            );
            let colour =
                if row == 1 { RGBColor(0x1f, 0x6f, 0xb4) } else { RGBColor(0xb0, 0xb6, 0xbd) };
            area.draw(&Rectangle::new([(LABELS, y), (end, y + ROW - 6)], colour.filled())).unwrap();
            text(name, (10, y + 4), 16);
            text(&format!("{time:.0} ms"), (end + 6, y + 4), 16);
        }
    }
    area.present().unwrap();
}
