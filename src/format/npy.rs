//! NumPy's `.npy` files.

use std::{
    io::{self, Write},
    path::Path,
};

use bytes::Bytes;

use super::{
    files,
    yaml::{self, Node, Value},
};
use crate::tensor::{DType, MAX_BUILT_BYTES, Tensor, byte_size, dims, element_count};

const CODES: [(DType, &str); 12] = [
    (DType::Bool, "b1"),
    (DType::I8, "i1"),
    (DType::I16, "i2"),
    (DType::I32, "i4"),
    (DType::I64, "i8"),
    (DType::U8, "u1"),
    (DType::U16, "u2"),
    (DType::U32, "u4"),
    (DType::U64, "u8"),
    (DType::F16, "f2"),
    (DType::F32, "f4"),
    (DType::F64, "f8"),
];
/// The types of `ml_dtypes` that NumPy saves in a way of their own. The other float8 types and int4 all become `<V1`,
/// and bytes of no type are `|V2`.
const ML_DTYPES: [(DType, &str); 2] = [(DType::BF16, "<V2"), (DType::F8E5M2, "<f1")];
/// NumPy itself refuses headers past 10,000 bytes.
const MAX_HEADER_BYTES: usize = 10_000;
const MAGIC: &[u8] = b"\x93NUMPY";

#[derive(Debug, thiserror::Error)]
pub enum NpyError {
    #[error(transparent)]
    Unreadable(#[from] io::Error),
    #[error("it is not a .npz file: {0}")]
    NotAnArchive(#[from] zip::result::ZipError),
    #[error("it unpacks to more than the limit of {}", byte_size(MAX_BUILT_BYTES as u64))]
    LargeArchive,
    #[error("in `{name}`, {cause}")]
    Member { name: String, cause: Box<Self> },
    #[error("it is not a .npy file; write one with numpy.save")]
    NotNpy,
    #[error("it is of .npy version {0}, and we read 1 to 3")]
    Version(u8),
    #[error("its header is cut short, or too long")]
    HeaderLength,
    #[error("its header is damaged")]
    Header,
    #[error("it holds records, not plain numbers; save each field as an array")]
    Records,
    #[error("its dtype `|O` is that of Python objects, which we never unpickle; for strings, save `array.astype(str)`")]
    Objects,
    #[error(
        "its dtype `{0:.40}` is not bool, a string, an integer or a float of 16 to 64 bits; convert it with `astype`"
    )]
    UnknownDType(String),
    #[error(
        "its dtype `{0:.40}` gives only the size of an element, and not its type, such as which float8 it is; \
         save `array.astype(\"float32\")`, or for an input a .pb file from `onnx.numpy_helper.from_array`"
    )]
    Untyped(String),
    #[error("its {bytes} bytes are not those of {} strings", dims(shape))]
    Strings { bytes: usize, shape: Vec<usize> },
    #[error(transparent)]
    Size(#[from] crate::tensor::SizeError),
}

pub fn read(path: &Path) -> Result<Tensor, NpyError> {
    decode(files::read(path, MAX_BUILT_BYTES)?)
}

/// The arrays of a `.npz` file, by name.
pub fn read_archive(path: &Path) -> Result<Vec<(String, Tensor)>, NpyError> {
    let file = io::Cursor::new(files::map(path)?);
    let mut archive = zip::ZipArchive::new(file)?;
    let names: Vec<_> = archive.file_names().flatten().map(String::from).collect();
    let sizes: Vec<_> = (0..archive.len())
        .filter_map(|at| Some(archive.by_index_raw(at).ok()?.size()))
        .collect();
    if sizes.into_iter().fold(0, u64::saturating_add) > MAX_BUILT_BYTES as u64 {
        return Err(NpyError::LargeArchive);
    }
    let array = |name: String| {
        let member = archive.by_name(&name)?;
        let mut bytes = Vec::new();
        let size = member.size();
        io::copy(&mut io::Read::take(member, size), &mut bytes)?;
        let tensor =
            decode(bytes.into()).map_err(|cause| NpyError::Member { name: name.clone(), cause: cause.into() })?;
        Ok((name.strip_suffix(".npy").unwrap_or(&name).to_owned(), tensor))
    };
    names.into_iter().map(array).collect()
}

fn decode(bytes: Bytes) -> Result<Tensor, NpyError> {
    let (header, data) = split_header(&bytes)?;
    let Header { element, is_big_endian, is_fortran, mut shape } = Header::parse(header)?;
    let mut data = bytes.slice_ref(data);
    if is_big_endian {
        data = data
            .chunks(element.word_size())
            .flat_map(|word| word.iter().rev().copied())
            .collect();
    }
    if !is_fortran {
        return element.tensor(shape, data);
    }
    shape.reverse();
    let order: Vec<_> = (0..shape.len()).rev().collect();
    Ok(element.tensor(shape, data)?.permuted(&order))
}

#[derive(Clone, Copy)]
enum Element {
    Number(DType),
    /// NumPy's `U`: this many UTF-32 code points, padded with zeros.
    Unicode(usize),
    /// NumPy's `S`: this many bytes, padded with zeros.
    Bytes(usize),
}

impl Element {
    fn described_as(descr: &str) -> Result<Self, NpyError> {
        let code = descr.trim_start_matches(['<', '>', '|', '=']);
        let own = CODES.iter().find(|(_, known)| *known == code);
        let added = ML_DTYPES.iter().find(|(_, known)| *known == descr);
        if let Some(&(dtype, _)) = own.or(added) {
            return Ok(Self::Number(dtype));
        }
        let unknown = || NpyError::UnknownDType(descr.into());
        let width = || code[1..].parse().ok().filter(|&width| width > 0).ok_or_else(unknown);
        match code.chars().next() {
            Some('U') => width().map(Self::Unicode),
            Some('S') => width().map(Self::Bytes),
            Some('O') => Err(NpyError::Objects),
            Some('V') => Err(NpyError::Untyped(descr.into())),
            _ => Err(unknown()),
        }
    }

