//! Our tensors as ONNX Runtime's values, and back.
//!
//! This uses the C interface, because `ort`'s own wrappers panic on an optional that holds nothing.

use std::{
    ffi::{CStr, c_int},
    marker::PhantomData,
    ptr, slice,
};

use ort::sys::{self, ONNXTensorElementDataType as Element, ONNXType as Kind};

use super::OrtError;
use crate::tensor::{DType, Tensor, byte_count, element_count};

/// Calls a function of the C interface. With `=> out`, its last argument is where the result goes.
macro_rules! call {
    ($function:ident($($argument:expr),*)) => {
        $crate::engine::runtime::onnx::value::check((ort::api().$function)($($argument),*))
    };
    ($function:ident($($argument:expr),*) => $start:expr) => {{
        let mut out = $start;
        call!($function($($argument,)* (&raw mut out).cast())).map(|()| out)
    }};
}
pub(super) use call;

/// # Safety
/// The status must come straight from a call.
pub(super) unsafe fn check(status: sys::OrtStatusPtr) -> Result<(), OrtError> {
    if status.0.is_null() {
        return Ok(());
    }
    // SAFETY: a status owns its message, which is copied before the status is released.
    unsafe {
        let message = CStr::from_ptr((ort::api().GetErrorMessage)(status.0)).to_string_lossy();
        let message = message.split_whitespace().collect::<Vec<_>>().join(" ");
        (ort::api().ReleaseStatus)(status.0);
        Err(OrtError::Failed { message })
    }
}

const ELEMENTS: [(DType, Element); 16] = [
    (DType::F32, Element::ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT),
    (DType::I64, Element::ONNX_TENSOR_ELEMENT_DATA_TYPE_INT64),
    (DType::Bool, Element::ONNX_TENSOR_ELEMENT_DATA_TYPE_BOOL),
    (DType::F16, Element::ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT16),
    (DType::BF16, Element::ONNX_TENSOR_ELEMENT_DATA_TYPE_BFLOAT16),
    (DType::F64, Element::ONNX_TENSOR_ELEMENT_DATA_TYPE_DOUBLE),
    (DType::I8, Element::ONNX_TENSOR_ELEMENT_DATA_TYPE_INT8),
    (DType::I16, Element::ONNX_TENSOR_ELEMENT_DATA_TYPE_INT16),
    (DType::I32, Element::ONNX_TENSOR_ELEMENT_DATA_TYPE_INT32),
    (DType::U8, Element::ONNX_TENSOR_ELEMENT_DATA_TYPE_UINT8),
    (DType::U16, Element::ONNX_TENSOR_ELEMENT_DATA_TYPE_UINT16),
    (DType::U32, Element::ONNX_TENSOR_ELEMENT_DATA_TYPE_UINT32),
    (DType::U64, Element::ONNX_TENSOR_ELEMENT_DATA_TYPE_UINT64),
    (DType::F8E4M3, Element::ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT8E4M3FN),
    (DType::F8E5M2, Element::ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT8E5M2),
    (DType::String, Element::ONNX_TENSOR_ELEMENT_DATA_TYPE_STRING),
];

/// The number is read as a number, since a newer runtime has types that the enum lacks.
fn dtype_of(element: c_int) -> Option<DType> {
    ELEMENTS
        .iter()
        .find(|(_, known)| *known as c_int == element)
        .map(|(dtype, _)| *dtype)
}

fn element_of(dtype: DType) -> Option<Element> {
    ELEMENTS.iter().find(|(known, _)| *known == dtype).map(|&(_, element)| element)
}

fn extents_of(shape: &[usize]) -> Vec<i64> {
    shape.iter().map(|&extent| extent as i64).collect()
}

/// What a call that makes a value writes over.
const NO_VALUE: *mut sys::OrtValue = ptr::null_mut();

/// An owned `OrtValue`, which may point into a tensor's bytes.
pub struct Value<'a> {
    pub(super) pointer: *mut sys::OrtValue,
    borrowed: PhantomData<&'a Tensor>,
}

