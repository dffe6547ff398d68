//! Pictures: their bytes, layout and scale from the values alone, and with `--image` their colours and their crop.

mod colours;
mod lattice;
mod layout;
mod planes;
mod reading;
mod recipes;
mod scale;
mod sighting;
mod source;

use std::{collections::BTreeMap, path::Path};

use colours::Order;
use planes::Arrangement;
use reading::{Reading, Wanted};
use scale::Scaling;
use source::Source;

use super::{
    Inquest, bytes,
    rules::INPUT_SCALE,
    suspicion::{Certainty, Mistake, Suspicion},
};
use crate::{
    engine::{
        context::Cancelled,
        diagnose::case::{Focus, Observed, Outline, conventions::own_scaling, is_cache_name},
        pipeline::{IMAGE, PREPROCESSOR_CONFIG},
    },
    format::{
        files::{paths_in, typed_path},
        onnx::{GraphDim, Signature},
        picture::is_picture_name,
    },
    graph::workflow::ComponentId,
    tensor::{DType, Tensor, counted},
};

/// Finding a picture in an original takes a search. A port gets so many.
const MOST_SEARCHES: usize = 256;
const MOST_SOURCES: usize = 16;
const EMPTY_BUFFER_HELP: &str = "fill the buffer before the call; in C or Java, `x / 255` of two integers is 0";
/// In the name of a picture that only guides what is done with another.
const GUIDES: [&str; 8] = ["cond", "control", "depth", "guid", "hint", "map", "mask", "pose"];

