//! The way from the cheapest model to the best, one layer at a time: each step is the one that buys the most for its
//! cost.

/// One rung of one layer.
#[derive(Clone, Copy, Debug)]
pub struct Offer {
    /// In bytes, with what its time is worth.
    pub cost: f64,
    pub damage: f64,
}

#[derive(Clone, Copy)]
pub struct Step {
    pub layer: usize,
    /// The place among the layer's offers that it goes to.
    pub offer: usize,
    /// Of the whole model after this step.
    pub total: Offer,
}

pub struct Path {
    /// By layer: the place of its cheapest offer.
    start: Vec<usize>,
    at_start: Offer,
    pub steps: Vec<Step>,
}

fn cheapest(offers: &[Offer]) -> usize {
    let order = |&a: &usize, &b: &usize| {
        let (a, b) = (offers[a], offers[b]);
        a.cost.total_cmp(&b.cost).then(a.damage.total_cmp(&b.damage))
    };
    (0..offers.len()).min_by(order).expect("a layer has a rung")
}

/// The offer that takes away the most damage for what it costs more, with that yield. Later ones can only yield less.
fn next_after(offers: &[Offer], now: usize) -> Option<(usize, f64)> {
    let from = offers[now];
    let better = offers.iter().enumerate().filter(|(_, offer)| offer.damage < from.damage);
    let yields = better.map(|(place, offer)| (place, (from.damage - offer.damage) / (offer.cost - from.cost).max(1.0)));
    yields.max_by(|a, b| a.1.total_cmp(&b.1))
}

impl Path {
    /// `offers` is by layer. One of infinite cost is never taken, unless it is the layer's only one.
    pub fn of(offers: &[Vec<Offer>]) -> Self {
        let start: Vec<_> = offers.iter().map(|offers| cheapest(offers)).collect();
        let mut moves = Vec::new();
        for (layer, offers) in offers.iter().enumerate() {
            let (mut now, mut most) = (start[layer], f64::INFINITY);
            while let Some((next, gain)) = next_after(offers, now).filter(|&(next, _)| offers[next].cost.is_finite()) {
                most = most.min(gain);
                moves.push((most, layer, next));
                now = next;
            }
        }
        moves.sort_by(|a, b| b.0.total_cmp(&a.0));

        let mut plan = start.clone();
        let at_start = total(offers, &plan);
        let step = |(_, layer, offer): (f64, usize, usize)| {
            plan[layer] = offer;
            // Summed anew, since the first damages are so large that taking them off would leave only their rounding.
            Step { layer, offer, total: total(offers, &plan) }
        };
        let steps = moves.into_iter().map(step).collect();
        Self { start, at_start, steps }
    }

    /// How many models lie on it.
    pub fn len(&self) -> usize {
        self.steps.len() + 1
    }

    /// After so many steps.
    pub fn total(&self, steps: usize) -> Offer {
        steps.checked_sub(1).map_or(self.at_start, |last| self.steps[last].total)
    }

    /// By layer: the place of its offer after so many steps.
    pub fn plan(&self, steps: usize) -> Vec<usize> {
        let mut plan = self.start.clone();
        self.steps[..steps].iter().for_each(|step| plan[step.layer] = step.offer);
        plan
    }
}

pub fn total(offers: &[Vec<Offer>], plan: &[usize]) -> Offer {
    let chosen = || offers.iter().zip(plan).map(|(offers, &place)| offers[place]);
    Offer {
        cost: chosen().map(|offer| offer.cost).sum(),
        damage: chosen().map(|offer| offer.damage).sum(),
    }
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    fn offers() -> impl Strategy<Value = Vec<Vec<Offer>>> {
        let offer =
            (1u32..100, 0u32..100).prop_map(|(cost, damage)| Offer { cost: cost.into(), damage: damage.into() });
        prop::collection::vec(prop::collection::vec(offer, 3), 4)
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 64, rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn no_other_choice_is_both_cheaper_and_better_than_one_on_the_path(offers in offers()) {
            let path = Path::of(&offers);
            for number in 0..81 {
                let other = total(&offers, &[1, 3, 9, 27].map(|unit| number / unit % 3));
                for own in (0..path.len()).map(|steps| path.total(steps)) {
                    prop_assert!(other.cost > own.cost || other.damage >= own.damage);
                }
                prop_assert!(path.total(path.len() - 1).damage <= other.damage);
            }
        }
    }
}
