//! Shapes of the operators that slide a window over an image or a signal, or resample one.

use super::{Entry, contrib, entry, is_int32, is_int64, like, values_then_indices};
use crate::{
    engine::census::{
        fact::{Blocker, Dim, Inferred, Lack, Shape, invalid, require},
        op::{Op, axes_or_all, ceil_div, position},
    },
    tensor::dims,
};

const CONV: &str = "auto_pad dilations group kernel_shape pads strides";

pub fn entries() -> Vec<Entry> {
    vec![
        entry("Conv", |op| convolution(op, 1)).attributes(CONV),
        entry("ConvInteger", |op| convolution(op, 1)).attributes(CONV).types(is_int32),
        entry("QLinearConv", |op| convolution(op, 3)).attributes(CONV).types(like::<7>),
        entry("DeformConv", |op| convolution(op, 1))
            .attributes("dilations group kernel_shape offset_group pads strides"),
        contrib("FusedConv", |op| convolution(op, 1))
            .attributes("activation activation_params auto_pad dilations group kernel_shape pads strides"),
        entry("ConvTranspose", transposed)
            .attributes("auto_pad dilations group kernel_shape output_padding output_shape pads strides"),
        entry("MaxPool AveragePool LpPool", pool)
            .attributes("auto_pad ceil_mode count_include_pad dilations kernel_shape p pads storage_order strides")
            .types(values_then_indices),
        entry("GlobalAveragePool GlobalMaxPool GlobalLpPool", global_pool).attributes("p"),
        contrib("QLinearGlobalAveragePool", |op| {
            if op.flag("channels_last") {
                op.beyond_the_rule()
            } else {
                global_pool(op)
            }
        })
        .attributes("channels_last"),
        entry("Resize Upsample", resize).since(7).attributes(
            "antialias axes coordinate_transformation_mode cubic_coeff_a exclude_outside extrapolation_value \
            keep_aspect_ratio_policy mode nearest_mode scales<9",
        ),
        entry("GridSample", grid_sample).attributes("*"),
        entry("RoiAlign", roi_align).attributes("*"),
        entry("NonMaxSuppression", |op| {
            Ok(vec![vec![Dim::open(Blocker::DataShape(op.id)), Dim::Known(3)]])
        })
        .attributes("*")
        .types(is_int64),
        entry("STFT", short_time_transform).attributes("onesided"),
        entry("DFT", fourier_transform).attributes("axis<20 inverse onesided"),
    ]
}

/// An image or a signal. For a weight, `batch` counts its filters.
struct Image<'a> {
    batch: Dim,
    channels: Dim,
    space: &'a [Dim],
}

fn image<'a>(op: &Op<'a>, operand: usize) -> Inferred<Image<'a>> {
    match op.shape(operand)? {
        &[batch, channels, ref space @ ..] => Ok(Image { batch, channels, space }),
        shape => invalid(format!("its input {operand} is {}, with no channels", dims(shape))),
    }
}

/// One spatial axis.
struct Window {
    input: Dim,
    /// The span of the dilated kernel.
    reach: Dim,
    stride: i128,
    before: i128,
    after: i128,
    /// Whether `auto_pad` pads so that a stride of 1 keeps the extent.
    is_same: bool,
}

fn per_axis(op: &Op, attribute: &str, count: usize, least: i128) -> Inferred<Vec<i128>> {
    let given = op.ints(attribute).filter(|list| !list.is_empty());
    let list = given.unwrap_or_else(|| vec![least; count]);
    require(list.len() == count && list.iter().all(|n| (least..1 << 31).contains(n)), || {
        format!("its {attribute} {} are not {count} numbers from {least} up", dims(&list))
    })?;
    Ok(list)
}

fn windows(op: &Op, space: &[Dim], kernel: &[Dim]) -> Inferred<Vec<Window>> {
    let count = space.len();
    let padding = op.text("auto_pad", "NOTSET");
    require(kernel.len() == count, || {
        format!("the kernel {} does not fit the extents {}", dims(kernel), dims(space))
    })?;
    let strides = per_axis(op, "strides", count, 1)?;
    let dilations = per_axis(op, "dilations", count, 1)?;
    let pads = match padding {
        "VALID" => vec![0; 2 * count],
        _ => per_axis(op, "pads", 2 * count, 0)?,
    };
    let window = |axis: usize| Window {
        input: space[axis],
        reach: kernel[axis].map(|size| (size - 1) * dilations[axis] + 1),
        stride: strides[axis],
        before: pads[axis],
        after: pads[axis + count],
        is_same: padding.starts_with("SAME"),
    };
    Ok((0..count).map(window).collect())
}

