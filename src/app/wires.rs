//! A graph as one vertex to a row, with its wires in a gutter, so that it needs no page layout.

use std::collections::{BTreeSet, HashMap, HashSet};

use crate::graph::lineage::{Item, Lineage, Vertex};

/// Wires past this many side by side are not drawn, and `+` marks the vertex that they leave.
const MAX_LANES: usize = 8;

/// The vertex that a lane's wire is heading for, if the lane has one.
type Lane = Option<Vertex>;

/// The vertices in drawing order and each with its gutter.
pub fn lay_out(lineage: &Lineage, vertices: &[Vertex]) -> Vec<(Vertex, String)> {
    let order = inputs_first(lineage, vertices);
    let row_of: HashMap<_, usize> = order.iter().copied().zip(0..).collect();
    let mut lanes = Vec::new();
    let mut gutters = Vec::new();
    for (row, &vertex) in order.iter().enumerate() {
        let above = lanes.clone();
        let column = lane_to(vertex, &lanes)
            .or_else(|| free_lane(&mut lanes, MAX_LANES + 1))
            .unwrap_or(0);
        for lane in &mut lanes {
            lane.take_if(|target| *target == vertex);
        }
        let mut symbol = match lineage.item(vertex) {
            Item::Node(_) => '●',
            Item::Edge(_) => '◇',
            Item::Binding(_) => '■',
        };
        let mut touched = vec![column];
        let target_rows: BTreeSet<_> = lineage.children(vertex).filter_map(|child| row_of.get(&child)).collect();
        for &target_row in target_rows {
            let target = order[target_row];
            // Wires to one vertex share a lane, so a join of many parts stays narrow.
            let lane = lane_to(target, &lanes).or(lanes[column].is_none().then_some(column));
            match lane.or_else(|| free_lane(&mut lanes, MAX_LANES)) {
                _ if target_row <= row => symbol = '↺',
                None => symbol = '+',
                Some(lane) => {
                    lanes[lane] = Some(target);
                    touched.push(lane);
                }
            }
        }
        gutters.push(gutter(&above, &lanes, &touched, symbol));
    }
    let width = gutters.iter().map(|gutter| gutter.chars().count()).max().unwrap_or(0);
    let padded = gutters.iter().map(|gutter| format!("{gutter:width$}"));
    order.into_iter().zip(padded).collect()
}

fn lane_to(vertex: Vertex, lanes: &[Lane]) -> Option<usize> {
    lanes.iter().position(|&lane| lane == Some(vertex))
}

fn free_lane(lanes: &mut Vec<Lane>, most: usize) -> Option<usize> {
    if lanes.iter().all(Option::is_some) {
        lanes.push(None);
    }
    lanes.iter().take(most).position(Option::is_none)
}

/// The first of `touched` is the vertex's own lane.
fn gutter(before: &[Lane], after: &[Lane], touched: &[usize], own: char) -> String {
    let left = touched.iter().copied().fold(usize::MAX, usize::min);
    let right = touched.iter().copied().fold(0, usize::max);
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

/// Each vertex comes right after the chains that lead to it. A chain can be very long, so the walk has its own stack.
fn inputs_first(lineage: &Lineage, vertices: &[Vertex]) -> Vec<Vertex> {
    enum Visit {
        Enter(Vertex),
        Leave(Vertex),
    }
    let mut unseen: HashSet<_> = vertices.iter().copied().collect();
    let is_end = |&vertex: &Vertex| !lineage.children(vertex).any(|child| unseen.contains(&child));
    let (ends, others): (Vec<_>, Vec<_>) = vertices.iter().copied().partition(is_end);
    let mut stack: Vec<_> = ends.into_iter().chain(others).rev().map(Visit::Enter).collect();
    let mut order = Vec::new();
    while let Some(visit) = stack.pop() {
        match visit {
            Visit::Enter(vertex) if unseen.remove(&vertex) => {
                let inputs: Vec<_> = lineage.parents(vertex).collect();
                stack.push(Visit::Leave(vertex));
                stack.extend(inputs.into_iter().rev().map(Visit::Enter));
            }
            Visit::Enter(_) => {}
            Visit::Leave(vertex) => order.push(vertex),
        }
    }
    order
}
