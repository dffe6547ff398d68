//! A picture's preparation from `preprocessor_config.json`, from timm's configuration, or from the port alone.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{
    Filter, Preparation, Resize, Size, fixed_size,
    processors::{BICUBIC, BILINEAR, Colours, IMAGENET, Processor, Sizing, VIT},
};
use crate::{
    engine::pipeline::{
        media::{error::MediaError, settings::Settings},
        rules::MEDIA_SETTING,
    },
    finding::Finding,
    format::{
        config::Config,
        onnx::Signature,
        text::{CONFIG, TextFolder},
    },
};

const MAX_EDGE: usize = 1 << 13;
const CLASS_KEYS: [&str; 2] = ["image_processor_type", "feature_extractor_type"];
/// Any other `do_…` that is on is refused. Some of these are about labels, or a batch.
const KNOWN_SWITCHES: [&str; 8] = [
    "do_resize",
    "do_center_crop",
    "do_rescale",
    "do_normalize",
    "do_flip_channel_order",
    "do_convert_rgb",
    "do_reduce_labels",
    "do_convert_annotations",
];
/// ConvNeXt's processor does not crop from this size on.
const UNCROPPED_FROM: usize = 384;
const SIZE: &str = "one number, `height` and `width`, or `shortest_edge`, each from 1 to 8192";
const SHARE: &str = "a number from 0.1 to 2";
const COLOURS: &str = "one number or three";

#[derive(Clone, Copy, Deserialize, Serialize)]
#[serde(untagged)]
enum Stated {
    One(usize),
    Pair(Size),
    Sides {
        height: usize,
        width: usize,
    },
    Edges {
        shortest_edge: usize,
        longest_edge: Option<usize>,
    },
}

#[derive(Clone, Copy, Deserialize, Serialize)]
#[serde(untagged)]
enum ByChannel {
    All(f64),
    Listed([f64; 1]),
    Each(Colours),
}

impl Stated {
    fn within_limit(self) -> Option<Self> {
        let edges = match self {
            Self::One(edge) => [edge; 2],
            Self::Pair(size) => size,
            Self::Sides { height, width } => [height, width],
            Self::Edges { shortest_edge, longest_edge } => [shortest_edge, longest_edge.unwrap_or(1)],
        };
        edges.iter().all(|edge| (1..=MAX_EDGE).contains(edge)).then_some(self)
    }

    fn sides(self) -> Option<Size> {
        match self.within_limit()? {
            Self::One(side) => Some([side; 2]),
            Self::Pair(size) => Some(size),
            Self::Sides { height, width } => Some([height, width]),
            Self::Edges { .. } => None,
        }
    }
}

impl ByChannel {
    fn means(self) -> Option<Colours> {
        Some(match self {
            Self::All(value) | Self::Listed([value]) => [value; 3],
            Self::Each(values) => values,
        })
    }

    fn deviations(self) -> Option<Colours> {
        self.means().filter(|values| !values.contains(&0.0))
    }
}

fn share(share: f64) -> Option<f64> {
    (0.1..=2.0).contains(&share).then_some(share)
}

/// Older files have its keys at the top.
fn timm_table(config: &Config) -> Option<&Config> {
    let nested = config.get("pretrained_cfg").and_then(Value::as_object);
    nested
        .or(Some(config))
        .filter(|table| table.contains_key("input_size") && table.contains_key("mean"))
}

/// Whether the folder says how pictures are prepared.
pub fn is_described(folder: &TextFolder) -> bool {
    let of_sound = folder.preprocessor.contains_key("sampling_rate");
    timm_table(&folder.config).is_some() || (!folder.preprocessor.is_empty() && !of_sound)
}

impl Preparation {
    pub fn read(folder: &TextFolder, port: &Signature, settings: &mut Settings) -> Result<Self, MediaError> {
        let preparation = Self::as_described(folder, port, settings)?;
        if port.dtype.is_some_and(|dtype| !dtype.is_float()) {
            settings.unlist(&["rescale_factor", "image_mean", "image_std", "mean", "std"]);
        }
        Ok(preparation)
    }

