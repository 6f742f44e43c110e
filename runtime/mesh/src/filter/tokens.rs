//! Cuts the text of a filter into tokens.

use super::{Field, Literal, Op};

const KEYWORDS: [&str; 8] = ["AND", "OR", "NOT", "IN", "BETWEEN", "LIKE", "IS", "NULL"];
const COMPARISONS: [(&str, Op); 8] = [
    ("<=", Op::AT_MOST),
    (">=", Op::AT_LEAST),
    ("<>", Op::UNEQUAL),
    ("!=", Op::UNEQUAL),
    ("==", Op::EQUAL),
    ("=", Op::EQUAL),
    ("<", Op::LESS),
    (">", Op::GREATER),
];

#[derive(Clone, Debug, PartialEq)]
pub enum Token {
    /// A keyword in capitals, a bracket or a comma.
    Sign(&'static str),
    Op(Op),
    Field(Field),
    Literal(Literal),
    End,
}

/// The byte at which a filter is wrong, and how.
pub type Mistake = (usize, String);

/// Each token with the byte at which it starts.
pub fn tokens(text: &str) -> Result<Vec<(usize, Token)>, Mistake> {
    let (mut rest, mut tokens) = (text.trim_start(), Vec::new());
    while !rest.is_empty() {
        let at = text.len() - rest.len();
        // In SQL `status = "late"` compares two fields. Here it would silently match nothing.
        let wants_value = matches!(tokens.last(), Some((_, Token::Op(_) | Token::Sign(","))))
            || matches!(tokens[..], [.., (_, Token::Sign("IN")), (_, Token::Sign("("))]);
        if wants_value && rest.starts_with('"') {
            return Err((at, "text goes between two '; for a field, write $.\"name\"".into()));
        }
        tokens.push((at, token(&mut rest).map_err(|cause| (at, cause))?));
        rest = rest.trim_start();
    }
    tokens.push((text.len(), Token::End));
    Ok(tokens)
}

fn skip(rest: &mut &str, start: &str) -> bool {
    rest.strip_prefix(start).map(|after| *rest = after).is_some()
}

fn take<'a>(rest: &mut &'a str, mut wanted: impl FnMut(char) -> bool) -> &'a str {
    let (taken, after) = rest.split_at(rest.find(|it| !wanted(it)).unwrap_or(rest.len()));
    *rest = after;
    taken
}

fn is_in_name(character: char) -> bool {
    character.is_alphanumeric() || character == '_'
}

fn token(rest: &mut &str) -> Result<Token, String> {
    if let Some((_, op)) = COMPARISONS.iter().find(|(sign, _)| skip(rest, sign)) {
        return Ok(Token::Op(*op));
    }
    if let Some(sign) = ["(", ")", ","].into_iter().find(|sign| skip(rest, sign)) {
        return Ok(Token::Sign(sign));
    }
    let mut after = *rest;
    let word = take(&mut after, |it| is_in_name(it) || it == '.').to_ascii_uppercase();
    let keyword = KEYWORDS.into_iter().find(|it| *it == word).map(Token::Sign);
    let truth = ["FALSE", "TRUE"].into_iter().position(|it| it == word);
    if let Some(token) = keyword.or(truth.map(|it| Token::Literal(Literal::Bool(it == 1)))) {
        *rest = after;
        return Ok(token);
    }
    match rest.chars().next().unwrap_or_default() {
        '\'' => quoted(rest, "'").map(|text| Token::Literal(Literal::Text(text.into()))),
        '0'..='9' | '-' | '+' | '.' => number(rest).map(Token::Literal),
        first if is_in_name(first) || first == '"' || first == '$' => field(rest).map(Token::Field),
        '&' | '|' | '!' => Err("write AND, OR and NOT as words".into()),
        '‘' | '’' | '“' | '”' => {
            Err("the quotes are curly: put text between two plain '".into())
        }
        other => Err(format!("{other:?} has no meaning here")),
    }
}

/// A quote that is doubled stands for itself.
fn quoted(rest: &mut &str, quote: &str) -> Result<String, String> {
    let mut pieces = Vec::new();
    while skip(rest, quote) {
        let (piece, after) = rest.split_once(quote).ok_or(format!("this {quote} is not closed"))?;
        pieces.push(piece);
        *rest = after;
    }
    Ok(pieces.join(quote))
}

fn number(rest: &mut &str) -> Result<Literal, String> {
    let mut before = 'e';
    let text = take(rest, |it| {
        let may_sign = std::mem::replace(&mut before, it).eq_ignore_ascii_case(&'e');
        is_in_name(it) || it == '.' || may_sign && matches!(it, '-' | '+')
    });
    let float = text.parse().ok().filter(|it: &f64| it.is_finite()).map(Literal::Float);
    let integer =
        text.parse().map(Literal::Signed).or_else(|_| text.parse().map(Literal::Unsigned));
    integer.ok().or(float).ok_or("this is not a number: text and dates go between two '".into())
}

fn field(rest: &mut &str) -> Result<Field, String> {
    let mut field = Field::default();
    let mut more = !skip(rest, "$") || skip(rest, ".");
    while more {
        let name = match rest.starts_with('"') {
            true => quoted(rest, "\"")?,
            false => take(rest, is_in_name).into(),
        };
        if name.is_empty() || name.contains('\0') {
            return Err("this field lacks a name".into());
        }
        field.push(&name);
        more = skip(rest, ".");
    }
    match rest.starts_with('-') {
        true => Err("a name that has a `-` goes between two \"".into()),
        false => Ok(field),
    }
}
