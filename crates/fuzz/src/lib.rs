//! What must hold of atmost's own parsers for any input. Each check panics if it does not.

mod json;

use std::{collections::HashMap, io::BufReader};

use atmost_core::{
    Text,
    credit::Amount,
    digest::Digest,
    request::{Content, Framing, path::Path},
    stream::EventScanner,
};
use percent_encoding::percent_decode;
use rust_decimal::Decimal;

pub type Check = fn(&[u8], &mut Ledger);

pub struct Target {
    pub name: &'static str,
    pub check: Check,
    /// A valid input to start from.
    pub seed: &'static str,
}

const MULTIPART: &str = "--b\r\nContent-Disposition: form-data; name=\"a[b]\"\r\n\r\n1\r\n\
    --b\r\nContent-Disposition: form-data; name=\"f\"; filename=\"x\"\r\n\r\nRIFF\r\n--b--\r\n";

pub const TARGETS: [Target; 6] = [
    Target { name: "json", check: json, seed: r#"{"b":[1.0,true,null],"a":{"b":"é\u00e9\ud83d\ude00\n"},"a":-2e3}"# },
    Target { name: "form", check: form, seed: "b=x+y&a%5Bb%5D=%32&i[][a]=1&i[][b]=2&b=" },
    Target { name: "multipart", check: multipart, seed: MULTIPART },
    Target { name: "path", check: path, seed: "/v1/mod%65ls/a%2Fb:run" },
    Target { name: "stream", check: stream, seed: "data: {\"why\":null}\r\n\r\n: x\n\nevent: stop\ndata: [DONE]\n\n" },
    Target { name: "amount", check: amount, seed: "0012.500100" },
];

/// Every meaning seen so far, with its fingerprint. Two inputs share a fingerprint just when they share a meaning.
#[derive(Default)]
pub struct Ledger {
    by_fingerprint: HashMap<Digest<32>, String>,
    by_meaning: HashMap<String, Digest<32>>,
}

impl Ledger {
    pub fn meanings(&self) -> usize {
        self.by_meaning.len()
    }

    fn note(&mut self, fingerprint: Digest<32>, meaning: impl std::fmt::Debug) {
        if self.meanings() > 100_000 {
            *self = Self::default();
        }
        let meaning = format!("{meaning:?}");
        assert_eq!(*self.by_fingerprint.entry(fingerprint).or_insert_with(|| meaning.clone()), meaning, "a collision");
        assert_eq!(
            *self.by_meaning.entry(meaning).or_insert(fingerprint),
            fingerprint,
            "one meaning, two fingerprints"
        );
    }
}

/// Also checks that the result does not depend on how the bytes arrive.
fn read(content_type: &str, body: &[u8]) -> Option<Content> {
    let framing = Framing { content_type: content_type.into(), ..Framing::default() };
    let wanted = || vec![Text::from("/a/b"), Text::from("/b/0")];
    let whole = Content::read(&framing, body, wanted()).ok();
    let in_pieces = Content::read(&framing, BufReader::with_capacity(1 + body.len() % 7, body), wanted()).ok();
    let seen = |content: &Content| (content.digest, content.fields.get("/a/b").map(|field| field.cloned()));
    assert_eq!(whole.as_ref().map(seen), in_pieces.as_ref().map(seen));
    whole
}

fn json(body: &[u8], ledger: &mut Ledger) {
    let is_within_limits = body.len() < 10_000 && body.iter().filter(|byte| b"[{".contains(byte)).count() < 100;
    let content = read("application/json", body);
    if is_within_limits && !body.is_empty() {
        let meaning = json::meaning(body);
        assert_eq!(content.is_some(), meaning.is_some(), "another parser disagrees on whether this is JSON");
        content.into_iter().for_each(|content| ledger.note(content.digest, &meaning));
    }
}

fn form(body: &[u8], ledger: &mut Ledger) {
    let content = read("application/x-www-form-urlencoded", body).expect("any bytes are a form");
    if body.first().is_none_or(|first| *first <= b' ' || b"{[".contains(first)) {
        return ledger.note(content.digest, ("taken as bytes", body));
    }
    let spaced: Vec<_> = body.iter().map(|&byte| if byte == b'+' { b' ' } else { byte }).collect();
    let mut lists = std::collections::BTreeMap::<_, Vec<_>>::new();
    for pair in spaced.split(|byte| *byte == b'&').filter(|pair| !pair.is_empty()) {
        let mut halves = pair.splitn(2, |byte| *byte == b'=').map(|half| percent_decode(half).collect::<Vec<_>>());
        let (name, value) = (halves.next().unwrap_or_default(), halves.next().unwrap_or_default());
        let list = name[..name.windows(2).position(|two| two == b"[]").unwrap_or(name.len())].to_vec();
        lists.entry(list).or_default().push((name, value));
    }
    ledger.note(content.digest, lists);
}

/// The input is tried both as a whole body, and as the content of a part under two boundaries.
fn multipart(input: &[u8], ledger: &mut Ledger) {
    read("multipart/form-data; boundary=b", input);
    for boundary in ["first-2f9c41d7e8a0b365c1d4", "second-77aa01c3f5e94d28b6c0"] {
        let head = format!("--{boundary}\r\nContent-Disposition: form-data; name=\"file\"\r\n\r\n");
        let body = [head.as_bytes(), input, format!("\r\n--{boundary}--\r\n").as_bytes()].concat();
        if !input.windows(boundary.len()).any(|window| window == boundary.as_bytes()) {
            let content = read(&format!("multipart/form-data; boundary={boundary}"), &body);
            ledger.note(content.expect("a well-formed body").digest, input);
        }
    }
}

fn path(input: &[u8], ledger: &mut Ledger) {
    let Some((text, path)) = str::from_utf8(input).ok().and_then(|text| Some((text, Path::parse(text).ok()?))) else {
        return;
    };
    let decoded = percent_decode(input).collect::<Vec<_>>();
    assert!(!decoded.split(|byte| b"/\\".contains(byte)).any(|step| step == b".." || step == b"."));
    let steps = text.split('/').filter(|step| !step.is_empty()).map(|step| percent_decode(step.as_bytes()).collect());
    let fingerprint = read("", b"").expect("an empty body").fingerprint("POST", &path, "", std::iter::empty());
    ledger.note(fingerprint, steps.collect::<Vec<Vec<_>>>());
}

fn stream(input: &[u8], _: &mut Ledger) {
    let endings = ["[DONE]", "stop", "/why"].map(Text::from);
    let scan = |bytes: &[u8], piece: usize| {
        let mut scanner = EventScanner::new(&endings, None);
        bytes.chunks(piece).for_each(|piece| scanner.feed(piece));
        (scanner.safe_bytes() as usize, scanner.has_ended())
    };
    let (safe, ended) = scan(input, usize::MAX);
    assert_eq!(scan(input, 1 + input.len() % 5), (safe, ended), "how the bytes were split made a difference");
    assert_eq!(scan(&input[..safe], usize::MAX), (safe, false), "callers get whole events, and never the last one");
}

fn amount(input: &[u8], _: &mut Ledger) {
    let Ok(text) = str::from_utf8(input) else { return };
    if let Ok(amount) = Amount::from_number(text) {
        assert!((Amount::ZERO..=Amount::MAX).contains(&amount));
        assert_eq!(amount.to_string().parse(), Ok(amount));
        if let Ok(exact) = Decimal::from_str_exact(text) {
            assert_eq!(Decimal::from_str_exact(&amount.to_string()), Ok(exact), "it was rounded");
        }
    }
}
