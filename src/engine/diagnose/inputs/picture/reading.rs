//! One picture of a tensor, with each mistake undone as it is found: first the layout, then the scale, then what only
//! the original shows.

use super::{
    colours::{self, BGR, Order, RGB},
    lattice::Lattice,
    layout,
    planes::{Arrangement, LEVELS, Planes, Ranges, value_of},
    recipes::{Recipe, formula},
    scale::{self, Scaling},
    sighting::{Sighting, Thumbnail},
    source::{Frame, Source},
};
use crate::{
    engine::{
        diagnose::{
            case::percent,
            inputs::{
                rules::{INPUT_CHANNELS, INPUT_LAYOUT, INPUT_SCALE},
                suspicion::{Certainty, Mistake},
            },
        },
        pipeline::Preparation,
    },
    tensor::{DType, ValueRange, brief},
};

/// A tensor that differs from its source by more, in levels, was scaled otherwise.
const OTHER_SCALE: f64 = 8.0;
/// Two frames whose edges lie within this share of their size are the same but for rounding.
const SAME_FRAME: f64 = 0.025;

/// What the model takes.
pub struct Wanted<'a> {
    pub port: &'a str,
    pub arrangement: Arrangement,
    pub dtype: DType,
    /// `None` if nothing says.
    pub preparation: Option<&'a Preparation>,
    /// Whether the preparation is a whole one from a file, and not only a scaling from flags.
    pub knows_frame: bool,
}

pub struct Reading {
    /// As levels, if `scaling` is known. Else as the tensor has them.
    planes: Planes,
    /// What to make of levels in the end.
    target: Option<Ranges>,
    pub scaling: Scaling,
    extremes: Ranges,
    arranging: Option<Mistake>,
    /// What holding it against the original has shown.
    against_source: Vec<Mistake>,
    /// `None` until it has been found in the original.
    pub order: Option<Order>,
    /// Whether it is the original turned, or cropped otherwise than it should be.
    pub is_reframed: bool,
    /// Whether it is noise, one colour or a ramp, with which a program may warm up.
    pub is_dummy: bool,
}

impl Wanted<'_> {
    fn order(&self) -> [usize; 3] {
        let is_reversed = self.preparation.is_some_and(|preparation| preparation.reverses_channels);
        if is_reversed { BGR } else { RGB }
    }

    fn ranges(&self) -> Option<Ranges> {
        if self.dtype == DType::U8 {
            return Some(LEVELS);
        }
        let ranges = self.preparation?.ranges();
        Some(self.order().map(|colour| ranges[colour]))
    }

    fn frame(&self, source: &Source) -> Option<Frame> {
        let preparation = self.preparation?;
        self.knows_frame.then(|| Frame::centred(preparation.share_seen(source.size)))
    }
}

fn extent_text(ranges: &Ranges) -> String {
    let ends = || ranges.iter().flat_map(|&ValueRange(black, white)| [black, white]);
    let [lowest, highest] = [
        ends().fold(f64::INFINITY, f64::min),
        ends().fold(f64::NEG_INFINITY, f64::max),
    ];
    format!("{} to {}", brief(lowest), brief(highest))
}

impl Reading {
    /// `None` for zeros or noise, with which a program warms up.
    pub fn of(values: &[f32], wanted: &Wanted) -> Option<Self> {
        let right = wanted.ranges();
        let mut planes = wanted.arrangement.read(values);
        let mut lattice = Lattice::of(&planes, wanted.dtype);
        if lattice.is_blank() {
            return None;
        }
        // Where each channel has a lattice of its own, fitting them proves that each value is in its place.
        let has_own_lattices = right.is_some_and(|right| right[0] != right[2] && lattice.fits(&right));
        let is_square = planes.height == planes.width;
        let mut arranging = None;
        if !(has_own_lattices && is_square)
            && let Some((mistake, rearranged)) = layout::misarranged(wanted.port, values, wanted.arrangement)
        {
            lattice = Lattice::of(&rearranged, wanted.dtype);
            (arranging, planes) = (Some(mistake), rearranged);
        }
        let scaling = Scaling::of(&planes, &lattice, right.as_ref());
        let is_noise = planes.is_noise();
        let is_dummy = is_noise || planes.is_ramp();
        if is_noise && lattice.spacing().is_none() && !matches!(scaling, Scaling::Right) {
            return None;
        }
        let (ranges, target) = match &scaling {
            Scaling::Usual(recipe) => (Some(recipe.ranges), Some(recipe.ranges)),
            Scaling::Wrong { recipe, .. } => (Some(recipe.ranges), right.or(recipe.meant)),
            Scaling::Right | Scaling::Signed | Scaling::Unknown(_) => (right, right),
        };
        if let Some(ranges) = &ranges {
            planes = planes.rescaled(ranges, &LEVELS);
        }
        if matches!(scaling, Scaling::Signed) {
            planes = planes.mapped(|_, level| level.round().rem_euclid(256.0));
        }
        if target.is_some()
            && let Some((mistake, unpacked)) = layout::with_alpha(wanted.port, &planes)
        {
            (arranging, planes) = (Some(mistake), unpacked);
        }
        Some(Self {
            planes,
            target,
            scaling,
            extremes: lattice.extremes,
            arranging,
            against_source: Vec::new(),
            order: None,
            is_reframed: false,
            is_dummy,
        })
    }

