//! The tensors of a journal. Each is whole, or is an earlier one with more rows or with some bytes changed.

use std::{
    collections::HashMap,
    ops::Range,
    sync::{Mutex, PoisonError},
};

use bytes::Bytes;
use lineage_journal::{
    frames::{Change, Stored, Value},
    framing::padded,
};

use super::adapter::Parameter;
use crate::{
    format::record::{
        Port,
        port::{TensorId, compound, dtype_named},
    },
    tensor::{DType, Digest, Tensor, byte_count},
};

/// Of the patched tensors that are kept, so that the next of each costs one copy.
const MOST_BUILT_BYTES: usize = 2 << 30;

struct Placed {
    stored: Stored<'static>,
    dtype: DType,
    /// Where its bytes start in the file.
    offset: usize,
    /// It comes before this one, so that a damaged record cannot lead round in a circle.
    base: Option<TensorId>,
    /// With those of the rows that it extends. Of a patched tensor, those of the patch.
    nonfinite: (usize, usize),
}

pub struct Tensors {
    file: Bytes,
    all: Vec<Placed>,
    latest_with_id: HashMap<u64, TensorId>,
    built: Mutex<Built>,
    measured: Mutex<HashMap<String, Port>>,
}

#[derive(Default)]
struct Built {
    /// Grown tensors share their rows, so each costs little. Of a patched one, only the newest state stays.
    tensors: HashMap<TensorId, Tensor>,
    patched_bytes: usize,
}

impl Tensors {
    pub fn new(file: Bytes) -> Self {
        Self {
            file,
            all: Vec::new(),
            latest_with_id: HashMap::new(),
            built: Mutex::default(),
            measured: Mutex::default(),
        }
    }

    /// It takes its bytes from the start of `data`, a range of the file. `None` if it does not fit.
    pub fn add(&mut self, stored: Stored<'static>, data: &mut Range<usize>) -> Option<TensorId> {
        let offset = data.start;
        if stored.bytes > data.len() {
            return None;
        }
        data.start += padded(stored.bytes);
        let dtype = DType::from_name(&stored.dtype)?;
        let mut nonfinite = stored.nonfinite.unwrap_or_default();
        let mut base = None;
        if let Some(change) = &stored.change {
            let id = *self.latest_with_id.get(&change.base())?;
            if let Change::Extends { .. } = change {
                let (nans, infinities) = self.all[id.0].nonfinite;
                nonfinite = (nonfinite.0.checked_add(nans)?, nonfinite.1.checked_add(infinities)?);
            }
            base = Some(id);
        }
        let id = TensorId(self.all.len());
        self.latest_with_id.insert(stored.id, id);
        self.all.push(Placed { stored, dtype, offset, base, nonfinite });
        Some(id)
    }

    /// `None` if the value refers to a tensor that is not there.
    pub fn port(&mut self, name: &str, value: Value<'static>, data: &mut Range<usize>) -> Option<Port> {
        let mut item_dtype = None;
        let mut strings = None;
        let (dtype, shape, items) = match value {
            Value::Tensor(stored) => {
                let id = self.add(stored, data)?;
                return Some(self.port_of(name, id));
            }
            Value::Same(id) => return Some(self.port_of(name, *self.latest_with_id.get(&id)?)),
            Value::Unseen { dtype, shape } => return Some(Port::unseen(name, dtype, shape)),
            Value::Absent => (DType::Absent, Vec::new(), Vec::new()),
            Value::Strings { shape, strings: texts } => {
                strings = Some(texts);
                (DType::String, shape, Vec::new())
            }
            Value::Sequence { items, dtype } => {
                item_dtype = dtype;
                (DType::Sequence, vec![items.len()], self.items(name, items, data)?)
            }
            Value::Map(parts) => {
                let items = self.items(name, *parts, data)?;
                (DType::Map, items[0].shape.clone(), items)
            }
        };
        let of_items: Vec<_> = items.iter().map(|item| &item.identity).collect();
        Some(Port {
            name: name.into(),
            value: name.into(),
            dtype: dtype.name().into(),
            identity: Digest::of(format!("{dtype} {shape:?} {strings:?} {of_items:?}")).to_string(),
            nans: items.iter().fold(0, |sum, item| item.nans.saturating_add(sum)),
            infinities: items.iter().fold(0, |sum, item| item.infinities.saturating_add(sum)),
            shape,
            strings,
            items,
            item_dtype,
            ..Port::default()
        })
    }

