//! Allocation against load, as SVG.

use std::io::{self, Write};

use crate::Policy;
use crate::replay::Step;
use crate::trace::Trace;

const LEFT: f64 = 64.0;
const RIGHT: f64 = 696.0;
const TOP: f64 = 48.0;
const BOTTOM: f64 = 392.0;
const MOST_POINTS: usize = 600;

pub fn write(mut out: impl Write, trace: &Trace, steps: &[Step], policy: Policy) -> io::Result<()> {
    let percent = trace.percent();
    let point = |step: &Step| (percent(step.arrived_milli), percent(step.allocated_milli));
    let (load, allocated) = steps.last().map_or((0.0, 0.0), point);
    let tick = if load > 250.0 { 100 } else { 20 };
    let widest = (load.max(100.0).ceil() as usize).next_multiple_of(tick);
    let x = |load: f64| LEFT + (RIGHT - LEFT) * load / widest as f64;
    let y = |allocated: f64| BOTTOM - (BOTTOM - TOP) * allocated / 100.0;
    let line = |points: &mut dyn Iterator<Item = (f64, f64)>| {
        points
            .map(|(load, allocated)| format!("{:.1},{:.1}", x(load), y(allocated)))
            .collect::<Vec<_>>()
            .join(" ")
    };

    writeln!(
        out,
        r#"<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 720 448" font-family="sans-serif" font-size="13">"#
    )?;
    writeln!(out, r#"<rect width="720" height="448" fill="white"/>"#)?;
    writeln!(
        out,
        r#"<text x="{LEFT}" y="28" font-size="16">{policy}: {allocated:.2}% allocated at a load of {load:.0}%</text>"#
    )?;
    for level in (0..=100).step_by(20) {
        let y = y(f64::from(level));
        writeln!(out, r#"<path d="M{LEFT} {y:.1}H{RIGHT}" stroke="gainsboro"/>"#)?;
        writeln!(out, r#"<text x="{}" y="{:.1}" text-anchor="end">{level}</text>"#, LEFT - 8.0, y + 4.0)?;
    }
    for level in (0..=widest).step_by(tick) {
        writeln!(
            out,
            r#"<text x="{:.1}" y="{}" text-anchor="middle">{level}</text>"#,
            x(level as f64),
            BOTTOM + 20.0
        )?;
    }
    writeln!(
        out,
        r#"<text x="380" y="436" text-anchor="middle">GPU demand that has arrived, % of the cards</text>"#
    )?;
    writeln!(
        out,
        r#"<text transform="translate(20 220) rotate(-90)" text-anchor="middle">Allocated, % of the cards</text>"#
    )?;

    let ideal = line(&mut [(0.0, 0.0), (100.0, 100.0), (widest as f64, 100.0)].into_iter());
    writeln!(out, r#"<polyline points="{ideal}" fill="none" stroke="gray" stroke-dasharray="4 4"/>"#)?;
    writeln!(out, r#"<text x="{RIGHT}" y="{}" text-anchor="end" fill="gray">no waste</text>"#, TOP - 6.0)?;
    let sampled = steps.iter().step_by(steps.len() / MOST_POINTS + 1).chain(steps.last()).map(point);
    let curve = line(&mut [(0.0, 0.0)].into_iter().chain(sampled));
    writeln!(out, r#"<polyline points="{curve}" fill="none" stroke="royalblue" stroke-width="2"/>"#)?;
    writeln!(out, "</svg>")
}