    /// Nearly all over. A division of integers by 255 leaves only what was white.
    pub fn is_black(&self) -> bool {
        let levels = || self.planes.channels.iter().flatten();
        self.target.is_some() && 20 * levels().filter(|level| level.abs() > 1.5).count() < levels().count()
    }

    /// Gives whether it is that picture.
    pub fn hold_against(&mut self, source: &Source, wanted: &Wanted) -> bool {
        let thumbnail = Thumbnail::of(&self.planes);
        let right_frame = wanted.frame(source);
        let Some(sighting) = thumbnail.find_in(source, right_frame) else {
            return false;
        };
        let pairs = thumbnail.pairs(source, sighting.turn, sighting.frame);
        let order = Order::of(&pairs, wanted.order(), self.target.is_some());
        let held = match order {
            Order::Other(held) => held,
            _ => wanted.order(),
        };
        if !matches!(order, Order::Grey) {
            self.fit_scale(&pairs, held, wanted);
        }
        self.against_source.extend(order_mistake(&order, source, wanted));
        let misframing = frame_mistake(&sighting, right_frame, source, wanted.port);
        self.is_reframed = misframing.is_some();
        let is_lost = misframing.is_some() || matches!(order, Order::Grey);
        self.against_source.extend(misframing);

        let place_of = |colour: usize| held.iter().position(|&own| own == colour).unwrap_or(colour);
        self.planes = if is_lost && self.target.is_some() {
            let frame = right_frame.unwrap_or(sighting.frame);
            source
                .render(frame, self.planes.height, self.planes.width)
                .reordered(wanted.order())
        } else if is_lost {
            // Nothing says what the model takes, so the tensor's own scale is kept.
            let own = colours::fitted_ranges(&pairs, held).unwrap_or(self.extremes);
            let levels = source.render(sighting.frame, self.planes.height, self.planes.width);
            levels.reordered(wanted.order()).rescaled(&LEVELS, &own)
        } else {
            self.planes.reordered(wanted.order().map(place_of))
        };
        self.order = Some(order);
        true
    }

    /// With the original at hand, a line through the cells shows the scaling even where the values alone do not.
    fn fit_scale(&mut self, pairs: colours::Pairs, held: [usize; 3], wanted: &Wanted) {
        let Some(right) = wanted.ranges() else { return };
        let assumed = match &self.scaling {
            Scaling::Wrong { recipe, .. } => recipe.ranges,
            _ => right,
        };
        let is_borne_out = colours::difference(pairs, held) < OTHER_SCALE;
        let fitted = if is_borne_out {
            None
        } else {
            colours::fitted_ranges(pairs, held)
        };
        let real = match (fitted, &self.scaling) {
            (Some(in_levels), _) => {
                self.planes = self.planes.rescaled(&in_levels, &LEVELS);
                let of_channel = |channel: usize| {
                    let ValueRange(black, white) = in_levels[channel];
                    let [black, white] = [black, white].map(|level| value_of(level, assumed[channel]));
                    ValueRange(black, white)
                };
                recipe_for([0, 1, 2].map(of_channel), &right)
            }
            (None, Scaling::Wrong { recipe, .. }) if is_borne_out => recipe.clone(),
            (None, Scaling::Unknown(_)) if is_borne_out => Recipe::new("", right),
            (None, _) => return,
        };
        // A picture that is normalised rightly and then has its channels reversed is no second mistake.
        let is_of_swap = real.is_reversed && held != wanted.order();
        self.scaling = if is_of_swap || scale::distance(&real.ranges, &right) < OTHER_SCALE {
            Scaling::Right
        } else {
            Scaling::Wrong {
                recipe: Recipe { is_reversed: false, ..real },
                certainty: Certainty::Evident,
                is_by_range: false,
            }
        };
    }

