//! A node of ggml's graph, as llama.cpp's callback shows it.

use std::{cell::RefCell, ffi::c_void, rc::Rc};

use super::{
    api::{Api, GgmlTensor, text_at},
    context::Context,
    model::Model,
};
use crate::{
    engine::runtime::llama::protocol::{Reading, Refusal},
    tensor::{DType, Tensor},
};

const BLOCK_OUTPUT: &str = "l_out-";
/// By ggml's number.
const DTYPES: [(i32, DType); 5] = [
    (0, DType::F32),
    (1, DType::F16),
    (26, DType::I32),
    (27, DType::I64),
    (30, DType::BF16),
];

/// It is valid during one call of a [`Watcher`].
#[derive(Clone, Copy)]
pub struct Node {
    api: &'static Api,
    tensor: *mut GgmlTensor,
}

pub trait Watcher {
    /// Asked before the node is computed. The last one that was wanted has been, and all before it.
    fn wants(&mut self, node: Node) -> bool;
    fn see(&mut self, node: Node);
}

/// A context that shows a watcher what it computes.
pub struct Watched<W> {
    /// It comes first, so that it is dropped before what its callback reads.
    pub context: Context,
    shared: Rc<Shared<W>>,
}

struct Shared<W> {
    api: &'static Api,
    /// `None` while nobody looks.
    watcher: RefCell<Option<W>>,
}

impl<W: Watcher> Watched<W> {
    pub fn new(model: &Rc<Model>, reading: &Reading) -> Result<Self, Refusal> {
        let shared = Rc::new(Shared { api: model.api, watcher: RefCell::new(None) });
        let data = Rc::as_ptr(&shared).cast_mut().cast();
        // It lives for this reading alone, and so needs no room for a longer text.
        let mut reading = reading.clone();
        reading.options.capacity = 0;
        let context = Context::new(model, &reading, Some((call_back::<W>, data)))?;
        Ok(Self { context, shared })
    }

    /// Gives the watcher back, with what it has seen.
    pub fn decode(&mut self, tokens: &[i32], wants_every_row: bool, watcher: W) -> Result<W, Refusal> {
        self.shared.watcher.replace(Some(watcher));
        self.context.decode(tokens, wants_every_row)?;
        Ok(self
            .shared
            .watcher
            .take()
            .expect("the callback leaves the watcher in its place"))
    }
}

unsafe extern "C" fn call_back<W: Watcher>(tensor: *mut GgmlTensor, is_asking: bool, data: *mut c_void) -> bool {
    // SAFETY: the data are those of `Watched::new`, and llama.cpp calls back on the thread that decodes.
    let shared = unsafe { &*data.cast::<Shared<W>>() };
    let node = Node { api: shared.api, tensor };
    match &mut *shared.watcher.borrow_mut() {
        Some(watcher) if is_asking => watcher.wants(node),
        Some(watcher) => {
            watcher.see(node);
            true
        }
        None => !is_asking,
    }
}

impl Node {
    fn fields(&self) -> &GgmlTensor {
        // SAFETY: the graph is alive during the callback, and the layout has been checked.
        unsafe { &*self.tensor }
    }

    pub fn name(self) -> String {
        // SAFETY: ggml ends each name with a zero byte.
        unsafe { text_at(self.fields().name.as_ptr()) }.unwrap_or_default()
    }

    pub fn op(self) -> String {
        // SAFETY: it gives a static text.
        unsafe { text_at((self.api.ggml_op_desc)(self.tensor)) }.unwrap_or_default()
    }

    pub fn dtype(self) -> Option<DType> {
        let known = DTYPES.iter().find(|(id, _)| *id == self.fields().type_id);
        known.map(|&(_, dtype)| dtype)
    }

    /// Outermost first. ggml always has four axes, of which we drop the outer ones that are 1, down to two.
    pub fn shape(self) -> Vec<usize> {
        let extents = self.fields().extents.map(|extent| extent as usize);
        let rank = extents.iter().rposition(|&extent| extent != 1).map_or(0, |axis| axis + 1);
        extents[..rank.max(2)].iter().rev().copied().collect()
    }

    pub fn sources(self) -> impl Iterator<Item = Self> {
        let sources = self.fields().sources.into_iter().filter(|source| !source.is_null());
        sources.map(move |tensor| Self { tensor, ..self })
    }

    /// The tensor whose memory it is.
    pub fn owner(self) -> Self {
        let viewed = self.fields().viewed;
        if viewed.is_null() {
            self
        } else {
            Self { tensor: viewed, ..self }
        }
    }

    /// Its name in the file, if it is a tensor of the file or a view of one.
    pub fn weight_name(self) -> Option<String> {
        let name = self.owner().name();
        (name.starts_with("blk.") || name.ends_with(".weight") || name.ends_with(".bias")).then_some(name)
    }

    /// The block that its name says it is of, as in `Qcur-3 (reshaped)`.
    pub fn named_block(self) -> Option<usize> {
        let name = self.name();
        name.split(' ').next()?.rsplit_once('-')?.1.parse().ok()
    }

    /// The block whose output it is.
    pub fn ended_block(self) -> Option<usize> {
        self.name().strip_prefix(BLOCK_OUTPUT)?.parse().ok()
    }

    fn byte_len(self) -> usize {
        // SAFETY: the tensor is alive.
        unsafe { (self.api.ggml_nbytes)(self.tensor) }
    }

    /// It must have been computed. `None` for a type that is not plain numbers.
    pub fn values(self) -> Option<Tensor> {
        let dtype = self.dtype()?;
        let shape = self.shape();
        if shape.contains(&0) {
            return None;
        }
        let mut bytes = vec![0; self.byte_len()];
        // SAFETY: the buffer has the size that is passed. The call fetches from a GPU too.
        unsafe { (self.api.ggml_backend_tensor_get)(self.tensor, bytes.as_mut_ptr(), 0, bytes.len()) };
        let strides = self.fields().strides[..shape.len()].iter().rev();
        let steps: Vec<_> = strides.map(|stride| (stride / dtype.size()) as isize).collect();
        let memory = Tensor::new(dtype, vec![bytes.len() / dtype.size()], bytes).ok()?;
        Some(memory.strided(shape, 0, &steps))
    }

    /// Gives whether the bytes are as many as it has. If not, nothing is written.
    pub fn overwrite(self, bytes: &[u8]) -> bool {
        let fits = bytes.len() == self.byte_len();
        if fits {
            // SAFETY: the buffer has the tensor's size.
            unsafe { (self.api.ggml_backend_tensor_set)(self.tensor, bytes.as_ptr(), 0, bytes.len()) };
        }
        fits
    }
}
