//! The syntax of a Pod's options on one machine, which admission checks and the node agent reads.

/// Any network carries a packet of this size in one piece.
const MAX_PACKET_BYTES: usize = 1024;

/// What [`packet`] accepts.
pub const PACKET_RULE: &str = "must be 1 to 1024 bytes in hexadecimal, such as ffffffff54";

/// The entries of a comma-separated list.
pub fn list(text: &str) -> impl Iterator<Item = &str> {
    text.split(',').map(str::trim).filter(|entry| !entry.is_empty())
}

/// The bytes of a UDP probe. White space between the digits does not count.
pub fn packet(hex: &str) -> Option<Vec<u8>> {
    let digits = hex.chars().filter(|c| !c.is_whitespace()).map(|c| u8::try_from(c.to_digit(16)?).ok());
    let digits: Vec<_> = digits.collect::<Option<_>>()?;
    let (pairs, []) = digits.as_chunks() else { return None };
    (1..=MAX_PACKET_BYTES).contains(&pairs.len()).then(|| pairs.iter().map(|[high, low]| high << 4 | low).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_packet_is_whole_bytes_within_the_limit() {
        assert_eq!(packet("fF 00\n1a"), Some(vec![255, 0, 26]));
        assert!(packet(&"00".repeat(MAX_PACKET_BYTES)).is_some());
        for bad in ["", " ", "f", "0x00", "+1", "éé", &"00".repeat(MAX_PACKET_BYTES + 1)] {
            assert_eq!(packet(bad), None, "{bad}");
        }
    }
}