    /// The bytes whose order depends on the machine.
    fn word_size(self) -> usize {
        match self {
            Self::Number(dtype) => dtype.size(),
            Self::Unicode(_) => 4,
            Self::Bytes(_) => 1,
        }
    }

    fn tensor(self, shape: Vec<usize>, data: Bytes) -> Result<Tensor, NpyError> {
        let width = match self {
            Self::Number(dtype) => return Ok(Tensor::new(dtype, shape, data)?),
            Self::Unicode(width) | Self::Bytes(width) => width.saturating_mul(self.word_size()),
        };
        if element_count(&shape).and_then(|count| count.checked_mul(width)) != Some(data.len()) {
            return Err(NpyError::Strings { bytes: data.len(), shape });
        }
        let code_point =
            |&word: &[u8; 4]| char::from_u32(u32::from_le_bytes(word)).unwrap_or(char::REPLACEMENT_CHARACTER);
        let string = |bytes: &[u8]| {
            let padded: String = match self {
                Self::Unicode(_) => bytes.as_chunks().0.iter().map(code_point).collect(),
                _ => String::from_utf8_lossy(bytes).into(),
            };
            padded.trim_end_matches('\0').to_owned()
        };
        Ok(Tensor::from_strings(shape, data.chunks(width).map(string).collect()))
    }
}

/// Version 1 gives the header's length in two bytes, and versions 2 and 3 in four.
fn split_header(bytes: &[u8]) -> Result<(&[u8], &[u8]), NpyError> {
    let (length, rest) = match bytes.strip_prefix(MAGIC) {
        Some([1, _, a, b, rest @ ..]) => (u32::from_le_bytes([*a, *b, 0, 0]), rest),
        Some([2 | 3, _, a, b, c, d, rest @ ..]) => (u32::from_le_bytes([*a, *b, *c, *d]), rest),
        Some([version @ (4..), ..]) => return Err(NpyError::Version(*version)),
        _ => return Err(NpyError::NotNpy),
    };
    let parts = rest
        .split_at_checked(length as usize)
        .filter(|(header, _)| header.len() <= MAX_HEADER_BYTES);
    parts.ok_or(NpyError::HeaderLength)
}

struct Header {
    element: Element,
    is_big_endian: bool,
    is_fortran: bool,
    shape: Vec<usize>,
}

impl Header {
    /// The text is a Python dictionary, which is YAML once its tuples are lists.
    fn parse(text: &[u8]) -> Result<Self, NpyError> {
        let as_yaml = String::from_utf8_lossy(text).replace('(', "[").replace(')', "]");
        let tree = yaml::parse(as_yaml.as_bytes()).map_err(|_| NpyError::Header)?;
        let field = |key| tree.get(key).map(|node| &node.value);
        let (Some(descr), Some(&Value::Bool(is_fortran)), Some(Value::List(extents))) =
            (tree.get("descr"), field("fortran_order"), field("shape"))
        else {
            return Err(NpyError::Header);
        };
        let descr = descr.text().ok_or(NpyError::Records)?;
        let element = Element::described_as(descr)?;
        let shape = extents.iter().map(Node::count).collect::<Option<_>>().ok_or(NpyError::Header)?;
        Ok(Self {
            element,
            is_big_endian: descr.starts_with('>'),
            is_fortran,
            shape,
        })
    }
}

/// NumPy has no bfloat16 or float8, so those are widened to float32, which loses nothing.
pub fn write(file: &mut impl Write, tensor: &Tensor) -> io::Result<()> {
    if tensor.dtype() == DType::String {
        return write_strings(file, tensor);
    }
    if !tensor.dtype().is_numeric() {
        return Err(io::Error::other(format!("a .npy file holds one array, and this is {tensor}")));
    }
    let Some((_, code)) = CODES.iter().find(|(dtype, _)| *dtype == tensor.dtype()) else {
        return write(file, &tensor.cast(DType::F32));
    };
    let order = if tensor.dtype().size() == 1 { '|' } else { '<' };
    write_header(file, &format!("{order}{code}"), tensor.shape())?;
    tensor.parts().try_for_each(|part| file.write_all(part.bytes()))
}

fn write_strings(file: &mut impl Write, tensor: &Tensor) -> io::Result<()> {
    let strings = tensor.strings();
    let width = strings.iter().map(|string| string.chars().count()).fold(1, usize::max);
    write_header(file, &format!("<U{width}"), tensor.shape())?;
    for string in strings {
        let mut padded = string.chars().chain(std::iter::repeat('\0')).take(width);
        padded.try_for_each(|letter| file.write_all(&u32::from(letter).to_le_bytes()))?;
    }
    Ok(())
}

fn write_header(file: &mut impl Write, descr: &str, shape: &[usize]) -> io::Result<()> {
    let extents: String = shape.iter().map(|extent| format!("{extent},")).collect();
    let header = format!("{{'descr': '{descr}', 'fortran_order': False, 'shape': ({extents}), }}");
    // With the ten bytes before it and its newline, the header fills a multiple of 64 bytes.
    let width = (header.len() + 11).next_multiple_of(64) - 11;

    file.write_all(&[MAGIC, &[1, 0]].concat())?;
    file.write_all(&u16::try_from(width + 1).map_err(io::Error::other)?.to_le_bytes())?;
    writeln!(file, "{header:width$}")
}
