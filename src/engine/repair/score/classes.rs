//! Which axis of an output of logits holds the classes.

use crate::graph::operators::Operators;

/// A last axis that is this long, and far longer than the others, is no side of a map.
const LEAST_VOCABULARY: usize = 1000;
/// They leave each axis in its place.
const IN_PLACE: [&str; 11] = [
    "Add",
    "Cast",
    "Clip",
    "Div",
    "Identity",
    "LogSoftmax",
    "Mul",
    "Relu",
    "Resize",
    "Sigmoid",
    "Softmax",
];

/// The last, but for a map such as a segmentation's. `None` if there is only one class.
pub fn class_axis(shape: &[usize], graph: Option<&Operators>, output: &str) -> Option<usize> {
    let last = shape.len().checked_sub(1)?;
    let by_graph = || are_last_in(graph?, output);
    let is_second = shape.len() > 3 && !by_graph().unwrap_or_else(|| last_stands_out(shape));
    let axis = if is_second { 1 } else { last };
    (shape[axis] > 1).then_some(axis)
}

/// `None` unless the operator that makes them says.
fn are_last_in(graph: &Operators, output: &str) -> Option<bool> {
    let mut value = graph.find(output)?;
    loop {
        let node = graph.producer(value)?;
        let proto = graph.proto(node);
        match proto.op_type() {
            "Conv" | "ConvTranspose" => return Some(false),
            "MatMul" => return Some(true),
            "Transpose" => return Some(proto.find("perm")?.ints.last() == Some(&1)),
            op if IN_PLACE.contains(&op) => {
                let is_computed =
                    |&operand: &_| graph.producer(operand).is_some_and(|own| !graph.proto(own).is("Constant"));
                value = graph.nodes[node].reads().find(is_computed)?;
            }
            _ => return None,
        }
    }
}

/// The sides of a map are more alike than a side and the number of classes.
fn last_stands_out(shape: &[usize]) -> bool {
    let &[_, second, .., before_last, last] = shape else {
        return true;
    };
    let unlikeness = |a: usize, b: usize| a.max(b) as f64 / a.min(b) as f64;
    unlikeness(before_last, last) > 2.0 * unlikeness(second, before_last)
        && (last < before_last || last >= LEAST_VOCABULARY)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_map_has_its_classes_second_unless_its_last_axis_stands_out() {
        let axis_of = |shape: [usize; 4]| class_axis(&shape, None, "logits");
        for second in [
            [1, 21, 240, 320],
            [1, 150, 128, 128],
            [1, 19, 32, 128],
            [1, 20, 16, 24],
            [1, 32, 1, 1],
        ] {
            assert_eq!(axis_of(second), Some(1), "{second:?}");
        }
        for last in [[1, 240, 320, 21], [1, 256, 256, 2], [2, 4, 9, 32_000]] {
            assert_eq!(axis_of(last), Some(3), "{last:?}");
        }
        assert_eq!(axis_of([1, 1, 64, 64]), None);
    }
}
