//! The Tokens and Candidates panes of a text model.

use super::RunTab;
use crate::{
    app::{
        Link, Pane, Piece, Row, Rows, Tone,
        shell::{Acted, Shell},
    },
    engine::{
        background::worker::{Order, Task},
        debugger::{Change, Goal},
        pipeline::Generated,
    },
    tensor::brief,
};

/// A token of lower probability is marked.
const UNSURE: f32 = 0.5;
/// A token of lower probability is marked strongly.
const UNLIKELY: f32 = 0.1;

/// The longest text of this fork so far. After a step back, the tokens ahead stay in view.
#[derive(Default)]
pub struct Text {
    pub prompt: String,
    pub pieces: Vec<String>,
    generated: Generated,
    /// How many of the tokens the present moment has.
    done: usize,
}

impl Text {
    pub fn tone(&self, token: usize) -> Tone {
        match self.generated.probability(token) {
            _ if token >= self.done => Tone::Dim,
            UNSURE.. => Tone::Plain,
            UNLIKELY.. => Tone::Warning,
            _ => Tone::Marked,
        }
    }
}

impl RunTab {
    pub(super) fn update_text(&mut self, shell: &mut Shell) {
        let Some(generator) = self.pipeline.as_token_generator() else {
            return;
        };
        let generated = generator.generated(self.state());
        let text = &mut self.text;
        let count = generated.len();
        let pairs = generated.tokens[..count].iter().zip(&text.generated.tokens);
        let common = pairs.take(text.pieces.len()).take_while(|(a, b)| a == b).count();
        if std::mem::replace(&mut text.done, count) != count && shell.focus != Pane::Tokens {
            shell.select(Pane::Tokens, count.saturating_sub(1));
        }
        let has_stepped_back = common == count && count < text.pieces.len();
        if has_stepped_back {
            return;
        }
        if generated.prompt != text.generated.prompt {
            text.prompt = generated.prompt.iter().map(|&id| generator.piece(id)).collect();
        }
        text.pieces.truncate(common);
        let new_tokens = generated.tokens[common..count].iter();
        text.pieces.extend(new_tokens.map(|&id| generator.piece(id)));
        text.generated = generated;
    }

    pub fn steps_of_tokens(&self, count: usize) -> Vec<Link> {
        (0..count).filter_map(|token| self.step_of(token)).collect()
    }

    fn step_of(&self, token: usize) -> Option<Link> {
        Some(Link::Invocation(self.pipeline.as_token_generator()?.before_decoder(token)))
    }

    pub(super) fn token_rows(&self) -> Rows<'_> {
        Rows::new(self.text.pieces.len(), |token| {
            Row::of(&self.text.pieces[token], self.text.tone(token)).to(self.step_of(token))
        })
    }

    pub(super) fn move_among_tokens(&self, by: isize, shell: &mut Shell) -> Acted {
        let next = shell.selected(Pane::Tokens).saturating_add_signed(by);
        shell.select(Pane::Tokens, next.min(self.text.pieces.len().saturating_sub(1)));
        Ok(())
    }

    fn selected_token(&self, shell: &Shell) -> Option<usize> {
        Some(shell.selected(Pane::Tokens).min(self.text.pieces.len().checked_sub(1)?))
    }

    pub(super) fn candidates_title(&self, shell: &Shell) -> Option<String> {
        let token = self.selected_token(shell)?;
        let entropy = f64::from(self.text.generated.entropies[token]);
        Some(format!("Token {token}, entropy {}", brief((entropy * 100.0).round() / 100.0)))
    }

    pub(super) fn candidate_rows(&self, shell: &Shell) -> Vec<Row> {
        let Some((token, generator)) = self.selected_token(shell).zip(self.pipeline.as_token_generator()) else {
            return vec![Row::note("n makes a token, and c makes them all.")];
        };
        let generated = &self.text.generated;
        let row = |(id, probability): (i64, f32)| {
            let (pointer, link) = if id == generated.tokens[token] {
                ("▶", self.step_of(token))
            } else {
                (" ", Some(Link::Command(format!("choose {token} {id}"))))
            };
            Row::of(pointer, Tone::Accent)
                .then(format!("{:?}", generator.piece(id)), Tone::Plain)
                .right(format!("{:.1}% ", probability * 100.0), Tone::Dim)
                .right_piece(Piece::Bar(probability.into()))
                .to(link)
        };
        generated.candidates(token).map(row).collect()
    }

    pub fn choose_token(&mut self, arguments: &str) -> Acted {
        let generator = self.pipeline.as_token_generator().ok_or("only a text model has tokens")?;
        let (token, id) = arguments.split_once(' ').ok_or("usage: choose TOKEN ID")?;
        let token = token.parse().ok().filter(|&token| token < self.text.pieces.len());
        let pause = generator.before_feedback(token.ok_or("the run has made no token with that number")?);
        let target = generator.labels().chosen_token.into();
        self.order(Order::Go(Goal::Seek(pause)));
        self.start_task(Task::Fork(Change { name: None, target, text: id.trim().into() }))?;
        self.order(Order::Go(Goal::Seek(pause + 1)));
        Ok(())
    }
}
