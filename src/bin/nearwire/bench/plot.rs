//! The benchmark's results as a picture.

use anyhow::{Result, ensure};
use plotters::coord::Shift;
use plotters::prelude::*;

use super::report::Report;
use crate::size::Size;

const PANEL: (u32, u32) = (860, 340);
const LEGEND_WIDTH: u32 = 170;
const FONT: (&str, u32) = ("sans-serif", 15);
/// Okabe and Ito's, which readers with any kind of colour vision can tell apart.
const COLOURS: [RGBColor; 6] = [
    RGBColor(0, 114, 178),
    RGBColor(86, 180, 233),
    RGBColor(213, 94, 0),
    RGBColor(230, 159, 0),
    RGBColor(0, 158, 115),
    RGBColor(0, 0, 0),
];

/// A name, and for each size in bytes a value.
type Line = (String, Vec<(usize, f64)>);

/// A series with nothing to show still has its line, so that the others keep their colours.
fn lines<T>(rows: &[T], point: impl Fn(&T) -> (String, usize, Option<f64>)) -> Vec<Line> {
    let points: Vec<_> = rows.iter().map(point).collect();
    let line = |points: &[(String, usize, Option<f64>)]| {
        // A logarithmic axis has no place for an empty message.
        let sized = points.iter().filter(|(_, bytes, _)| *bytes > 0);
        (
            points[0].0.clone(),
            sized.filter_map(|&(_, bytes, value)| Some((bytes, value?))).collect(),
        )
    };
    points.chunk_by(|a, b| a.0 == b.0).map(line).collect()
}

pub fn svg(report: &Report) -> Result<String> {
    let latency = lines(&report.results, |row| {
        (row.case.series(), row.case.bytes, Some(row.latency_ns.median / 1e3))
    });
    let bandwidth = lines(&report.results, |row| {
        (row.case.series(), row.case.bytes, row.bytes_per_second.map(|speed| speed / 1e9))
    });
    let collectives = lines(&report.collectives, |row| {
        (row.call.series(), row.call.bytes, Some(row.ns_per_call / 1e3))
    });
    let mut panels = vec![
        (format!("Latency over {}", report.transport), "µs one way, median", latency),
        (format!("Bandwidth over {}", report.transport), "GB/s", bandwidth),
        (
            format!("Collectives of {} ranks, over {}", report.ranks, report.transport),
            "µs a call",
            collectives,
        ),
    ];
    panels.retain(|(.., lines)| lines.iter().any(|(_, points)| !points.is_empty()));
    ensure!(
        !panels.is_empty(),
        "there is nothing to plot: collectives need sizes that are multiples of 8"
    );
    let mut text = String::new();
    {
        let size = (PANEL.0, PANEL.1 * panels.len() as u32);
        let page = SVGBackend::with_string(&mut text, size).into_drawing_area();
        page.fill(&WHITE)?;
        for (area, (title, unit, lines)) in page.split_evenly((panels.len(), 1)).iter().zip(panels)
        {
            draw(area, &title, unit, lines)?;
        }
        page.present()?;
    }
    Ok(text)
}

fn draw(
    area: &DrawingArea<SVGBackend, Shift>,
    title: &str,
    unit: &str,
    lines: Vec<Line>,
) -> Result<()> {
    // Both axes are logarithms, from one whole power to another.
    let place = |&(bytes, value): &(usize, f64)| ((bytes as f64).log2(), value.log10());
    let span = |of: fn((f64, f64)) -> f64| {
        let values = lines.iter().flat_map(|(_, points)| points).map(place).map(of);
        let least = values.clone().fold(f64::MAX, f64::min).floor();
        least..values.fold(least + 1.0, f64::max).ceil()
    };
    let (sizes, values) = (span(|point| point.0), span(|point| point.1));
    let is_whole = |power: f64| (power - power.round()).abs() < 1e-6;
    let size_label = |&power: &f64| match is_whole(power) {
        true => Size(1 << power.round() as u32).to_string(),
        false => String::new(),
    };
    let value_label = |&power: &f64| match is_whole(power) {
        true => 10f32.powi(power.round() as i32).to_string(),
        false => String::new(),
    };
    let (area, legend) = area.split_horizontally(PANEL.0 - LEGEND_WIDTH);
    let decades = (values.end - values.start) as usize;
    let mut chart = ChartBuilder::on(&area)
        .caption(title, (FONT.0, 20))
        .margin(12)
        .margin_right(28)
        .x_label_area_size(42)
        .y_label_area_size(64)
        .build_cartesian_2d(sizes, values)?;
    chart
        .configure_mesh()
        .max_light_lines(0)
        .label_style(FONT)
        .x_labels(11)
        .y_labels(decades + 1)
        .x_label_formatter(&size_label)
        .y_label_formatter(&value_label)
        .x_desc("Size")
        .y_desc(unit)
        .draw()?;
    let shown = lines.iter().zip(COLOURS).filter(|((_, points), _)| !points.is_empty());
    for (((name, points), colour), y) in shown.zip((50..).step_by(22)) {
        let style = colour.filled().stroke_width(2);
        chart.draw_series(LineSeries::new(points.iter().map(place), style).point_size(2))?;
        legend.draw(&PathElement::new([(0, y + 6), (18, y + 6)], style))?;
        legend.draw(&Text::new(name.as_str(), (24, y), FONT))?;
    }
    Ok(())
}