impl Drop for Value<'_> {
    fn drop(&mut self) {
        // SAFETY: the value is ours, and releasing null does nothing.
        unsafe { (ort::api().ReleaseValue)(self.pointer) }
    }
}

fn allocator() -> Result<*mut sys::OrtAllocator, OrtError> {
    // SAFETY: the call only writes its result.
    unsafe { call!(GetAllocatorWithDefaultOptions() => ptr::null_mut::<sys::OrtAllocator>()) }
}

impl<'a> Value<'a> {
    pub(super) fn owning(pointer: *mut sys::OrtValue) -> Self {
        Self { pointer, borrowed: PhantomData }
    }

    /// Numbers are lent where they are aligned, and else copied.
    pub fn of(tensor: &'a Tensor) -> Result<Self, OrtError> {
        let Some(element) = element_of(tensor.dtype()) else {
            return Self::of_items(tensor);
        };
        let bytes = tensor.bytes();
        let can_lend = !bytes.is_empty() && bytes.as_ptr().addr().is_multiple_of(tensor.dtype().size());
        if can_lend {
            // SAFETY: the tensor outlives the value, and ONNX Runtime does not write to an input.
            return unsafe { Self::lent(bytes.as_ptr().cast_mut(), bytes.len(), element, tensor.shape()) };
        }
        Self::copy_of(tensor, element)
    }

    /// A copy, which ONNX Runtime may write to.
    pub(super) fn writable(tensor: &Tensor) -> Result<Self, OrtError> {
        let dtype = tensor.dtype();
        Self::copy_of(tensor, element_of(dtype).ok_or(OrtError::BufferType { dtype })?)
    }

    /// `AddInitializer` takes no tensor that owns its bytes.
    ///
    /// # Safety
    /// The tensor's bytes must be aligned, and outlive the value.
    pub(super) unsafe fn lent_for_good(tensor: &Tensor) -> Result<Self, OrtError> {
        let dtype = tensor.dtype();
        let element = element_of(dtype).ok_or(OrtError::BufferType { dtype })?;
        unsafe { Self::lent(tensor.bytes().as_ptr().cast_mut(), tensor.bytes().len(), element, tensor.shape()) }
    }

    fn copy_of(tensor: &Tensor, element: Element) -> Result<Self, OrtError> {
        let shape = extents_of(tensor.shape());
        let bytes = tensor.bytes();
        // SAFETY: the shape and the element type are the tensor's, so each buffer has the size that is copied into it.
        unsafe {
            let made = call!(CreateTensorAsOrtValue(allocator()?, shape.as_ptr(), shape.len(), element) => NO_VALUE);
            let value = Self::owning(made?);
            if !bytes.is_empty() {
                ptr::copy_nonoverlapping(bytes.as_ptr(), value.data()?, bytes.len());
            }
            for (index, string) in tensor.strings().iter().enumerate() {
                let buffer = call!(
                    GetResizedStringTensorElementBuffer(value.pointer, index, string.len()) => ptr::null_mut::<u8>()
                );
                ptr::copy_nonoverlapping(string.as_ptr(), buffer?, string.len());
            }
            Ok(value)
        }
    }

    /// ONNX Runtime reads and writes the bytes, which must be aligned and fit the shape.
    pub(super) fn over(bytes: &'a mut [u8], dtype: DType, shape: &[usize]) -> Result<Self, OrtError> {
        let element = element_of(dtype).ok_or(OrtError::BufferType { dtype })?;
        // SAFETY: the bytes are ours alone while the value lives.
        unsafe { Self::lent(bytes.as_mut_ptr(), bytes.len(), element, shape) }
    }

