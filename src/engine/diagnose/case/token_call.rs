//! A call of a model of text, read as tokens, a mask, positions and a cache.

use super::{
    Lab, Observed, Outline,
    conventions::{is_batch_name, is_other_kind_of_mask, is_sequence_name},
    is_cache_name, named, output_named_for,
};
use crate::{
    engine::pipeline::axis_of_tokens,
    tensor::{DType, NamedTensors, Tensor},
};

const ID_PORTS: [&str; 6] = [
    "input_ids",
    "token_ids",
    "tokens",
    "ids",
    "input_tokens",
    "input_word_ids",
];
const TYPE_PORTS: [&str; 3] = ["token_type_ids", "segment_ids", "input_type_ids"];
/// Masks that are not about the call's own tokens.
const OTHER_MASKS: [&str; 4] = ["encoder", "pixel", "global", "image"];
const GENERATIVE: [&str; 2] = ["ForCausalLM", "LMHeadModel"];

/// An input with a row for each text.
#[derive(Clone)]
pub struct Rows<T> {
    pub port: String,
    pub rows: Vec<Vec<T>>,
    dtype: DType,
}

pub struct TokenCall<'a> {
    pub call: &'a Observed,
    pub ids: Rows<i64>,
    /// Over the cache too.
    pub mask: Option<Rows<f32>>,
    /// Whether it has, in place of that, one that does not show real tokens by 1.
    pub has_other_mask: bool,
    pub positions: Option<Rows<i64>>,
    pub types: Option<Rows<i64>>,
    /// The inputs that hold the keys and values of the earlier tokens.
    pub pasts: Vec<Outline<'a>>,
    token_axis: usize,
    /// How many tokens those hold.
    pub cached: usize,
    /// Whether they are buffers of a fixed length, so that only the mask says how full they are.
    pub has_fixed_cache: bool,
    pub is_decoder: bool,
    /// Whether it is the decoder of a model that has an encoder too.
    pub has_encoder: bool,
}

pub const USES_CACHE: &str = "use_cache_branch";
pub const CACHE_POSITIONS: &str = "cache_position";

impl<T: Copy> Rows<T> {
    fn read(call: &Observed, port: &Outline, values: impl Fn(&Tensor) -> Option<Vec<T>>) -> Option<Self> {
        let &[(1..), width @ (1..)] = port.shape else {
            return None;
        };
        Some(Self {
            port: port.name.into(),
            rows: values(&call.input(port.name)?)?.chunks(width).map(<[T]>::to_vec).collect(),
            dtype: port.dtype,
        })
    }

    pub fn width(&self) -> usize {
        self.rows[0].len()
    }

    pub fn is_of_floats(&self) -> bool {
        self.dtype.is_float()
    }

    /// The same input with these rows, which are equally long.
    pub fn replaced(&self, rows: &[Vec<i64>]) -> (String, Tensor) {
        let tensor = Tensor::from_i64(vec![rows.len(), rows[0].len()], rows.concat());
        (self.port.clone(), tensor.cast(self.dtype))
    }
}

fn is_of_encoder(port: &str) -> bool {
    port.contains("encoder") || port.contains("cross")
}

fn is_own_mask(port: &str) -> bool {
    port.contains("mask") && !OTHER_MASKS.iter().any(|other| port.starts_with(other))
}

fn is_past(port: &Outline) -> bool {
    let has_heads = port.shape.len() >= 4 && !port.name.contains("mask") && !port.name.starts_with("pixel");
    let is_named_so = is_cache_name(port.name) && port.shape.len() == 3;
    port.dtype.is_float() && (has_heads || is_named_so) && !is_of_encoder(port.name)
}

/// As transformers counts them: from 0, over the tokens that are shown.
pub fn positions_of(shown: &[bool]) -> Vec<i64> {
    let count = |earlier: &mut i64, &is_shown: &bool| {
        *earlier += i64::from(is_shown);
        Some((*earlier - 1).max(0))
    };
    shown.iter().scan(0, count).collect()
}

