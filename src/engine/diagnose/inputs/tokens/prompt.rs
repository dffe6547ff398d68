//! The recorded ids against the text of `--prompt`.

use super::{
    Step,
    framing::{ids, row_name},
};
use crate::{
    engine::{
        context::Cancelled,
        diagnose::{
            case::{Observed, TokenCall},
            inputs::{
                Inquest,
                rules::INPUT_TOKENS,
                suspicion::{Certainty, Mistake},
            },
        },
        pipeline::{Expected, PROMPT},
    },
    finding::quoted,
    tensor::{Tensor, counted},
};

const WHAT: &str = "whether the ids are those of your text";
/// A text is looked for among so many rows, and by so many of its characters.
const MOST_ROWS: usize = 2000;
const MOST_CHARACTERS: usize = 300;
const IDS_SHOWN: usize = 8;

/// One recorded text.
struct Row<'a> {
    call: &'a Observed,
    row: usize,
    ids: Vec<i64>,
}

/// What the tokenizer makes of a prompt.
struct Wanted {
    ids: Vec<i64>,
    /// The part that a row must have, whatever a template has put around it.
    core: Vec<i64>,
    /// Only of a pair.
    types: Option<Vec<i64>>,
    is_chat: bool,
}

impl Wanted {
    fn of(prompt: &str, expected: &Expected) -> Result<Self, String> {
        let tokenizer = expected.tokenizer()?;
        let bare = |text: &str| tokenizer.encode_as_is(text).map(ids).map_err(|error| error.to_string());
        if let Some(chat) = expected.chat(prompt) {
            let ids = bare(&chat?)?;
            return Ok(Self { core: ids.clone(), ids, types: None, is_chat: true });
        }
        let framed = tokenizer.encode(prompt).map(ids).map_err(|error| error.to_string())?;
        Ok(Self {
            ids: framed,
            core: bare(prompt)?,
            types: None,
            is_chat: false,
        })
    }

    fn is_in(&self, row: &[i64], prompt: &str, expected: &Expected) -> bool {
        let has_its_ids = self.core.is_empty() || row.windows(self.core.len()).any(|part| part == self.core);
        // A template's words may join the text's first or last token.
        let is_in_longer_text = || {
            let Ok(tokenizer) = expected.tokenizer() else {
                return false;
            };
            let text = tokenizer.decode(row, true);
            let is_usual = tokenizer
                .encode_as_is(&tokenizer.decode(row, false))
                .is_ok_and(|again| ids(again) == row);
            is_usual && text.contains(prompt.trim()) && text.trim().len() > prompt.trim().len()
        };
        has_its_ids || (!self.is_chat && is_in_longer_text())
    }
}

fn likeness(a: &str, b: &str) -> f64 {
    let start = |text: &str| text.to_lowercase().chars().take(MOST_CHARACTERS).collect::<String>();
    strsim::sorensen_dice(&start(a), &start(b))
}

/// `calls` are those that read a text from its start.
pub fn judge(inquest: &mut Inquest, calls: &[&Observed]) -> Result<(), Cancelled> {
    let Some(first) = calls.first() else { return Ok(()) };
    let expected = inquest.lab.expected(first);
    let prompts: Vec<_> = inquest.meant.values(&PROMPT).collect();
    let Ok(tokenizer) = expected.tokenizer() else {
        return Ok(());
    };
    let mut rows = Vec::new();
    for &call in calls.iter().take(MOST_ROWS) {
        let Some(tokens) = TokenCall::read(call, inquest.lab) else {
            continue;
        };
        rows.extend((0..tokens.ids.rows.len()).map(|row| Row { call, row, ids: tokens.text(row) }));
    }
    if prompts.is_empty() {
        let text = rows.first().map(|row| tokenizer.decode(&row.ids, false)).unwrap_or_default();
        inquest
            .examined
            .leave(WHAT, format!("they read {}; give the text with --prompt", quoted(&text)));
    }
    if let Some((row, wanted)) = misjoined_pair(&rows, &prompts, &expected, inquest) {
        return settle(inquest, row, wanted, false).map(drop);
    }
    for prompt in &prompts {
        let wanted = match Wanted::of(prompt, &expected) {
            Ok(wanted) => wanted,
            Err(why) => {
                inquest.examined.leave(WHAT, why);
                break;
            }
        };
        if rows.iter().any(|row| wanted.is_in(&row.ids, prompt, &expected)) {
            inquest.examined.pass("the ids are those of --prompt");
            if expected.has_chat_template() && !wanted.is_chat {
                inquest
                    .examined
                    .leave("the chat template", "add --chat, and --system if the program has such a message");
            }
            continue;
        }
        let text = tokenizer.decode(&wanted.ids, true);
        let likeness_of = |row: &Row| likeness(&tokenizer.decode(&row.ids, true), &text);
        let nearest = rows.iter().rev().max_by(|a, b| likeness_of(a).total_cmp(&likeness_of(b)));
        // Among more texts than were named, one that is like none may just be another text.
        let is_among_others = rows.iter().any(|row| row.ids != rows[0].ids) && rows.len() > prompts.len();
        if let Some(row) = nearest
            && settle(inquest, row, wanted, is_among_others && likeness_of(row) < 0.5)?
        {
            break;
        }
    }
    Ok(())
}

