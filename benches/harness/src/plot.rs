//! Draws throughput and latency over time.

use std::{error::Error, path::Path, str::FromStr};

use plotters::prelude::*;

use crate::{Outcome, engine::Engine};

const COLOURS: [RGBColor; 3] = [RGBColor(0, 114, 178), RGBColor(0, 158, 115), RGBColor(213, 94, 0)];

/// A row that the `workloads` program prints. All times are in milliseconds.
pub struct Period {
    /// When it begins.
    pub start: u64,
    /// How many tuples were done in it.
    pub tuples: u64,
    /// Their mean latency.
    pub mean: f64,
    /// The greatest.
    pub most: f64,
}

impl FromStr for Period {
    type Err = Box<dyn Error>;

    fn from_str(row: &str) -> Outcome<Self> {
        let numbers = row.split('\t').map(str::parse).collect::<Result<Vec<u64>, _>>()?;
        let [start, tuples, mean, most] = numbers[..] else {
            return Err(format!("{row:?} is no period").into());
        };
        Ok(Self { start, tuples, mean: mean as f64 / 1000.0, most: most as f64 / 1000.0 })
    }
}

/// Writes an SVG file with a line for each engine. The periods are seconds, from the start of the run.
pub fn draw(timelines: &[(Engine, Vec<Period>)], path: &Path) -> Outcome<()> {
    let all = || timelines.iter().flat_map(|(_, periods)| periods);
    let (second, millions) =
        (|it: &Period| it.start as f64 / 1000.0, |it: &Period| it.tuples as f64 / 1e6);
    let [end, most, slowest] =
        [second, millions, |it: &Period| it.mean].map(|it| all().map(it).fold(1e-3, f64::max));
    let root = SVGBackend::new(path, (800, 560)).into_drawing_area();
    root.fill(&WHITE)?;
    let (upper, lower) = root.split_vertically(270);
    let [mut rate, mut latency] = [&upper, &lower].map(ChartBuilder::on);
    for chart in [&mut rate, &mut latency] {
        chart.margin(12).x_label_area_size(36).y_label_area_size(64);
    }
    let mut rate = rate.build_cartesian_2d(0.0..end, 0.0..most * 1.1)?;
    let mut latency = latency.build_cartesian_2d(0.0..end, (0.5..slowest * 2.0).log_scale())?;
    let (font, whole) = (("sans-serif", 14), |it: &f64| format!("{it:.0}"));
    rate.configure_mesh()
        .max_light_lines(0)
        .label_style(font)
        .x_label_formatter(&whole)
        .y_desc("M words a second")
        .draw()?;
    let mut mesh = latency.configure_mesh();
    mesh.max_light_lines(0).label_style(font).x_label_formatter(&whole).y_label_formatter(&whole);
    mesh.x_desc("seconds: a hog appears at 15, and a worker joins at 35")
        .y_desc("mean latency, ms")
        .draw()?;
    for ((engine, periods), colour) in timelines.iter().zip(COLOURS) {
        let (style, name) = (
            colour.stroke_width(2),
            if *engine == Engine::Koel { "cuckoo".into() } else { engine.to_string() },
        );
        let line = rate.draw_series(LineSeries::new(
            periods.iter().map(|it| (second(it), millions(it))),
            style,
        ))?;
        line.label(name).legend(move |(x, y)| PathElement::new([(x, y), (x + 20, y)], style));
        latency
            .draw_series(LineSeries::new(periods.iter().map(|it| (second(it), it.mean)), style))?;
    }
    let mut legend = rate.configure_series_labels();
    legend
        .position(SeriesLabelPosition::LowerLeft)
        .background_style(WHITE)
        .label_font(font)
        .draw()?;
    Ok(root.present()?)
}