    /// # Safety
    /// The bytes must outlive the value, and be ours alone if ONNX Runtime is to write to them.
    unsafe fn lent(start: *mut u8, len: usize, element: Element, shape: &[usize]) -> Result<Self, OrtError> {
        let shape = extents_of(shape);
        // SAFETY: the call checks the length against the shape.
        unsafe {
            let memory = call!(AllocatorGetInfo(allocator()?) => ptr::null::<sys::OrtMemoryInfo>())?;
            call!(
                CreateTensorWithDataAsOrtValue(memory, start.cast(), len, shape.as_ptr(), shape.len(), element)
                => NO_VALUE
            )
            .map(Self::owning)
        }
    }

    fn of_items(tensor: &'a Tensor) -> Result<Self, OrtError> {
        if tensor.items().is_empty() {
            return Err(OrtError::EmptySequence);
        }
        let items = tensor.items().iter().map(Self::of).collect::<Result<Vec<_>, _>>()?;
        let pointers: Vec<_> = items.iter().map(|item| item.pointer.cast_const()).collect();
        let kind = if tensor.dtype() == DType::Map {
            Kind::ONNX_TYPE_MAP
        } else {
            Kind::ONNX_TYPE_SEQUENCE
        };
        // SAFETY: the items are alive during the call, which copies them or shares what the tensor lends.
        unsafe { call!(CreateValue(pointers.as_ptr(), pointers.len(), kind) => NO_VALUE).map(Self::owning) }
    }

    fn data(&self) -> Result<*mut u8, OrtError> {
        // SAFETY: the value is alive, and the call fails if it is no tensor.
        unsafe { call!(GetTensorMutableData(self.pointer) => ptr::null_mut::<u8>()) }
    }

    /// Copies, since a tensor that we keep would otherwise pin the session's whole arena.
    /// `None` for a type that we do not read, such as int4.
    pub fn to_tensor(&self) -> Result<Option<Tensor>, OrtError> {
        // SAFETY: the value is alive, and each call only writes its result.
        let kind = unsafe {
            if self.pointer.is_null() || call!(HasValue(self.pointer) => 0 as c_int)? == 0 {
                return Ok(Some(Tensor::absent()));
            }
            call!(GetValueType(self.pointer) => Kind::ONNX_TYPE_UNKNOWN)?
        };
        Ok(match kind {
            Kind::ONNX_TYPE_TENSOR => self.dense()?,
            Kind::ONNX_TYPE_SEQUENCE => self.sequence()?,
            Kind::ONNX_TYPE_MAP => self.item(0)?.zip(self.item(1)?).map(|(keys, values)| Tensor::map(keys, values)),
            _ => None,
        })
    }

    fn dense(&self) -> Result<Option<Tensor>, OrtError> {
        let (Some(dtype), shape) = self.dtype_and_shape()? else {
            return Ok(None);
        };
        if dtype == DType::String {
            let strings = self.strings(element_count(&shape).unwrap_or(0))?;
            return Ok(Some(Tensor::from_strings(shape, strings)));
        }
        let data = match byte_count(dtype, &shape).unwrap_or(0) {
            0 => Vec::new(),
            // SAFETY: outputs that are not bound to a device come back in CPU memory, of the size that their type says.
            size => unsafe { slice::from_raw_parts(self.data()?, size) }.to_vec(),
        };
        Ok(Tensor::new(dtype, shape, data).ok())
    }

    fn dtype_and_shape(&self) -> Result<(Option<DType>, Vec<usize>), OrtError> {
        // SAFETY: the description is released after its last use, and `extents` has the length that is passed.
        unsafe {
            let info = call!(GetTensorTypeAndShape(self.pointer) => ptr::null_mut::<sys::OrtTensorTypeAndShapeInfo>())?;
            let element = call!(GetTensorElementType(info) => 0 as c_int);
            let mut extents = vec![0; call!(GetDimensionsCount(info) => 0usize).unwrap_or(0)];
            let filled = call!(GetDimensions(info, extents.as_mut_ptr(), extents.len()));
            (ort::api().ReleaseTensorTypeAndShapeInfo)(info);
            filled?;
            Ok((dtype_of(element?), extents.into_iter().map(|extent| extent as usize).collect()))
        }
    }

