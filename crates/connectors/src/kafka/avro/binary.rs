//! The pieces of Avro's binary encoding. The bytes `04 68 69` are the string `hi`: a length of 2,
//! zigzag-coded, and the letters.

use freshet_repr::{Arena, Datum, Result};

use super::invalid;
use super::schema::Primitive;
use crate::kafka::logical::Logical;
use crate::kafka::value::Value;

/// The bytes that are left.
pub struct Input<'a>(pub &'a [u8]);

impl<'a> Input<'a> {
    fn take(&mut self, count: usize) -> Result<&'a [u8]> {
        self.0.split_off(..count).ok_or_else(|| invalid("the record ends too soon"))
    }

    fn array<const N: usize>(&mut self) -> Result<[u8; N]> {
        self.take(N).map(|bytes| std::array::from_fn(|at| bytes[at]))
    }

    pub fn long(&mut self) -> Result<i64> {
        let mut zigzag = 0;
        for shift in (0..64).step_by(7) {
            let [byte] = self.array()?;
            zigzag |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 && (shift < 63 || byte < 2) {
                return Ok((zigzag >> 1) as i64 ^ -((zigzag & 1) as i64));
            }
        }
        Err(invalid("a number is too long"))
    }

    pub fn bytes(&mut self) -> Result<&'a [u8]> {
        let length = usize::try_from(self.long()?).map_err(|_| invalid("a length is negative"))?;
        self.take(length)
    }

    /// The branch of a union, or the symbol of an enum.
    pub fn choice<'c, T>(&mut self, choices: &'c [T]) -> Result<&'c T> {
        let chosen = usize::try_from(self.long()?).ok().and_then(|at| choices.get(at));
        chosen.ok_or_else(|| invalid("a union or an enum has no such member"))
    }

    /// How many items the next block of an array or a map has. The last has none.
    pub fn block(&mut self) -> Result<u64> {
        let count = self.long()?;
        if count < 0 {
            // Its size in bytes.
            self.long()?;
        }
        Ok(count.unsigned_abs())
    }

    /// A string comes as its bytes.
    pub fn primitive(&mut self, primitive: Primitive) -> Result<Datum<'a>> {
        Ok(match primitive {
            Primitive::Boolean => Datum::Bool(match self.array()? {
                [byte @ (0 | 1)] => byte == 1,
                _ => return Err(invalid("a boolean is neither 0 nor 1")),
            }),
            Primitive::Int | Primitive::Long => Datum::Int(self.long()?),
            Primitive::Float => Datum::Float(f32::from_le_bytes(self.array()?).into()),
            Primitive::Double => Datum::Float(f64::from_le_bytes(self.array()?)),
            Primitive::Bytes | Primitive::String | Primitive::BigDecimal => {
                Datum::Bytes(self.bytes()?)
            }
            Primitive::Fixed(size) => Datum::Bytes(self.take(size)?),
        })
    }

    pub fn big_decimal(mut self, arena: &'a Arena) -> Result<Value<'a>> {
        let unscaled = Datum::Bytes(self.bytes()?);
        Logical::Decimal { scale: self.long()? }.read(unscaled, arena)
    }
}
