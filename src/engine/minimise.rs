//! Searching for a small part of a list that still has some property.

use std::ops::Range;

/// The least number in the range for which `holds`, given that it does for the range's end and for all above the least.
pub fn least<E>(
    Range { mut start, mut end }: Range<usize>,
    mut holds: impl FnMut(usize) -> Result<bool, E>,
) -> Result<usize, E> {
    while start < end {
        let middle = start.midpoint(end);
        if holds(middle)? {
            end = middle
        } else {
            start = middle + 1
        }
    }
    Ok(end)
}

/// Delta debugging: drops ever smaller runs of items, the earliest first, until no single one can go.
///
/// `holds` must be true of `items`, and stays so. After an error they are the smallest so far.
pub fn minimise<T: Clone, E>(items: &mut Vec<T>, mut holds: impl FnMut(&[T]) -> Result<bool, E>) -> Result<(), E> {
    let mut run = items.len().div_ceil(2);
    while items.len() > 1 {
        let before = items.len();
        let mut start = 0;
        while start < items.len() {
            let rest = [&items[..start], &items[(start + run).min(items.len())..]].concat();
            if !rest.is_empty() && holds(&rest)? {
                *items = rest
            } else {
                start += run
            }
        }
        if run == 1 && items.len() == before {
            break;
        }
        run = run.min(items.len()).div_ceil(2);
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::convert::Infallible;

    use super::*;

    #[test]
    fn any_needed_items_are_found_in_few_trials() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..200 {
            let mut items: Vec<_> = (0..random.usize(1..2000)).collect();
            let count = random.usize(1..4);
            let mut needed = random.choose_multiple(items.clone(), count);
            needed.sort_unstable();
            let mut trials = 0;
            let Ok(()) = minimise::<_, Infallible>(&mut items, |rest| {
                trials += 1;
                Ok(needed.iter().all(|item| rest.contains(item)))
            });
            assert_eq!(items, needed);
            assert!(trials <= 30 * count, "{trials}");
        }
    }

    #[test]
    fn the_least_is_found_wherever_it_is() {
        for wanted in 3..=40 {
            assert_eq!(least::<Infallible>(3..40, |number| Ok(number >= wanted)), Ok(wanted));
        }
    }
}
