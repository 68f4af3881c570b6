//! The medians as an SVG: a band of bars for each workload, and a column for each figure.

use super::report::Row;
use super::sample::Figure;

const COLUMNS: [(Figure, &str); 3] = [
    (Figure::Start, "Time to all pods, s"),
    (Figure::Cpu, "Operator CPU, s"),
    (Figure::Peak, "Operator peak memory, MiB"),
];
const COLORS: [&str; 7] = ["#0072b2", "#56b4e9", "#999999", "#c4c4c4", "#e69f00", "#d55e00", "#cc79a7"];

const NAMES_END: f64 = 240.0;
const COLUMN: f64 = 220.0;
const LONGEST_BAR: f64 = 165.0;
const LINE: f64 = 17.0;
const MARGIN: f64 = 12.0;

/// Within a band and a column the bars share a scale. A contender's color follows from its place in `contenders`.
pub fn draw(rows: &[Row<'_>], contenders: &[&str]) -> String {
    let lefts = || std::iter::successors(Some(NAMES_END + MARGIN), |left| Some(left + COLUMN));
    let width = NAMES_END + MARGIN + 3.0 * COLUMN;
    let mut y = MARGIN + LINE;
    let mut shapes: Vec<_> = COLUMNS.iter().zip(lefts()).map(|((_, title), x)| text(x, y, BOLD, title)).collect();
    let bands = rows.chunk_by(|one, next| one.workload == next.workload);
    for band in bands.filter(|band| band.iter().any(|row| row.median(Figure::Start).is_some())) {
        y += MARGIN;
        shapes.push(format!(r##"<path d="M{MARGIN} {y}H{}" stroke="#ddd"/>"##, width - MARGIN));
        shapes.extend(band.first().map(|row| text(MARGIN, y + LINE, BOLD, &row.workload.to_string())));
        for row in band {
            y += LINE;
            shapes.push(text(NAMES_END, y, r#" text-anchor="end""#, row.contender));
            let color = COLORS[contenders.iter().position(|name| *name == row.contender).unwrap_or(0) % COLORS.len()];
            for ((figure, _), x) in COLUMNS.into_iter().zip(lefts()) {
                let Some(value) = row.median(figure) else { continue };
                let most = band.iter().filter_map(|row| row.median(figure)).fold(f64::MIN_POSITIVE, f64::max);
                let (length, top) = (value / most * LONGEST_BAR, y - 10.0);
                shapes.push(format!(r#"<rect x="{x}" y="{top}" width="{length:.1}" height="12" fill="{color}"/>"#));
                shapes.push(text(x + length + 5.0, y, "", &figure.show(value)));
            }
        }
    }
    let (height, shapes) = (y + MARGIN, shapes.join("\n"));
    format!(
        r##"<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" viewBox="0 0 {width} {height}" font-family="sans-serif" font-size="12" fill="#222">
<rect width="{width}" height="{height}" fill="#fff"/>
{shapes}
</svg>
"##
    )
}

const BOLD: &str = r#" font-weight="bold""#;

fn text(x: f64, y: f64, attributes: &str, words: &str) -> String {
    format!(r#"<text x="{x:.1}" y="{y}"{attributes}>{}</text>"#, words.replace('&', "&amp;").replace('<', "&lt;"))
}
