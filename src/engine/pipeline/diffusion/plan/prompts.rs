//! The steps that turn one prompt into what the denoiser reads. Each family has its own text encoders.

use std::sync::Arc;

use super::{Planner, output_port};
use crate::{
    engine::pipeline::{diffusion::error::DiffusionError, planning::call},
    format::{diffusers::Family, workflow::Contract},
    graph::workflow::ValueId,
    tensor::DType,
};

/// What the text encoders make of one prompt.
#[derive(Clone, Copy)]
pub struct Embedding {
    pub states: ValueId,
    /// One vector for the whole text, which every family from SDXL on takes.
    pub pooled: Option<ValueId>,
}

#[derive(Clone, Copy)]
pub struct Side {
    /// Starts the names of its values.
    name: &'static str,
    /// Tells its steps from those of the other side.
    note: &'static str,
}

pub const PROMPT: Side = Side { name: "prompt", note: "conditional" };
pub const NEGATIVE: Side = Side { name: "negative", note: "unconditional" };

pub fn tokens() -> Arc<Contract> {
    Contract::of(DType::I64, "1 tokens")
}

impl Side {
    fn value(self, suffix: &str) -> String {
        format!("{}_{suffix}", self.name)
    }
}

impl Planner<'_> {
    /// `is_zero` says that zeros stand for the text.
    pub(super) fn encode(
        &mut self,
        side: Side,
        ids: ValueId,
        is_zero: Option<ValueId>,
    ) -> Result<Embedding, DiffusionError> {
        Ok(match self.family {
            Family::StableDiffusion | Family::LatentConsistency => Embedding {
                states: self.last_states("text_encoder", side, ids, "states"),
                pooled: None,
            },
            Family::Xl => self.encode_for_xl(side, ids, is_zero)?,
            Family::Sd3 => self.encode_for_sd3(side, ids)?,
            Family::Flux => self.encode_for_flux(side, ids),
        })
    }

    /// Gives a value for each port, named by the suffix beside it.
    fn encoder<const N: usize>(
        &mut self,
        component: &str,
        side: Side,
        ids: ValueId,
        ports: [(&str, &str); N],
    ) -> [ValueId; N] {
        let mut invoke = call(component, &[("input_ids", ids)]);
        for (port, suffix) in ports {
            invoke = invoke.output(port, &side.value(suffix));
        }
        let made = self.builder.invoke_for(invoke);
        self.builder.note_last(side.note);
        made
    }

    fn last_states(&mut self, component: &str, side: Side, ids: ValueId, suffix: &str) -> ValueId {
        let port = output_port(&self.models[component], "last_hidden_state");
        self.encoder(component, side, ids, [(port, suffix)])[0]
    }

    /// T5's length is not CLIP's.
    fn t5_tokens(&mut self, side: Side, suffix: &str) -> ValueId {
        self.builder
            .required_input(&side.value(suffix), Contract::of(DType::I64, "1 t5_tokens"))
    }

    /// SDXL and SD 3 read each CLIP before its last layer.
    fn penultimate_states(&self, encoder: &'static str) -> Result<String, DiffusionError> {
        let ports = self.models[encoder].graph.output.iter();
        let mut layers: Vec<u64> = ports
            .filter_map(|port| port.name().strip_prefix("hidden_states.")?.parse().ok())
            .collect();
        layers.sort_unstable();
        match layers[..] {
            [.., penultimate, _] => Ok(format!("hidden_states.{penultimate}")),
            _ => Err(DiffusionError::NoHiddenStates { component: encoder }),
        }
    }

    /// Gives its states and its pooled vector.
    fn second_clip(&mut self, side: Side) -> Result<[ValueId; 2], DiffusionError> {
        let ids = self.builder.required_input(&side.value("tokens_2"), tokens());
        let port = self.penultimate_states("text_encoder_2")?;
        Ok(self.encoder("text_encoder_2", side, ids, [(&port, "states_2"), ("text_embeds", "pooled_2")]))
    }

    fn encode_for_xl(
        &mut self,
        side: Side,
        ids: ValueId,
        is_zero: Option<ValueId>,
    ) -> Result<Embedding, DiffusionError> {
        let port = self.penultimate_states("text_encoder")?;
        let [first] = self.encoder("text_encoder", side, ids, [(&port, "states_1")]);
        let [second, pooled] = self.second_clip(side)?;
        let join = self
            .builder
            .built_in("join_encoders", &[("first", first), ("second", second), ("pooled", pooled)]);
        let join = join
            .optional_input("is_zero", is_zero)
            .output("states", &side.value("states"))
            .output("text_embeds", &side.value("pooled"));
        let [states, pooled] = self.builder.invoke_for(join);
        Ok(Embedding { states, pooled: Some(pooled) })
    }

    fn encode_for_sd3(&mut self, side: Side, ids: ValueId) -> Result<Embedding, DiffusionError> {
        let port = self.penultimate_states("text_encoder")?;
        let ports = [(&*port, "states_1"), ("text_embeds", "pooled_1")];
        let [first, first_pooled] = self.encoder("text_encoder", side, ids, ports);
        let [second, second_pooled] = self.second_clip(side)?;
        let third = self.export.has_third_encoder.then(|| {
            let ids = self.t5_tokens(side, "tokens_3");
            self.last_states("text_encoder_3", side, ids, "states_3")
        });
        let of_clips = [
            ("first", first),
            ("second", second),
            ("first_pooled", first_pooled),
            ("second_pooled", second_pooled),
        ];
        let join = self.builder.built_in("join_with_t5", &of_clips);
        let join = join
            .optional_input("third", third)
            .output("states", &side.value("states"))
            .output("pooled", &side.value("pooled"));
        let [states, pooled] = self.builder.invoke_for(join);
        Ok(Embedding { states, pooled: Some(pooled) })
    }

    fn encode_for_flux(&mut self, side: Side, ids: ValueId) -> Embedding {
        let [pooled] = self.encoder("text_encoder", side, ids, [("pooler_output", "pooled")]);
        let t5_ids = self.t5_tokens(side, "tokens_2");
        Embedding {
            states: self.last_states("text_encoder_2", side, t5_ids, "states"),
            pooled: Some(pooled),
        }
    }
}
