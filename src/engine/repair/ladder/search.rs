//! Finding the cheapest model on the ladder that meets an aim. The estimates say which to try, and only a trial counts.

use super::{
    Ladder,
    path::{Offer, Path},
};
use crate::{
    engine::repair::{
        Layer, Part, Plan, Point, Rating, RepairError, Target,
        bench::{Bench, bytes_with_data},
        forms::Rung,
        score::snr_of,
    },
    tensor::byte_size,
};

/// By the part's haste: the share of an 8-bit model's size that the float model's whole time is worth.
/// At the second, halving the time is worth 7.5% more bytes.
pub const PRICES_OF_TIME: [f64; 5] = [0.0, 0.15, 0.75, 4.0, 20.0];
/// A layer of the user's is replaced only for a gain of more than this share of a mean layer.
const PRICE_OF_CHANGE: f64 = 0.01;
/// Two models whose costs differ by less than this share of their size are as good as each other.
const SAME_COST: f64 = 0.004;
/// So many trials follow the estimates. The later ones bisect.
const GUIDED_TRIALS: usize = 5;
const MOST_TRIALS: usize = 14;
/// In decibels. A margin past this says only that the model is far too good or far too bad.
const WIDEST_MARGIN: f64 = 40.0;

struct Best {
    plan: Plan,
    point: Point,
    cost: f64,
}

struct Search<'a> {
    ladder: &'a Ladder,
    part: &'a mut Part,
    aim: Target,
    bench: &'a Bench,
    /// In decibels: what the latest trial's margin was, over what its estimated damage gave.
    offset: f64,
    tolerance: f64,
    best: Option<Best>,
}

fn rungs_of(part: &Part, places: &[usize]) -> Plan {
    part.layers
        .iter()
        .zip(places)
        .map(|(layer, &place)| layer.ratings[place].rung)
        .collect()
}

impl Ladder {
    /// By layer, in the order of its ratings.
    fn offers(&self, part: &Part) -> Vec<Vec<Offer>> {
        let bytes_in_8_bits = self.weight_count() as f64;
        let price_of_time = PRICES_OF_TIME[part.haste] * bytes_in_8_bits;
        let price_of_change = PRICE_OF_CHANGE * bytes_in_8_bits / self.units.len() as f64;
        let of_layer = |(layer, unit): (&Layer, _)| {
            let work = self.work_of(unit);
            let offer = |rating: &Rating| {
                let of_time =
                    price_of_time * self.speeds.get().map_or(0.0, |speeds| speeds.time_added(rating.rung, work));
                let of_change = if rating.rung == Rung::Unchanged {
                    0.0
                } else {
                    price_of_change
                };
                Offer {
                    cost: rating.bytes as f64 + of_time + of_change,
                    damage: rating.damage,
                }
            };
            layer.ratings.iter().map(offer).collect()
        };
        part.layers.iter().zip(&self.units).map(of_layer).collect()
    }

    /// Gives the part the cheapest plan that meets the aim, or else the best that there is.
    pub(super) fn cheapest(&self, part: &mut Part, aim: Target, bench: &Bench) -> Result<(), RepairError> {
        let offers = self.offers(part);
        let path = Path::of(&offers);
        let mut search = Search {
            ladder: self,
            offset: self.first_offset(part, aim),
            tolerance: SAME_COST * self.weight_count() as f64,
            part,
            aim,
            bench,
            best: None,
        };
        let steps = search.follow(&path)?;
        // The last step may be far longer than was needed, as that of a large table is.
        if let Some(last) = steps.and_then(|steps| steps.checked_sub(1))
            && path.total(last + 1).cost - path.total(last).cost > 4.0 * search.tolerance
        {
            let step = path.steps[last];
            let reached = offers[step.layer][step.offer];
            for is_taken in [true, false] {
                let mut limited = offers.clone();
                let is_barred = |offer: &&mut Offer| (offer.damage > reached.damage) == is_taken;
                limited[step.layer]
                    .iter_mut()
                    .filter(is_barred)
                    .for_each(|offer| offer.cost = f64::INFINITY);
                search.follow(&Path::of(&limited))?;
            }
        }
        let Some(best) = search.best else {
            return self.adopt(part, rungs_of(part, &path.plan(path.len() - 1)), bench);
        };
        part.kept = self.improved(&part.layers, &best.plan);
        (part.plan, part.fitted) = (best.plan, best.point);
        Ok(())
    }

