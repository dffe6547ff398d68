//! A graph as one vertex to a row, with its wires in a gutter, so that it needs no page layout.

use std::collections::HashMap;

use crate::graph::lineage::{Item, Lineage, Vertex};

/// Wires past this many side by side are not drawn, and `+` marks the vertex that they leave.
const MAX_LANES: usize = 8;

/// The vertices, which are sorted, in drawing order and each with its gutter.
pub fn lay_out(lineage: &Lineage, vertices: &[Vertex]) -> Vec<(Vertex, String)> {
    let order = inputs_first(lineage, vertices);
    let row_of: HashMap<_, _> = order.iter().copied().zip(0..).collect();
    // Each lane holds the vertex that its wire is heading for.
    let mut lanes: Vec<Option<Vertex>> = Vec::new();
    let mut rows = Vec::new();
    for (row, &vertex) in order.iter().enumerate() {
        let before = lanes.clone();
        let column = before
            .iter()
            .position(|&lane| lane == Some(vertex))
            .or_else(|| free_lane(&mut lanes, MAX_LANES + 1))
            .unwrap_or(0);
        lanes
            .iter_mut()
            .filter(|lane| **lane == Some(vertex))
            .for_each(|lane| *lane = None);
        let mut targets: Vec<_> = lineage
            .children(vertex)
            .filter_map(|child| Some((*row_of.get(&child)?, child)))
            .collect();
        targets.sort_unstable();
        targets.dedup();
        let (mut touched, mut mark) = (vec![column], None);
        for (target_row, target) in targets {
            // Wires to one vertex share a lane, so a join of many parts stays narrow.
            let shared = lanes.iter().position(|&lane| lane == Some(target));
            let lane = shared
                .or(lanes[column].is_none().then_some(column))
                .or_else(|| free_lane(&mut lanes, MAX_LANES));
            match lane {
                _ if target_row <= row => mark = Some('↺'),
                None => mark = Some('+'),
                Some(lane) => {
                    lanes[lane] = Some(target);
                    touched.push(lane);
                }
            }
        }
        let own = match lineage.item(vertex) {
            Item::Node(_) => '●',
            Item::Edge(_) => '◇',
            Item::Binding(_) => '■',
        };
        rows.push((vertex, gutter(&before, &lanes, &touched, mark.unwrap_or(own))));
    }
    let width = rows.iter().map(|(_, gutter)| gutter.chars().count()).max().unwrap_or(0);
    rows.into_iter()
        .map(|(vertex, gutter)| (vertex, format!("{gutter:width$}")))
        .collect()
}

fn free_lane(lanes: &mut Vec<Option<Vertex>>, most: usize) -> Option<usize> {
    if lanes.iter().all(Option::is_some) {
        lanes.push(None);
    }
    lanes.iter().take(most).position(Option::is_none)
}

/// The first of `touched` is the vertex's own lane.
fn gutter(before: &[Option<Vertex>], after: &[Option<Vertex>], touched: &[usize], own: char) -> String {
    let (left, right) = touched
        .iter()
        .fold((usize::MAX, 0), |(left, right), &lane| (left.min(lane), right.max(lane)));
    let mut text = String::new();
    for (lane, target) in after.iter().enumerate() {
        let comes_from_above = before.get(lane).is_some_and(Option::is_some);
        text.push(match (touched.contains(&lane), comes_from_above) {
            _ if lane == touched[0] => own,
            (true, true) if lane == left => '├',
            (true, true) if lane == right => '┤',
            (true, true) => '┼',
            (true, false) if lane == left => '┌',
            (true, false) if lane == right => '┐',
            (true, false) => '┬',
            (false, _) if target.is_some() => '│',
            (false, _) if (left..right).contains(&lane) => '─',
            (false, _) => ' ',
        });
        text.push(if (left..right).contains(&lane) { '─' } else { ' ' });
    }
    text.trim_end().to_owned()
}

/// Each vertex comes right after the chains that lead to it. The walk keeps its own stack, since a chain can be very long.
fn inputs_first(lineage: &Lineage, vertices: &[Vertex]) -> Vec<Vertex> {
    let is_end = |&vertex: &Vertex| !lineage.children(vertex).any(|child| vertices.binary_search(&child).is_ok());
    let (ends, others): (Vec<_>, Vec<_>) = vertices.iter().copied().partition(is_end);
    let mut stack: Vec<_> = ends.into_iter().chain(others).rev().map(|vertex| (vertex, false)).collect();
    let (mut is_seen, mut order) = (vec![false; vertices.len()], Vec::new());
    while let Some((vertex, has_inputs)) = stack.pop() {
        if has_inputs {
            order.push(vertex);
        } else if vertices
            .binary_search(&vertex)
            .is_ok_and(|index| !std::mem::replace(&mut is_seen[index], true))
        {
            let inputs: Vec<_> = lineage.parents(vertex).collect();
            stack.push((vertex, true));
            stack.extend(inputs.into_iter().rev().map(|input| (input, false)));
        }
    }
    order
}