    fn as_described(folder: &TextFolder, port: &Signature, settings: &mut Settings) -> Result<Self, MediaError> {
        if let Some(table) = timm_table(&folder.config) {
            settings.add_file(CONFIG, table);
            return Self::of_timm(settings);
        }
        if !is_described(folder) {
            return Self::of_port(port, settings);
        }
        settings.add_file(folder.preprocessor_file, &folder.preprocessor);
        let processor = processor(folder, settings)?;
        for key in settings.keys_under("do_") {
            // A batch of one needs no padding, unless to a size of its own.
            let is_idle = key == "do_pad" && processor.sizing == Sizing::Bounded;
            settings.refuse_unless(&key, |is_on| is_on == false || is_idle || KNOWN_SWITCHES.contains(&&*key))?;
        }
        settings.refuse_unless("pad_size", |_| false)?;
        settings.refuse_unless("use_square_size", |is_on| is_on == false)?;
        // The one class that reverses the channels is the one that never normalises.
        settings.pass_over(if processor.reverses_channels {
            "do_normalize"
        } else {
            "do_flip_channel_order"
        });
        Self::of_processor(processor, Some(Stated::One(processor.size)), settings)
    }

    /// Nothing says how the model was trained, so this is a guess.
    fn of_port(port: &Signature, settings: &mut Settings) -> Result<Self, MediaError> {
        let normalises = !settings.has_none_of(&["image_mean", "image_std"]);
        if settings.has_none_of(&[
            "image_mean",
            "image_std",
            "rescale_factor",
            "do_rescale",
            "do_normalize",
        ]) && port.dtype.is_none_or(|dtype| dtype.is_float())
        {
            let message = "no file beside the model says how it takes pictures, so it gets RGB from 0 to 1";
            let help = "say how, as with --preprocessor-config 'image_mean=[0.485,0.456,0.406]' and `image_std`";
            settings
                .leave_unchecked("the preparation", Finding::warning(&MEDIA_SETTING, message).help(help.to_owned()));
        }
        let plain = Processor { normalises, colours: ([0.0; 3], [1.0; 3]), ..VIT };
        Self::of_processor(&plain, fixed_size(port).map(|[height, width]| Stated::Sides { height, width }), settings)
    }

    fn of_processor(processor: &Processor, usual: Option<Stated>, settings: &mut Settings) -> Result<Self, MediaError> {
        let size = match usual {
            _ if !settings.switch_or_null("do_resize", true)? => None,
            Some(usual) => Some(settings.or("size", usual, SIZE, Stated::within_limit)?),
            None => settings.get_with("size", SIZE, Stated::within_limit)?,
        };
        let mut crop = None;
        let resize = match (size, processor.sizing) {
            (None, _) => Resize::Not,
            (Some(Stated::One(side) | Stated::Edges { shortest_edge: side, .. }), Sizing::ByCropShare) => {
                if side >= UNCROPPED_FROM {
                    Resize::To([side; 2])
                } else {
                    crop = Some([side; 2]);
                    Resize::ShortestEdge((side as f64 / settings.or("crop_pct", 0.875, SHARE, share)?) as usize)
                }
            }
            (Some(Stated::One(shortest)), Sizing::Bounded) => Resize::Within {
                shortest,
                longest: settings.or("max_size", 1333, SIZE, |edge| (edge > 0).then_some(edge))?,
            },
            (
                Some(Stated::Edges {
                    shortest_edge: shortest,
                    longest_edge: Some(longest),
                }),
                Sizing::Bounded,
            ) => Resize::Within { shortest, longest },
            (Some(Stated::One(edge)), Sizing::ShortestEdge) | (Some(Stated::Edges { shortest_edge: edge, .. }), _) => {
                Resize::ShortestEdge(edge)
            }
            (Some(sides), _) => sides.sides().map_or(Resize::Not, Resize::To),
        };
        let filter =
            settings.or("resample", processor.resample, "one of Pillow's filters, from 0 to 5", Filter::numbered)?;
        if let Some(usual) = processor.crop
            && settings.switch_or_null("do_center_crop", true)?
        {
            crop = Some(settings.or("crop_size", Stated::One(usual), SIZE, Stated::sides)?);
        }
        let factor = match settings.switch_or_null("do_rescale", true)? {
            true => settings.or("rescale_factor", 1.0 / 255.0, "a number", Some)?,
            false => 1.0,
        };
        let [means, deviations] = match settings.switch_or_null("do_normalize", processor.normalises)? {
            true => colours(["image_mean", "image_std"], processor.colours, settings)?,
            false => [[0.0; 3], [1.0; 3]],
        };
        Ok(Self {
            resize,
            filter,
            crop,
            rounds_margin: false,
            factor,
            means,
            deviations,
            reverses_channels: settings.switch_or_null("do_flip_channel_order", processor.reverses_channels)?,
        })
    }

