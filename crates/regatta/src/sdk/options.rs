//! The flags of `regatta sdk`. They and their variables are named as in Agones' SDK server.

use clap::{ArgAction, Args, builder::BoolishValueParser};
use regatta_model::{SDK_GRPC_PORT, SDK_HTTP_PORT};

// An empty variable counts as a value, so the texts are empty rather than absent.
#[derive(Args)]
pub(crate) struct Options {
    /// Serve a GameServer that exists only in memory. Either this or --test is needed
    #[arg(long, env, action = ArgAction::Set, value_name = "BOOL", value_parser = BoolishValueParser::new())]
    #[arg(num_args = 0..=1, require_equals = true, default_value = "false", default_missing_value = "true")]
    #[arg(hide_default_value = true, hide_possible_values = true)]
    pub(super) local: bool,

    /// Serve the GameServer in this YAML or JSON file, and load it again whenever it is written
    #[arg(long, short, env, default_value = "", hide_default_value = true)]
    pub(super) file: String,

    /// Where to listen. Empty means everywhere, and the SDK asks for no credential
    #[arg(long, env, value_name = "HOST", default_value = "localhost")]
    pub(super) address: String,

    /// The port for gRPC; 0 picks a free one
    #[arg(long, env, value_name = "N", default_value_t = SDK_GRPC_PORT)]
    pub(super) grpc_port: u16,

    /// The port for REST; 0 picks a free one
    #[arg(long, env, value_name = "N", default_value_t = SDK_HTTP_PORT)]
    pub(super) http_port: u16,

    /// Wait this long before listening
    #[arg(long, env, value_name = "SECONDS", default_value_t = 0)]
    pub(super) delay: u32,

    /// Exit after listening for this long; 0 is never
    #[arg(long, env, value_name = "SECONDS", default_value_t = 0)]
    pub(super) timeout: u32,

    /// Exit with code 1 unless the game made these calls and no others, such as ready,health,shutdown
    #[arg(long, env, value_name = "CALLS", default_value = "", hide_default_value = true)]
    pub(super) test: String,

    /// What to call the game in the verdict of --test
    #[arg(long, env, value_name = "NAME", default_value = "the game", hide_default_value = true)]
    pub(super) sdk_name: String,

    /// Known only to be refused. KUBECONFIG is not read, since it is often set for kubectl.
    #[arg(long, hide = true)]
    pub(super) kubeconfig: Option<String>,

    /// Agones' other flags, which have nothing to act on here.
    #[arg(long = "feature-gates", hide = true, num_args = 0..=1)]
    #[arg(aliases = ["health-port", "graceful-termination", "request-rate-limit", "gameserver-name", "pod-namespace"])]
    _without_effect: Vec<String>,
}
