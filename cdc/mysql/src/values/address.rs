//! MariaDB's `UUID`, `INET4` and `INET6`, as `SELECT` spells them. The log drops their trailing zero bytes.

use std::io::Write;
use std::net::Ipv4Addr;

use uuid::Uuid;

fn padded<const N: usize>(bytes: &[u8]) -> [u8; N] {
    std::array::from_fn(|index| bytes.get(index).copied().unwrap_or(0))
}

pub fn write_uuid(bytes: &[u8], out: &mut Vec<u8>) {
    let mut buffer = Uuid::encode_buffer();
    out.extend_from_slice(Uuid::from_bytes(padded(bytes)).hyphenated().encode_lower(&mut buffer).as_bytes());
}

pub fn write_inet4(bytes: &[u8], out: &mut Vec<u8>) {
    let _ = write!(out, "{}", Ipv4Addr::from(padded::<4>(bytes)));
}

/// Unlike the standard form, MariaDB's shortens even one zero group, and shows `::a.b.c.d` as well as `::ffff:a.b.c.d`.
pub fn write_inet6(bytes: &[u8], out: &mut Vec<u8>) {
    let bytes = padded::<16>(bytes);
    let groups = std::net::Ipv6Addr::from(bytes).segments();
    let zeros_at = |start: usize| groups[start..].iter().take_while(|group| **group == 0).count();
    // Of runs of the same length, the first.
    let start = (0..groups.len()).rev().max_by_key(|start| zeros_at(*start)).unwrap_or(0);
    match (start, zeros_at(start)) {
        (_, 0) => write_groups(&groups, out),
        (0, zeros) if zeros == 6 || (zeros == 5 && groups[5] == 0xffff) => {
            out.extend_from_slice(if zeros == 6 { b"::" } else { b"::ffff:" });
            write_inet4(&bytes[12..], out);
        }
        (_, zeros) => {
            write_groups(&groups[..start], out);
            out.extend_from_slice(b"::");
            write_groups(&groups[start + zeros..], out);
        }
    }
}

fn write_groups(groups: &[u16], out: &mut Vec<u8>) {
    for (index, group) in groups.iter().enumerate() {
        let _ = write!(out, "{}{group:x}", if index == 0 { "" } else { ":" });
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn inet6_is_spelt_as_mariadb_spells_it() {
        let spellings = "::  ::1  ::ffff  1::  ::1.2.3.4  ::0.1.0.0  ::ffff:0.0.0.0  ::fffe:0:0  1::2:3:4:5:6:7  \
                         1::2:0:0:3:4  1:0:2::3:4  1:2:3:4:5:6:7::  a:b:c:d:e:f:10:abcd";
        for text in spellings.split_whitespace() {
            let mut out = Vec::new();
            super::write_inet6(&text.parse::<std::net::Ipv6Addr>().unwrap().octets(), &mut out);
            assert_eq!(String::from_utf8(out).unwrap(), text);
        }
    }
}
