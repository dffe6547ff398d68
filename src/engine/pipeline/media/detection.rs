//! From the queries of a detector of DETR's kind to boxes, as `post_process_object_detection` makes them.

use super::{classes::Classes, error::MediaError};
use crate::{
    engine::pipeline::capabilities::{Detection, Label},
    tensor::{Tensor, rows},
};

pub const THRESHOLD: f32 = 0.5;
/// The left, top, right and bottom, the probability and the class.
const COLUMNS: usize = 6;

/// Gives a row for each box, the likeliest first. `size` is the picture's height and width.
pub fn boxes(
    logits: &Tensor,
    centres: &Tensor,
    classes: &Classes,
    size: [usize; 2],
    threshold: f32,
) -> Result<Tensor, MediaError> {
    let (&[1, queries, scores @ (1..)], &[1, of_boxes, 4]) = (logits.shape(), centres.shape()) else {
        return Err(misshapen(centres));
    };
    if queries != of_boxes {
        return Err(misshapen(centres));
    }
    // DETR's last score is for no object. Its successors have a sigmoid for each class.
    let has_no_object = classes.count != Some(scores);
    let [height, width] = size.map(|edge| edge as f32);
    let mut found = Vec::new();
    for (row, centre) in logits.float_rows().iter().zip(centres.to_f32().as_chunks().0) {
        let &[x, y, across, down] = centre;
        let candidates: Vec<_> = if has_no_object {
            let probabilities = rows::softmax(row);
            let class = rows::highest(&probabilities[..scores - 1]);
            vec![(class, probabilities[class])]
        } else {
            rows::sigmoid(row).into_iter().enumerate().collect()
        };
        let [left, right] = [-0.5, 0.5].map(|side| (x + side * across) * width);
        let [top, bottom] = [-0.5, 0.5].map(|side| (y + side * down) * height);
        let sure = candidates.into_iter().filter(|&(_, probability)| probability > threshold);
        found.extend(sure.map(|(class, probability)| [left, top, right, bottom, probability, class as f32]));
    }
    found.sort_by(|a, b| b[4].total_cmp(&a[4]));
    Ok(Tensor::from_f32(vec![found.len(), COLUMNS], found.into_iter().flatten()))
}

fn misshapen(centres: &Tensor) -> MediaError {
    let wanted = "[1,queries,4], beside logits of [1,queries,classes]";
    MediaError::Tensor {
        name: "pred_boxes".into(),
        wanted,
        given: centres.clone(),
    }
}

pub fn detections(boxes: &Tensor, classes: &Classes) -> Vec<Detection> {
    let detection = |&[left, top, right, bottom, probability, class]: &[f32; COLUMNS]| Detection {
        label: Label {
            label: classes.name(class as usize),
            probability,
            class: class as usize,
        },
        corners: [left, top, right, bottom],
    };
    boxes.to_f32().as_chunks().0.iter().map(detection).collect()
}
