//! The text of an array: `{1,NULL}`, `{{"a b",c},{d,e}}` or, with its bounds, `[0:1]={7,8}`.

use change::ColumnType;

/// What is between the elements of an array of this type.
pub fn delimiter(element: &ColumnType) -> u8 {
    if matches!(element, ColumnType::Geometry | ColumnType::Geography) { b':' } else { b',' }
}

/// The server's limit.
const DIMENSIONS_MAX: usize = 6;

/// How many lists an array has at each depth.
pub struct Nesting([usize; DIMENSIONS_MAX]);

impl Nesting {
    pub fn is_flat(&self) -> bool {
        self.0[1] == 0
    }

    /// The size of each dimension, as `2x3`, given the number of all elements.
    pub fn shape(&self, elements: usize) -> String {
        let counts: Vec<_> = self.0.into_iter().take_while(|count| *count > 0).chain([elements]).collect();
        counts.windows(2).map(|pair| (pair[1] / pair[0]).to_string()).collect::<Vec<_>>().join("x")
    }
}

/// Visits the elements in row-major order.
pub fn for_each_element(
    text: &[u8],
    delimiter: u8,
    scratch: &mut Vec<u8>,
    mut visit: impl FnMut(Option<&[u8]>) -> Option<()>,
) -> Option<Nesting> {
    let mut rest = text.get(text.iter().position(|byte| *byte == b'{')?..)?;
    let mut lists = [0; DIMENSIONS_MAX];
    let mut depth = 0_usize;
    while let Some((first, after)) = rest.split_first() {
        match *first {
            b'{' => {
                *lists.get_mut(depth)? += 1;
                (depth, rest) = (depth + 1, after);
            }
            b'}' => (depth, rest) = (depth.checked_sub(1)?, after),
            byte if byte == delimiter => rest = after,
            b'"' => visit(Some(quoted(&mut rest, scratch)?))?,
            _ => {
                let element = rest.split_off(..rest.iter().position(|byte| *byte == delimiter || *byte == b'}')?)?;
                visit(Some(element).filter(|element| *element != b"NULL"))?;
            }
        }
    }
    (depth == 0).then_some(Nesting(lists))
}

/// Takes a string in double quotes, in which a backslash escapes the next byte.
pub fn quoted<'a>(text: &mut &[u8], scratch: &'a mut Vec<u8>) -> Option<&'a [u8]> {
    scratch.clear();
    *text = text.strip_prefix(b"\"")?;
    loop {
        scratch.extend_from_slice(text.split_off(..text.iter().position(|byte| matches!(byte, b'"' | b'\\'))?)?);
        if text.split_off_first()? == &b'"' {
            return Some(scratch);
        }
        scratch.push(*text.split_off_first()?);
    }
}
