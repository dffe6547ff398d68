//! One reference tensor, held against each run of the value that it names.

use std::collections::HashSet;

use crate::{
    engine::diff::{Gap, Measure, Role, Site, Tolerance, measure::Side},
    tensor::{Tensor, counted},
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
        Some(Reading { name, iterations: [&[number.parse().ok()?][..], &longer.iterations].concat() })
    })
}

/// One run of a value.
pub struct Occurrence<'a> {
    pub entry: usize,
    pub role: Role,
    pub name: &'a str,
    pub site: Option<Site>,
    /// Of the loops around it, outermost first.
    pub iterations: &'a [u64],
}

pub struct Reference {
    pub key: String,
    tensor: Tensor,
    /// The iterations that the key names. Any further ones are the tensor's first axes.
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

    /// Whether [`compare`](Self::compare) would do anything. Of two runs in one iteration, the first is meant.
    pub fn wants(&self, iterations: &[u64]) -> bool {
        !self.is_miscounted && iterations.strip_prefix(&self.named[..]).is_some_and(|rest| !self.seen.contains(rest))
    }

    pub fn compare(&mut self, occurrence: Occurrence, value: &Side, tolerance: Tolerance) {
        if !self.wants(occurrence.iterations) {
            return;
        }
        let rest = &occurrence.iterations[self.named.len()..];
        self.seen.insert(rest.to_vec());
        let is_stack = self.tensor.rank() == rest.len() + value.shape().len();
        let expected = if is_stack {
            self.stacked_axes = rest.len();
            row(&self.tensor, rest)
        } else if self.seen.len() == 1 {
            // This is right if the loop turns out to run only once.
            Some(self.tensor.clone())
        } else {
            return self.report_unstacked();
        };
        let measure = match expected {
            Some(expected) => Measure::of_sides(value, &Side::Tensor(expected), tolerance),
            None => {
                self.is_miscounted = true;
                Measure::Evident(format!("the reference, {}, has no row for this iteration", self.tensor.short_type()))
            }
        };
        let Occurrence { entry, role, name, site, .. } = occurrence;
        self.gaps.push(Gap { entry, role, name: name.into(), site, measure });
    }

    fn report_unstacked(&mut self) {
        self.is_miscounted = true;
        let why = format!(
            "it is made in several iterations, and the reference, {}, is no stack of them; `{}.N` names one iteration",
            self.tensor.short_type(),
            self.key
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
    Gap { entry: end, role: Role::Inner, name: key.into(), site: None, measure }
}

fn row(stack: &Tensor, indices: &[u64]) -> Option<Tensor> {
    indices.iter().try_fold(stack.clone(), |stack, &index| {
        let (&rows, shape) = stack.shape().split_first()?;
        let index = usize::try_from(index).ok().filter(|&index| index < rows)?;
        let size = stack.bytes().len() / rows;
        Tensor::new(stack.dtype(), shape.to_vec(), stack.bytes().slice(index * size..(index + 1) * size)).ok()
    })
}