    /// The damage that meets the aim, as the estimates count it, in decibels.
    fn first_offset(&self, part: &Part, aim: Target) -> f64 {
        let margin_and_damage = |point: &Point| (aim.margin(&point.score), part.target.damage(&point.score));
        let measured = part
            .curve
            .iter()
            .map(margin_and_damage)
            .filter(|(margin, damage)| margin.is_finite() && *damage > 0.0);
        let nearest = measured.min_by(|a, b| a.0.abs().total_cmp(&b.0.abs()));
        nearest.map_or(0.0, |(margin, damage)| margin - snr_of(damage))
    }

    /// Gives the part the plan with the least damage that takes at most so many bytes, or else the smallest.
    pub(super) fn best_within(&self, part: &mut Part, most_bytes: u64, bench: &Bench) -> Result<(), RepairError> {
        let path = Path::of(&self.offers(part));
        let bytes_of = |places: &[usize]| -> i64 {
            part.layers
                .iter()
                .zip(places)
                .map(|(layer, &place)| layer.ratings[place].bytes as i64)
                .sum()
        };
        let real_bytes =
            |places: &[usize]| Ok::<_, RepairError>(bytes_with_data(&mut self.build_plan(&rungs_of(part, places))?));
        let start = path.plan(0);
        let mut room = most_bytes as i64 - real_bytes(&start)? as i64;
        let mut places = start.clone();
        while room > 0 {
            let limit = bytes_of(&start) + room;
            // A step that does not fit leaves room for shorter ones of other layers.
            for step in &path.steps {
                let before = std::mem::replace(&mut places[step.layer], step.offer);
                if bytes_of(&places) > limit {
                    places[step.layer] = before;
                }
            }
            let excess = real_bytes(&places)? as i64 - most_bytes as i64;
            if excess <= 0 {
                break;
            }
            room = bytes_of(&places) - bytes_of(&start) - excess;
            places.clone_from(&start);
        }
        self.adopt(part, rungs_of(part, &places), bench)
    }
}

impl Search<'_> {
    /// Looks for a model on the path that meets the aim and is cheaper than the best so far. Gives its steps.
    fn follow(&mut self, path: &Path) -> Result<Option<usize>, RepairError> {
        let mut found = None;
        let mut least = 0;
        for trial in 0..MOST_TRIALS {
            let limit = self.best.as_ref().map_or(f64::INFINITY, |best| best.cost - self.tolerance);
            let open = least
                ..(least..path.len())
                    .find(|&steps| path.total(steps).cost >= limit)
                    .unwrap_or(path.len());
            let is_promising = |&steps: &usize| snr_of(path.total(steps).damage) + self.offset >= 0.0;
            let steps = match open.clone().find(is_promising) {
                _ if open.is_empty() => break,
                // Without any model that meets the aim, the best that there is must be tried.
                _ if self.best.is_none() && trial + 1 == MOST_TRIALS => open.end - 1,
                None if self.best.is_none() => open.end - 1,
                None => break,
                Some(steps) if trial < GUIDED_TRIALS => steps,
                Some(_) => open.start.midpoint(open.end),
            };
            if self.suffices(path, steps)? {
                found = Some(steps);
            } else {
                let is_as_cheap = |&more: &usize| path.total(more).cost < path.total(steps).cost + self.tolerance;
                let skipped = (steps + 1..path.len() - 1).take_while(is_as_cheap).count();
                // Cheap steps may still buy much.
                let buys_little = path.total(steps + skipped).damage > 0.9 * path.total(steps).damage;
                least = steps + 1 + if buys_little { skipped } else { 0 };
            }
        }
        Ok(found)
    }

    fn suffices(&mut self, path: &Path, steps: usize) -> Result<bool, RepairError> {
        let plan = rungs_of(self.part, &path.plan(steps));
        let kept = self.ladder.improved(&self.part.layers, &plan).len();
        let point =
            self.bench
                .measure(self.ladder.source_model(), self.ladder.build_plan(&plan)?, kept, &self.part.calls)?;
        let subject = format!("{} in {}", self.part.component, byte_size(point.bytes));
        self.bench.progress.note_result(subject, point.score.text(self.aim));
        self.bench.progress.advance(self.ladder.progress_of_trial())?;
        self.part.note(point.clone());

        let total = path.total(steps);
        let margin = self.aim.margin(&point.score);
        if total.damage > 0.0 {
            self.offset = margin.clamp(-WIDEST_MARGIN, WIDEST_MARGIN) - snr_of(total.damage);
        }
        if margin >= 0.0 {
            self.best = Some(Best { plan, point, cost: total.cost });
        }
        Ok(margin >= 0.0)
    }
}