/// What the pictures of one port have shown so far.
#[derive(Default)]
struct Tally<'a> {
    pictures: usize,
    /// Those whose scaling was found right.
    scaled_rightly: usize,
    /// Why the scaling of another is not known.
    doubt: Option<String>,
    /// Held back until all pictures have been seen, since one may look so by chance.
    by_range: Option<(&'a Observed, Suspicion)>,
    by_range_count: usize,
    /// Held back too: beside a picture that is framed rightly, a flip or another crop is an augmentation.
    reframed: Option<(&'a Observed, Suspicion)>,
    framed_rightly: usize,
    /// Held back too: beside a real picture, noise or a ramp only warms the model up.
    of_dummy: Option<(&'a Observed, Suspicion)>,
    has_real_picture: bool,
    /// Those that are black nearly all over.
    black: usize,
    searches: usize,
    found_in_source: usize,
    has_right_order: bool,
    knows_frame: bool,
    first_call: Option<&'a Observed>,
    first_blank: Option<&'a Observed>,
    has_failed: bool,
}

pub fn is_picture(port: &Outline) -> bool {
    let has_its_type = port.dtype.is_float() || port.dtype == DType::U8;
    has_its_type && !port.is_empty() && !is_cache_name(port.name) && Arrangement::of(port.shape).is_some()
}

/// The picture of `--image`, or the first few in its folder.
fn read_sources(inquest: &mut Inquest) -> Vec<Source> {
    let Some(path) = inquest.meant.get(&IMAGE).map(|path| typed_path(Path::new(path))) else {
        return Vec::new();
    };
    let mut files = vec![path.clone()];
    if path.is_dir() {
        files = paths_in(&path);
        files.retain(|file| is_picture_name(file));
    }
    let mut sources = Vec::new();
    for file in files.iter().take(MOST_SOURCES) {
        match Source::read(file) {
            Ok(source) => sources.push(source),
            Err(error) => inquest.examined.leave(file.display().to_string(), error.to_string()),
        }
    }
    sources
}

/// The files beside a model say how its main picture is prepared, and for the model as it was before its export.
fn why_files_may_not_hold(inquest: &Inquest, call: &Observed, port: &str) -> Option<String> {
    let has_others = call.input_outlines().iter().filter(|other| is_picture(other)).count() > 1;
    if has_others && GUIDES.iter().any(|word| port.to_lowercase().contains(word)) {
        return Some("the files beside the model are about its main picture".into());
    }
    // What the user says with a flag is about this very input.
    if inquest.meant.get(&PREPROCESSOR_CONFIG).is_some() || call.input(port)?.dtype() == DType::U8 {
        return None;
    }
    let graph = inquest.lab.graph(call)?;
    let node = graph.title(own_scaling(&graph, port)?);
    Some(format!(
        "{node} scales it inside the graph; say what the graph takes with --preprocessor-config"
    ))
}

pub fn judge(inquest: &mut Inquest) -> Result<(), Cancelled> {
    let sources = read_sources(inquest);
    let mut tallies = BTreeMap::<(ComponentId, &str), Tally>::new();
    for call in inquest.calls {
        inquest.lab.check_cancelled()?;
        for (place, port) in call.input_outlines().iter().enumerate() {
            // What an earlier call has given, such as a picture that is being denoised, is no program's preparing.
            if !is_picture(port) || call.source_of(place).is_some() {
                continue;
            }
            let tally = tallies.entry((call.component, port.name)).or_default();
            if !tally.has_failed
                && let Some(tensor) = call.input(port.name)
            {
                tally.judge(inquest, call, port.name, tensor, &sources)?;
            }
        }
    }
    if tallies.is_empty() && !sources.is_empty() {
        inquest.examined.leave("--image", "no input has the shape of a colour picture");
    }
    for ((_, port), tally) in tallies {
        tally.conclude(inquest, port, &sources)?;
    }
    Ok(())
}

impl<'a> Tally<'a> {
    fn judge(
        &mut self,
        inquest: &mut Inquest,
        call: &'a Observed,
        port: &str,
        mut tensor: Tensor,
        sources: &[Source],
    ) -> Result<(), Cancelled> {
        let mut of_bytes = None;
        if let Some((mistake, right)) = bytes::misread(port, &tensor) {
            let Some(right) = right else {
                self.has_failed = inquest.settle(call, mistake.in_port(port, None, Focus::Whole))?;
                return Ok(());
            };
            (of_bytes, tensor) = (Some(mistake), right);
        }
        if let Some(mistake) = bytes::garbage(port, &tensor) {
            self.has_failed = inquest.settle(call, mistake.in_port(port, None, Focus::Whole))?;
            return Ok(());
        }
        // The run's own examination names an input that is not finite.
        if tensor.stats().nonfinite() > 0 {
            self.doubt = Some("it is not finite".into());
            return Ok(());
        }
        let arrangement = Arrangement::of(tensor.shape()).expect("it was taken for a picture by its shape");
        let one_picture = tensor.shape()[tensor.rank() - 3..]
            .iter()
            .map(|&extent| GraphDim::Fixed(extent));
        let expected = inquest.lab.expected(call);
        let signature = Signature {
            dtype: Some(tensor.dtype()),
            shape: Some(one_picture.collect()),
        };
        let preparation =
            why_files_may_not_hold(inquest, call, port).map_or_else(|| expected.pictures(&signature), Err);
        let wanted = Wanted {
            port,
            arrangement,
            dtype: tensor.dtype(),
            preparation: preparation.as_ref().ok(),
            knows_frame: expected.describes_pictures(),
        };
        self.knows_frame = wanted.knows_frame && preparation.is_ok();

        let values = tensor.to_f32();
        for (row, own) in values.chunks_exact(arrangement.len()).enumerate() {
            let Some(mut reading) = Reading::of(own, &wanted) else {
                self.first_blank.get_or_insert(call);
                continue;
            };
            self.hold_against(sources, &mut reading, &wanted);
            let is_by_range = self.count(&reading.scaling, preparation.as_ref().err());
            let Reading { is_reframed, is_dummy, .. } = reading;
            self.has_real_picture |= !is_dummy;
            self.framed_rightly += usize::from(reading.order.is_some() && !is_reframed);
            self.black += usize::from(reading.is_black());
            self.first_call.get_or_insert(call);
            let (mut mistakes, right) = reading.into_mistakes(&wanted);
            mistakes.splice(..0, of_bytes.take());
            if mistakes.is_empty() {
                continue;
            }
            let mut all = values.clone();
            all[row * arrangement.len()..][..right.len()].copy_from_slice(&right);
            let right = Tensor::from_f32(tensor.shape().to_vec(), all).cast(tensor.dtype());
            let is_only_by_range = is_by_range && mistakes.len() == 1;
            let is_only_reframed = is_reframed && mistakes.len() == 1;
            let suspicion = Suspicion {
                port: port.into(),
                mistakes,
                changes: Some(vec![(port.into(), right)]),
                focus: Focus::Whole,
            };
            if is_only_by_range {
                self.hold_back(call, suspicion);
            } else if is_only_reframed {
                self.reframed.get_or_insert((call, suspicion));
            } else if is_dummy {
                self.of_dummy.get_or_insert((call, suspicion));
            } else if inquest.settle(call, suspicion)? {
                self.has_failed = true;
                break;
            }
        }
        Ok(())
    }

    fn hold_against(&mut self, sources: &[Source], reading: &mut Reading, wanted: &Wanted) {
        for source in sources {
            if self.searches == MOST_SEARCHES {
                return;
            }
            self.searches += 1;
            if reading.hold_against(source, wanted) {
                self.found_in_source += 1;
                self.has_right_order |= matches!(reading.order, Some(Order::Right));
                return;
            }
        }
    }

    /// Gives whether only its range speaks against the picture. `silence` is why no file says what is right.
    fn count(&mut self, scaling: &Scaling, silence: Option<&String>) -> bool {
        self.pictures += 1;
        match (scaling, silence) {
            (Scaling::Right, _) => self.scaled_rightly += 1,
            (Scaling::Usual(recipe), Some(silence)) => self.doubt = Some(format!("it is {}; {silence}", recipe.phrase)),
            (_, Some(silence)) => self.doubt = Some(silence.clone()),
            (Scaling::Unknown(why), None) => self.doubt = Some(format!("{why}; give the picture with --image")),
            _ => {}
        }
        matches!(scaling, Scaling::Wrong { is_by_range: true, .. })
    }

    /// The picture that shows it best is kept.
    fn hold_back(&mut self, call: &'a Observed, suspicion: Suspicion) {
        self.by_range_count += 1;
        let certainty = |suspicion: &Suspicion| suspicion.mistakes[0].certainty;
        if self
            .by_range
            .as_ref()
            .is_none_or(|(_, kept)| certainty(kept) < certainty(&suspicion))
        {
            self.by_range = Some((call, suspicion));
        }
    }

    fn conclude(mut self, inquest: &mut Inquest, port: &str, sources: &[Source]) -> Result<(), Cancelled> {
        if let Some((call, suspicion)) = self.of_dummy.take() {
            if self.has_real_picture {
                let why = "it is no picture, so we take it for a warm-up";
                inquest.examined.leave(format!("`{port}` in {}", call.title()), why);
            } else {
                self.has_failed |= inquest.settle(call, suspicion)?;
            }
        }
        if let Some((call, suspicion)) = self.by_range.take() {
            self.doubt = Some("it is not made of 8-bit pixels, and is pale; give the picture with --image".into());
            if !self.has_failed && self.scaled_rightly == 0 && 2 * self.by_range_count > self.pictures {
                self.has_failed = inquest.settle(call, suspicion)?;
            }
        }
        if !self.has_failed
            && self.framed_rightly == 0
            && let Some((call, suspicion)) = self.reframed.take()
        {
            self.has_failed = inquest.settle(call, suspicion)?;
        }
        if !self.has_failed
            && self.black == self.pictures
            && self.found_in_source == 0
            && let Some((call, source)) = self.first_call.zip(sources.first())
            && !sources.iter().any(Source::is_dark)
        {
            let message = format!("`{port}` is black in every call, and {} is not", source.name);
            let mistake = Mistake::evident(&INPUT_SCALE, message, EMPTY_BUFFER_HELP, "");
            self.has_failed = inquest.settle(call, mistake.in_port(port, None, Focus::Whole))?;
        }
        if self.has_failed {
            return Ok(());
        }
        if self.pictures == 0 {
            return self.conclude_without_pictures(inquest, port, sources);
        }
        let examined = &mut inquest.examined;
        let pictures = counted(self.pictures, "picture");
        // A wrong stride shears a picture, which only the original shows.
        let is_lost = !sources.is_empty() && self.found_in_source == 0;
        match self.doubt {
            // One picture that is scaled rightly vouches for the arithmetic.
            Some(why) if self.scaled_rightly == 0 => {
                let sound = if is_lost { "byte order" } else { "byte order and layout" };
                examined.pass(format!("the {sound} of `{port}`, in {pictures}"));
                examined.leave(format!("the normalisation of `{port}`"), why);
            }
            _ if is_lost => examined.pass(format!("the byte order and normalisation of `{port}`, in {pictures}")),
            _ => examined.pass(format!("the byte order, layout and normalisation of `{port}`, in {pictures}")),
        }
        let what = format!("the channel order, crop and flip of `{port}`");
        let Some(Source { name, .. }) = sources.first() else {
            examined.leave(what, "give the picture that the program read with --image");
            return Ok(());
        };
        if is_lost {
            let why = format!(
                "we cannot find it in {name}: it is another picture, is of one colour, or was read with a wrong stride"
            );
            examined.leave(format!("the layout, channel order, crop and flip of `{port}`"), why);
            return Ok(());
        }
        examined.pass(if self.knows_frame {
            "its crop and flip"
        } else {
            "its flip"
        });
        if !self.knows_frame {
            examined.leave(format!("the crop of `{port}`"), "no file beside the model says how it is cropped");
        }
        if self.has_right_order {
            examined.pass("its channel order");
        } else if examined.findings.is_empty() {
            let why = "the picture has too little colour to tell; try a colourful one, with --image";
            examined.leave(format!("the channel order of `{port}`"), why);
        }
        Ok(())
    }

    /// Zeros or noise are a fault only if the program was meant to read a picture.
    fn conclude_without_pictures(self, inquest: &mut Inquest, port: &str, sources: &[Source]) -> Result<(), Cancelled> {
        let Some(call) = self.first_blank else {
            inquest
                .examined
                .leave(format!("`{port}`"), self.doubt.unwrap_or("its values were not kept".into()));
            return Ok(());
        };
        let message = format!("`{port}` holds only zeros or noise, in every call");
        let certainty = if sources.is_empty() {
            Certainty::Likely
        } else {
            Certainty::Evident
        };
        let mistake = Mistake::evident(&INPUT_SCALE, message, EMPTY_BUFFER_HELP, "").only(certainty);
        inquest.settle(call, mistake.in_port(port, None, Focus::Whole)).map(drop)
    }
}
