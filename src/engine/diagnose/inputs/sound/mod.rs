//! Sound, as samples or as Whisper's features: its scale from the values alone, and with `--audio` its rate.

mod pace;
mod scale;

use std::{collections::BTreeMap, path::Path};

use pace::{Heard, Original};

use super::{
    Inquest, bytes,
    suspicion::{Mistake, Suspicion},
};
use crate::{
    engine::{
        context::Cancelled,
        diagnose::case::{Focus, Observed, Outline},
        pipeline::{AUDIO, Features, Hearing},
    },
    format::{
        files::typed_path,
        onnx::{GraphDim, Signature},
    },
    graph::workflow::ComponentId,
    tensor::{Tensor, counted},
};

const NAMES: [&str; 8] = [
    "audio",
    "wav",
    "pcm",
    "samples",
    "speech",
    "sound",
    "input_values",
    "signal",
];
/// A port of another name is taken for sound from this length on, if its values look so.
const LEAST_SAMPLES: usize = 160;
/// So many calls are each looked for in the original.
const MOST_CLIPS: usize = 8;

/// What a port takes.
enum Taken {
    /// With what the folder says of them, or why it says nothing.
    Samples(Result<Hearing, String>),
    Features(Features),
}

impl Taken {
    fn by(inquest: &mut Inquest, call: &Observed, port: &Outline) -> Option<Self> {
        let (&length, leading) = port.shape.split_last()?;
        if !port.dtype.is_float() || port.is_empty() || leading.len() > 2 {
            return None;
        }
        let expected = inquest.lab.expected(call);
        if port.name.ends_with("features") && leading.len() == 2 {
            let shape = port.shape.iter().map(|&extent| GraphDim::Fixed(extent)).collect();
            return expected
                .features(&Signature { dtype: Some(port.dtype), shape: Some(shape) })
                .map(Self::Features);
        }
        let is_one_channel = leading.get(1).is_none_or(|&channels| channels == 1);
        let is_named_so = NAMES.iter().any(|name| port.name.to_lowercase().contains(name)) && length > 1;
        let hearing = expected.waveform();
        let is_said_to_be = hearing.is_ok() || inquest.meant.get(&AUDIO).is_some();
        let looks_so = || {
            call.input(port.name)
                .is_some_and(|tensor| scale::is_like_sound(&tensor.to_f32()))
        };
        let is_longest = call
            .input_outlines()
            .iter()
            .all(|other| other.shape.last().is_none_or(|&own| own <= length));
        let is_sound = is_named_so || (length >= LEAST_SAMPLES && is_longest && (is_said_to_be || looks_so()));
        (is_one_channel && is_sound && !port.name.contains("mask")).then_some(Self::Samples(hearing))
    }
}

pub fn is_sound(inquest: &mut Inquest, call: &Observed, port: &Outline) -> bool {
    Taken::by(inquest, call, port).is_some()
}

pub fn judge(inquest: &mut Inquest) -> Result<(), Cancelled> {
    let mut ports = BTreeMap::<(ComponentId, &str), (Taken, Vec<&Observed>)>::new();
    for call in inquest.calls {
        for (place, port) in call.input_outlines().iter().enumerate() {
            let key = (call.component, port.name);
            if let Some((_, calls)) = ports.get_mut(&key) {
                calls.push(call);
            } else if call.source_of(place).is_none()
                && let Some(taken) = Taken::by(inquest, call, port)
            {
                ports.insert(key, (taken, vec![call]));
            }
        }
    }
    let file = inquest.meant.get(&AUDIO).map(|file| typed_path(Path::new(file)));
    if ports.is_empty() && file.is_some() {
        inquest
            .examined
            .leave("--audio", "no input holds samples, or the features of Whisper");
    }
    for ((_, port), (taken, calls)) in ports {
        if judge_scale(inquest, port, &taken, &with_sound(port, &taken, &calls))? {
            continue;
        }
        let what = format!("the sample rate and channels of `{port}`");
        match file.as_deref().map(Original::read) {
            Some(Ok(original)) => judge_pace(inquest, port, &taken, &calls, &original)?,
            Some(Err(error)) => inquest.examined.leave(what, format!("--audio cannot be read: {error}")),
            None => inquest
                .examined
                .leave(what, "give the sound that the program read with --audio"),
        }
    }
    Ok(())
}

fn suspicion(mistake: Mistake, port: &str, right: Option<Tensor>) -> Suspicion {
    mistake.in_port(port, right.map(|right| vec![(port.to_owned(), right)]), Focus::Whole)
}

/// Beside a real sound, silence says nothing of the scale, and noise is a warm-up.
fn with_sound<'a>(port: &str, taken: &Taken, calls: &[&'a Observed]) -> Vec<&'a Observed> {
    let has_sound = |call: &&Observed| {
        call.input(port).is_some_and(|tensor| {
            let is_silent = tensor.is_empty() || tensor.stats().min == tensor.stats().max;
            !is_silent && !scale::is_white_noise(&tensor.to_f32())
        })
    };
    let real = match taken {
        Taken::Samples(_) => calls.iter().copied().filter(has_sound).collect(),
        Taken::Features(_) => Vec::new(),
    };
    if real.is_empty() { calls.to_vec() } else { real }
}

