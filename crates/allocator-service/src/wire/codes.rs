//! Between HTTP's codes and gRPC's.

use http::StatusCode;
use tonic::Code;

/// Marks the answer "no server", whose code is a setting that a calling cluster cannot know.
pub(crate) const UNALLOCATED: &str = "regatta-unallocated";
/// Marks the refusal to split a party. Its code cannot, since Agones may be set to give that one for "no server".
pub(crate) const PARTY_CONFLICT: &str = "regatta-party-conflict";

/// The gRPC code that a configured HTTP code stands for.
pub(crate) fn grpc_code(http: u16) -> Code {
    match http {
        200 => Code::Ok,
        400 | 422 => Code::InvalidArgument,
        401 => Code::Unauthenticated,
        403 => Code::PermissionDenied,
        404 => Code::NotFound,
        409 => Code::AlreadyExists,
        499 => Code::Cancelled,
        500 => Code::Internal,
        501 => Code::Unimplemented,
        503 => Code::Unavailable,
        504 => Code::DeadlineExceeded,
        _ => Code::ResourceExhausted,
    }
}

/// Clients repeat a call that is `Unavailable` by themselves, so only what took nothing may be.
pub(crate) fn refusal_code(http: u16) -> Code {
    match http {
        400 | 409 | 422 | 429 | 503 | 504 => grpc_code(http),
        502 => Code::Unavailable,
        _ => Code::Unknown,
    }
}

pub(crate) fn http_code(code: Code) -> StatusCode {
    let number = match code {
        Code::Ok => 200,
        Code::InvalidArgument | Code::FailedPrecondition | Code::OutOfRange => 400,
        Code::Unauthenticated => 401,
        Code::PermissionDenied => 403,
        Code::NotFound => 404,
        Code::AlreadyExists | Code::Aborted => 409,
        Code::ResourceExhausted => 429,
        Code::Cancelled => 499,
        Code::Unknown | Code::Internal | Code::DataLoss => 500,
        Code::Unimplemented => 501,
        Code::Unavailable => 503,
        Code::DeadlineExceeded => 504,
    };
    StatusCode::from_u16(number).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rest_answers_a_configured_code_if_grpc_has_its_like() {
        let answered = |configured| http_code(grpc_code(configured)).as_u16();
        for code in [200, 400, 401, 403, 404, 409, 429, 499, 500, 501, 503, 504] {
            assert_eq!(answered(code), code);
        }
        assert_eq!([answered(422), answered(418)], [400, 429]);
    }

    #[test]
    fn a_failure_that_may_have_taken_a_server_invites_no_blind_retry() {
        assert_eq!([500, 504].map(refusal_code), [Code::Unknown, Code::DeadlineExceeded]);
        assert_eq!([502, 503].map(refusal_code), [Code::Unavailable; 2]);
    }
}
