//! The classes of transformers' image processors that we follow, and their defaults in version 4.57.

pub type Colours = [f64; 3];

pub const HALVES: (Colours, Colours) = ([0.5; 3], [0.5; 3]);
pub const IMAGENET: (Colours, Colours) = ([0.485, 0.456, 0.406], [0.229, 0.224, 0.225]);
const CLIP: (Colours, Colours) =
    ([0.481_454_66, 0.457_827_5, 0.408_210_73], [0.268_629_54, 0.261_302_58, 0.275_777_11]);
/// Pillow's numbers.
pub const BILINEAR: u8 = 2;
pub const BICUBIC: u8 = 3;

/// What a size means that is one number.
#[derive(Clone, Copy, PartialEq)]
pub enum Sizing {
    Square,
    ShortestEdge,
    /// The shortest edge, as far as `max_size` lets the longest follow.
    Bounded,
    /// The side of a crop, which is `crop_pct` of the shortest edge. From 384 on, a square with no crop.
    ByCropShare,
}

pub struct Processor {
    /// Each is a class without `ImageProcessor` or `FeatureExtractor`.
    pub names: &'static [&'static str],
    /// The models that get it where the file names no class.
    pub model_types: &'static [&'static str],
    pub sizing: Sizing,
    pub size: usize,
    pub resample: u8,
    /// `None` if it never crops.
    pub crop: Option<usize>,
    /// The means and the standard deviations.
    pub colours: (Colours, Colours),
    pub normalises: bool,
    pub reverses_channels: bool,
}

pub const VIT: Processor = Processor {
    names: &["ViT"],
    model_types: &["vit", "vit_mae", "vit_msn", "swin", "swinv2", "ijepa"],
    sizing: Sizing::Square,
    size: 224,
    resample: BILINEAR,
    crop: None,
    colours: HALVES,
    normalises: true,
    reverses_channels: false,
};

static PROCESSORS: [Processor; 11] = [
    VIT,
    Processor {
        names: &["Siglip"],
        model_types: &["siglip", "siglip_vision_model"],
        resample: BICUBIC,
        ..VIT
    },
    Processor {
        names: &["Blip"],
        model_types: &["blip"],
        size: 384,
        resample: BICUBIC,
        colours: CLIP,
        ..VIT
    },
    Processor {
        names: &["Segformer"],
        model_types: &["segformer"],
        size: 512,
        colours: IMAGENET,
        ..VIT
    },
    Processor {
        names: &["DeiT", "Beit"],
        model_types: &["deit", "beit", "data2vec-vision"],
        size: 256,
        resample: BICUBIC,
        crop: Some(224),
        ..VIT
    },
    Processor {
        names: &["CLIP", "ChineseCLIP", "Bit"],
        model_types: &["clip", "clip_vision_model", "chinese_clip", "bit", "dinov2", "focalnet"],
        sizing: Sizing::ShortestEdge,
        resample: BICUBIC,
        crop: Some(224),
        colours: CLIP,
        ..VIT
    },
    Processor {
        names: &["MobileNetV1", "MobileNetV2"],
        model_types: &["mobilenet_v1", "mobilenet_v2"],
        sizing: Sizing::ShortestEdge,
        size: 256,
        crop: Some(224),
        ..VIT
    },
    Processor {
        names: &["MobileViT"],
        model_types: &["mobilevit", "mobilevitv2"],
        sizing: Sizing::ShortestEdge,
        crop: Some(256),
        normalises: false,
        reverses_channels: true,
        ..VIT
    },
    Processor {
        names: &["ConvNext"],
        model_types: &["convnext", "convnextv2", "resnet", "regnet", "cvt"],
        sizing: Sizing::ByCropShare,
        size: 384,
        ..VIT
    },
    Processor {
        names: &["Detr", "ConditionalDetr", "DeformableDetr"],
        model_types: &["detr", "conditional_detr", "deformable_detr", "table-transformer"],
        sizing: Sizing::Bounded,
        size: 800,
        colours: IMAGENET,
        ..VIT
    },
    Processor {
        names: &["RTDetr"],
        model_types: &["rt_detr", "rt_detr_v2"],
        size: 640,
        colours: IMAGENET,
        normalises: false,
        ..VIT
    },
];

impl Processor {
    pub fn of_class(class: &str) -> Option<&'static Self> {
        let class = class.trim_end_matches("Fast").trim_end_matches("Pil");
        let name = class
            .strip_suffix("ImageProcessor")
            .or(class.strip_suffix("FeatureExtractor"))?;
        PROCESSORS.iter().find(|known| known.names.contains(&name))
    }

    pub fn of_model_type(model_type: &str) -> Option<&'static Self> {
        PROCESSORS.iter().find(|known| known.model_types.contains(&model_type))
    }
}
