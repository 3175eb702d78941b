//! The page's files, built into the program.

pub(super) const PAGE: &str = include_str!("../../web/index.html");

macro_rules! files {
    ($($name:literal,)*) => { [$(($name, include_str!(concat!("../../web/", $name)))),*] };
}

/// They hold no data, and a browser fetches them without the token.
const FILES: &[(&str, &str)] = &files![
    "style.css",
    "main.js",
    "address.js",
    "api.js",
    "format.js",
    "polling.js",
    "redraw.js",
    "parts/actions.js",
    "parts/banner.js",
    "parts/builds.js",
    "parts/chart.js",
    "parts/dialog.js",
    "parts/log.js",
    "parts/server.js",
    "parts/widgets.js",
    "views/capacity.js",
    "views/fleet.js",
    "views/fleets.js",
    "views/servers.js",
    "vendor/preact.js",
    "vendor/preact.LICENSE",
];

/// The content type and the content.
pub(super) fn find(path: &str) -> Option<(&'static str, &'static str)> {
    let (name, content) = FILES.iter().find(|(name, _)| path.strip_prefix('/') == Some(name))?;
    let content_type = match name.rsplit('.').next() {
        Some("css") => "text/css; charset=utf-8",
        Some("js") => "text/javascript; charset=utf-8",
        _ => "text/plain; charset=utf-8",
    };
    Some((content_type, content))
}