    /// As `create_transform` does for evaluation.
    fn of_timm(settings: &mut Settings) -> Result<Self, MediaError> {
        let sides = |[channels, height, width]: [usize; 3]| match channels {
            3 => Stated::Pair([height, width]).sides(),
            _ => None,
        };
        let size = settings.or("input_size", [3, 224, 224], "3, a height and a width", sides)?;
        let resample = |name: String| match &*name {
            "nearest" => Filter::numbered(0),
            "bilinear" => Filter::numbered(BILINEAR),
            "bicubic" => Filter::numbered(BICUBIC),
            _ => None,
        };
        let filter = settings.or("interpolation", "bicubic".into(), "nearest, bilinear or bicubic", resample)?;
        let crop_share = settings.or("crop_pct", 0.875, SHARE, share)?;
        let scaled = size.map(|side| (side as f64 / crop_share) as usize);
        // For a size that is no square, timm keeps the aspect in a way of its own.
        let is_square = size[0] == size[1];
        settings.refuse_unless("crop_mode", |mode| mode == "squash" || mode == "center")?;
        let squashes = settings
            .get::<String>("crop_mode", "center or squash")?
            .is_some_and(|mode| mode == "squash");
        settings.refuse_unless("input_size", |_| is_square || squashes)?;
        let [means, deviations] = colours(["mean", "std"], IMAGENET, settings)?;
        Ok(Self {
            resize: if squashes {
                Resize::To(scaled)
            } else {
                Resize::ShortestEdge(scaled[0])
            },
            filter,
            crop: Some(size),
            rounds_margin: true,
            factor: 1.0 / 255.0,
            means,
            deviations,
            reverses_channels: false,
        })
    }
}

fn colours(
    keys: [&'static str; 2],
    usual: (Colours, Colours),
    settings: &mut Settings,
) -> Result<[Colours; 2], MediaError> {
    Ok([
        settings.or(keys[0], ByChannel::Each(usual.0), COLOURS, ByChannel::means)?,
        settings.or(
            keys[1],
            ByChannel::Each(usual.1),
            "one number or three, and none 0",
            ByChannel::deviations,
        )?,
    ])
}

fn processor(folder: &TextFolder, settings: &mut Settings) -> Result<&'static Processor, MediaError> {
    for key in CLASS_KEYS {
        settings.refuse_unless(key, |class| class.as_str().and_then(Processor::of_class).is_some())?;
        if let Some(processor) = settings.get_with(key, "a class", |class: String| Processor::of_class(&class))? {
            return Ok(processor);
        }
    }
    let model_type = folder.config.get("model_type").and_then(Value::as_str).unwrap_or_default();
    Processor::of_model_type(model_type).ok_or_else(|| MediaError::Unreproducible {
        key: CLASS_KEYS[0].into(),
        value: "absent".into(),
        origin: folder.preprocessor_file.into(),
    })
}