impl Window {
    fn positions(&self, op: &Op) -> Inferred<Dim> {
        let Self { input, reach, stride, before, after, is_same } = *self;
        if stride == 1 && (is_same || reach.is(before + after + 1)) {
            return Ok(input);
        }
        if is_same {
            return Ok(input.map(|input| ceil_div(input, stride)));
        }
        let room = input.with(reach, |input, reach| input + before + after - reach);
        if room.known().is_ok_and(i128::is_negative) {
            return op.beyond_the_rule();
        }
        Ok(room.with(input, |room, input| {
            if !op.flag("ceil_mode") {
                return room / stride + 1;
            }
            let last = ceil_div(room, stride);
            // A last window that would start in the padding is dropped.
            if last * stride < input + before { last + 1 } else { last }
        }))
    }
}

fn slide(op: &Op, batch: Dim, channels: Dim, windows: &[Window]) -> Inferred<Shape> {
    let space = windows.iter().map(|window| window.positions(op));
    [Ok(batch), Ok(channels)].into_iter().chain(space).collect()
}

fn convolution(op: &Op, weight: usize) -> Inferred<Vec<Shape>> {
    let Image { batch, channels, space } = image(op, 0)?;
    let Image { batch: filters, channels: per_group, space: kernel } = image(op, weight)?;
    let expected = per_group.times(Dim::Known(op.int("group", 1)));
    require(channels.unify(expected).is_some(), || {
        format!("its input has {channels} channels, and its weight takes {expected}")
    })?;
    Ok(vec![slide(op, batch, filters, &windows(op, space, kernel)?)?])
}

fn pool(op: &Op) -> Inferred<Vec<Shape>> {
    let Image { batch, channels, space } = image(op, 0)?;
    let kernel = per_axis(op, "kernel_shape", space.len(), 1)?;
    let kernel: Shape = kernel.into_iter().map(Dim::Known).collect();
    Ok(vec![slide(op, batch, channels, &windows(op, space, &kernel)?)?; 2])
}

fn global_pool(op: &Op) -> Inferred<Vec<Shape>> {
    let Image { batch, channels, space } = image(op, 0)?;
    Ok(vec![[vec![batch, channels], vec![Dim::Known(1); space.len()]].concat()])
}

fn transposed(op: &Op) -> Inferred<Vec<Shape>> {
    let Image { batch, space, .. } = image(op, 0)?;
    let Image { channels: per_group, space: kernel, .. } = image(op, 1)?;
    let mut shape = vec![batch, per_group.times(Dim::Known(op.int("group", 1)))];
    if let Some(given) = op.ints("output_shape").filter(|given| given.len() >= space.len()) {
        shape.extend(given[given.len() - space.len()..].iter().map(|&extent| Dim::Known(extent)));
        return Ok(vec![shape]);
    }
    let windows = windows(op, space, kernel)?;
    for (window, extra) in windows.into_iter().zip(per_axis(op, "output_padding", space.len(), 0)?) {
        let Window { input, reach, stride, before, after, is_same } = window;
        shape.push(input.with(reach, |input, reach| match (input - 1) * stride + reach + extra {
            full if is_same => full.min(input * stride),
            full => full - before - after,
        }));
    }
    Ok(vec![shape])
}

fn resize(op: &Op) -> Inferred<Vec<Shape>> {
    let mut shape = op.shape(0)?.to_vec();
    let axes = axes_or_all(op.ints("axes"), shape.len())?;
    let extents = match resized(op, &axes.iter().map(|&axis| shape[axis]).collect::<Shape>()) {
        Err(Lack::Unknown(cause)) => vec![Dim::open(cause); axes.len()],
        extents => extents?,
    };
    require(extents.len() == axes.len(), || "it does not have one size for each axis".into())?;
    axes.into_iter().zip(extents).for_each(|(axis, extent)| shape[axis] = extent);
    Ok(vec![shape])
}

