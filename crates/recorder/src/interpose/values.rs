//! Reading an `OrtValue`.

use std::{
    ffi::{c_char, c_int, c_void},
    ptr,
};

use ort_sys::{
    ONNXTensorElementDataType as Element, ONNXType as Kind, OrtAllocator, OrtMemoryInfo, OrtTensorTypeAndShapeInfo,
    OrtValue,
};

use super::{bytes_of, table::Runtime};
use crate::value::{DType, Value};

/// Calls a function of the runtime whose last argument is where its result goes. `None` if it fails.
macro_rules! ask {
    ($runtime:expr, $function:ident($($argument:expr),*) => $start:expr) => {{
        let mut out = $start;
        let status = ($runtime.api.$function)($($argument,)* (&raw mut out).cast());
        $runtime.succeeded(status).then_some(out)
    }};
}

const SINCE_OPTIONALS: u32 = 10;
const SINCE_DEVICE_TYPES: u32 = 14;

impl Runtime {
    pub unsafe fn allocator(&self) -> Option<*mut OrtAllocator> {
        unsafe { ask!(self, GetAllocatorWithDefaultOptions() => ptr::null_mut::<OrtAllocator>()) }
    }

    pub unsafe fn free<T>(&self, memory: *mut T) {
        if let Some(allocator) = unsafe { self.allocator() } {
            unsafe { self.succeeded((self.api.AllocatorFree)(allocator, memory.cast())) };
        }
    }

    /// A tensor of numbers is left where it is, so the value must not be read after its memory is gone.
    pub unsafe fn read<'a>(&self, value: *const OrtValue) -> Value<'a> {
        let unseen = || Value::Unseen { dtype: "unknown".into(), shape: Vec::new() };
        unsafe { self.try_to_read(value) }.unwrap_or_else(unseen)
    }

    unsafe fn try_to_read<'a>(&self, value: *const OrtValue) -> Option<Value<'a>> {
        unsafe {
            let may_be_empty = self.api_version >= SINCE_OPTIONALS;
            if value.is_null() || (may_be_empty && ask!(self, HasValue(value) => 0 as c_int)? == 0) {
                return Some(Value::Absent);
            }
            if ask!(self, IsTensor(value) => 0 as c_int)? != 0 {
                return self.tensor(value);
            }
            // Read as a number, since a newer runtime has kinds that the enum lacks.
            match ask!(self, GetValueType(value) => 0 as c_int)? {
                kind if kind == Kind::ONNX_TYPE_SEQUENCE as c_int => {
                    let count = ask!(self, GetValueCount(value) => 0usize)?;
                    let items = (0..count).map(|index| self.item(value, index)).collect::<Option<_>>()?;
                    Some(Value::Sequence { items, dtype: None })
                }
                kind if kind == Kind::ONNX_TYPE_MAP as c_int => {
                    Some(Value::Map(Box::new([self.item(value, 0)?, self.item(value, 1)?])))
                }
                _ => None,
            }
        }
    }

    unsafe fn item(&self, value: *const OrtValue, index: usize) -> Option<Value<'static>> {
        unsafe {
            let item = ask!(self, GetValue(value, index as c_int, self.allocator()?) => ptr::null_mut::<OrtValue>())?;
            let copy = self.read(item).into_owned();
            (self.api.ReleaseValue)(item);
            Some(copy)
        }
    }

    unsafe fn tensor<'a>(&self, value: *const OrtValue) -> Option<Value<'a>> {
        unsafe {
            let (code, shape) = self.type_and_shape(value)?;
            if code == Element::ONNX_TENSOR_ELEMENT_DATA_TYPE_STRING as c_int {
                return Some(match self.strings(value, shape.iter().product()) {
                    Some(strings) => Value::Strings { shape, strings },
                    None => Value::Unseen { dtype: "string".into(), shape },
                });
            }
            let Some(dtype) = DType::of_onnx_code(code) else {
                return Some(Value::Unseen { dtype: format!("ONNX type {code}"), shape });
            };
            let mut start = ptr::null_mut::<c_void>();
            if self.is_in_main_memory(value)? {
                start = ask!(self, GetTensorMutableData(value.cast_mut()) => start)?;
            }
            Some(Value::at(start.cast(), dtype, shape))
        }
    }

    unsafe fn type_and_shape(&self, value: *const OrtValue) -> Option<(c_int, Vec<usize>)> {
        unsafe {
            let info = ask!(self, GetTensorTypeAndShape(value) => ptr::null_mut::<OrtTensorTypeAndShapeInfo>())?;
            let code = ask!(self, GetTensorElementType(info) => 0 as c_int);
            let mut shape = vec![0usize; ask!(self, GetDimensionsCount(info) => 0usize).unwrap_or(0)];
            // The extents of a tensor are never negative, and both types have 64 bits here.
            let has_shape = self.succeeded((self.api.GetDimensions)(info, shape.as_mut_ptr().cast(), shape.len()));
            (self.api.ReleaseTensorTypeAndShapeInfo)(info);
            has_shape.then_some((code?, shape))
        }
    }

    /// Reading the address of a tensor on a GPU would crash the program.
    unsafe fn is_in_main_memory(&self, value: *const OrtValue) -> Option<bool> {
        if self.api_version < SINCE_OPTIONALS {
            // It cannot be asked, but each provider with memory of its own has a library of its own.
            return Some(!super::providers::has_provider_libraries());
        }
        unsafe {
            let memory = ask!(self, GetTensorMemoryInfo(value) => ptr::null::<OrtMemoryInfo>())?;
            if self.api_version < SINCE_DEVICE_TYPES {
                let name = bytes_of(ask!(self, MemoryInfoGetName(memory) => ptr::null::<c_char>())?);
                return Some(name == b"Cpu" || name.ends_with(b"Pinned"));
            }
            let mut device: c_int = -1;
            (self.api.MemoryInfoGetDeviceType)(memory, (&raw mut device).cast());
            Some(device == ort_sys::OrtMemoryInfoDeviceType::OrtMemoryInfoDeviceType_CPU as c_int)
        }
    }

    unsafe fn strings(&self, value: *const OrtValue, count: usize) -> Option<Vec<String>> {
        if count == 0 {
            return Some(Vec::new());
        }
        let mut bounds = vec![0; count];
        let text = unsafe {
            let mut text = vec![0u8; ask!(self, GetStringTensorDataLength(value) => 0usize)?];
            let buffer = text.as_mut_ptr().cast();
            let status = (self.api.GetStringTensorContent)(value, buffer, text.len(), bounds.as_mut_ptr(), count);
            self.succeeded(status).then_some(text)?
        };
        bounds.push(text.len());
        // A record holds text, and other bytes would come back changed.
        let between = |pair: &[usize]| String::from_utf8(text[pair[0]..pair[1]].to_vec()).ok();
        bounds.windows(2).map(between).collect()
    }
}
