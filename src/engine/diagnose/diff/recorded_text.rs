//! A record of a language model as one side, against a GGUF. The record cannot be fed tokens, so it is always A.

use std::sync::Arc;

use super::{Options, TokenDiff, operand::Operand, text_model::TextModel};
use crate::{
    engine::{
        debugger::Debugger,
        diagnose::DiagnosisError,
        pipeline::{self, Generated, Pipeline, recorded_text, source_of},
    },
    format::record::Record,
    tensor::compare::{Tolerance, compare},
};

/// `None` unless one is a GGUF, and the other a record of a whole text.
pub fn diff(a: &Operand, b: &Operand, options: &Options) -> Result<Option<TokenDiff>, DiagnosisError> {
    let is_swapped = a.pipeline.is_some();
    let (recorded, running) = if is_swapped { (b, a) } else { (a, b) };
    let is_gguf = running
        .pipeline
        .as_ref()
        .is_some_and(|pipeline| pipeline.as_foreign_decoder().is_some());
    if !is_gguf || recorded.pipeline.is_some() {
        return Ok(None);
    }
    let Ok(record) = Record::open(recorded.path) else {
        return Ok(None);
    };
    let (Some(text), Some(mut model)) = (recorded_text(&record), running.text_model(options.context)?) else {
        return Ok(None);
    };

    let (path, request) = source_of(&record.header);
    let source = pipeline::open_runnable(&path, &request).ok();
    let stand_in = source.as_ref().and_then(|source| {
        // The record's own flags come last, and so count.
        let request = running.request.only_flags(source.flags()).with_flags_of(&request);
        stand_in(source, request, &text, options)
    });
    let mut diff = TokenDiff::of_record(&text, stand_in, &mut model, options).map_err(DiagnosisError::refused)?;
    if is_swapped {
        diff.notes
            .insert(0, "the record is A here, since the GGUF is fed its tokens".into());
    }
    Ok(Some(diff))
}

/// A record holds nothing of the blocks. The model that it was made from does, if it still gives the recorded logits.
fn stand_in<'a>(
    source: &'a Arc<dyn Pipeline>,
    request: pipeline::Request,
    text: &Generated,
    options: &Options,
) -> Option<TextModel<'a>> {
    let mut model = TextModel {
        debugger: Debugger::new(source.clone(), options.context.clone()),
        generator: source.as_token_generator()?,
        request,
    };
    let again = model.generate(&model.generator.repeating(&model.request, text)).ok()?;
    let [recorded, found] = [text, &again].map(|text| text.all_logits.as_ref().map(|logits| logits.contiguous()));
    (!compare(&recorded?, &found?, Tolerance::DEFAULT).differs()).then_some(model)
}