impl<'a> TokenCall<'a> {
    /// `None` unless it takes token ids, with a row for each text.
    pub fn read(call: &'a Observed, lab: &mut Lab) -> Option<Self> {
        let inputs = call.input_outlines();
        let is_ids = |port: &&Outline| port.name.ends_with(ID_PORTS[0]) || ID_PORTS.contains(&port.name);
        let ids = Rows::read(call, inputs.iter().find(is_ids)?, Tensor::integers)?;
        if let Some([first, second]) = lab
            .model(call)
            .and_then(|model| model.input_signature(&ids.port)?.shape)
            .as_deref()
            && (is_sequence_name(first) || is_batch_name(second))
        {
            return None;
        }
        let has_its_rows = |port: &&Outline| port.shape.len() == 2 && port.shape[0] == ids.rows.len();
        let find =
            |is_wanted: &dyn Fn(&str) -> bool| inputs.iter().filter(has_its_rows).find(|port| is_wanted(port.name));
        let integers = |port| Rows::read(call, port, Tensor::integers).filter(|rows| rows.width() == ids.width());

        let outputs = call.output_outlines();
        let pasts: Vec<_> = inputs.iter().copied().filter(is_past).collect();
        let has_encoder = inputs.iter().any(|port| is_of_encoder(port.name));
        let expected = lab.expected(call);
        let architecture = expected.files.config.get("architectures").and_then(|all| all[0].as_str());
        let generates = architecture.is_some_and(|name| GENERATIVE.iter().any(|ending| name.ends_with(ending)));
        let gives_cache = outputs.iter().any(|port| is_cache_name(port.name));

        let declared = pasts
            .first()
            .and_then(|past| lab.model(call)?.input_signature(past.name)?.shape);
        let usual_axis = pasts.first().map_or(0, |past| past.shape.len() - 2);
        let graph = lab.graph(call);
        let is_other_kind =
            |port: &&Outline| graph.as_ref().is_some_and(|graph| is_other_kind_of_mask(graph, port.name));
        let mask = find(&is_own_mask);
        let mut tokens = Self {
            call,
            has_other_mask: mask.as_ref().is_some_and(is_other_kind),
            mask: mask
                .filter(|port| !is_other_kind(port))
                .and_then(|port| Rows::read(call, port, |mask| Some(mask.to_f32()))),
            positions: find(&|name| name.ends_with("position_ids")).and_then(integers),
            types: find(&|name| TYPE_PORTS.contains(&name)).and_then(integers),
            is_decoder: !pasts.is_empty() || gives_cache || has_encoder || generates,
            token_axis: declared.as_deref().and_then(axis_of_tokens).unwrap_or(usual_axis),
            ids,
            pasts,
            cached: 0,
            has_fixed_cache: false,
            has_encoder,
        };
        let is_declared_fixed = declared.is_some_and(|dims| dims.iter().skip(1).all(|dim| dim.fixed().is_some()));
        tokens.measure_cache(&outputs, is_declared_fixed);
        Some(tokens)
    }

    fn measure_cache(&mut self, outputs: &[Outline], is_declared_fixed: bool) {
        let Some(past) = self.pasts.first() else { return };
        if self.ignores_cache() {
            return;
        }
        let rows = past.shape.get(self.token_axis).copied().unwrap_or(0);
        let present = output_named_for(past.name, outputs).or_else(|| outputs.iter().copied().find(is_past));
        let has_not_grown = |present: Outline| present.shape.get(self.token_axis).is_some_and(|&own| own <= rows);
        self.has_fixed_cache = is_declared_fixed || present.is_some_and(has_not_grown);
        self.cached = match &self.mask {
            Some(mask) if self.has_fixed_cache => mask.width().saturating_sub(self.count()),
            _ => rows,
        };
    }

    /// Whether a merged decoder is told to take the branch for a first call.
    pub fn ignores_cache(&self) -> bool {
        self.call.input(USES_CACHE).and_then(|flag| flag.booleans()) == Some(vec![false])
    }

    /// Of a recorded call: the earlier one whose cache it is fed, if that is unchanged.
    pub fn cache_source(&self) -> Option<usize> {
        let past = self.pasts.first()?;
        let place = self.call.input_outlines().iter().position(|port| port.name == past.name)?;
        Some(self.call.source_of(place)?.entry)
    }

    /// How many new tokens each row has.
    pub fn count(&self) -> usize {
        self.ids.width()
    }

    /// With those in the cache.
    pub fn total(&self) -> usize {
        self.cached + self.count()
    }

