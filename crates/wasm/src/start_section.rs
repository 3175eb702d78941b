//! Turns a module's start function into an export.
//!
//! The interpreter cannot pause a start function, so the clock could not be checked while it ran.
//! An exported function runs under the time limit like any other.

use wasm_encoder::{Encode, ExportKind, SectionId};
use wasmparser::BinaryReader;

pub(crate) const START_EXPORT: &str = "regatta:start";

const HEADER_BYTES: usize = 8;

/// Gives nothing if there is no start section, or if the module is malformed before its end.
///
/// All else is copied as it stands, for the interpreter to validate.
pub(crate) fn export_start_function(module: &[u8]) -> Option<Vec<u8>> {
    let mut reader = BinaryReader::new(module, 0);
    let mut rewritten = reader.read_bytes(HEADER_BYTES).ok()?.to_vec();
    let mut export_count = 0_u32;
    let mut exports = &[][..];
    let function_index = loop {
        let id = reader.read_u8().ok()?;
        let mut section = reader.read_reader().ok()?;
        if id == SectionId::Start as u8 {
            break read_rest(section)?;
        } else if id == SectionId::Export as u8 {
            export_count = section.read_var_u32().ok()?;
            exports = read_rest(section)?;
        } else {
            rewritten.push(id);
            read_rest(section)?.encode(&mut rewritten);
        }
    };

    let mut section = Vec::new();
    export_count.checked_add(1)?.encode(&mut section);
    section.extend(exports);
    START_EXPORT.encode(&mut section);
    ExportKind::Func.encode(&mut section);
    section.extend(function_index);

    // The export section's place is just before the start section's, so it can take the latter.
    SectionId::Export.encode(&mut rewritten);
    section.encode(&mut rewritten);
    rewritten.extend(read_rest(reader)?);
    Some(rewritten)
}

fn read_rest(mut reader: BinaryReader<'_>) -> Option<&[u8]> {
    reader.read_bytes(reader.bytes_remaining()).ok()
}

#[cfg(test)]
mod tests {
    use proptest::{collection::vec, prelude::*, sample::Index};
    use wasmi::{Engine, Module};

    use super::*;

    proptest! {
        #[test]
        fn a_valid_module_keeps_its_exports_and_gains_one_and_damage_never_panics(
            exports in 0..200usize,
            damage in vec(any::<(Index, u8)>(), 0..3),
        ) {
            let functions: String = (0..exports).map(|number| format!(r#"(func (export "f{number}"))"#)).collect();
            let valid = wat::parse_str(format!("(module {functions} (func $first) (start $first))")).unwrap();
            let mut module = valid.clone();
            damage.into_iter().for_each(|(place, byte)| *place.get_mut(&mut module) = byte);

            let engine = Engine::default();
            let count_exports = |bytes: &[u8]| Module::new(&engine, bytes).ok().map(|module| module.exports().count());
            match (count_exports(&module), export_start_function(&module)) {
                (Some(before), Some(rewritten)) => {
                    prop_assert_eq!(count_exports(&rewritten), Some(before + 1));
                    prop_assert_eq!(export_start_function(&rewritten), None);
                }
                (_, None) => prop_assert_ne!(module, valid),
                (None, Some(_)) => {}
            }
        }
    }
}
