//! Whether a language model can predict plain English at all. One that cannot is broken, whatever the reason.

use super::case::{Case, Examination, Examined, Outcome, Rank};
use crate::{
    engine::{
        debugger::{Debugger, Unfinished},
        pipeline::{CHAT, Generated, PROMPT, Request, SYSTEM, TokenGenerator},
    },
    finding::{Finding, Rule, quoted},
    tensor::rows,
};

pub const FLUENCY: Examination = Examination { name: "fluency", examine };

pub static TEXT_NONSENSE: Rule = Rule {
    id: "text/nonsense",
    fires_when: "A language model predicts a plain English sentence hardly better than a uniform guess.",
    protects: "A model that runs and is finite is not taken for one that works.",
    usual_cause: "Another model's tokenizer, weights in the wrong layout, or a damaged file.",
    mend: "Run `diagnose` with `--reference CHECKPOINT`, which names the tensor or the key.",
};

const SENTENCE: &str =
    "One day a little girl went to the park with her mother, and they played there until it was time to go home.";
/// The model reads so many tokens before it is asked.
const LEAD: usize = 3;
/// A toy with a smaller vocabulary need not know any language.
const LEAST_VOCABULARY: usize = 8000;
/// A model of 135 million weights takes a sixth of a uniform guess's surprise, in nats.
const MOST_OF_UNIFORM: f64 = 0.7;

fn read_sentence(
    debugger: &mut Debugger,
    generator: &dyn TokenGenerator,
    request: &Request,
) -> Result<Option<Generated>, Unfinished> {
    let mut request = request.clone().with(&PROMPT, SENTENCE);
    request.inputs.clear();
    [&CHAT, &SYSTEM].into_iter().for_each(|flag| request.remove_flag(flag));
    debugger.start(&request)?;
    let ids = generator
        .prompt_input()
        .and_then(|input| debugger.now.run.value(input)?.integers());
    let Some((lead, rest)) = ids.as_ref().and_then(|ids| ids.split_at_checked(LEAD)) else {
        return Ok(None);
    };
    debugger.run(&generator.continuing(&generator.forcing(&request, rest), lead, rest.len()))?;
    Ok(Some(generator.generated(&debugger.now.run)))
}

fn examine(case: &mut Case) -> Outcome {
    let Some(lab) = case.lab.as_mut().filter(|lab| lab.obstacle.is_none()) else {
        return Ok(None);
    };
    let pipeline = lab.debugger.pipeline.clone();
    let has_encoder = pipeline.program().plan.component_named("encoder").is_some();
    let (Some(generator), false) = (pipeline.as_token_generator(), has_encoder) else {
        return Ok(None);
    };
    let own = generator.generated(&lab.debugger.now.run);
    if own.len() == 0 || own.logits(0).len() < LEAST_VOCABULARY {
        return Ok(None);
    }
    let text = match read_sentence(&mut lab.debugger, generator, &case.request) {
        Ok(Some(text)) if text.len() > 0 => text,
        Err(Unfinished::Cancelled(cancelled)) => return Err(cancelled),
        _ => {
            return Ok(Some(Examined::impossible(
                Rank::Answers,
                "whether it knows English",
                "it does not read our sentence",
            )));
        }
    };
    let surprise_at = |token: usize| {
        let likelihoods = rows::log_softmax(&text.logits(token).to_f32());
        likelihoods
            .get(text.tokens[token] as usize)
            .map_or(f64::INFINITY, |&own| -f64::from(own))
    };
    let surprise = (0..text.len()).map(surprise_at).sum::<f64>() / text.len() as f64;
    let uniform = (text.logits(0).len() as f64).ln();

    let mut examined = Examined::new(Rank::Answers);
    if surprise < MOST_OF_UNIFORM * uniform {
        examined.pass(format!("it predicts plain English, with a perplexity of {:.0}", surprise.exp()));
    } else {
        let proof =
            format!("a plain English sentence costs it {surprise:.1} nats a token, and a uniform guess {uniform:.1}");
        let help = "give the checkpoint with --reference, to find the tensor, the key or the tokenizer at fault";
        let message = format!("the model does not know English: it writes {}", quoted(&generator.text(&own.tokens)));
        examined
            .findings
            .push(Finding::error(&TEXT_NONSENSE, message).proved(proof).help(help.to_owned()));
    }
    Ok(Some(examined))
}