    /// Whether it is known which part of the mask is about which token. A buffer with its mask may be laid out anyhow.
    pub fn is_plain(&self) -> bool {
        let is_all_shown = |mask: &Rows<f32>| mask.rows.iter().flatten().all(|&shown| shown == 1.0);
        let has_grown_mask = |mask: &Rows<f32>| {
            let room = self.pasts[0].shape.get(self.token_axis);
            is_all_shown(mask) && room.is_some_and(|&room| mask.width() < room)
        };
        !self.has_fixed_cache || self.mask.as_ref().is_some_and(has_grown_mask)
    }

    /// Over the cache and the new tokens. A mask of another length shows them all.
    pub fn shown(&self, row: usize) -> Vec<bool> {
        match &self.mask {
            Some(mask) if mask.width() == self.total() => mask.rows[row].iter().map(|&shown| shown != 0.0).collect(),
            _ => vec![true; self.total()],
        }
    }

    /// Over the new tokens, for each row.
    pub fn shown_tokens(&self) -> Vec<Vec<bool>> {
        (0..self.ids.rows.len())
            .map(|row| self.shown(row).split_off(self.cached))
            .collect()
    }

    /// The new tokens of a row that the mask shows.
    pub fn text(&self, row: usize) -> Vec<i64> {
        let shown = self.shown(row).split_off(self.cached);
        let pairs = self.ids.rows[row].iter().zip(shown);
        pairs.filter_map(|(&id, is_shown)| is_shown.then_some(id)).collect()
    }

    /// The inputs that change if it reads these ids under this mask, which covers the cache too.
    pub fn reading(&self, ids: &[Vec<i64>], shown: &[Vec<bool>]) -> NamedTensors {
        let count = ids[0].len();
        let cached = shown[0].len() - count;
        let mask: Vec<Vec<_>> = shown.iter().map(|row| row.iter().copied().map(i64::from).collect()).collect();
        let positions: Vec<_> = shown.iter().map(|row| positions_of(row).split_off(cached)).collect();
        let mut changes = vec![self.ids.replaced(ids)];
        changes.extend(self.mask.iter().map(|own| own.replaced(&mask)));
        changes.extend(self.positions.iter().map(|own| own.replaced(&positions)));
        if let Some(types) = &self.types {
            let resized = |row: usize| {
                let mut own = types.rows[row.min(types.rows.len() - 1)].clone();
                own.resize(count, own.last().copied().unwrap_or(0));
                own
            };
            changes.push(types.replaced(&Vec::from_iter((0..ids.len()).map(resized))));
        }
        if let Some(own) = self.call.input(CACHE_POSITIONS) {
            let places = Tensor::from_i64(vec![count], (cached..cached + count).map(|place| place as i64));
            changes.push((CACHE_POSITIONS.into(), places.cast(own.dtype())));
        }
        changes
    }

    /// The inputs that change if it reads one text from its start.
    pub fn reading_afresh(&self, text: &[i64]) -> NamedTensors {
        let mut changes = self.reading(&[text.to_vec()], &[vec![true; text.len()]]);
        if self.has_fixed_cache {
            for past in &self.pasts {
                let mut shape = past.shape.to_vec();
                shape[self.token_axis] = 0;
                changes.push((past.name.into(), Tensor::from_f32(shape, []).cast(past.dtype)));
            }
        }
        changes
    }

    /// The inputs that change if it goes on from a call that read `cached` tokens and gave these outputs.
    pub fn going_on_from(&self, outputs: &NamedTensors, cached: usize, ids: &[Vec<i64>]) -> Option<NamedTensors> {
        let outlines = super::observed::outlines_of_tensors(outputs);
        let shown = vec![vec![true; cached + ids[0].len()]; ids.len()];
        let mut changes = self.reading(ids, &shown);
        for past in &self.pasts {
            let present = output_named_for(past.name, &outlines)?;
            changes.push((past.name.into(), named(outputs, present.name)?.clone()));
        }
        changes.push((USES_CACHE.into(), Tensor::from_bool(vec![1], true)));
        Some(changes)
    }

    /// Those of one row and one position, if the call has given them. Some decoders give only the last position's.
    pub fn logits_at(logits: &Tensor, row: usize, from_end: usize) -> Option<Vec<f32>> {
        let &[rows, positions, _] = logits.shape() else {
            return None;
        };
        let position = positions.checked_sub(from_end + 1)?;
        (row < rows).then(|| logits.index_axis(1, position).index_axis(0, row).to_f32())
    }
}
