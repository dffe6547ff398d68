//! One reference tensor, compared with each run of the value that it names.

use std::collections::HashSet;

use crate::{
    engine::diagnose::diff::runs::{
        Gap, Role, Site, Turn,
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
        Some(Reading {
            name,
            iterations: [&[number.parse().ok()?][..], &longer.iterations].concat(),
        })
    })
}

/// One run of a value.
pub struct Occurrence<'a> {
    pub entry: usize,
    pub role: Role,
    pub name: &'a str,
    pub site: Option<Site>,
    pub turn: Turn,
    /// Of the loops around it, outermost first.
    pub iterations: &'a [u64],
}

pub struct Reference {
    pub key: String,
    tensor: Tensor,
    /// The iterations that the key names, and after them any item of a sequence. Further iterations are the tensor's first axes.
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
        self.concerns(iterations) && !self.seen.contains(iterations.get(self.named.len()..).unwrap_or_default())
    }

    pub fn compare(&mut self, occurrence: Occurrence, value: &Side, tolerance: Tolerance) {
        let Occurrence { entry, role, name, site, turn, iterations } = occurrence;
        if !self.wants(iterations) {
            return;
        }
        let items = self.named.get(iterations.len()..).unwrap_or_default();
        let Some(value) = items.iter().try_fold(value.clone(), |whole, &index| whole.item(index as usize)) else {
            return;
        };
        let name = items.iter().fold(name.to_owned(), |name, index| format!("{name}.{index}"));
        let rest = iterations.get(self.named.len()..).unwrap_or_default();
        self.seen.insert(rest.to_vec());
        let is_sequence = value.dtype() == Some(DType::Sequence);
        let rank = rest.len() + value.shape().len();
        let is_stack = self.tensor.rank() == rank || (is_sequence && self.tensor.rank() > rank);
        let expected = if is_stack {
            self.stacked_axes = rest.len();
            rest.iter()
                .try_fold(self.tensor.clone(), |stack, &index| row(&stack, index as usize))
        } else if self.seen.len() == 1 {
            // This is right if the loop turns out to run only once.
            Some(self.tensor.clone())
        } else {
            return self.report_unstacked();
        };
        let measure = match expected {
            Some(expected) if is_sequence => compare_sides(&as_sequence(expected, value.shape()), &value, tolerance),
            Some(expected) => compare_sides(&Side::Tensor(expected), &value, tolerance),
            None => {
                self.is_miscounted = true;
                Measure::Evident(format!("the reference, {}, has no row for this iteration", self.tensor))
            }
        };
        self.gaps.push(Gap { entry, role, name, site, measure, turn });
    }

    fn report_unstacked(&mut self) {
        self.is_miscounted = true;
        let why = format!(
            "it is made in several iterations, and the reference, {}, is no stack of them; `{}.N` names one iteration",
            self.tensor, self.key
        );
        self.gaps.truncate(1);
        self.gaps.iter_mut().for_each(|gap| gap.measure = Measure::Evident(why.clone()));
    }

    /// Gives the comparisons, and at `end` one for what the run never came to.
    pub fn finish(mut self, end: usize) -> Vec<Gap> {
        let rows: usize = self.tensor.shape()[..self.stacked_axes].iter().product();
        let why = if self.seen.is_empty() {
            "there is a reference for it, but the run never reached it".into()
        } else if rows > self.seen.len() && !self.is_miscounted {
            format!(
                "the reference has {}, but the run made it {}",
                counted(rows, "row"),
                counted(self.seen.len(), "time")
            )
        } else {
            return self.gaps;
        };
        self.gaps.push(at_end(end, &self.key, Measure::Evident(why)));
        self.gaps
    }
}

/// For a reference that belongs to no invocation.
pub fn at_end(end: usize, key: &str, measure: Measure) -> Gap {
    Gap {
        entry: end,
        role: Role::Inner,
        name: key.into(),
        site: None,
        measure,
        turn: Turn::LAST,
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
