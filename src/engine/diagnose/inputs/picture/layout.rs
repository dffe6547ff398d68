//! A picture whose buffer was filled in another order.
//! Neighbouring pixels are alike, and only the right reading has them so.

use super::planes::{Arrangement, Planes};
use crate::engine::diagnose::inputs::{rules::INPUT_LAYOUT, suspicion::Mistake};

/// A photograph read wrongly is at least a quarter rougher, and one read rightly is the smoother.
const SMOOTHER: f64 = 0.8;
/// Planes that are read as pixels only skip two values in three, which costs a fine texture little.
const LITTLE_SMOOTHER: f64 = 0.92;

/// Each roughness is across, and then down.
fn is_better(declared: Arrangement, [across, down]: [f64; 2], other: Arrangement, smooth: [f64; 2]) -> bool {
    let [other_across, other_down] = smooth;
    let is_transposed = other.width != declared.width;
    if is_transposed && other.has_channels_last == declared.has_channels_last {
        // Rows of another length fit together no longer, while each row stays as smooth as it was.
        other_down < 0.5 * down && other_down < 3.0 * across
    } else if declared.has_channels_last {
        // Horizontal bands are smoother down if they are read as planes, and no smoother across.
        other_across < LITTLE_SMOOTHER * across && other_down < LITTLE_SMOOTHER * down
    } else {
        other_across.max(other_down) < SMOOTHER * across.max(down) && other_across + other_down < across + down
    }
}

fn mistake(port: &str, declared: Arrangement, real: Arrangement, times: f64) -> Mistake {
    let evidence = if times.is_finite() {
        format!("read so, its pixels are {times:.1} times as near to their neighbours")
    } else {
        "read so, it is of one colour".into()
    };
    let (fault, help) = match (declared.has_channels_last, real.has_channels_last) {
        (false, true) => (
            "has the colours of each pixel together (HWC), and the model takes a plane for each (CHW)".into(),
            "move the channels first, as with `transpose(2, 0, 1)`; a reshape does not move values",
        ),
        (true, false) => (
            "has a plane for each colour (CHW), and the model takes the colours of each pixel together (HWC)".into(),
            "leave the channels last, or move them with `transpose(1, 2, 0)`; a reshape does not move values",
        ),
        _ => (
            format!("has rows of {} pixels, and its shape says {}", real.width, declared.width),
            "the width and the height are swapped; OpenCV and Pillow take a size with the width first",
        ),
    };
    Mistake::evident(&INPUT_LAYOUT, format!("`{port}` {fault}: {evidence}"), help, "the pixels rearranged")
}

/// With the picture as it was meant, in the declared size.
pub fn misarranged(port: &str, values: &[f32], declared: Arrangement) -> Option<(Mistake, Planes)> {
    let rough = declared.read(values).roughness();
    let interleaved = Arrangement {
        has_channels_last: !declared.has_channels_last,
        ..declared
    };
    let transposed = |of: Arrangement| Arrangement { height: of.width, width: of.height, ..of };
    let mut others = vec![interleaved];
    if declared.height != declared.width {
        others.extend([transposed(declared), transposed(interleaved)]);
    }
    let readings = others.into_iter().map(|other| (other, other.read(values).roughness()));
    let (real, smooth) = readings
        .filter(|&(other, smooth)| is_better(declared, rough, other, smooth))
        .min_by(|(_, a), (_, b)| (a[0] + a[1]).total_cmp(&(b[0] + b[1])))?;
    let times = rough[0].max(rough[1]) / smooth[0].max(smooth[1]);
    let planes = real.read(values).stretched(declared.height, declared.width);
    Some((mistake(port, declared, real, times), planes))
}

/// For planes of levels: whether pixels of four bytes were taken three bytes at a time.
/// With the picture as far as it got.
pub fn with_alpha(port: &str, planes: &Planes) -> Option<(Mistake, Planes)> {
    let count = planes.height * planes.width;
    let byte = |place: usize| planes.channels[place % 3][place / 3];
    let is_opaque = |place: &usize| byte(*place) > 254.0;
    let pixels = 3 * count / 4;
    if !(0..pixels).all(|pixel| is_opaque(&(4 * pixel + 3))) {
        return None;
    }
    let white = (0..pixels).map(|pixel| 4 * pixel).filter(is_opaque).count();
    if 2 * white > pixels {
        return None;
    }
    let plane = |channel: usize| (0..count).map(|pixel| byte(4 * pixel.min(pixels - 1) + channel)).collect();
    let message = format!("`{port}` has 255 as every fourth value, so pixels with an alpha channel were read as RGB");
    let mistake = Mistake::evident(&INPUT_LAYOUT, message, "step by four bytes for each pixel", "the alpha left out");
    Some((mistake, Planes { channels: [0, 1, 2].map(plane), ..*planes }))
}