    fn scale_mistake(&mut self, wanted: &Wanted) -> Option<Mistake> {
        let port = wanted.port;
        let target = self.target?;
        let help = format!("from each level x, compute {}", formula(&target));
        let (recipe, certainty) = match &self.scaling {
            Scaling::Wrong { recipe, certainty, .. } => (recipe, *certainty),
            Scaling::Signed => {
                let message = format!("`{port}` was made from signed bytes: its levels lie from -128 to 127");
                let help = "read each byte as unsigned, as with `b & 0xFF`";
                return Some(Mistake::evident(&INPUT_SCALE, message, help, "the bytes unsigned"));
            }
            _ => return None,
        };
        if recipe.is_reversed {
            self.planes = self.planes.reordered(BGR);
            let message = format!("`{port}` is {}, so its channels are most likely reversed", recipe.phrase);
            let help = "do not reverse the channels; if they are not, reverse the mean and the deviation";
            return Some(Mistake::evident(&INPUT_CHANNELS, message, help, "the channels swapped back"));
        }
        let taker = if wanted.ranges().is_some() {
            "the model takes"
        } else {
            "it should lie from"
        };
        let (own, right) = (extent_text(&self.extremes), extent_text(&target));
        let verb = if certainty == Certainty::Likely { "may be" } else { "is" };
        let message = format!("`{port}` {verb} {}: it lies from {own}, and {taker} {right}", recipe.phrase);
        let help = match certainty {
            Certainty::Likely => format!("a pale picture looks so too, and --image FILE tells; else {help}"),
            _ => help,
        };
        Some(Mistake::evident(&INPUT_SCALE, message, help, "the right scaling").only(certainty))
    }

    /// With the picture's values once they are all undone.
    pub fn into_mistakes(mut self, wanted: &Wanted) -> (Vec<Mistake>, Vec<f32>) {
        let of_scale = self.scale_mistake(wanted);
        let mistakes = self.arranging.into_iter().chain(of_scale).chain(self.against_source);
        let planes = match &self.target {
            Some(target) => self.planes.rescaled(&LEVELS, target),
            None => self.planes,
        };
        (mistakes.collect(), wanted.arrangement.write(&planes))
    }
}

/// The nearest that we know, or else the arithmetic itself.
fn recipe_for(ranges: Ranges, right: &Ranges) -> Recipe {
    let distance = |recipe: &Recipe| scale::distance(&ranges, &recipe.ranges);
    let nearest = Recipe::all(Some(right))
        .into_iter()
        .min_by(|a, b| distance(a).total_cmp(&distance(b)));
    match nearest {
        Some(recipe) if distance(&recipe) < OTHER_SCALE => recipe,
        _ if ranges.iter().all(|ValueRange(black, white)| black > white) => Recipe::new("a negative", ranges),
        _ => Recipe::new(format!("scaled as about {}", formula(&ranges)), ranges),
    }
}

fn order_mistake(order: &Order, source: &Source, wanted: &Wanted) -> Option<Mistake> {
    let (port, name) = (wanted.port, &source.name);
    let right = colours::name_of(wanted.order());
    let (fault, undone) = match order {
        Order::Other(held) => (
            format!("has the colours of {name} in the order {}", colours::name_of(*held)),
            "the channels swapped back",
        ),
        Order::Grey => (format!("is grey, though {name} has colour"), "its colours"),
        Order::Right | Order::Unknown => return None,
    };
    let help = format!("convert the picture to {right} before it is normalised; OpenCV reads BGR");
    if wanted.preparation.is_none() {
        let message = format!("`{port}` {fault}; most models take RGB, and no file says what this one takes");
        return Some(Mistake::evident(&INPUT_CHANNELS, message, help, undone).only(Certainty::Likely));
    }
    let message = format!("`{port}` {fault}, and the model takes {right}");
    Some(Mistake::evident(&INPUT_CHANNELS, message, help, undone))
}

/// `the middle 88% of its height and 66% of its width`
fn frame_text(frame: &Frame) -> String {
    let is_centred = frame.centre.iter().all(|place| (place - 0.5).abs() < SAME_FRAME);
    let [height, width] = frame.size.map(percent);
    match (is_centred, frame.centre.map(percent)) {
        (true, _) if height == "100%" && width == "100%" => "all of it".into(),
        (true, _) => format!("the middle {height} of its height and {width} of its width"),
        (false, [down, across]) => {
            format!("{height} of its height and {width} of its width, about a point {down} down and {across} across")
        }
    }
}

fn frame_mistake(sighting: &Sighting, right: Option<Frame>, source: &Source, port: &str) -> Option<Mistake> {
    let name = &source.name;
    if let Some((turned, help)) = sighting.turn.description() {
        let message = format!("`{port}` is {name} {turned}");
        return Some(Mistake::evident(&INPUT_LAYOUT, message, help, "the picture the right way round"));
    }
    let (seen, right) = (sighting.frame, right?);
    let is_same = |axis: usize| {
        let furthest_edge =
            (seen.centre[axis] - right.centre[axis]).abs() + (seen.size[axis] - right.size[axis]).abs() / 2.0;
        furthest_edge < SAME_FRAME * right.size[axis]
    };
    if is_same(0) && is_same(1) {
        return None;
    }
    let how = sighting.name.map_or_else(|| frame_text(&seen), str::to_owned);
    let message = format!("`{port}` is not cropped from {name} as the model's files say: it is {how}");
    let help = format!("resize and crop so that the model sees {}", frame_text(&right));
    Some(Mistake::evident(&INPUT_LAYOUT, message, help, "the right crop").only(Certainty::IfItMatters))
}
