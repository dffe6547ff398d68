//! Writers of small GGUF and safetensors files, sound or not.

use serde_json::{Map, json};

pub const F32: u32 = 0;

/// A metadata value, as its type's number and its bytes.
#[derive(Clone)]
pub struct Meta(pub u32, pub Vec<u8>);

impl Meta {
    pub fn string(text: &str) -> Self {
        Self(8, string(text))
    }

    pub fn u16(number: u16) -> Self {
        Self(2, number.to_le_bytes().into())
    }

    pub fn u32(number: u32) -> Self {
        Self(4, number.to_le_bytes().into())
    }

    pub fn i32(number: i32) -> Self {
        Self(5, number.to_le_bytes().into())
    }
}

#[derive(Clone)]
pub struct Weight {
    pub name: String,
    /// Outermost first.
    pub shape: Vec<u64>,
    pub kind: u32,
    pub bytes: Vec<u8>,
    /// In a GGUF's data, in place of the one that follows from the tensors before it.
    pub offset: Option<u64>,
}

impl Weight {
    pub fn new(name: &str, shape: &[u64], values: &[f32]) -> Self {
        let bytes = values.iter().flat_map(|value| value.to_le_bytes()).collect();
        Self {
            name: name.into(),
            shape: shape.into(),
            kind: F32,
            bytes,
            offset: None,
        }
    }

    pub fn random(name: &str, shape: &[u64], seed: u64) -> Self {
        let mut random = fastrand::Rng::with_seed(seed);
        let values: Vec<_> = (0..shape.iter().product()).map(|_: u64| random.f32() - 0.5).collect();
        Self::new(name, shape, &values)
    }

    pub fn at(self, offset: u64) -> Self {
        Self { offset: Some(offset), ..self }
    }
}

fn string(text: &str) -> Vec<u8> {
    [&(text.len() as u64).to_le_bytes(), text.as_bytes()].concat()
}

pub fn gguf(metadata: &[(&str, Meta)], weights: &[Weight]) -> Vec<u8> {
    let mut header = b"GGUF\x03\0\0\0".to_vec();
    header.extend(
        [weights.len(), metadata.len()]
            .into_iter()
            .flat_map(|count| (count as u64).to_le_bytes()),
    );
    for (key, Meta(kind, value)) in metadata {
        header.extend([&string(key)[..], &kind.to_le_bytes(), value].concat());
    }
    let mut data = Vec::new();
    for weight in weights {
        let offset = weight.offset.unwrap_or(data.len() as u64);
        header.extend(string(&weight.name));
        header.extend((weight.shape.len() as u32).to_le_bytes());
        header.extend(weight.shape.iter().rev().flat_map(|extent| extent.to_le_bytes()));
        header.extend(weight.kind.to_le_bytes());
        header.extend(offset.to_le_bytes());
        let place = offset as usize..offset as usize + weight.bytes.len();
        data.resize(data.len().max(place.end.next_multiple_of(32)), 0);
        data[place].copy_from_slice(&weight.bytes);
    }
    header.resize(header.len().next_multiple_of(32), 0);
    [header, data].concat()
}

/// Of F32 weights.
pub fn safetensors(weights: &[Weight]) -> Vec<u8> {
    let mut header = Map::new();
    let mut data = Vec::new();
    for Weight { name, shape, bytes, .. } in weights {
        let offsets = [data.len(), data.len() + bytes.len()];
        header.insert(name.clone(), json!({"dtype": "F32", "shape": shape, "data_offsets": offsets}));
        data.extend(bytes);
    }
    [string(&json!(header).to_string()), data].concat()
}
