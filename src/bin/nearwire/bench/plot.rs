//! The benchmark's results as a picture.

use anyhow::Result;
use plotters::coord::Shift;
use plotters::prelude::*;

use super::report::{Report, Size};

const PANEL: (u32, u32) = (760, 330);

/// A name, and for each size in bytes a value.
type Line = (String, Vec<(usize, f64)>);

fn lines<T>(rows: &[T], point: impl Fn(&T) -> (String, usize, Option<f64>)) -> Vec<Line> {
    // A logarithmic axis has no place for an empty message.
    let shown = rows.iter().map(point).filter(|&(_, bytes, _)| bytes > 0);
    let points: Vec<_> =
        shown.filter_map(|(name, bytes, value)| Some((name, (bytes, value?)))).collect();
    let line = |points: &[(String, (usize, f64))]| {
        let mut sorted: Vec<_> = points.iter().map(|point| point.1).collect();
        sorted.sort_by_key(|point| point.0);
        (points[0].0.clone(), sorted)
    };
    points.chunk_by(|a, b| a.0 == b.0).map(line).collect()
}

pub fn svg(report: &Report) -> Result<String> {
    let latency = lines(&report.results, |row| {
        (row.case.series(), row.case.bytes, Some(row.latency_ns.median / 1e3))
    });
    let bandwidth = lines(&report.results, |row| {
        (row.case.series(), row.case.bytes, row.gigabytes_per_second())
    });
    let collectives = lines(&report.collectives, |row| {
        (row.call.series(), row.call.bytes, Some(row.ns_per_call / 1e3))
    });
    let mut panels = vec![
        (format!("Latency over {}", report.transport), "µs", latency),
        (format!("Bandwidth over {}", report.transport), "GB/s", bandwidth),
        (format!("Collectives of {} ranks", report.ranks), "µs a call", collectives),
    ];
    panels.retain(|(.., lines)| !lines.is_empty());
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
    let span = |of: fn(&(usize, f64)) -> f64| {
        let values = lines.iter().flat_map(|(_, points)| points).map(of);
        values.clone().fold(f64::MAX, f64::min) / 1.5..values.fold(0.0, f64::max) * 1.5
    };
    let (sizes, values) = (span(|point| point.0 as f64), span(|point| point.1));
    let mut chart = ChartBuilder::on(area)
        .caption(title, ("sans-serif", 20))
        .margin(12)
        .x_label_area_size(28)
        .y_label_area_size(64)
        .build_cartesian_2d(sizes.log_scale().base(2.0), values.log_scale())?;
    chart
        .configure_mesh()
        .max_light_lines(0)
        .label_style(("sans-serif", 14))
        .x_label_formatter(&|&bytes| Size(bytes.round() as usize).to_string())
        .y_label_formatter(&|&value| (value as f32).to_string())
        .y_desc(unit)
        .draw()?;
    for (index, (name, points)) in lines.into_iter().enumerate() {
        let style = Palette99::pick([0, 1, 3, 4, 5, 9][index % 6]).filled().stroke_width(2);
        let points = points.into_iter().map(|(bytes, value)| (bytes as f64, value));
        chart
            .draw_series(LineSeries::new(points, style).point_size(2))?
            .label(name)
            .legend(move |(x, y)| PathElement::new([(x, y), (x + 18, y)], style));
    }
    let mut legend = chart.configure_series_labels();
    legend.position(SeriesLabelPosition::UpperLeft).label_font(("sans-serif", 14));
    Ok(legend.background_style(WHITE.mix(0.8)).draw()?)
}
