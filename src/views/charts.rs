//! Bars, sparklines and plots, a line at a time. `!` stands where a point was not finite.

use crate::app::highest;

const LEVELS: [char; 8] = ['▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];
const BAR_WIDTH: usize = 8;

pub fn bar(fraction: f64) -> String {
    let full = ((fraction * BAR_WIDTH as f64).round() as usize).min(BAR_WIDTH);
    "█".repeat(full) + &"░".repeat(BAR_WIDTH - full)
}

/// How many eighths of a line an upright bar fills. It is rounded up, so that a small share shows.
pub fn eighths(share: f64, lines: u16) -> usize {
    (share * f64::from(lines) * 8.0).ceil() as usize
}

/// The part of a bar `eighths` high that lies on a line with `below` lines beneath it.
pub fn bar_part(eighths: usize, below: u16) -> char {
    let level = eighths.checked_sub(usize::from(below) * 8 + 1);
    level.map_or(' ', |level| LEVELS[level.min(7)])
}

/// The points that each column stands for. None is skipped, and no column is empty unless there are no points at all.
pub fn columns(points: &[f64], width: usize) -> impl Iterator<Item = &[f64]> {
    (0..width).filter_map(move |column| {
        let start = column * points.len() / width;
        let end = (column + 1) * points.len() / width;
        points.get(start..end.max(start + 1))
    })
}

/// A column shows the highest of its points.
pub fn plot_line(points: &[f64], width: usize, below: u16, lines: u16) -> String {
    let top = highest(points);
    let symbol = |column: &[f64]| match column {
        _ if column.iter().any(|point| !point.is_finite()) => '!',
        _ if column.iter().all(|&point| point < 0.0) => ' ',
        _ => bar_part(eighths(highest(column) / top, lines).max(1), below),
    };
    columns(points, width).map(symbol).collect()
}

/// A column shows the last of its points.
pub fn sparkline(points: &[f64], width: usize) -> String {
    let finite = || points.iter().copied().filter(|point| point.is_finite());
    let low = finite().fold(f64::INFINITY, f64::min);
    let high = finite().fold(f64::NEG_INFINITY, f64::max);
    let symbol = |column: &[f64]| match column {
        [.., last] if column.iter().all(|point| point.is_finite()) => {
            LEVELS[(((last - low) / (high - low) * 7.0).round() as usize).min(7)]
        }
        _ => '!',
    };
    columns(points, width.min(points.len())).map(symbol).collect()
}

pub fn stretch_line(from: f64, to: f64, width: usize) -> String {
    let [first, last] = [from, to].map(|share| ((share * width as f64) as usize).min(width.saturating_sub(1)));
    let symbol = |column: usize| match column {
        _ if column == first => '[',
        _ if column == last => ']',
        _ if (first..last).contains(&column) => '─',
        _ => ' ',
    };
    (0..width).map(symbol).collect()
}

/// Each word follows its mark, or else comes before it.
pub fn marks_line(marks: &[(f64, &str)], width: usize) -> String {
    let mut line = vec![' '; width];
    let column_of = |share: f64| ((share * width as f64) as usize).min(width.saturating_sub(1));
    for &(share, word) in marks {
        let column = column_of(share);
        if line.get(column) != Some(&' ') {
            continue;
        }
        line[column] = '^';
        let after = column + 1..column + 1 + word.len();
        let before = column.saturating_sub(word.len())..column;
        let is_free = |place: &std::ops::Range<usize>| {
            let with_gaps = place.start.saturating_sub(1)..(place.end + 1).min(width);
            place.len() == word.len()
                && place.end <= width
                && with_gaps.into_iter().all(|at| at == column || line[at] == ' ')
        };
        if let Some(place) = [after, before].into_iter().find(is_free) {
            line.splice(place, word.chars());
        }
    }
    line.into_iter().collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_word_without_room_after_its_mark_comes_before_it() {
        assert_eq!(marks_line(&[(0.5, "here"), (0.4, "left"), (1.0, "far")], 20), "    left^ ^here far^");
    }

    #[test]
    fn a_narrow_plot_skips_no_point() {
        let points = [0.0, 8.0, 1.0, 4.0, f64::NAN, 1.0, -1.0, -1.0];
        assert_eq!(plot_line(&points, 4, 0, 1), "█▄! ");
        assert_eq!(plot_line(&[4.0, 8.0], 4, 1, 2), "  ██");
        assert_eq!(plot_line(&[], 4, 0, 1), "");
    }

    #[test]
    fn a_sparkline_runs_from_its_lowest_point_to_its_highest() {
        assert_eq!(sparkline(&[-7.0, -4.0, f64::INFINITY, 0.0], 24), "▁▄!█");
    }
}