/// A row that holds the first text and another, and is not the pair that the tokenizer makes of them.
fn misjoined_pair<'r, 'a>(
    rows: &'r [Row<'a>],
    prompts: &[&str],
    expected: &Expected,
    inquest: &mut Inquest,
) -> Option<(&'r Row<'a>, Wanted)> {
    let (query, passages) = prompts.split_first()?;
    let tokenizer = expected.tokenizer().ok()?;
    if TokenCall::read(rows.first()?.call, inquest.lab)?.is_decoder {
        return None;
    }
    let core_of = |text: &str| Some(Wanted::of(text, expected).ok()?.core).filter(|core| !core.is_empty());
    let of_query = core_of(query)?;
    passages.iter().find_map(|passage| {
        let of_passage = core_of(passage)?;
        let encoding = tokenizer.encode_pair(query, passage).ok()?;
        let pair = ids(encoding.get_ids().to_vec());
        let types = Some(ids(encoding.get_type_ids().to_vec()));
        let has_both = |row: &&Row| {
            let has = |core: &[i64]| row.ids.windows(core.len()).any(|part| part == core);
            row.ids.len() >= of_query.len() + of_passage.len() && has(&of_query) && has(&of_passage)
        };
        let row = rows.iter().find(|row| has_both(row) && row.ids.len() <= pair.len())?;
        let is_right = rows.iter().any(|row| row.ids == pair);
        (!is_right).then(|| {
            (
                row,
                Wanted {
                    core: pair.clone(),
                    ids: pair,
                    types,
                    is_chat: false,
                },
            )
        })
    })
}

fn settle(inquest: &mut Inquest, row: &Row, wanted: Wanted, may_be_other_text: bool) -> Result<bool, Cancelled> {
    let expected = inquest.lab.expected(row.call);
    let (Some(tokens), Ok(tokenizer)) = (TokenCall::read(row.call, inquest.lab), expected.tokenizer()) else {
        return Ok(false);
    };
    let step = Step {
        tokens: &tokens,
        expected: &expected,
        earlier: None,
        is_first: true,
        follows_first: false,
    };
    let name = row_name(&step, row.row);
    let parting = row.ids.iter().zip(&wanted.ids).take_while(|(own, right)| own == right).count();
    let is_cut = row.ids.len() < wanted.ids.len() && parting + 1 >= row.ids.len();
    let from_there = |ids: &[i64]| {
        let shown = &ids[parting.min(ids.len())..];
        let shown = &shown[..shown.len().min(IDS_SHOWN)];
        format!("{} {shown:?}", quoted(&tokenizer.decode(shown, false)))
    };
    let source = if wanted.is_chat {
        "the chat template"
    } else {
        "the tokenizer"
    };
    let (message, help) = if is_cut {
        let message =
            format!("{name} ends after {} of the text's {}", row.ids.len(), counted(wanted.ids.len(), "token"));
        (
            message,
            "raise the length at which the tokenizer cuts; its tokenizer.json may set one".to_owned(),
        )
    } else {
        let (own, right) = (from_there(&row.ids), from_there(&wanted.ids));
        let message = format!("from token {parting} on, {name} has {own}, where {source} makes {right} of --prompt");
        (message, format!("use {source} that lies beside the model"))
    };
    let limits = [
        expected
            .files
            .size(&["max_position_embeddings", "n_positions"])
            .map(|(_, limit)| limit as u64),
        expected
            .files
            .tokenizer_config
            .get("model_max_length")
            .and_then(|limit| limit.as_u64()),
        expected
            .files
            .folder
            .read_config("sentence_bert_config.json")
            .ok()
            .and_then(|own| own.get("max_seq_length")?.as_u64()),
    ];
    let is_at_limit = is_cut && limits.into_iter().flatten().any(|limit| row.ids.len() as u64 >= limit);
    let certainty = if is_at_limit || may_be_other_text {
        Certainty::Likely
    } else {
        Certainty::Evident
    };
    let mistake = Mistake::evident(&INPUT_TOKENS, message, help, "the text's own ids").only(certainty);
    let mut suspicion = step.retold(mistake, row.row, wanted.ids);
    let changes = suspicion.changes.iter_mut().flatten();
    if let Some((own, types)) = tokens.types.as_ref().zip(wanted.types) {
        for (_, tensor) in changes.filter(|(port, _)| *port == own.port) {
            *tensor = with_row(tensor, row.row, types.clone());
        }
    }
    inquest.settle(row.call, suspicion)
}

/// The row is padded with zeros.
fn with_row(matrix: &Tensor, row: usize, mut values: Vec<i64>) -> Tensor {
    let width = matrix.shape()[1];
    values.resize(width, 0);
    let mut all = matrix.integers().unwrap_or_default();
    all.splice(row * width..(row + 1) * width, values);
    Tensor::from_i64(matrix.shape().to_vec(), all).cast(matrix.dtype())
}