    fn items(
        &mut self,
        name: &str,
        values: impl IntoIterator<Item = Value<'static>>,
        data: &mut Range<usize>,
    ) -> Option<Vec<Port>> {
        let values = values.into_iter().enumerate();
        values
            .map(|(index, value)| self.port(&format!("{name}.{index}"), value, data))
            .collect()
    }

    /// `adapter_at` is where its adapter starts in the file.
    pub fn port_of_parameter(&mut self, parameter: Parameter, adapter_at: usize) -> Option<Port> {
        let mut data = adapter_at + parameter.range.start..adapter_at + parameter.range.end;
        let mut stored = Stored {
            id: 0,
            dtype: parameter.dtype.name().into(),
            shape: parameter.shape.into(),
            bytes: data.len(),
            change: None,
            nonfinite: None,
        };
        stored.id = stored.id_with(&self.file[data.clone()]);
        self.port(&parameter.name, Value::Tensor(stored), &mut data)
    }

    fn port_of(&self, name: &str, id: TensorId) -> Port {
        let placed = &self.all[id.0];
        let mut port = Port {
            name: name.into(),
            value: name.into(),
            dtype: placed.dtype.name().into(),
            shape: placed.stored.shape.to_vec(),
            identity: hex::encode(placed.stored.id.to_be_bytes()),
            nans: placed.nonfinite.0,
            infinities: placed.nonfinite.1,
            stored: Some(id),
            ..Port::default()
        };
        // Whether a single number is linked to an earlier output depends on its value.
        if placed.base.is_none() && placed.stored.bytes == placed.dtype.size() {
            let only = placed.dtype.decode(&self.file[placed.offset..][..placed.stored.bytes]).to_f64();
            port.max = only.is_finite().then_some(only);
        }
        port
    }

    /// `None` if they do not have the tensor's id.
    fn own_bytes(&self, Placed { stored, offset, .. }: &Placed) -> Option<Bytes> {
        let bytes = self.file.slice(*offset..offset + stored.bytes);
        (stored.id_with(&bytes) == stored.id).then_some(bytes)
    }

    /// Whether the bytes that the port adds are as they were recorded.
    pub fn is_sound(&self, port: &Port) -> bool {
        let is_own_sound = port.stored.is_none_or(|id| self.own_bytes(&self.all[id.0]).is_some());
        is_own_sound && port.items.iter().all(|item| self.is_sound(item))
    }

    /// `None` if any part of it is damaged.
    pub fn read(&self, port: &Port) -> Option<Tensor> {
        if let Some(id) = port.stored {
            return self.build(id);
        }
        let items: Vec<_> = port.items.iter().map(|item| self.read(item)).collect::<Option<_>>()?;
        match port.dtype()? {
            DType::Sequence if items.is_empty() => {
                Some(Tensor::empty_sequence(port.item_dtype.as_deref().and_then(dtype_named)))
            }
            dtype => compound(dtype, &port.shape, port.strings.as_deref(), items),
        }
    }

