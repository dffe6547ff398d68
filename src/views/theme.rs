//! One theme, in the terminal's own palette so that it suits light and dark, and lowering it to what a terminal has.

use ratatui::{
    buffer::Buffer,
    style::{Color, Style},
};

use crate::app::Tone;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Colours {
    None,
    Indexed,
    True,
}

#[derive(Clone, Copy, Debug)]
pub struct Look {
    pub colours: Colours,
    pub ascii: bool,
}

/// Each symbol that we draw, and its stand-in.
const ASCII: [(&str, &str); 2] = [
    ("─━│┃┌┐└┘┏┓┗┛▁▂▃▄▅▆▇█░▀", "-=|#++++####_.-~=+*#.#"),
    ("▶▸▾✓✗●←→↑↓…µμσ×≠◇■↺├┤┼┬·", ">+-vxo<>^v~umsx#|@^++++."),
];

pub fn style(tone: Tone) -> Style {
    let plain = Style::reset();
    match tone {
        Tone::Plain => plain,
        Tone::Strong => plain.bold(),
        Tone::Dim => plain.dim(),
        Tone::Accent => plain.cyan(),
        Tone::Good => plain.green(),
        Tone::Warning => plain.yellow().bold(),
        Tone::Bad => plain.red().bold(),
        Tone::Changed => plain.magenta(),
        Tone::Marked => plain.red().bold().underlined(),
    }
}

impl Look {
    pub fn has_pixels(self) -> bool {
        self.colours != Colours::None
    }

    pub(super) fn lower(self, buffer: &mut Buffer) {
        for cell in &mut buffer.content {
            for colour in [&mut cell.fg, &mut cell.bg] {
                *colour = match (self.colours, *colour) {
                    (Colours::None, _) => Color::Reset,
                    (Colours::Indexed, Color::Rgb(red, green, blue)) => Color::Indexed(indexed([red, green, blue])),
                    (_, colour) => colour,
                };
            }
            if self.ascii && !cell.symbol().is_ascii() {
                cell.set_char(stand_in(cell.symbol()));
            }
        }
    }
}

fn stand_in(symbol: &str) -> char {
    let mut pairs = ASCII.iter().flat_map(|(symbols, plain)| symbols.chars().zip(plain.chars()));
    pairs
        .find(|&(known, _)| symbol.starts_with(known))
        .map_or('?', |(_, plain)| plain)
}

/// The nearest of xterm's colour cube and greys.
fn indexed(rgb: [u8; 3]) -> u8 {
    let step = |value: u8| if value < 48 { 0 } else { ((value - 35) / 40).max(1) };
    let cube = rgb.map(step);
    let grey = ((rgb.iter().map(|&value| u16::from(value)).sum::<u16>() / 3).saturating_sub(3) / 10).min(23) as u8;
    let distance = |other: [u8; 3]| -> u32 { (0..3).map(|at| u32::from(rgb[at].abs_diff(other[at])).pow(2)).sum() };
    let cube_rgb = cube.map(|step| if step == 0 { 0 } else { 55 + 40 * step });
    if distance([8 + 10 * grey; 3]) < distance(cube_rgb) {
        232 + grey
    } else {
        16 + 36 * cube[0] + 6 * cube[1] + cube[2]
    }
}
