//! Tensors typed by hand: `7.5`, `true`, `[[1, 2], [3, 4]]`.

use super::{DType, Scalar, Tensor, dims};

const MAX_RANK: usize = 32;

#[derive(Clone, Debug, PartialEq)]
pub struct Literal {
    /// Empty for a lone scalar.
    pub shape: Vec<usize>,
    pub values: Vec<Scalar>,
}

#[derive(Debug, thiserror::Error)]
pub enum LiteralError {
    #[error("`{0}` follows the value; a list needs brackets, as in [1,2]")]
    Trailing(String),
    #[error("`{0}` is not a number, true or false")]
    NotANumber(String),
    #[error("lists nest more than {MAX_RANK} deep")]
    TooDeep,
    #[error("a `[` is not closed")]
    Unclosed,
    #[error("the rows differ in shape: {} and {}", dims(earlier), dims(later))]
    Ragged { earlier: Vec<usize>, later: Vec<usize> },
    #[error("{value} does not fit {dtype}")]
    OutOfRange { value: Scalar, dtype: DType },
    #[error("a list of {count} elements does not fill the shape {}", dims(shape))]
    WrongCount { count: usize, shape: Vec<usize> },
    #[error(transparent)]
    Size(#[from] super::SizeError),
}

impl Literal {
    pub fn scalar(value: Scalar) -> Self {
        Self { shape: Vec::new(), values: vec![value] }
    }

    pub fn parse(text: &str) -> Result<Self, LiteralError> {
        let mut rest = text;
        let mut values = Vec::new();
        let shape = parse_item(&mut rest, &mut values, 0)?;
        match rest.trim() {
            "" => Ok(Self { shape, values }),
            extra => Err(LiteralError::Trailing(extra.into())),
        }
    }

    /// Fails on the first element that the dtype cannot hold.
    pub fn check(&self, dtype: DType) -> Result<(), LiteralError> {
        match self.values.iter().find(|&&value| !dtype.holds(value)) {
            Some(&value) => Err(LiteralError::OutOfRange { value, dtype }),
            None => Ok(()),
        }
    }

    /// A scalar fills the shape; a list must have exactly its number of elements.
    pub fn to_tensor(&self, dtype: DType, shape: Vec<usize>) -> Result<Tensor, LiteralError> {
        self.check(dtype)?;
        if self.shape.is_empty() {
            Ok(Tensor::filled(dtype, shape, self.values[0])?)
        } else if super::element_count(&shape) == Some(self.values.len()) {
            Ok(Tensor::from_scalars(dtype, shape, self.values.iter().copied()))
        } else {
            Err(LiteralError::WrongCount { count: self.values.len(), shape })
        }
    }
}

/// Consumes one scalar or list, and returns its shape.
fn parse_item(rest: &mut &str, values: &mut Vec<Scalar>, depth: usize) -> Result<Vec<usize>, LiteralError> {
    if !eat(rest, '[') {
        let (word, after) = rest.split_at(rest.find([',', ']', '[', ' ']).unwrap_or(rest.len()));
        *rest = after;
        values.push(parse_scalar(word)?);
        return Ok(Vec::new());
    }
    if depth == MAX_RANK {
        return Err(LiteralError::TooDeep);
    }
    let mut count = 0;
    let mut inner = Vec::new();
    while !eat(rest, ']') {
        if rest.is_empty() {
            return Err(LiteralError::Unclosed);
        }
        let shape = parse_item(rest, values, depth + 1)?;
        if count > 0 && shape != inner {
            return Err(LiteralError::Ragged { earlier: inner, later: shape });
        }
        count += 1;
        inner = shape;
        // NumPy prints its arrays without commas.
        eat(rest, ',');
    }
    inner.insert(0, count);
    Ok(inner)
}

fn eat(rest: &mut &str, wanted: char) -> bool {
    *rest = rest.trim_start();
    let Some(after) = rest.strip_prefix(wanted) else {
        return false;
    };
    *rest = after;
    true
}

fn parse_scalar(word: &str) -> Result<Scalar, LiteralError> {
    let word = word.trim();
    if let Ok(flag) = word.to_ascii_lowercase().parse() {
        return Ok(Scalar::Bool(flag));
    }
    if let Ok(integer) = word.parse() {
        return Ok(Scalar::Int(integer));
    }
    word.parse()
        .map(Scalar::Float)
        .map_err(|_| LiteralError::NotANumber(word.into()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nesting_gives_the_shape() {
        for (text, shape) in [
            ("7.5", vec![]),
            ("[[1, 2], [3,4],]", vec![2, 2]),
            ("[[]]", vec![1, 0]),
            ("[1 2 3]", vec![3]),
        ] {
            assert_eq!(Literal::parse(text).unwrap().shape, shape, "{text}");
        }
        assert_eq!(Literal::parse("9007199254740993").unwrap().values, [Scalar::Int(9007199254740993)]);
    }

    #[test]
    fn faults_are_named() {
        for (text, word) in [
            ("[[1],[2,3]]", "differ"),
            ("[1", "closed"),
            ("1,2", "brackets"),
            ("[,]", "not a number"),
            ("", "not a number"),
        ] {
            assert!(Literal::parse(text).unwrap_err().to_string().contains(word), "{text}");
        }
        assert!(Literal::parse(&"[".repeat(100_000)).unwrap_err().to_string().contains("deep"));
    }
}
