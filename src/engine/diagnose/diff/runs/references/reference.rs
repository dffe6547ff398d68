//! One reference tensor, compared with each run of the value that it names.

use std::collections::HashSet;

use crate::{
    engine::diagnose::diff::runs::{
        Gap, Role,
        side::{Side, compare_sides},
    },
    tensor::{
        DType, Tensor,
        compare::{Measure, Tolerance},
        counted,
    },
};

/// A key split into a name and the iterations that follow it: `latent.3` may be `latent` in iteration 3.
pub struct Reading<'a> {
    pub name: &'a str,
    pub iterations: Vec<u64>,
}

/// The whole key first, since a name may end in a number itself.
pub fn readings(key: &str) -> impl Iterator<Item = Reading<'_>> {
    std::iter::successors(Some(Reading { name: key, iterations: Vec::new() }), |longer| {
        let (name, number) = longer.name.rsplit_once('.')?;
        let mut iterations = longer.iterations.clone();
        iterations.insert(0, number.parse().ok()?);
        Some(Reading { name, iterations })
    })
}

pub struct Reference {
    pub key: String,
    tensor: Tensor,
    /// The iterations that the key names, and after them any item of a sequence. Further iterations are the tensor's
    /// first axes.
    named: Vec<u64>,
    /// The further iterations that have been compared.
    seen: HashSet<Vec<u64>>,
    /// How many of the tensor's axes have been taken for iterations.
    stacked_axes: usize,
    /// Whether a wrong count has been reported, after which there is no more to say.
    is_miscounted: bool,
    gaps: Vec<Gap>,
}

impl Reference {
    pub fn new(key: &str, tensor: &Tensor, named: Vec<u64>) -> Self {
        Self {
            key: key.into(),
            tensor: tensor.clone(),
            named,
            seen: HashSet::new(),
            stacked_axes: 0,
            is_miscounted: false,
            gaps: Vec::new(),
        }
    }

    /// Whether the key may mean something that happens in these iterations.
    pub fn concerns(&self, iterations: &[u64]) -> bool {
        !self.is_miscounted && iterations.iter().zip(&self.named).all(|(iteration, named)| iteration == named)
    }

    /// Whether [`compare`](Self::compare) may do anything. Of two runs in one iteration, the first is meant.
    pub fn wants(&self, iterations: &[u64]) -> bool {
        self.concerns(iterations) && !self.seen.contains(self.unnamed(iterations))
    }

    /// `iterations` are those of the loops around the value, outermost first. `gap` says where it was made.
    pub fn compare(
        &mut self,
        value: &Side,
        iterations: &[u64],
        tolerance: Tolerance,
        gap: impl FnOnce(Measure) -> Gap,
    ) {
        if !self.wants(iterations) {
            return;
        }
        let items = self.named.get(iterations.len()..).unwrap_or_default();
        let Some(value) = items.iter().try_fold(value.clone(), |whole, &index| whole.item(index as usize)) else {
            return;
        };
        let suffix: String = items.iter().map(|index| format!(".{index}")).collect();
        let unnamed = self.unnamed(iterations);
        self.seen.insert(unnamed.to_vec());
        let is_sequence = value.dtype() == Some(DType::Sequence);
        let stacked_rank = unnamed.len() + value.shape().len();
        let is_stack = self.tensor.rank() == stacked_rank || (is_sequence && self.tensor.rank() > stacked_rank);
        let expected = if is_stack {
            self.stacked_axes = unnamed.len();
            unnamed
                .iter()
                .try_fold(self.tensor.clone(), |stack, &index| row(&stack, index as usize))
        } else if self.seen.len() == 1 {
            // This is right if the loop turns out to run only once.
            Some(self.tensor.clone())
        } else {
            return self.report_unstacked();
        };
        let sides = match (&value, &expected) {
            (Side::Tensor(made), Some(expected)) => Some([made.clone(), expected.clone()]),
            _ => None,
        };
        let measure = match expected {
            Some(expected) if is_sequence => compare_sides(&as_sequence(expected, value.shape()), &value, tolerance),
            Some(expected) => compare_sides(&Side::Tensor(expected), &value, tolerance),
            None => {
                self.is_miscounted = true;
                Measure::Evident(format!("the reference, {}, has no row for this iteration", self.tensor))
            }
        };
        let mut gap = gap(measure);
        gap.name += &suffix;
        if gap.measure.differs() && !self.gaps.iter().any(|earlier| earlier.measure.differs()) {
            gap.sides = sides;
        }
        self.gaps.push(gap);
    }

    /// The iterations after those that the key names.
    fn unnamed<'a>(&self, iterations: &'a [u64]) -> &'a [u64] {
        iterations.get(self.named.len()..).unwrap_or_default()
    }

    fn report_unstacked(&mut self) {
        self.is_miscounted = true;
        let why = format!(
            "it is made in several iterations, and the reference, {}, is no stack of them; `{}.N` names one iteration",
            self.tensor, self.key
        );
        self.gaps.truncate(1);
        if let Some(first) = self.gaps.first_mut() {
            first.measure = Measure::Evident(why);
        }
    }

    /// Gives the comparisons, and at `end` one for what the run never came to.
    pub fn finish(mut self, end: usize) -> Vec<Gap> {
        let rows: usize = self.tensor.shape()[..self.stacked_axes].iter().product();
        let why = if self.seen.is_empty() {
            "there is a reference for it, but the run never reached it".into()
        } else if rows > self.seen.len() && !self.is_miscounted {
            let times = counted(self.seen.len(), "time");
            format!("the reference has {}, but the run made it {times}", counted(rows, "row"))
        } else {
            return self.gaps;
        };
        self.gaps.push(Gap::new(end, Role::Inner, &self.key, Measure::Evident(why)));
        self.gaps
    }
}

fn row(stack: &Tensor, index: usize) -> Option<Tensor> {
    (index < *stack.shape().first()?).then(|| stack.index_axis(0, index))
}

/// An array stands for a sequence of its rows, if it has as many as the sequence has items.
fn as_sequence(stack: Tensor, shape: &[usize]) -> Side<'static> {
    if stack.shape().first() != shape.first() {
        return Side::Tensor(stack);
    }
    Side::Tensor(Tensor::sequence((0..).map_while(|index| row(&stack, index)).collect()))
}