/// Gives whether there is an error.
fn judge_scale(inquest: &mut Inquest, port: &str, taken: &Taken, calls: &[&Observed]) -> Result<bool, Cancelled> {
    let mut unnormalised = Vec::new();
    let mut is_all_noise = matches!(taken, Taken::Samples(_));
    for &call in calls {
        inquest.lab.check_cancelled()?;
        let Some(tensor) = call.input(port).filter(|tensor| !tensor.is_empty()) else {
            continue;
        };
        let of_scale = || match taken {
            Taken::Samples(hearing) => {
                let hearing = hearing.as_ref().ok();
                scale::byte_swapped(port, &tensor, hearing).or_else(|| scale::unscaled(port, &tensor, hearing))
            }
            Taken::Features(_) => scale::of_features(port, &tensor),
        };
        if let Some((mistake, right)) = bytes::misread(port, &tensor).or_else(of_scale)
            && inquest.settle(call, suspicion(mistake, port, right))?
        {
            return Ok(true);
        }
        is_all_noise = is_all_noise && scale::is_white_noise(&tensor.to_f32());
        if let Taken::Samples(Ok(hearing)) = taken {
            unnormalised.push(scale::is_unnormalised(&tensor, hearing).then_some(call));
        }
    }
    // A quiet part of a long sound that was normalised whole looks so too.
    if let (Taken::Samples(Ok(hearing)), Some(&Some(call))) = (taken, unnormalised.first())
        && unnormalised.iter().all(Option::is_some)
        && let Some(tensor) = call.input(port)
    {
        let (mistake, right) = scale::unnormalised(port, &tensor, hearing);
        if inquest.settle(call, suspicion(mistake, port, Some(right)))? {
            return Ok(true);
        }
    }
    let (examined, calls) = (&mut inquest.examined, counted(calls.len(), "call"));
    if is_all_noise {
        examined.pass(format!("the range of `{port}`, in {calls}"));
        examined.leave(
            format!("the byte order of `{port}`"),
            "it is white noise, as any sound is in the wrong one",
        );
    } else {
        examined.pass(format!("the byte order and range of `{port}`, in {calls}"));
    }
    Ok(false)
}

fn judge_pace(
    inquest: &mut Inquest,
    port: &str,
    taken: &Taken,
    calls: &[&Observed],
    original: &Original,
) -> Result<(), Cancelled> {
    let what = format!("the sample rate and channels of `{port}`");
    let first_row = |call: &Observed| {
        let tensor = call.input(port).filter(|tensor| !tensor.is_empty())?;
        Some(if tensor.rank() > 1 {
            tensor.slice(0, 0..1)
        } else {
            tensor
        })
    };
    let mut clips: Vec<_> = calls
        .iter()
        .take(MOST_CLIPS)
        .filter_map(|&call| Some((call, first_row(call)?)))
        .collect();
    if let (Taken::Samples(_), [first, _, ..]) = (taken, calls) {
        // A stream comes in chunks, which are the sound only together.
        let chunks = calls.iter().filter_map(|call| first_row(call)).flat_map(|chunk| chunk.to_f32());
        let samples: Vec<_> = chunks.take(original.longest_when_heard()).collect();
        clips.push((first, Tensor::from_f32(vec![samples.len()], samples)));
    }
    let stated_rate = |call: &Observed| {
        let mut rates = ["sr", "sample_rate", "sampling_rate"]
            .iter()
            .filter_map(|name| call.input(name));
        usize::try_from(*rates.next()?.integers()?.first()?)
            .ok()
            .filter(|rate| (1000..=768_000).contains(rate))
    };
    for (call, clip) in clips {
        inquest.lab.check_cancelled()?;
        let heard = match taken {
            Taken::Features(features) => Heard::Features(features),
            Taken::Samples(Ok(hearing)) => Heard::Samples { rate: Some(hearing.rate), hearing: Some(hearing) },
            Taken::Samples(Err(_)) => Heard::Samples { rate: stated_rate(call), hearing: None },
        };
        let Some(pace) = original.pace_of(&clip, &heard) else {
            continue;
        };
        let Some(mistake) = original.mistake(port, &pace, &heard) else {
            match (taken, heard.rate()) {
                (Taken::Samples(Err(why)), None) => {
                    inquest.examined.leave(what, format!("it is at {} Hz; {why}", pace.rate))
                }
                _ => inquest.examined.pass("its sample rate and channels"),
            }
            return Ok(());
        };
        if pace.is_only_length {
            inquest
                .examined
                .leave(what, format!("only its length is that of {}", original.name));
        }
        let right = call
            .input(port)
            .and_then(|given| original.in_place_of(&given, &pace, &heard, calls.len() > 1));
        return inquest.settle(call, suspicion(mistake, port, right)).map(drop);
    }
    inquest
        .examined
        .leave(what, format!("it is not the start of {} at any rate that we try", original.name));
    Ok(())
}