    fn build(&self, wanted: TensorId) -> Option<Tensor> {
        let mut built = self.built.lock().unwrap_or_else(PoisonError::into_inner);
        let mut changes = Vec::new();
        let mut at = wanted;
        let mut tensor = loop {
            if let Some(known) = built.tensors.get(&at) {
                break known.clone();
            }
            let placed = &self.all[at.0];
            let Some(base) = placed.base else {
                break Tensor::new(placed.dtype, placed.stored.shape.to_vec(), self.own_bytes(placed)?).ok()?;
            };
            changes.push(at);
            at = base;
        };
        changes.reverse();
        // Patches in a row go into one copy.
        for run in changes.chunk_by(|&a, &b| self.is_patch(a) && self.is_patch(b)) {
            let last = run[run.len() - 1];
            if self.is_patch(last) {
                tensor = self.patched(&tensor, run)?;
                if self.is_patch(at) {
                    built.forget_patched(at);
                }
                built.make_room_for_patched(tensor.byte_len());
            } else {
                tensor = self.extended(&tensor, &self.all[last.0])?;
            }
            built.tensors.insert(last, tensor.clone());
            at = last;
        }
        Some(tensor)
    }

    fn is_patch(&self, id: TensorId) -> bool {
        matches!(self.all[id.0].stored.change, Some(Change::Patches { .. }))
    }

    fn extended(&self, base: &Tensor, placed: &Placed) -> Option<Tensor> {
        let Some(Change::Extends { axis, .. }) = placed.stored.change else {
            return None;
        };
        let mut shape = placed.stored.shape.to_vec();
        shape[axis] = shape.get(axis)?.checked_sub(*base.shape().get(axis)?)?;
        let rows = Tensor::new(placed.dtype, shape, self.own_bytes(placed)?).ok()?;
        (!rows.is_empty() && base.joins(&rows, axis)).then(|| base.appended(&rows, axis))
    }

    fn patched(&self, base: &Tensor, patches: &[TensorId]) -> Option<Tensor> {
        let mut bytes = base.contiguous().bytes().to_vec();
        for placed in patches.iter().map(|id| &self.all[id.0]) {
            let Some(Change::Patches { ranges, .. }) = &placed.stored.change else {
                return None;
            };
            if placed.dtype != base.dtype() || *placed.stored.shape != *base.shape() {
                return None;
            }
            let own = self.own_bytes(placed)?;
            let mut rest = &own[..];
            for &(offset, len) in ranges {
                bytes.get_mut(offset..)?.get_mut(..len)?.copy_from_slice(rest.split_off(..len)?);
            }
        }
        Tensor::new(base.dtype(), base.shape().to_vec(), bytes).ok()
    }

    /// Gives the port its statistics, unless it is damaged.
    pub fn measure(&self, port: &mut Port) {
        let mut budget = usize::MAX;
        if let Some(Port { min, max, mean, deviation, .. }) = self.measured(port, &mut budget) {
            *port = Port { min, max, mean, deviation, ..port.clone() };
        }
    }

    /// It counts against the budget even if it has been measured before, so that the same ports always are.
    pub fn measured(&self, port: &Port, budget: &mut usize) -> Option<Port> {
        if !port.is_kept() {
            return Some(port.clone());
        }
        *budget = budget.checked_sub(byte_len(port))?;
        let mut measured = self.measured.lock().unwrap_or_else(PoisonError::into_inner);
        if !measured.contains_key(&port.identity) {
            measured.insert(port.identity.clone(), Port::describing("", "", &self.read(port)?));
        }
        Some(Port {
            name: port.name.clone(),
            value: port.value.clone(),
            strings: port.strings.clone(),
            ..measured[&port.identity].clone()
        })
    }
}

impl Built {
    fn forget_patched(&mut self, id: TensorId) {
        self.patched_bytes -= self.tensors.remove(&id).map_or(0, |tensor| tensor.byte_len());
    }

    /// Going back leaves later states behind, which nothing else would clear.
    fn make_room_for_patched(&mut self, bytes: usize) {
        if self.patched_bytes + bytes > MOST_BUILT_BYTES {
            self.tensors.retain(|_, tensor| tensor.is_grown());
            self.patched_bytes = 0;
        }
        self.patched_bytes += bytes;
    }
}

fn byte_len(port: &Port) -> usize {
    let own = port
        .dtype()
        .and_then(|dtype| byte_count(dtype, &port.shape))
        .unwrap_or(usize::MAX);
    port.items.iter().map(byte_len).fold(own, usize::saturating_add)
}
