//! What a call costs. Prices are exact decimals, rounded up once per call.

use rust_decimal::Decimal;
use serde::{Deserialize, Serialize};

use crate::{
    Refusal, Text,
    credit::Amount,
    is_default,
    request::{self, Content, Fields, Framing},
    route::number,
};

/// Where providers put the response inside a stream's events: Anthropic's `message_start`, OpenAI's `response.*`.
const ENVELOPES: [&str; 2] = ["/message", "/response"];

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Quantity {
    /// A field of the request.
    Request(Text),
    /// A field of the answer, or of its events.
    Usage(Text),
    /// A header of the answer.
    Header(Text),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Rate {
    pub of: Quantity,
    pub each: Decimal,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Price {
    pub fixed: Decimal,
    pub rates: Vec<Rate>,
    pub hold: Option<Amount>,
    pub min_hold: Option<Amount>,
}

/// A price, applied to one request. The call carries it, so a later change of price does not reach the call.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Quote {
    pub hold: Amount,
    pub min_hold: Amount,
    /// The part of the cost that the request alone decides.
    known: Decimal,
    /// The rates that depend on the answer.
    #[serde(default, skip_serializing_if = "is_default")]
    metered: Vec<Rate>,
}

impl Price {
    pub(crate) fn pointers(&self) -> impl Iterator<Item = &Text> {
        self.rates
            .iter()
            .filter_map(|rate| if let Quantity::Request(pointer) = &rate.of { Some(pointer) } else { None })
    }

    pub fn quote(&self, fields: &Fields) -> Result<Quote, Refusal> {
        let too_large = || Refusal::Invalid("the price of this request is over the limit; nothing was sent".into());
        let (mut known, mut metered) = (self.fixed, Vec::new());
        for rate in &self.rates {
            let Quantity::Request(pointer) = &rate.of else {
                metered.push(rate.clone());
                continue;
            };
            let quantity = fields.quantity(pointer)?.ok_or_else(|| request::unusable(pointer, "is missing"))?;
            known = rate.add_to(known, quantity).ok_or_else(too_large)?;
        }
        let least = Amount::rounded_up(known).ok_or_else(too_large)?;
        let hold = self.hold.unwrap_or(least).max(least);
        Ok(Quote { hold, min_hold: self.min_hold.unwrap_or(hold).clamp(least, hold), known, metered })
    }
}

impl Rate {
    fn add_to(&self, sum: Decimal, quantity: Decimal) -> Option<Decimal> {
        sum.checked_add(self.each.checked_mul(quantity)?)
    }
}

/// Collects the usage that an answer reports.
pub struct Meter<'a> {
    quote: &'a Quote,
    /// For each metered rate, the latest quantity seen. Streams report running totals.
    seen: Vec<Option<Decimal>>,
    /// A quantity was there, but was not a number of zero or more.
    is_garbled: bool,
}

impl<'a> Meter<'a> {
    pub fn new(quote: &'a Quote) -> Self {
        Self { quote, seen: vec![None; quote.metered.len()], is_garbled: false }
    }

    fn usage(&self) -> impl Iterator<Item = (usize, &'a Text)> + use<'a> {
        let usage = |(index, rate): (usize, &'a Rate)| {
            if let Quantity::Usage(at) = &rate.of { Some((index, at)) } else { None }
        };
        self.quote.metered.iter().enumerate().filter_map(usage)
    }

    /// The fields that `read_fields` wants of a JSON answer.
    pub fn pointers(&self) -> Vec<Text> {
        self.usage().map(|(_, pointer)| pointer.clone()).collect()
    }

    pub fn read_fields(&mut self, fields: &Fields) {
        for (index, pointer) in self.usage() {
            self.read(index, fields, pointer);
        }
    }

    fn read(&mut self, index: usize, fields: &Fields, pointer: &str) {
        let is_null = fields.get(pointer).is_ok_and(|field| field.is_some_and(|it| it.text.as_deref() == Some("null")));
        match fields.quantity(pointer) {
            Ok(quantity) => self.seen[index] = quantity.or(self.seen[index]),
            Err(_) => self.is_garbled |= !is_null,
        }
    }

    pub fn read_headers<'h>(&mut self, header: impl Fn(&str) -> Option<&'h str>) {
        for (seen, rate) in self.seen.iter_mut().zip(&self.quote.metered) {
            if let Quantity::Header(name) = &rate.of {
                *seen = header(name).and_then(|text| number(text.trim())).filter(|quantity| *quantity >= Decimal::ZERO);
                self.is_garbled |= seen.is_none() && header(name).is_some();
            }
        }
    }

