//! Amounts of money, and the signs and codes that say which currency they are in.

use std::borrow::Cow;

use crate::Error;
use crate::table::Cell;

/// Not all of ISO 4217, in which AMD, ALL and TOP are currencies too.
const CODES: &str = "AED ARS AUD BDT BGN BRL CAD CHF CLP CNY COP CZK DKK EGP EUR GBP HKD HUF IDR ILS \
    INR ISK JPY KES KRW KWD KZT MXN MYR NGN NOK NZD PHP PKR PLN QAR RON RSD RUB SAR SEK SGD THB TRY \
    TWD UAH USD VND ZAR";

/// Each sign and the currencies that use it. A sign comes before those that it contains.
const SIGNS: [(&str, &str); 32] = [
    ("US$", "USD"),
    ("CA$", "CAD"),
    ("AU$", "AUD"),
    ("NZ$", "NZD"),
    ("HK$", "HKD"),
    ("NT$", "TWD"),
    ("MX$", "MXN"),
    ("C$", "CAD"),
    ("A$", "AUD"),
    ("S$", "SGD"),
    ("R$", "BRL"),
    ("$", "USD CAD AUD NZD SGD HKD TWD MXN ARS CLP COP"),
    ("€", "EUR"),
    ("£", "GBP"),
    ("¥", "JPY CNY"),
    ("￥", "JPY CNY"),
    ("円", "JPY"),
    ("元", "CNY TWD"),
    ("RMB", "CNY"),
    ("₹", "INR"),
    ("₩", "KRW"),
    ("₪", "ILS"),
    ("₺", "TRY"),
    ("₽", "RUB"),
    ("₴", "UAH"),
    ("฿", "THB"),
    ("₱", "PHP"),
    ("₫", "VND"),
    ("zł", "PLN"),
    ("Kč", "CZK"),
    ("kr", "SEK NOK DKK ISK"),
    ("Fr", "CHF"),
];

/// The signs, and the codes in capitals, that a text such as a title has in it.
pub fn named_in(text: &str) -> impl Iterator<Item = &'static str> {
    let words = text.split(|letter: char| !letter.is_alphabetic());
    let is_word =
        |sign: &str| sign.chars().all(|letter| letter.is_alphabetic() && letter < '\u{1000}');
    let has = |sign: &&str| match is_word(sign) {
        // "Fr" is also Friday.
        true => *sign != "Fr" && words.clone().any(|word| word == *sign),
        false => text.contains(sign),
    };
    let sign = SIGNS.iter().map(|&(sign, _)| sign).find(has);
    words.filter_map(|word| CODES.split_whitespace().find(|&code| code == word)).chain(sign)
}

/// Whether the word is a code or a sign, in any case.
pub fn is_known(word: &str) -> bool {
    word.len() == 3 && CODES.split(' ').any(|code| code.eq_ignore_ascii_case(word))
        || SIGNS.iter().any(|(sign, _)| sign.eq_ignore_ascii_case(word))
}

pub fn fits(named: &str, code: &str) -> bool {
    let mut signs = SIGNS.iter().filter(|(sign, _)| sign.eq_ignore_ascii_case(named));
    named.eq_ignore_ascii_case(code)
        || signs.any(|(_, codes)| codes.split(' ').any(|used| used.eq_ignore_ascii_case(code)))
}

/// The problem with money that is `named` otherwise than the organisation's `code`.
pub fn mismatch(named: &str, code: &str) -> String {
    format!(
        "is in {named}, but the organisation's currency is {code}, and currencies cannot be \
         mixed; convert it to {code}"
    )
}

/// An amount's number with its minus sign or brackets, and the words before and after the digits.
pub(super) fn split(text: &str) -> (Cow<'_, str>, Vec<&str>) {
    let is_digit = |letter: char| letter.is_ascii_digit();
    let (Some(first), Some(last)) = (text.find(is_digit), text.rfind(is_digit)) else {
        return (text.into(), Vec::new());
    };
    // The point belongs to the number in "$.50", and to the sign in "kr.50".
    let bare = text[..first].strip_suffix(['.', ',']).filter(|b| !b.ends_with(char::is_alphabetic));
    let (before, after) = (bare.unwrap_or(&text[..first]), &text[last + 1..]);
    // "25,-" is a round amount, and not a negative one.
    let after = after.strip_prefix(",-").or_else(|| after.strip_prefix(".-")).unwrap_or(after);
    let is_sign = |letter: char| "-−–+()".contains(letter);
    let signs = |side: &str| String::from_iter(side.chars().filter(|&letter| is_sign(letter)));
    let number = format!("{}{}{}", signs(before), &text[before.len()..=last], signs(after));
    let is_gap = |letter: char| is_sign(letter) || letter.is_whitespace() || letter == '.';
    let words = before.split(is_gap).chain(after.split(is_gap));
    (number.into(), words.filter(|word| !word.is_empty()).collect())
}

impl Cell<'_> {
    /// An amount that is not negative, in the currency with this ISO code.
    pub fn money(self, code: &str) -> Result<f64, Error> {
        /// Past this, an `f64` no longer holds every cent.
        const MOST: f64 = 1e13;
        let (number, words) = split(self.text);
        let not_money = || self.error("is not an amount of money; write it like 2.50");
        if let Some(word) = words.into_iter().find(|word| !fits(word, code)) {
            let is_code = word.len() == 3 && word.bytes().all(|byte| byte.is_ascii_uppercase());
            let is_currency = is_code || is_known(word);
            return Err(if is_currency { self.error(mismatch(word, code)) } else { not_money() });
        }
        match self.number_in(&number)? {
            Some(..0.0) => Err(self.error("is negative, and a price cannot be; give 0 or more")),
            Some(amount @ ..=MOST) => Ok(amount),
            _ => Err(not_money()),
        }
    }
}
