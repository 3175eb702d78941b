//! An item's declaration, without the details that no program can depend on.

use std::sync::LazyLock;

use public_api::PublicItem;
use public_api::tokens::Token;
use regex::{Captures, Regex};

/// A crate, some modules, and the name of a type or a trait.
static TYPE_PATH: LazyLock<Regex> = LazyLock::new(|| pattern(r"\b(\w+)::(?:[a-z_0-9]+::)+([A-Z]\w*)"));
/// The end of `pub struct Name(_, _)`.
static PRIVATE_FIELDS: LazyLock<Regex> = LazyLock::new(|| pattern(r"\(_(, _)*\)$"));

pub(crate) fn of(item: &PublicItem, own_crate: &str) -> String {
    let text = with_numbered_generics(item);
    // rustdoc names another crate's type by the module that defines it, which may be private.
    let text = TYPE_PATH.replace_all(&text, |path: &Captures| {
        if &path[1] == own_crate { path[0].to_owned() } else { format!("{}::{}", &path[1], &path[2]) }
    });
    if text.contains("pub struct ") { PRIVATE_FIELDS.replace(&text, "").into() } else { text.into() }
}

fn with_numbered_generics(item: &PublicItem) -> String {
    let mut generics = Vec::new();
    let mut text = String::new();
    for token in item.tokens() {
        match token {
            Token::Generic(name) if name != "Self" => {
                if !generics.contains(&name) {
                    generics.push(name);
                }
                let number = generics.iter().take_while(|earlier| **earlier != name).count();
                text += &format!("T{number}");
            }
            other => text += other.text(),
        }
    }
    text
}

fn pattern(text: &str) -> Regex {
    Regex::new(text).expect("the pattern is valid")
}
