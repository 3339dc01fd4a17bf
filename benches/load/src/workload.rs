//! What is sent, and what must come back.

use std::mem::MaybeUninit;

use httparse::{ParserConfig, Status};

use crate::Result;
use crate::options::{Mode, Options};

const KEY_TEMPLATE: &str = "00000000-0000-0000-0000-000000000000";

/// A prime: stepping by it visits every used key, old and new ones mixed.
const REPEAT_STRIDE: u128 = 2_147_483_647;

pub struct Workload {
    mode: Mode,
    seed: u64,
    used_keys: u64,
    request: Vec<u8>,
    key_offset: usize,
    expected_body: Vec<u8>,
}

impl Workload {
    pub fn new(options: &Options) -> Result<Self> {
        let body = json_body(options.body_bytes)?;
        let mut request = format!(
            "POST {} HTTP/1.1\r\nHost: {}\r\nAccept: application/json\r\n\
             Authorization: Bearer benchmark-5f1c9a7e3b2d48c6a0e4d7b9\r\n\
             Content-Type: application/json\r\nContent-Length: {}\r\n",
            options.path,
            options.addresses[0],
            body.len(),
        );
        let mut key_offset = 0;
        if options.mode != Mode::Unkeyed {
            request += "Idempotency-Key: ";
            key_offset = request.len();
            request += KEY_TEMPLATE;
            request += "\r\n";
        }
        Ok(Self {
            mode: options.mode,
            seed: options.seed,
            used_keys: options.used_keys,
            request: format!("{request}\r\n{body}").into_bytes(),
            key_offset,
            expected_body: std::fs::read(&options.expect_body)
                .map_err(|error| format!("{}: {error}", options.expect_body.display()))?,
        })
    }

    /// The bytes of this run's request with the given number.
    pub fn request(&mut self, number: u64) -> &[u8] {
        let index = match self.mode {
            Mode::Unkeyed => return &self.request,
            Mode::New => self.used_keys + number,
            Mode::Replay | Mode::Running => {
                (u128::from(number) * REPEAT_STRIDE % u128::from(self.used_keys)) as u64
            }
        };
        // An odd multiplier keeps keys distinct and scatters them as random UUIDs would be.
        let scattered = index.wrapping_mul(0x9e37_79b9_7f4a_7c15);
        let mut bits = (u128::from(self.seed) << 64) | u128::from(scattered);
        let key = &mut self.request[self.key_offset..][..KEY_TEMPLATE.len()];
        for digit in key.iter_mut().filter(|byte| **byte != b'-') {
            *digit = b"0123456789abcdef"[(bits & 0xf) as usize];
            bits >>= 4;
        }
        &self.request
    }

    /// Whether `received` is a whole response yet. A wrong response is an error.
    pub fn is_answered_by(&self, received: &[u8]) -> Result<bool> {
        let mut headers = [const { MaybeUninit::uninit() }; 32];
        let mut response = httparse::Response::new(&mut []);
        let Status::Complete(head_length) = ParserConfig::default()
            .parse_response_with_uninit_headers(&mut response, received, &mut headers)?
        else {
            return Ok(false);
        };
        let header = |name: &str| {
            let found =
                response.headers.iter().find(|header| header.name.eq_ignore_ascii_case(name));
            found.map(|header| header.value)
        };
        let wrong = |what: &str| format!("{what}:\n{}", String::from_utf8_lossy(received));

        let length = header("content-length").ok_or_else(|| wrong("no Content-Length"))?;
        let body = &received[head_length..];
        if body.len() < str::from_utf8(length)?.parse()? {
            return Ok(false);
        }
        let (status, body_is_right) = match self.mode {
            Mode::Running => (409, String::from_utf8_lossy(body).contains("in-progress")),
            _ => (201, body == self.expected_body),
        };
        if response.code != Some(status) {
            return Err(wrong("wrong status").into());
        }
        if !body_is_right {
            return Err(wrong("wrong body").into());
        }
        if header("idempotent-replayed") != (self.mode == Mode::Replay).then_some(b"true") {
            return Err(wrong("wrong or missing Idempotent-Replayed").into());
        }
        Ok(true)
    }
}

/// A charge of exactly `size` bytes. It grows by fields, unsorted, so a parser's work grows too.
fn json_body(size: usize) -> Result<String> {
    const END: &str = r#""note":""}}"#;
    let mut body =
        String::from(r#"{"currency":"eur","amount":4200,"customer":"cus_8Hq2LmX4","metadata":{"#);
    let smallest = body.len() + END.len();
    let mut room = size.checked_sub(smallest).ok_or(format!("--body-bytes is below {smallest}"))?;
    for number in 1u32.. {
        let name = number.wrapping_mul(0x9e37_79b9);
        let field = format!(r#""f{name:08x}":"order line {number}","#);
        let Some(left) = room.checked_sub(field.len()) else { break };
        body += &field;
        room = left;
    }
    Ok(format!(r#"{body}"note":"{}"}}}}"#, "x".repeat(room)))
}
