//! Turns a module's start function into an export.
//!
//! The interpreter cannot pause a start function, so the clock could not be checked while it ran.
//! An exported function runs under the time limit like any other.

pub(crate) const START_EXPORT: &str = "regatta:start";

const HEADER_BYTES: usize = 8;
const EXPORT_SECTION: u8 = 7;
const START_SECTION: u8 = 8;
const FUNCTION_EXPORT: u8 = 0;

/// Gives nothing if there is no start section, or if the module is malformed before its end.
pub(crate) fn export_start_function(module: &[u8]) -> Option<Vec<u8>> {
    let (header, mut rest) = module.split_at_checked(HEADER_BYTES)?;
    let mut rewritten = header.to_vec();
    let (mut export_count, mut exports) = (0, &[][..]);
    let function_index = loop {
        let (&id, after_id) = rest.split_first()?;
        let (size, after_size) = read_leb128(after_id)?;
        let (content, after_section) = after_size.split_at_checked(size)?;
        let section = &rest[..rest.len() - after_section.len()];
        rest = after_section;
        match id {
            EXPORT_SECTION => (export_count, exports) = read_leb128(content)?,
            START_SECTION => break content,
            _ => rewritten.extend(section),
        }
    };

    // The export section's place is just before the start section's, so it can take the latter.
    let mut content = Vec::new();
    write_leb128(&mut content, export_count.checked_add(1)?);
    content.extend(exports);
    write_leb128(&mut content, START_EXPORT.len());
    content.extend(START_EXPORT.as_bytes());
    content.push(FUNCTION_EXPORT);
    content.extend(function_index);

    rewritten.push(EXPORT_SECTION);
    write_leb128(&mut rewritten, content.len());
    rewritten.extend(content);
    rewritten.extend(rest);
    Some(rewritten)
}

/// Reads a 32-bit number, and gives the bytes after it.
fn read_leb128(bytes: &[u8]) -> Option<(usize, &[u8])> {
    let last = bytes.iter().take(5).position(|byte| byte & 0x80 == 0)?;
    let (digits, rest) = bytes.split_at(last + 1);
    let number = digits.iter().rfold(0, |number, byte| number << 7 | u64::from(byte & 0x7f));
    Some((usize::try_from(number).ok()?, rest))
}

fn write_leb128(bytes: &mut Vec<u8>, mut number: usize) {
    while number >= 0x80 {
        bytes.push(number as u8 | 0x80);
        number >>= 7;
    }
    bytes.push(number as u8);
}

#[cfg(test)]
mod tests {
    use proptest::{collection::vec, prelude::*, sample::Index};
    use wasmi::{Engine, Module};

    use super::*;

    proptest! {
        #[test]
        fn a_number_reads_back(number: u32, rest in vec(any::<u8>(), 0..3)) {
            let mut bytes = Vec::new();
            write_leb128(&mut bytes, number as usize);
            bytes.extend(&rest);
            prop_assert_eq!(read_leb128(&bytes), Some((number as usize, &rest[..])));
        }

        #[test]
        fn a_valid_module_keeps_its_exports_and_gains_one_and_damage_never_panics(
            exports in 0..200usize,
            damage in vec(any::<(Index, u8)>(), 0..3),
        ) {
            let functions: String = (0..exports).map(|number| format!(r#"(func (export "f{number}"))"#)).collect();
            let sound = wat::parse_str(format!("(module {functions} (func $first) (start $first))")).unwrap();
            let mut module = sound.clone();
            damage.into_iter().for_each(|(place, byte)| *place.get_mut(&mut module) = byte);

            let engine = Engine::default();
            let count_exports = |bytes: &[u8]| Module::new(&engine, bytes).ok().map(|module| module.exports().count());
            match (count_exports(&module), export_start_function(&module)) {
                (Some(before), Some(rewritten)) => {
                    prop_assert_eq!(count_exports(&rewritten), Some(before + 1));
                    prop_assert_eq!(export_start_function(&rewritten), None);
                }
                (_, None) => prop_assert_ne!(module, sound),
                (None, Some(_)) => {}
            }
        }
    }
}
