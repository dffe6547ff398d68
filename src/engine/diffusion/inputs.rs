//! From the flags to an export's inputs and its scheduler. What can be refused is refused here, before anything runs.

use std::{collections::BTreeMap, str::FromStr};

use ndarray::{array, aview1};

use super::{Scheduler, port_of, settings::Settings};
use crate::{
    engine::{
        fold::{Census, Pins},
        random,
        run::{Request, input_fault},
    },
    finding::Finding,
    format::diffusers::{ClipTokenizer, Export, Family},
    graph::workflow::Package,
    tensor::{DType, Scalar, Tensor, dims},
};

const MAX_SIDE: usize = 16384;

type Tensors<'a> = BTreeMap<&'a str, Tensor>;

fn flag<T: FromStr>(name: &str, text: &Option<String>, wanted: &str, default: T) -> Result<T, Finding> {
    text.as_ref().map_or(Ok(default), |text| {
        text.trim().parse().map_err(|_| input_fault(name, format!("{name} takes {wanted}, not `{text}`")))
    })
}

pub fn prepare<'a>(
    package: &'a Package,
    export: &Export,
    request: &Request,
    warnings: &mut Vec<Finding>,
) -> Result<(Tensors<'a>, Scheduler), Finding> {
    request.takes_only(&Request::FLAGS.join(" "), "an export")?;
    if let Some((_, path)) = request.inputs.iter().find(|(name, _)| name.is_empty()) {
        return Err(input_fault(path, format!("say which input {path} is for, as in --input noise={path}")));
    }
    let (steps, guidance) = match export.family {
        Family::StableDiffusion => (50, 7.5),
        Family::Xl => (50, 5.0),
        Family::LatentConsistency => (4, 8.5),
    };
    let settings = Settings::resolve(export, request.scheduler.as_deref(), &request.scheduler_config, warnings)?;
    let scheduler = Scheduler::new(settings, flag("--steps", &request.steps, "a whole number", steps)?)?;
    warnings.extend(timestep_warning(package, &scheduler));

    let inputs = &package.workflow().inputs;
    let mut tensors = request.tensors(package, |name| {
        (inputs.get(name).and_then(|input| input.contract.dtype).unwrap_or(DType::F32), vec![1])
    })?;
    let [height, width] = latent_size(package, export, request, tensors.get("noise"))?;
    let noise_shapes =
        [("noise", vec![1, 4, height, width]), ("step_noise", vec![scheduler.timesteps.len(), 1, 4, height, width])];
    for (name, mut shape) in noise_shapes {
        if let Some(given) = tensors.get(name).filter(|given| given.shape() != shape) {
            return Err(input_fault(
                name,
                format!(
                    "the input `{name}` must be float32{} for this size and these steps, but is {given}",
                    dims(&shape)
                ),
            ));
        }
        shape[0] *= usize::from(name == "noise" || scheduler.adds_noise());
        if !tensors.contains_key(name) {
            tensors.insert(name, random::normal(shape, request.seed()?, name).map_err(|why| input_fault(name, why))?);
        }
    }
    let guidance: f32 = flag("--guidance", &request.guidance, "a number", guidance)?;
    let guidance = tensors.entry("guidance_scale").or_insert(Tensor::from_f32(vec![1], [guidance])).stats().max;
    if guidance.is_nan() {
        return Err(input_fault("--guidance", "the guidance must be a finite number".into()));
    }
    let (is_guided, truth) = (guidance > 1.0 && inputs.contains_key("is_guided"), |flag| {
        Tensor::from_scalars(DType::Bool, vec![1], [Scalar::Bool(flag)])
    });
    if request.negative_prompt.as_ref().is_some_and(|text| !text.is_empty()) && !is_guided {
        warnings.push(Finding::warning(
            "run/prompt",
            "the negative prompt has no effect, since the UNet gets no second pass",
        ));
    }
    let [pixels_high, pixels_wide] = [height, width].map(|side| (side * export.downscale) as f64);
    let derived = [
        ("active", truth(true)),
        ("is_guided", truth(is_guided)),
        (
            "negative_is_zero",
            truth(
                export.has_zero_negative
                    && request.negative_prompt.is_none()
                    && !tensors.contains_key("negative_tokens"),
            ),
        ),
        ("time_ids", Tensor::from_array(&array![[pixels_high, pixels_wide, 0.0, 0.0, pixels_high, pixels_wide]])),
    ];
    derived.into_iter().for_each(|(name, tensor)| _ = tensors.entry(name).or_insert(tensor));
    tokenize(package, export, request, &mut tensors, warnings)?;
    Ok((tensors, scheduler))
}

