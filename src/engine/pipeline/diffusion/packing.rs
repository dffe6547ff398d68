//! Flux's transformer takes the latent as a sequence, with a square of 2×2 elements of every channel in each place.

use crate::tensor::Tensor;

/// Channels, height and width.
pub type Extents = [usize; 3];

/// `None` unless it is one latent.
pub fn extents_of(latent: &Tensor) -> Option<Extents> {
    match *latent.shape() {
        [1, channels, height, width] if latent.dtype().is_float() => Some([channels, height, width]),
        _ => None,
    }
}

pub fn packed_shape([channels, height, width]: Extents) -> [usize; 3] {
    [1, (height / 2) * (width / 2), channels * 4]
}

pub fn pack(latent: &Tensor, extents @ [channels, height, width]: Extents) -> Tensor {
    let steps = [2 * width, 2, height * width, width, 1].map(|step| step as isize);
    let squares = latent.strided(vec![height / 2, width / 2, channels, 2, 2], 0, &steps);
    squares.reshaped(packed_shape(extents).into())
}

/// Gives the first `kept` channels.
pub fn unpack(packed: &Tensor, [channels, height, width]: Extents, kept: usize) -> Tensor {
    let place = 4 * channels;
    let steps = [4, width / 2 * place, 2, place, 1].map(|step| step as isize);
    let planes = packed.strided(vec![kept, height / 2, 2, width / 2, 2], 0, &steps);
    planes.reshaped(vec![1, kept, height, width])
}

/// The position of each square: a zero, its row and its column.
pub fn image_ids([_, height, width]: Extents) -> Tensor {
    let [rows, columns] = [height / 2, width / 2];
    let ids = (0..rows * columns).flat_map(|place| [0, place / columns, place % columns]);
    Tensor::from_f32(vec![rows * columns, 3], ids.map(|id| id as f32))
}

/// The first three channels of a latent of these extents, packed or not. `None` if it has a picture's shape as it is.
pub fn first_channels(tensor: &Tensor, extents: Extents, may_be_packed: bool) -> Option<Tensor> {
    let kept = extents[0].min(3);
    if extents_of(tensor) == Some(extents) {
        return (extents[0] > 4).then(|| tensor.slice(1, 0..kept));
    }
    let is_packed = may_be_packed && tensor.dtype().is_float() && tensor.shape() == packed_shape(extents);
    is_packed.then(|| unpack(tensor, extents, kept))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_place_holds_a_square_of_each_channel_and_unpacking_gives_the_latent_back() {
        let extents = [5, 4, 6];
        let latent = Tensor::from_f32(vec![1, 5, 4, 6], (0..120).map(|index| index as f32));
        let packed = pack(&latent, extents);
        assert_eq!(packed.to_f32()[20..28], [2.0, 3.0, 8.0, 9.0, 26.0, 27.0, 32.0, 33.0]);
        assert_eq!(unpack(&packed, extents, 5), latent);
        assert_eq!(first_channels(&packed, extents, true), first_channels(&latent, extents, true));
        assert_eq!(first_channels(&packed, extents, false), None);
    }
}
