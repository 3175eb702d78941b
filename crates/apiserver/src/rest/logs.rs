//! `pods/log`.

use std::io;

use bytes::Bytes;
use futures::{Stream, StreamExt, stream};
use jiff::{SignedDuration, Timestamp};
use serde_json::json;

use super::{
    Api, ApiResponse, Query,
    response::{self, TEXT},
};
use crate::{
    catalog::Resource,
    hooks::{LogRequest, LogStream},
    kinds::pod,
    status_error::{self, ApiResult},
};

pub(super) async fn serve(
    api: &Api,
    pods: &Resource,
    namespace: &str,
    name: &str,
    query: &Query,
) -> ApiResult<ApiResponse> {
    let kept = query.get("kept").map(str::to_owned);
    let pod = match kept {
        Some(_) => json!({"metadata": {"namespace": namespace, "name": name}}),
        None => api.registry.get(pods, namespace, name)?.value(),
    };
    let source = api.pod_logs.as_ref();
    let source = source.ok_or_else(|| status_error::bad_request("this API server has no source of Pod logs"))?;
    let limit = query.parsed("limitBytes")?.unwrap_or(usize::MAX);
    let container = match kept {
        Some(_) => query.get("container").unwrap_or_default().to_owned(),
        None => pod::choose_container(&pod, query.get("container")).map_err(status_error::bad_request)?,
    };
    let request = LogRequest {
        container,
        kept,
        pod,
        follow: query.flag("follow"),
        previous: query.flag("previous"),
        timestamps: query.flag("timestamps"),
        tail_lines: query.parsed("tailLines")?,
        since: since(query)?,
    };
    let log = api.unless_stopped(source(request)).await?;
    Ok(response::stream(TEXT, truncate(log, limit).take_until(api.stop.clone().cancelled_owned())))
}

fn since(query: &Query) -> ApiResult<Option<Timestamp>> {
    match (query.parsed("sinceTime")?, query.parsed::<u32>("sinceSeconds")?) {
        (time, None) => Ok(time),
        (None, Some(seconds)) => {
            Ok(regatta_determinism::now().checked_sub(SignedDuration::from_secs(seconds.into())).ok())
        }
        (Some(_), Some(_)) => {
            Err(status_error::unprocessable("at most one of sinceTime and sinceSeconds may be given"))
        }
    }
}

/// Ends as soon as the limit is reached, without waiting for another chunk.
fn truncate(log: LogStream, limit: usize) -> impl Stream<Item = io::Result<Bytes>> {
    stream::try_unfold((log, limit), |(mut log, room)| async move {
        if room == 0 {
            return Ok(None);
        }
        Ok(log.next().await.transpose()?.map(|mut chunk| {
            chunk.truncate(room);
            let room = room - chunk.len();
            (chunk, (log, room))
        }))
    })
}