    fn strings(&self, count: usize) -> Result<Vec<String>, OrtError> {
        let mut bounds = vec![0; count];
        // SAFETY: both buffers have the lengths that are passed.
        let text = unsafe {
            let mut text = vec![0u8; call!(GetStringTensorDataLength(self.pointer) => 0usize)?];
            let buffer = text.as_mut_ptr().cast();
            call!(GetStringTensorContent(self.pointer, buffer, text.len(), bounds.as_mut_ptr(), count))?;
            text
        };
        bounds.push(text.len());
        let between = |pair: &[usize]| String::from_utf8_lossy(&text[pair[0]..pair[1]]).into_owned();
        Ok(bounds.windows(2).map(between).collect())
    }

    fn sequence(&self) -> Result<Option<Tensor>, OrtError> {
        // SAFETY: the value is a sequence that is alive.
        let count = unsafe { call!(GetValueCount(self.pointer) => 0usize)? };
        if count == 0 {
            return Ok(Some(Tensor::empty_sequence(self.item_dtype())));
        }
        let items: Result<Option<Vec<_>>, _> = (0..count).map(|index| self.item(index)).collect();
        Ok(items?.map(Tensor::sequence))
    }

    fn item(&self, index: usize) -> Result<Option<Tensor>, OrtError> {
        // SAFETY: the call checks the index, and gives a new value.
        let item = unsafe { call!(GetValue(self.pointer, index as c_int, allocator()?) => NO_VALUE)? };
        Value::owning(item).to_tensor()
    }

    /// Of a sequence of tensors, even an empty one.
    fn item_dtype(&self) -> Option<DType> {
        // SAFETY: the two descriptions that we own are released after their last use; the casts only borrow from them.
        unsafe {
            let outer = call!(GetTypeInfo(self.pointer) => ptr::null_mut::<sys::OrtTypeInfo>()).ok()?;
            let sequence = call!(CastTypeInfoToSequenceTypeInfo(outer) => ptr::null::<sys::OrtSequenceTypeInfo>());
            let sequence = sequence.ok().filter(|sequence| !sequence.is_null());
            let inner = sequence.and_then(|sequence| {
                call!(GetSequenceElementType(sequence) => ptr::null_mut::<sys::OrtTypeInfo>()).ok()
            });
            (ort::api().ReleaseTypeInfo)(outer);
            let inner = inner?;
            let tensor = call!(CastTypeInfoToTensorInfo(inner) => ptr::null::<sys::OrtTensorTypeAndShapeInfo>());
            let tensor = tensor.ok().filter(|tensor| !tensor.is_null());
            let element = tensor.and_then(|tensor| call!(GetTensorElementType(tensor) => 0 as c_int).ok());
            (ort::api().ReleaseTypeInfo)(inner);
            dtype_of(element?)
        }
    }
}

/// An output's bytes, left where ONNX Runtime wrote them.
struct Kept {
    _value: Value<'static>,
    start: *const u8,
    len: usize,
}

// SAFETY: nothing writes to an output after its run, and a value may be released on any thread.
unsafe impl Send for Kept {}

impl AsRef<[u8]> for Kept {
    fn as_ref(&self) -> &[u8] {
        // SAFETY: the value that owns the bytes lives as long as `self`.
        unsafe { slice::from_raw_parts(self.start, self.len) }
    }
}

impl Value<'static> {
    /// Without a copy, for a tensor that is soon dropped. The value must be a tensor.
    pub(super) fn into_tensor(self) -> Result<Option<Tensor>, OrtError> {
        let (Some(dtype), shape) = self.dtype_and_shape()? else {
            return Ok(None);
        };
        let Some(len) = byte_count(dtype, &shape).filter(|&len| len > 0) else {
            return self.to_tensor();
        };
        let kept = Kept { start: self.data()?, len, _value: self };
        Ok(Tensor::new(dtype, shape, bytes::Bytes::from_owner(kept)).ok())
    }
}