/// In `f32`, as ONNX Runtime computes it.
fn resized(op: &Op, old: &[Dim]) -> Inferred<Shape> {
    let has_sizes = op.has(3) && op.count(3)? > 0;
    if !has_sizes {
        return resized_by_scales(op, old);
    }
    let sizes = op.list(3)?;
    let pick = match op.text("keep_aspect_ratio_policy", "stretch") {
        "stretch" => return Ok(sizes),
        "not_larger" => f32::min,
        _ => f32::max,
    };
    let mut scale = f32::NAN;
    for (new, old) in sizes.iter().zip(old) {
        scale = pick(scale, new.known()? as f32 / old.known()? as f32);
    }
    let scaled = |dim: &Dim| dim.map(|extent| (extent as f32 * scale).round() as i128);
    Ok(old.iter().map(scaled).collect())
}

fn resized_by_scales(op: &Op, old: &[Dim]) -> Inferred<Shape> {
    let has_roi = op.opset >= 11 && op.node().op_type() != "Upsample";
    let operand = if has_roi { 2 } else { 1 };
    let scales: Vec<f32> = match op.node().find("scales") {
        Some(attribute) => attribute.floats.clone(),
        None if op.fact(operand)?.is_inexact => return op.beyond_the_rule(),
        None if op.text("coordinate_transformation_mode", "") == "tf_crop_and_resize" => return op.beyond_the_rule(),
        None => {
            let scales = op.value(operand)?.scalars().take(old.len() + 1);
            scales.map(|scale| scale.to_f64() as f32).collect()
        }
    };
    require(scales.len() == old.len(), || "it does not have one scale for each axis".into())?;
    let scaled = |(&dim, scale): (&Dim, f32)| match scale {
        1.0 => dim,
        _ => dim.map(|n| (n as f32 * scale) as i128),
    };
    Ok(old.iter().zip(scales).map(scaled).collect())
}

fn grid_sample(op: &Op) -> Inferred<Vec<Shape>> {
    let Image { batch, channels, .. } = image(op, 0)?;
    let [_, space @ .., _] = op.shape(1)? else {
        return invalid("its grid has too few axes");
    };
    Ok(vec![[&[batch, channels], space].concat()])
}

fn roi_align(op: &Op) -> Inferred<Vec<Shape>> {
    let [height, width] = ["output_height", "output_width"].map(|attribute| Dim::Known(op.int(attribute, 1)));
    let [regions, _] = op.shape_of_rank(1)?;
    Ok(vec![vec![regions, image(op, 0)?.channels, height, width]])
}

/// Of the spectrum of a signal of this length.
fn bins(length: Dim, is_one_sided: bool) -> Dim {
    let half = length.map(|n| n / 2 + 1);
    if is_one_sided { half } else { length }
}

fn short_time_transform(op: &Op) -> Inferred<Vec<Shape>> {
    let Image { batch, channels: samples, .. } = image(op, 0)?;
    let step = op.single(1)?;
    let length = if op.has(3) {
        op.single(3)?
    } else {
        op.shape_of_rank::<1>(2)?[0]
    };
    let room = samples.with(length, |samples, length| samples - length);
    let frames = room.with(step, |room, step| room / step.max(1) + 1);
    Ok(vec![vec![
        batch,
        frames,
        bins(length, op.flag_or_true("onesided")),
        Dim::Known(2),
    ]])
}

fn fourier_transform(op: &Op) -> Inferred<Vec<Shape>> {
    if op.flag("inverse") && op.flag("onesided") {
        return op.beyond_the_rule();
    }
    let mut shape = op.shape(0)?.to_vec();
    let attribute = op.int("axis", if op.opset < 20 { 1 } else { -2 });
    let axis = op.optional(2, Op::single)?.map_or(Ok(attribute), Dim::known)?;
    let axis = position(axis, shape.len(), "axis")?;
    let last = shape.len() - 1;
    let length = if op.has(1) { op.single(1)? } else { shape[axis] };
    shape[axis] = bins(length, op.flag("onesided"));
    shape[last] = Dim::Known(2);
    Ok(vec![shape])
}
