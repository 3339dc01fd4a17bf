//! The command line.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

use crate::Result;

const HELP: &str = "\
Usage: load --address IP:PORT --expect-body FILE (--seconds S | --requests N) [OPTIONS]

Sends POST requests and exits with status 1 at the first wrong response.

  --address IP:PORT   The server. If it is repeated, the servers share the connections evenly
  --expect-body FILE  The body that every 201 must have
  --seconds S         Stop sending after this long
  --requests N        Stop sending after this many
  --mode MODE         new: a fresh key each time; expects 201, not marked as a replay (default)
                      replay: keys that have finished; expects 201, marked as a replay
                      running: keys that are in flight; expects 409 in-progress
                      unkeyed: no key; expects 201, not marked as a replay
  --seed N            Selects the sequence of keys (default 0)
  --used-keys N       How many keys of the sequence earlier runs used: `new` goes on after
                      them, `replay` and `running` repeat them (default 0)
  --connections N     Keep-alive connections (default 64)
  --rate N            Requests a second, timed from when each was due (default: closed loop)
  --body-bytes N      Size of the JSON request body (default 250)
  --path PATH         Request path (default /)
";

#[derive(Clone, Copy, PartialEq)]
pub enum Mode {
    New,
    Replay,
    Running,
    Unkeyed,
}

impl FromStr for Mode {
    type Err = &'static str;

    fn from_str(name: &str) -> std::result::Result<Self, Self::Err> {
        match name {
            "new" => Ok(Self::New),
            "replay" => Ok(Self::Replay),
            "running" => Ok(Self::Running),
            "unkeyed" => Ok(Self::Unkeyed),
            _ => Err("expected new, replay, running or unkeyed"),
        }
    }
}

pub struct Options {
    pub addresses: Vec<SocketAddr>,
    pub expect_body: PathBuf,
    pub duration: Option<Duration>,
    pub requests: Option<u64>,
    pub mode: Mode,
    pub seed: u64,
    pub used_keys: u64,
    pub connections: usize,
    pub rate: Option<u32>,
    pub body_bytes: usize,
    pub path: String,
}

impl Options {
    pub fn from_args() -> Result<Self> {
        let mut args = pico_args::Arguments::from_env();
        if args.contains(["-h", "--help"]) {
            print!("{HELP}");
            std::process::exit(0);
        }
        let seconds = args.opt_value_from_str("--seconds")?;
        let options = Self {
            addresses: args.values_from_str("--address")?,
            expect_body: args.value_from_str("--expect-body")?,
            duration: seconds.map(Duration::try_from_secs_f64).transpose()?,
            requests: args.opt_value_from_str("--requests")?,
            mode: args.opt_value_from_str("--mode")?.unwrap_or(Mode::New),
            seed: args.opt_value_from_str("--seed")?.unwrap_or(0),
            used_keys: args.opt_value_from_str("--used-keys")?.unwrap_or(0),
            connections: args.opt_value_from_str("--connections")?.unwrap_or(64),
            rate: args.opt_value_from_str("--rate")?,
            body_bytes: args.opt_value_from_str("--body-bytes")?.unwrap_or(250),
            path: args.opt_value_from_str("--path")?.unwrap_or_else(|| "/".into()),
        };
        if let Some(unknown) = args.finish().first() {
            return Err(format!("unknown argument {}", unknown.display()).into());
        }
        if options.addresses.is_empty() {
            return Err("give --address".into());
        }
        if options.duration.is_none() && options.requests.is_none() {
            return Err("give --seconds or --requests".into());
        }
        if options.connections == 0 || options.rate == Some(0) {
            return Err("--connections and --rate must be at least 1".into());
        }
        if matches!(options.mode, Mode::Replay | Mode::Running) && options.used_keys == 0 {
            return Err("this mode needs --used-keys".into());
        }
        Ok(options)
    }
}
