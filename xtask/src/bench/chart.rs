//! How many times better than Agones each figure is, as bars on a logarithmic scale.

use super::targets::{Goal, Row, short};

const LABEL_WIDTH: f64 = 330.0;
/// The width of a factor of ten.
const DECADE: f64 = 170.0;
const ROW_HEIGHT: usize = 26;
const TOP: usize = 54;

pub(super) fn draw(rows: &[Row]) -> String {
    let rows: Vec<_> = rows.iter().filter(|row| row.is_beside_agones).collect();
    let (x_of, bottom) =
        (|factor: f64| LABEL_WIDTH + DECADE * factor.clamp(0.8, 150.0).log10(), TOP + ROW_HEIGHT * rows.len());
    let mut lines = vec![
        format!(r#"<svg xmlns="http://www.w3.org/2000/svg" width="760" height="{}" font-family="sans-serif" font-size="13">"#, bottom + 12),
        r#"<rect width="100%" height="100%" fill="white"/>"#.into(),
        r#"<text x="12" y="22" font-weight="bold">Times better than Agones, on a logarithmic scale. A dark mark is the target.</text>"#.into(),
    ];
    for factor in [1.0, 10.0, 100.0] {
        let x = x_of(factor);
        lines.push(format!(r#"<path d="M{x:.0} {TOP}V{bottom}" stroke="silver"/><text x="{x:.0}" y="{}" text-anchor="middle">{factor}×</text>"#, TOP - 6));
    }
    for (index, row) in rows.iter().enumerate() {
        let (factor, target) = match row.goal {
            Goal::AtLeast(least) => (row.result, least),
            Goal::AtMost(most) => (1.0 / row.result, 1.0 / most),
        };
        let (y, end, mark) = (TOP + ROW_HEIGHT * index + ROW_HEIGHT / 2, x_of(factor), x_of(target));
        let color = if factor >= target { "steelblue" } else { "darkorange" };
        lines.extend([
            format!(r#"<text x="12" y="{}">{}</text>"#, y + 4, row.title),
            format!(r#"<path d="M{LABEL_WIDTH} {y}H{end:.0}" stroke="{color}" stroke-width="16"/>"#),
            format!(r#"<path d="M{mark:.0} {}v22" stroke="black" stroke-width="2"/>"#, y - 11),
            format!(r#"<text x="{:.0}" y="{}">{}×</text>"#, end.max(mark) + 6.0, y + 4, short(factor)),
        ]);
    }
    lines.join("\n") + "\n</svg>\n"
}
