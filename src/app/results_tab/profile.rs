//! Where the time goes: operator types, name scopes and operators.

use std::time::Duration;

use super::{Results, node_link};
use crate::{
    app::{Piece, Row, Rows, Tone, shell::Shell},
    engine::diagnose::profile::{Profile, Share},
    tensor::duration,
};

/// Of the types and of the scopes, so that the operators are not far down.
const SHOWN: usize = 12;
const MEMBERS_SHOWN: usize = 200;

pub struct ProfileResults {
    profile: Profile,
    /// Each row's list, and its place there. A heading has none.
    rows: Vec<(usize, Option<usize>)>,
}

impl ProfileResults {
    pub fn new(profile: Profile) -> Self {
        let mut rows = Vec::new();
        for (list, (_, shares)) in profile.lists().into_iter().enumerate() {
            let is_last = list + 1 == profile.lists().len();
            rows.push((list, None));
            rows.extend(
                (0..shares.len())
                    .take(if is_last { usize::MAX } else { SHOWN })
                    .map(|index| (list, Some(index))),
            );
        }
        Self { profile, rows }
    }

    fn share(&self, item: usize) -> Option<&Share> {
        let (list, index) = self.rows[item];
        Some(&self.profile.lists()[list].1[index?])
    }

    fn row(&self, share: &Share) -> Row {
        Row::named(&share.name, Tone::Plain)
            .right(format!("{:5.1}%", share.seconds / self.profile.seconds * 100.0), Tone::Dim)
    }
}

impl Results for ProfileResults {
    fn titles(&self) -> [&'static str; 2] {
        ["Share of the time", "Details"]
    }

    fn summary(&self, _: &Shell) -> Vec<Row> {
        vec![Row::prose(self.profile.summary(), Tone::Plain)]
    }

    fn items(&self) -> Rows<'_> {
        Rows::new(self.rows.len(), |item| match self.share(item) {
            Some(share) => self.row(share),
            None => Row::heading(format!("By {}", self.profile.lists()[self.rows[item].0].0)),
        })
    }

    fn details(&self, item: usize) -> Vec<Row> {
        let Some(share) = self.share(item) else {
            return Vec::new();
        };
        let time = Row::fact("time", duration(Duration::from_secs_f64(share.seconds)))
            .right_piece(Piece::Bar(share.seconds / self.profile.seconds));
        let mut rows = vec![
            Row::prose(&share.name, Tone::Strong),
            Row::fact("component", &share.component),
            time,
        ];
        if !share.op.is_empty() {
            rows.extend([
                Row::fact("operator", &share.op).to(node_link(&share.component, &share.name)),
                Row::fact("provider", &share.provider),
            ]);
            return rows;
        }
        rows.push(Row::heading("Its slowest operators"));
        rows.extend(
            self.profile
                .members(share)
                .take(MEMBERS_SHOWN)
                .map(|member| self.row(member).to(node_link(&member.component, &member.name))),
        );
        rows
    }

    fn first(&self) -> usize {
        1
    }
}
