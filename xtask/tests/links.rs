//! Every link between the project's pages leads somewhere.

use std::{fs, path::Path};

use pulldown_cmark::{Event, Options, Parser, Tag, TagEnd};
use xtask::{command, workspace};

/// As GitHub makes them of the headings.
fn anchors(page: &str) -> Vec<String> {
    let mut anchors = Vec::new();
    let mut heading = None;
    for event in Parser::new(page) {
        match event {
            Event::Start(Tag::Heading { .. }) => heading = Some(String::new()),
            Event::Text(text) | Event::Code(text) => heading.iter_mut().for_each(|heading| heading.push_str(&text)),
            Event::End(TagEnd::Heading(_)) => anchors.extend(heading.take()),
            _ => {}
        }
    }
    let is_dropped = |letter: char| !letter.is_alphanumeric() && !"-_".contains(letter);
    anchors.iter().map(|heading| heading.to_lowercase().replace(' ', "-").replace(is_dropped, "")).collect()
}

fn leads_somewhere(page: &Path, link: &str) -> bool {
    let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
    let target = if file.is_empty() { page.to_owned() } else { page.with_file_name(file) };
    let has_anchor = || fs::read_to_string(&target).is_ok_and(|text| anchors(&text).iter().any(|it| it == anchor));
    link.contains("://") || (target.exists() && (anchor.is_empty() || has_anchor()))
}

#[test]
fn no_link_in_the_manual_is_broken() -> anyhow::Result<()> {
    let pages = command::read(workspace::command("git").args(["ls-files", "*.md"]))?;
    let mut broken = Vec::new();
    for name in pages.lines() {
        let page = workspace::path(name);
        for event in Parser::new_ext(&fs::read_to_string(&page)?, Options::ENABLE_TABLES) {
            if let Event::Start(Tag::Link { dest_url, .. } | Tag::Image { dest_url, .. }) = event
                && !leads_somewhere(&page, &dest_url)
            {
                broken.push(format!("{name}: {dest_url}"));
            }
        }
    }
    assert!(pages.contains("README.md") && broken.is_empty(), "{broken:#?}");
    Ok(())
}