fn tokenize(
    package: &Package,
    export: &Export,
    request: &Request,
    tensors: &mut Tensors,
    warnings: &mut Vec<Finding>,
) -> Result<(), Finding> {
    let encoders = [
        ("tokenizer", ["prompt_tokens", "negative_tokens"]),
        ("tokenizer_2", ["prompt_tokens_2", "negative_tokens_2"]),
    ];
    for (folder, names) in encoders.into_iter().filter(|(_, names)| package.workflow().inputs.contains_key(names[0])) {
        let tokenizer = ClipTokenizer::open(&export.folder, folder)?;
        let texts = [
            ("prompt", request.prompt.as_deref()),
            ("negative prompt", request.negative_prompt.as_deref().or(Some(""))),
        ];
        for (name, (side, text)) in names.into_iter().zip(texts) {
            if tensors.contains_key(name) {
                continue;
            }
            let text = text.ok_or_else(|| {
                input_fault(name, "the prompt is missing".into()).help("give --prompt TEXT".to_owned())
            })?;
            let (ids, lost) = tokenizer.encode(text).map_err(|why| {
                Finding::error("run/prompt", format!("the {side} cannot be turned into tokens: {why}"))
            })?;
            let cut = |lost: &str| {
                format!(
                    "the {side} is cut to {} tokens by `{folder}`, which loses `{:.80}`",
                    tokenizer.length - 2,
                    lost.trim()
                )
            };
            warnings.extend(lost.map(|lost| Finding::warning("run/prompt", cut(lost)).about(name)));
            tensors.insert(name, Tensor::from_i64(vec![1, ids.len()], ids.into_iter().map(i64::from)));
        }
    }
    Ok(())
}

fn timestep_warning(package: &Package, scheduler: &Scheduler) -> Option<Finding> {
    let dtype = port_of(package, "unet", "timestep").dtype?;
    let exact = Tensor::from_array(&aview1(&scheduler.timesteps));
    let taken = exact.cast(dtype);
    let (wanted, got) = exact.scalars().zip(taken.scalars()).find(|(wanted, got)| wanted.to_f64() != got.to_f64())?;
    let message = format!(
        "the UNet's port `timestep` is {dtype} and cannot hold a fraction such as {wanted}; it gets {got}, so the run differs from PyTorch's"
    );
    Some(Finding::warning("export/timestep", message).about("timestep"))
}

/// The latent's height and width: from `--size`, else from the noise, the graph or the folder's default.
fn latent_size(
    package: &Package,
    export: &Export,
    request: &Request,
    noise: Option<&Tensor>,
) -> Result<[usize; 2], Finding> {
    let (port, factor) = (port_of(package, "unet", "sample"), export.downscale);
    let fixed = |axis: usize| port.shape.as_ref()?.get(axis)?.fixed();
    let pixels = match &request.size {
        Some(text) => {
            let sides: Option<Vec<usize>> = text
                .split(['x', 'X', '×'])
                .map(|side| side.trim().parse().ok().filter(|side| (1..=MAX_SIDE).contains(side)))
                .collect();
            let Some(&[width, height]) = sides.as_deref() else {
                return Err(input_fault(
                    "--size",
                    format!("--size takes WIDTHxHEIGHT in pixels, each up to {MAX_SIDE}, not `{text}`"),
                ));
            };
            [height, width]
        }
        None => [2, 3].map(|axis| {
            noise
                .and_then(|noise| noise.shape().get(axis).copied())
                .or(fixed(axis))
                .unwrap_or(export.sample_size[axis - 2])
                .saturating_mul(factor)
        }),
    };
    let refuse = |why: String| {
        Finding::error("export/size", format!("the size {}x{} cannot be drawn: {why}", pixels[1], pixels[0]))
            .about("--size")
    };
    let size = pixels.map(|side| side / factor);
    if let (Some(height), Some(width)) = (fixed(2), fixed(3))
        && [height, width].map(|side| side.saturating_mul(factor)) != pixels
    {
        return Err(refuse(format!(
            "the UNet was exported for {}x{} only",
            width.saturating_mul(factor),
            height.saturating_mul(factor)
        )));
    }
    let is_whole = pixels.iter().all(|side| side % factor == 0);
    let clash = if is_whole {
        clash_at(package, size)
    } else {
        Some(format!("the decoder works in blocks of {factor} pixels"))
    };
    let Some(clash) = clash else { return Ok(size) };
    // A UNet that fails at every size has another fault, which the run will name.
    match (0..8).map(|levels| 1usize << levels).find(|&multiple| clash_at(package, [multiple * 7; 2]).is_none()) {
        Some(multiple) => {
            let [height, width] = pixels.map(|side| side.next_multiple_of(multiple * factor));
            Err(refuse(clash)
                .help(format!("both sides must be multiples of {}, such as {width}x{height}", multiple * factor)))
        }
        None if is_whole => Ok(size),
        None => Err(refuse(clash)),
    }
}

/// The first node of the UNet whose operands do not fit at this size of latent.
fn clash_at(package: &Package, [height, width]: [usize; 2]) -> Option<String> {
    let graph = package.operators(package.component_named("unet")?)?.ok()?;
    let pins =
        Pins { shapes: [("sample".into(), vec![None, None, Some(height), Some(width)])].into(), ..Pins::default() };
    let census = Census::take(graph.clone(), pins, 0).ok()?;
    census.faulty().next().map(|(node, why)| format!("in the UNet's {}, {why}", graph.title(node)))
}
