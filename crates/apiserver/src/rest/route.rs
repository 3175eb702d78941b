//! What a method and a path ask for.

use http::Method;
use percent_encoding::percent_decode_str;

use super::Query;
use crate::{
    auth::{Access, Caller},
    selector::Selector,
    status_error::{self, ApiResult},
};

/// What a request does, in the words of RBAC.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Verb {
    /// Reads one object.
    Get,
    /// Reads one page of a collection.
    List,
    /// Opens a watch.
    Watch,
    /// A POST.
    Create,
    /// A PUT, which kube calls `replace`.
    Update,
    /// A patch of any type, server-side apply included.
    Patch,
    /// Deletes one object.
    Delete,
    /// Deletes every object that a selector matches.
    DeleteCollection,
}

/// A request about a resource.
#[derive(Debug)]
pub(crate) struct Route {
    pub(crate) verb: Verb,
    pub(crate) group: String,
    pub(super) version: String,
    pub(crate) namespace: Option<String>,
    pub(crate) plural: String,
    pub(crate) name: Option<String>,
    pub(crate) subresource: Option<String>,
    /// Selects everything, unless the verb is about a collection.
    pub(crate) selector: Selector,
}

impl Verb {
    pub(crate) fn as_str(self) -> &'static str {
        match self {
            Self::Get => "get",
            Self::List => "list",
            Self::Watch => "watch",
            Self::Create => "create",
            Self::Update => "update",
            Self::Patch => "patch",
            Self::Delete => "delete",
            Self::DeleteCollection => "deletecollection",
        }
    }
}

impl Route {
    /// `None` if the path is not that of a resource.
    pub(crate) fn parse(method: &Method, path: &str, query: &Query) -> ApiResult<Option<Self>> {
        let decode = |segment| percent_decode_str(segment).decode_utf8_lossy();
        let segments: Vec<_> = path.trim_matches('/').split('/').map(decode).collect();
        let segments: Vec<&str> = segments.iter().map(AsRef::as_ref).collect();
        let (group, version, rest) = match *segments {
            ["api", version, ref rest @ ..] => ("", version, rest),
            ["apis", group, version, ref rest @ ..] if !group.is_empty() => (group, version, rest),
            _ => return Ok(None),
        };
        let (namespace, rest) = match *rest {
            ["namespaces", _] | ["namespaces", _, "status" | "finalize"] => (None, rest),
            ["namespaces", namespace, ref rest @ ..] => (Some(namespace), rest),
            _ => (None, rest),
        };
        let (plural, name, subresource) = match *rest {
            [] => return Ok(None),
            [plural] => (plural, None, None),
            [plural, name] => (plural, Some(name), None),
            [plural, name, subresource] => (plural, Some(name), Some(subresource)),
            _ => return Err(status_error::no_such_path()),
        };
        let verb = match (method, name) {
            (&Method::GET, _) if query.flag("watch") && subresource.is_none() => Verb::Watch,
            (&Method::GET, Some(_)) => Verb::Get,
            (&Method::GET, None) => Verb::List,
            (&Method::POST, _) => Verb::Create,
            (&Method::PUT, _) => Verb::Update,
            (&Method::PATCH, _) => Verb::Patch,
            (&Method::DELETE, Some(_)) => Verb::Delete,
            (&Method::DELETE, None) => Verb::DeleteCollection,
            _ => return Err(status_error::not_allowed(format!("{method} is not supported"))),
        };
        let mut selector = Selector::default();
        if let Verb::List | Verb::Watch | Verb::DeleteCollection = verb {
            let text = |name| query.get(name).unwrap_or_default();
            selector = Selector::parse(text("labelSelector"), text("fieldSelector"))?;
            name.inspect(|name| selector.only_named(name));
        }
        Ok(Some(Self {
            verb,
            group: group.into(),
            version: version.into(),
            namespace: namespace.map(Into::into),
            plural: plural.into(),
            name: name.map(Into::into),
            subresource: subresource.map(Into::into),
            selector,
        }))
    }

    /// `pods`, or `pods/status`.
    pub(crate) fn target(&self) -> String {
        match &self.subresource {
            Some(subresource) => format!("{}/{subresource}", self.plural),
            None => self.plural.clone(),
        }
    }

    pub(super) fn authorise(&self, caller: &Caller) -> ApiResult<()> {
        caller.authorise(&Access {
            verb: self.verb.as_str(),
            group: &self.group,
            plural: &self.target(),
            namespace: self.namespace.as_deref(),
            name: self.name.as_deref().or(self.selector.name()),
        })
    }
}
