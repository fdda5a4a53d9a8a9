//! Reads the fields of a protocol buffer by their numbers, with no schema.

enum Field<'a> {
    Varint(u64),
    /// A string, a message, or a number of a fixed size.
    Bytes(&'a [u8]),
}

pub(super) struct Message<'a>(Vec<(u64, Field<'a>)>);

impl<'a> Message<'a> {
    /// `None` if `bytes` are no message.
    pub(super) fn parse(mut bytes: &'a [u8]) -> Option<Self> {
        let mut fields = Vec::new();
        while !bytes.is_empty() {
            let tag = varint(&mut bytes)?;
            let length = match tag & 7 {
                0 => None,
                1 => Some(8),
                2 => Some(varint(&mut bytes)? as usize),
                5 => Some(4),
                _ => return None,
            };
            let field = match length {
                Some(length) => Field::Bytes(bytes.split_off(..length)?),
                None => Field::Varint(varint(&mut bytes)?),
            };
            fields.push((tag >> 3, field));
        }
        Some(Self(fields))
    }

    pub(super) fn repeated(&self, number: u64) -> impl Iterator<Item = &'a [u8]> {
        self.0.iter().filter_map(move |field| match *field {
            (own, Field::Bytes(bytes)) if own == number => Some(bytes),
            _ => None,
        })
    }

    /// Empty where it is not set.
    pub(super) fn bytes(&self, number: u64) -> &'a [u8] {
        self.repeated(number).last().unwrap_or_default()
    }

    pub(super) fn text(&self, number: u64) -> Option<&'a str> {
        str::from_utf8(self.repeated(number).last()?).ok()
    }

    pub(super) fn float(&self, number: u64) -> f32 {
        self.bytes(number)
            .try_into()
            .map_or(0.0, f32::from_le_bytes)
    }

    pub(super) fn integer(&self, number: u64) -> Option<i64> {
        self.0.iter().rev().find_map(|field| match *field {
            (own, Field::Varint(value)) if own == number => Some(value as i64),
            _ => None,
        })
    }

    pub(super) fn flag(&self, number: u64, default: bool) -> bool {
        self.integer(number).map_or(default, |value| value != 0)
    }
}

/// Seven bits in each byte, the lowest first. The top bit says that more follow.
fn varint(bytes: &mut &[u8]) -> Option<u64> {
    let mut value = 0;
    for shift in (0..64).step_by(7) {
        let byte = *bytes.split_off_first()?;
        value |= u64::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return Some(value);
        }
    }
    None
}