    pub fn read_event(&mut self, data: &[u8]) {
        for (index, pointer) in self.usage() {
            let last_step = pointer.rsplit('/').next().unwrap_or_default();
            let is_a_name =
                last_step.starts_with(|letter: char| letter.is_ascii_alphabetic()) && !last_step.contains('~');
            if is_a_name && memchr::memmem::find(data, last_step.as_bytes()).is_none() {
                continue;
            }
            let wrapped = ENVELOPES.map(|envelope| Text::from(envelope) + pointer);
            // A place that has a rate of its own must not be counted twice.
            let wrapped = wrapped.into_iter().filter(|place| self.usage().all(|(_, other)| other != place));
            let places: Vec<_> = [pointer.clone()].into_iter().chain(wrapped).collect();
            if let Ok(Content { fields, .. }) = Content::read(&Framing::json(), data, places.clone()) {
                places.iter().for_each(|place| self.read(index, &fields, place));
            }
        }
    }

    /// `None` if the price depends on usage and none, or nonsense, was reported. One quantity that is absent beside others is zero.
    pub fn cost(&self) -> Option<Amount> {
        let any_seen = |of: Vec<usize>| of.is_empty() || of.iter().any(|index| self.seen[*index].is_some());
        let is_reported = !self.is_garbled
            && any_seen(self.usage().map(|(index, _)| index).collect())
            && any_seen((0..self.seen.len()).collect());
        let mut rates = self.quote.metered.iter().zip(&self.seen);
        let exact = rates.try_fold(self.quote.known, |sum, (rate, seen)| rate.add_to(sum, seen.unwrap_or_default()));
        Amount::rounded_up(exact.filter(|_| is_reported)?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn quote(rates: &[(Quantity, &str)], request: &str) -> Result<Quote, Refusal> {
        let rates = rates.iter().map(|(of, each)| Rate { of: of.clone(), each: each.parse().unwrap() }).collect();
        let price = Price { rates, hold: "20".parse().ok(), min_hold: "1".parse().ok(), ..Price::default() };
        price.quote(
            &Content::read(&Framing::json(), request.as_bytes(), price.pointers().cloned().collect()).unwrap().fields,
        )
    }

    #[test]
    fn usage_is_merged_across_events_and_rounded_once() {
        let rates =
            [(Quantity::Usage("/usage/in".into()), "0.0000001"), (Quantity::Usage("/usage/out".into()), "0.0000002")];
        let quote = quote(&rates, "{}").unwrap();
        let mut meter = Meter::new(&quote);
        assert_eq!(meter.cost(), None);
        for event in
            [r#"{"message":{"usage":{"in":3,"out":1}}}"#, r#"{"usage":{"out":9}}"#, r#"{"usage":null}"#, "[DONE]"]
        {
            meter.read_event(event.as_bytes());
        }
        assert_eq!(meter.cost(), Some(Amount::from_millionths(3)));
    }

    #[test]
    fn usage_that_is_garbled_or_missing_is_not_taken_for_zero() {
        let quote = quote(
            &[
                (Quantity::Usage("/n".into()), "1"),
                (Quantity::Usage("/m".into()), "1"),
                (Quantity::Header("x".into()), "1"),
            ],
            "{}",
        )
        .unwrap();
        let cases = [
            (r#"{"n":1,"m":null}"#, Some("2"), Some("3")),
            (r#"{"n":1}"#, None, Some("1")),
            (r#"{"n":1,"m":"many"}"#, None, None),
            (r#"{"n":1}"#, Some("-2"), None),
            ("{}", Some("2"), None),
        ];
        for (answer, header, cost) in cases {
            let mut meter = Meter::new(&quote);
            meter.read_fields(&Content::read(&Framing::json(), answer.as_bytes(), meter.pointers()).unwrap().fields);
            meter.read_headers(|_| header);
            assert_eq!(meter.cost().map(|cost| cost.to_string()).as_deref(), cost, "{answer} {header:?}");
        }
    }

    #[test]
    fn what_the_request_decides_is_always_held_in_full() {
        let rates = [(Quantity::Request("/seconds".into()), "2")];
        let long = quote(&rates, r#"{"seconds":"50"}"#).unwrap();
        assert_eq!((long.min_hold.to_string(), long.hold.to_string()), ("100".into(), "100".into()));
        for request in
            ["{}", r#"{"seconds":-1}"#, r#"{"seconds":"x"}"#, r#"{"seconds":1,"seconds":9}"#, r#"{"seconds":1e27}"#]
        {
            assert!(quote(&rates, request).is_err(), "{request}");
        }
    }
}
