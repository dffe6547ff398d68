//! NumPy's `.npy` files.

use std::{
    io::{self, Write},
    path::Path,
};

use bytes::Bytes;
use npyz::{Endianness, NpyHeader, Order};

use super::files;
use crate::{
    finding::Finding,
    tensor::{DType, MAX_BUILT_BYTES, Tensor},
};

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
/// NumPy itself refuses headers past 10,000 bytes.
const MAX_HEADER_BYTES: usize = 10_000;
const MAX_HEADER_BRACKETS: usize = 4;

pub fn read(path: &Path) -> Result<Tensor, String> {
    files::read(path, MAX_BUILT_BYTES).map_err(|error| error.to_string()).and_then(decode)
}

/// The arrays of a `.npz` file, by name.
pub fn read_archive(path: &Path) -> Result<Vec<(String, Tensor)>, String> {
    let file = io::Cursor::new(files::map(path).map_err(|error| error.to_string())?);
    let mut archive = zip::ZipArchive::new(file).map_err(|error| format!("it is not a .npz file: {error}"))?;
    let (names, mut room) =
        (archive.file_names().flatten().map(String::from).collect::<Vec<_>>(), MAX_BUILT_BYTES as u64);
    let array = |name: String| {
        let (member, mut bytes) = (archive.by_name(&name).map_err(|error| error.to_string())?, Vec::new());
        let size = member.size();
        room = room.checked_sub(size).ok_or("it unpacks to more than the limit of 4 GiB")?;
        io::copy(&mut io::Read::take(member, size), &mut bytes).map_err(|error| error.to_string())?;
        let tensor = decode(bytes.into()).map_err(|why| format!("in `{name}`, {why}"))?;
        Ok((name.strip_suffix(".npy").unwrap_or(&name).to_owned(), tensor))
    };
    names.into_iter().map(array).collect()
}

pub fn decode(bytes: Bytes) -> Result<Tensor, String> {
    check_header(&bytes)?;
    let mut rest = &bytes[..];
    let header = NpyHeader::from_reader(&mut rest).map_err(|error| format!("it is not a .npy file: {error}"))?;
    let unsupported = || format!("its dtype {} is not a plain number type", header.dtype().descr());
    let npyz::DType::Plain(code) = header.dtype() else { return Err(unsupported()) };
    let &(dtype, _) = CODES.iter().find(|(_, name)| code.to_string()[1..] == **name).ok_or_else(unsupported)?;
    let mut data = bytes.slice_ref(rest);
    if code.endianness() == Endianness::Big {
        data = data.chunks(dtype.size()).flat_map(|element| element.iter().rev().copied()).collect();
    }
    let shape = header.shape().iter().map(|&extent| extent as usize);
    match header.order() {
        Order::C => Tensor::new(dtype, shape.collect(), data),
        Order::Fortran => {
            let order: Vec<_> = (0..shape.len()).rev().collect();
            Ok(Tensor::new(dtype, shape.rev().collect(), data)?.permuted(&order))
        }
    }
}

/// The header's parser allocates what the file claims, and takes exponential time over nested brackets.
fn check_header(bytes: &[u8]) -> Result<(), String> {
    let (length, rest) = match bytes {
        [0x93, b'N', b'U', b'M', b'P', b'Y', 1, _, a, b, rest @ ..] => (u32::from_le_bytes([*a, *b, 0, 0]), rest),
        [0x93, b'N', b'U', b'M', b'P', b'Y', _, _, a, b, c, d, rest @ ..] => {
            (u32::from_le_bytes([*a, *b, *c, *d]), rest)
        }
        _ => return Err("it is not a .npy file; write one with numpy.save".into()),
    };
    let header = rest.get(..length as usize).filter(|header| header.len() <= MAX_HEADER_BYTES);
    let header = header.ok_or("its header is cut short, or too long")?;
    if header.iter().filter(|byte| b"([{".contains(byte)).count() > MAX_HEADER_BRACKETS {
        return Err("its dtype is not a plain number type".into());
    }
    let mut extents = header.split(|byte| !byte.is_ascii_digit()).filter(|digits| !digits.is_empty());
    let times = |count: u64, digits| count.checked_mul(String::from_utf8_lossy(digits).parse::<u64>().ok()?.max(1));
    extents.try_fold(1, times).map(drop).ok_or_else(|| "its shape is too large to exist".into())
}

/// NumPy has no bfloat16 or float8, so those are widened to float32, which loses nothing.
pub fn write(path: &Path, tensor: &Tensor) -> Result<(), Finding> {
    let Some((_, code)) = CODES.iter().find(|(dtype, _)| *dtype == tensor.dtype()) else {
        return write(path, &Tensor::from_scalars(DType::F32, tensor.shape().to_vec(), tensor.scalars()));
    };
    let order = if tensor.dtype().size() == 1 { '|' } else { '<' };
    let extents: String = tensor.shape().iter().map(|extent| format!("{extent},")).collect();
    let header = format!("{{'descr': '{order}{code}', 'fortran_order': False, 'shape': ({extents}), }}");
    // With the ten bytes before it and its newline, the header fills a multiple of 64 bytes.
    let width = (header.len() + 11).next_multiple_of(64) - 11;
    files::write(path, |file| {
        file.write_all(b"\x93NUMPY\x01\x00")?;
        file.write_all(&u16::try_from(width + 1).map_err(io::Error::other)?.to_le_bytes())?;
        writeln!(file, "{header:width$}")?;
        file.write_all(tensor.bytes())
    })
}
