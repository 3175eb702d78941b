//! The flags of `regatta up`, of `down`, and of backups.

use std::{net::IpAddr, ops::RangeInclusive, path::PathBuf};

use clap::{Args, Parser};

use super::{
    AllocatorService, PublicAddress,
    values::{image_mapping, port_range},
};

#[derive(Parser)]
pub(crate) struct Up {
    /// Read flags from this YAML file, whose keys are their names. The command line wins
    #[arg(long, value_name = "FILE")]
    pub(crate) config: Option<PathBuf>,

    /// Also start a Fleet of the demo game, and allocate one of its servers
    #[arg(long)]
    pub(crate) demo: bool,

    /// Where the database, the logs and the kubeconfig go [default: ~/.local/share/regatta]
    #[arg(long, value_name = "DIR")]
    pub(crate) data_dir: Option<PathBuf>,

    /// Where the API listens. Whoever can write to it can run commands on this machine
    #[arg(long, value_name = "IP", default_value = "127.0.0.1")]
    pub(crate) api_address: IpAddr,

    /// The API's port; 0 picks a free one
    #[arg(long, value_name = "N", default_value_t = 6767)]
    pub(crate) api_port: u16,

    /// Serve /metrics on this port of the API's address, to anyone who reaches it; 0 picks a free one
    #[arg(long, value_name = "N")]
    pub(crate) metrics_port: Option<u16>,

    #[command(flatten)]
    pub(crate) allocator: AllocatorService,

    /// Where the allocator service listens
    #[arg(long, value_name = "IP", default_value = "127.0.0.1", requires = "allocator_port")]
    pub(crate) allocator_address: IpAddr,

    /// The ports that games get
    #[arg(long, value_name = "MIN-MAX", default_value = "7000-8000", value_parser = port_range)]
    pub(crate) port_range: RangeInclusive<u16>,

    /// The IP address or host name that players are told
    #[arg(long, value_name = "HOST", default_value = "127.0.0.1")]
    pub(crate) address: PublicAddress,

    /// Run COMMAND for containers of IMAGE. It is split into words as a shell would; may be repeated
    #[arg(long = "image", value_name = "IMAGE=COMMAND", value_parser = image_mapping)]
    pub(crate) images: Vec<(String, Vec<String>)>,

    /// Leave all games running after Ctrl-C, as after SIGTERM; the next `regatta up` adopts them
    #[arg(long)]
    pub(crate) keep_games: bool,
}

#[derive(Args)]
pub(crate) struct Down {
    /// End the matches, instead of waiting for them
    #[arg(long)]
    pub(crate) now: bool,

    /// The data folder [default: ~/.local/share/regatta]
    #[arg(long, value_name = "DIR")]
    pub(crate) data_dir: Option<PathBuf>,
}

#[derive(Args)]
pub(crate) struct Backup {
    /// The backup. It holds the values of Secrets
    pub(crate) file: PathBuf,

    /// The data folder [default: ~/.local/share/regatta]
    #[arg(long, value_name = "DIR")]
    pub(crate) data_dir: Option<PathBuf>,
}
