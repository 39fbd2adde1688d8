//! Rewrites the tokens of clauses that `sqlparser` lacks into ones that it has.

use freshet_plan::logical::RecursionLimit;
use freshet_repr::{Error, Result, error};
use sqlparser::keywords::Keyword;
use sqlparser::tokenizer::{Span, Token, TokenWithSpan, Word};

use super::keywords::{Reservation, is_value_function};
use super::lexer::word;
use super::marks::{
    AS_OF, DISTINCT_SETS, ROWS_FROM, VARIADIC, WITH_TIES, locate, mark_exclusion,
    mark_mutual_recursion,
};
use super::reader::{reservation_of, unexpected_at, word_of};

struct Repair {
    rest: std::vec::IntoIter<TokenWithSpan>,
    done: Vec<TokenWithSpan>,
    group: Group,
    outer_groups: Vec<Group>,
}

/// What has been read since a parenthesis that is still open, or since the start.
#[derive(Default)]
struct Group {
    /// Where its first token lies in `done`.
    start: usize,
    /// Whether it holds a query or statement, and not a call's arguments.
    has_clauses: bool,
    in_from: bool,
    open_brackets: usize,
    /// Where the call that it ends starts in `done`, if that call must move into `ROWS FROM`.
    table_call: Option<usize>,
    /// For each join that awaits its condition, where its right side starts in `done`, and whether
    /// that side has a join that takes no condition.
    open_joins: Vec<(usize, bool)>,
}

pub(super) fn repair(tokens: Vec<TokenWithSpan>) -> Result<Vec<TokenWithSpan>> {
    let done = Vec::with_capacity(tokens.len());
    let mut repair = Repair {
        rest: tokens.into_iter(),
        done,
        group: Group::default(),
        outer_groups: Vec::new(),
    };
    while repair.rest.len() > 0 {
        let is_rewritten = match repair.ahead(0) {
            Token::Word(_) => repair.rewrite()?,
            Token::Mul => repair.star()?,
            Token::Comma => repair.next_locked_table(),
            _ => false,
        };
        if !is_rewritten {
            repair.keep();
        }
    }
    Ok(repair.done)
}

fn keyword(value: impl Into<String>, keyword: Keyword) -> Token {
    Token::Word(Word { value: value.into(), quote_style: None, keyword })
}

fn plain(value: &str) -> Token {
    word(value.to_owned())
}

impl Repair {
    fn ahead(&self, count: usize) -> &Token {
        self.rest.as_slice().get(count).map_or(&Token::EOF, |token| &token.token)
    }

    fn span(&self, ahead: usize) -> Span {
        let rest = self.rest.as_slice();
        rest.get(ahead).or(rest.last()).map_or_else(Span::empty, |token| token.span)
    }

    fn behind(&self, count: usize) -> &Token {
        self.done.iter().nth_back(count).map_or(&Token::EOF, |token| &token.token)
    }

    fn has_words(&self, from: usize, words: &[&str]) -> bool {
        words.iter().enumerate().all(|(index, word)| word_of(self.ahead(from + index)) == *word)
    }

    fn keep(&mut self) {
        let Some(token) = self.rest.next() else { return };
        let mut table_call = None;
        match token.token {
            Token::LParen => {
                let inner = Group { start: self.done.len() + 1, ..Group::default() };
                self.outer_groups.push(std::mem::replace(&mut self.group, inner));
            }
            Token::RParen if let Some(outer) = self.outer_groups.pop() => {
                table_call = std::mem::replace(&mut self.group, outer).table_call;
            }
            Token::LBracket => self.group.open_brackets += 1,
            Token::RBracket => {
                self.group.open_brackets = self.group.open_brackets.saturating_sub(1)
            }
            _ => {}
        }
        self.done.push(token);
        if let Some(start) = table_call {
            self.move_into_rows_from(start);
        }
    }

    /// Puts `tokens` in the place of the next `count`, whose parentheses must pair up.
    fn replace(&mut self, count: usize, tokens: impl IntoIterator<Item = Token>) -> bool {
        let span = Span::union_iter((0..count).map(|ahead| self.span(ahead)));
        self.rest.nth(count - 1);
        self.done.extend(tokens.into_iter().map(|token| TokenWithSpan::new(token, span)));
        true
    }

    fn unsupported(&self, feature: &str) -> Result<bool> {
        Err(locate(Error::unsupported(feature), self.span(0)))
    }

    /// Whether the next word started something that has now been replaced.
    fn rewrite(&mut self) -> Result<bool> {
        if *self.behind(0) == Token::Period {
            return Ok(false);
        }
        let previous = word_of(self.behind(0));
        let next = word_of(self.ahead(1));
        let follows_parenthesis = *self.behind(0) == Token::LParen;
        let follows_group_by = previous == "by" && word_of(self.behind(1)) == "group";
        let leads_item = follows_parenthesis || *self.behind(0) == Token::Comma;
        Ok(match (word_of(self.ahead(0)), next) {
            ("distinct", "from") if previous == "select" => {
                return Err(unexpected_at(self.span(1)));
            }
            ("select" | "where" | "group" | "window" | "order" | "returning", _) => {
                self.group.has_clauses |= word_of(self.ahead(0)) == "select";
                self.group.in_from = false;
                false
            }
            ("from", _) if previous != "distinct" => {
                self.group.in_from = self.group.has_clauses || self.outer_groups.is_empty();
                false
            }
            ("using", "operator") if *self.ahead(2) == Token::LParen => self.sort_operator(),
            (
                "cast" | "extract" | "normalize" | "overlay" | "position" | "substring" | "trim",
                _,
            ) if *self.ahead(1) == Token::LParen && self.at_from_item() => {
                let start = self.done.len();
                self.keep();
                self.keep();
                self.group.table_call = Some(start);
                true
            }
            (value, _)
                if is_value_function(value)
                    && *self.ahead(1) != Token::LParen
                    && self.at_from_item() =>
            {
                self.keep();
                self.move_into_rows_from(self.done.len() - 1);
                true
            }
            ("as", _) if self.at_column_definitions() => {
                self.unsupported("a column definition list")?
            }
            ("join", _) => self.open_join(),
            ("on" | "using", _) => self.close_join(),
            ("with", "mutually") if self.has_words(2, &["recursive"]) => self.mutual_recursion()?,
            ("as", "of") if self.at_time() => self.replace(2, [AS_OF]),
            ("temp" | "temporary" | "unlogged", _) if self.at_kind_of_into() => {
                let is_unlogged = word_of(self.ahead(0)) == "unlogged";
                let kind = if is_unlogged { Keyword::UNLOGGED } else { Keyword::TEMP };
                self.replace(1 + usize::from(next == "table"), [keyword("into", kind)])
            }
            ("table", _) if previous == "into" && word_of(self.behind(1)) != "insert" => {
                self.replace(1, [])
            }
            ("table", _) if self.at_table_query() => {
                self.replace(1, [plain("select"), Token::Mul, plain("from")])
            }
            ("rows", "from") if self.at_rows_from() => self.replace(2, [plain(ROWS_FROM)]),
            ("variadic", _) if leads_item => self.replace(1, [plain(VARIADIC), Token::RArrow]),
            ("exclude", _) if matches!(previous, "preceding" | "following" | "row") => {
                self.frame_exclusion()
            }
            ("fetch", "first" | "next") if !self.done.is_empty() => self.fetch_count()?,
            ("update", _) if previous == "for" => {
                self.replace(1, [keyword("update", Keyword::UPDATE)])
            }
            ("no", "key") if previous == "for" && self.has_words(2, &["update"]) => {
                self.replace(2, [])
            }
            ("for", "read") if self.has_words(2, &["only"]) => self.replace(3, []),
            ("key", "share") if previous == "for" => self.replace(1, []),
            ("all", _) if follows_group_by => self.replace(1, []),
            ("double", "precision") => self.replace(2, [plain("float8")]),
            ("national", "char" | "character") if !leads_item => self.replace(1, []),
            ("char" | "character" | "nchar", "varying") => self.replace(2, [plain("varchar")]),
            ("bit", "varying") => self.replace(2, [plain("varbit")]),
            ("time" | "timestamp", _) => self.zoned_type(),
            ("distinct", _) if follows_group_by => {
                self.replace(1, [plain(DISTINCT_SETS), Token::Comma])
            }
            ("tablesample", name) if !name.is_empty() && *self.ahead(2) == Token::LParen => {
                self.unsupported("TABLESAMPLE")?
            }
            ("search", "depth" | "breadth") if self.has_words(2, &["first"]) => {
                self.unsupported("SEARCH in a recursive query")?
            }
            ("cycle", _) if self.at_cycle() => self.unsupported("CYCLE in a recursive query")?,
            ("insert" | "update" | "delete", _)
                if follows_parenthesis && self.at_write_in_cte() && !self.is_in_leading_with() =>
            {
                self.unsupported(
                    "a data-modifying statement in a WITH that does not lead its statement",
                )?
            }
            _ => false,
        })
    }

    /// Puts parentheses around what has been read from `start` on.
    fn enclose(&mut self, start: usize) {
        let span = self.span(0);
        self.done.insert(start, TokenWithSpan::new(Token::LParen, span));
        self.done.push(TokenWithSpan::new(Token::RParen, span));
    }

    /// In a select list, `sqlparser` takes `(*)` for `*`, and lets nothing follow `t.*`.
    fn star(&mut self) -> Result<bool> {
        let is_call = reservation_of(self.behind(1)) != Reservation::Reserved;
        if *self.behind(0) == Token::LParen && !is_call {
            return Err(unexpected_at(self.span(0)));
        }
        let is_operand = match self.ahead(1) {
            Token::Comma | Token::RParen | Token::SemiColon | Token::EOF => false,
            Token::Word(_) => matches!(word_of(self.ahead(1)), "is" | "isnull" | "notnull" | "in"),
            _ => true,
        };
        let qualifiers = self.done.rchunks_exact(2).take_while(|pair| {
            matches!((&pair[0].token, &pair[1].token), (Token::Word(_), Token::Period))
        });
        let start = self.done.len() - 2 * qualifiers.count();
        if !is_operand || start == self.done.len() {
            return Ok(false);
        }
        self.keep();
        self.enclose(start);
        Ok(true)
    }

    /// `FOR UPDATE OF a, b` becomes `FOR UPDATE OF a FOR UPDATE OF b`.
    fn next_locked_table(&mut self) -> bool {
        word_of(self.behind(1)) == "of"
            && word_of(self.behind(3)) == "for"
            && self.replace(1, [3, 2, 1].map(|count| self.behind(count).clone()))
    }

    /// Whether the next words, `AS OF`, lead a time. `of` can also be an alias.
    fn at_time(&self) -> bool {
        let is_name = |token| reservation_of(token) == Reservation::Free;
        match self.ahead(2) {
            Token::Comma | Token::RParen | Token::SemiColon | Token::EOF => false,
            Token::LParen => {
                !is_name(self.ahead(3)) || !matches!(self.ahead(4), Token::Comma | Token::RParen)
            }
            word @ Token::Word(_) if !is_name(word) => {
                matches!(word_of(word), "case" | "cast" | "null")
                    || is_value_function(word_of(word))
            }
            _ => true,
        }
    }

    fn open_join(&mut self) -> bool {
        let mut kind = (0..3).map(|count| word_of(self.behind(count)));
        let first =
            kind.find(|word| !matches!(*word, "inner" | "left" | "right" | "full" | "outer"));
        if !matches!(first, Some("cross" | "natural")) {
            self.group.open_joins.push((self.done.len() + 1, false));
        } else if let Some((_, has_bare_join)) = self.group.open_joins.last_mut() {
            *has_bare_join = true;
        }
        false
    }

    /// `sqlparser` needs parentheses in `a JOIN b CROSS JOIN c ON …`.
    fn close_join(&mut self) -> bool {
        if let Some((start, true)) = self.group.open_joins.pop() {
            self.enclose(start);
        }
        false
    }

    /// `WITH MUTUALLY RECURSIVE [( [RETURN AT | ERROR AT] RECURSION LIMIT [=] n )]`
    fn mutual_recursion(&mut self) -> Result<bool> {
        let (mut length, mut limit) = (3, None);
        if *self.ahead(length) == Token::LParen {
            let returns = self.has_words(4, &["return", "at"]);
            length += if returns || self.has_words(4, &["error", "at"]) { 3 } else { 1 };
            if !self.has_words(length, &["recursion", "limit"]) {
                return Err(unexpected_at(self.span(length)));
            }
            length += 2 + usize::from(*self.ahead(length + 2) == Token::Eq);
            let Token::Number(digits, _) = self.ahead(length) else {
                return Err(unexpected_at(self.span(length)));
            };
            let Some(rounds) = digits.parse::<i64>().ok().filter(|rounds| *rounds > 0) else {
                let error =
                    error!(INVALID_PARAMETER_VALUE, "RECURSION LIMIT must be a positive bigint");
                return Err(locate(error, self.span(length)));
            };
            if *self.ahead(length + 1) != Token::RParen {
                return Err(unexpected_at(self.span(length + 1)));
            }
            length += 2;
            let kind = if returns { RecursionLimit::ReturnAt } else { RecursionLimit::ErrorAt };
            limit = Some(kind(rounds.unsigned_abs()));
        }
        let with = keyword(mark_mutual_recursion(limit), Keyword::WITH);
        Ok(self.replace(length, [with, plain("recursive")]))
    }

    /// `TABLE t` as a query, and not as the kind of object that a statement is about.
    fn at_table_query(&self) -> bool {
        let is_name = |token| reservation_of(token) == Reservation::Free;
        let first = self.done.first().map_or("", |first| word_of(&first.token));
        let leads_query = match (first, word_of(self.behind(0))) {
            (_, "as" | "union" | "intersect" | "except" | "all" | "distinct" | "for") => true,
            (_, "") => *self.behind(0) != Token::Comma,
            ("insert" | "explain" | "with", _) => true,
            _ => false,
        };
        leads_query && (is_name(self.ahead(1)) || self.has_words(1, &["only"]))
    }

    fn at_from_item(&self) -> bool {
        match word_of(self.behind(0)) {
            "join" | "lateral" => true,
            "from" => self.group.in_from && word_of(self.behind(1)) != "distinct",
            _ => {
                *self.behind(0) == Token::Comma
                    && self.group.in_from
                    && self.group.open_brackets == 0
            }
        }
    }

    fn at_rows_from(&self) -> bool {
        let leads_join = *self.behind(0) == Token::LParen || word_of(self.behind(0)) == "using";
        (self.at_from_item() || leads_join) && *self.ahead(2) == Token::LParen
    }

    /// Only there does a call in `FROM` reach the grammar of expressions.
    fn move_into_rows_from(&mut self, start: usize) {
        let name = TokenWithSpan::new(plain(ROWS_FROM), self.done[start].span);
        self.enclose(start);
        self.done.insert(start, name);
    }

    /// `f(…) AS (column type, …)`
    fn at_column_definitions(&self) -> bool {
        (self.behind(0), self.ahead(1)) == (&Token::RParen, &Token::LParen)
            && self.group.in_from
            && reservation_of(self.ahead(2)) == Reservation::Free
    }

    /// `USING OPERATOR(pg_catalog.<)` becomes `USING <`.
    fn sort_operator(&mut self) -> bool {
        let symbol = if self.has_words(3, &["pg_catalog"]) { 5 } else { 3 };
        matches!(self.ahead(symbol), Token::Lt | Token::Gt)
            && *self.ahead(symbol + 1) == Token::RParen
            && self.replace(symbol + 2, [plain("using"), self.ahead(symbol).clone()])
    }

    fn at_cycle(&self) -> bool {
        *self.behind(0) == Token::RParen
            && reservation_of(self.ahead(1)) == Reservation::Free
            && (self.has_words(2, &["set"]) || *self.ahead(2) == Token::Comma)
    }

    fn at_write_in_cte(&self) -> bool {
        matches!(word_of(self.behind(1)), "as" | "materialized")
            && matches!(self.ahead(1), Token::Word(_))
            && !self.has_words(1, &["partition"])
    }

    /// Whether the open parenthesis can be that of an item of the statement's own `WITH`.
    fn is_in_leading_with(&self) -> bool {
        let mut words = self.done.iter().map(|token| word_of(&token.token));
        match (words.next().unwrap_or_default(), self.outer_groups.len()) {
            ("with" | "explain" | "prepare" | "declare", 1) | ("copy", 2) => true,
            ("create", 1) => words.take(3).any(|word| word == "table"),
            _ => false,
        }
    }

    /// `SELECT … INTO TEMP t`, where `temp` is not itself the name.
    fn at_kind_of_into(&self) -> bool {
        word_of(self.behind(0)) == "into"
            && word_of(self.behind(1)) != "insert"
            && (self.has_words(1, &["table"]) || reservation_of(self.ahead(1)) == Reservation::Free)
    }

    /// Moves `EXCLUDE …` into the name that leads the window.
    fn frame_exclusion(&mut self) -> bool {
        let choices: [&[&str]; 4] = [&["current", "row"], &["group"], &["ties"], &["no", "others"]];
        let Some(words) = choices.into_iter().find(|words| self.has_words(1, words)) else {
            return false;
        };
        if *self.ahead(1 + words.len()) != Token::RParen {
            return false;
        }
        let first = &mut self.done[self.group.start];
        let leads_clause =
            matches!(word_of(&first.token), "partition" | "order" | "rows" | "range" | "groups");
        match &mut first.token {
            Token::Word(base) if !leads_clause => {
                base.value = mark_exclusion(&base.value, words[0])
            }
            _ => {
                let name = TokenWithSpan::new(word(mark_exclusion("", words[0])), first.span);
                self.done.insert(self.group.start, name);
            }
        }
        self.replace(1 + words.len(), [])
    }

    /// `FETCH FIRST count ROWS …` becomes `LIMIT (count)`, where `sqlparser` takes any expression.
    fn fetch_count(&mut self) -> Result<bool> {
        let mut depth = 0_usize;
        let mut end = 2;
        while depth > 0 || !matches!(word_of(self.ahead(end)), "row" | "rows") {
            match self.ahead(end) {
                Token::LParen => depth += 1,
                Token::RParen if depth > 0 => depth -= 1,
                Token::RParen | Token::SemiColon | Token::EOF => {
                    return Err(unexpected_at(self.span(end)));
                }
                other if word_of(other) == "fetch" => {
                    return self.unsupported("FETCH within the count of another FETCH");
                }
                _ => {}
            }
            end += 1;
        }
        let with_ties = self.has_words(end + 1, &["with", "ties"]);
        if !with_ties && !self.has_words(end + 1, &["only"]) {
            return Err(unexpected_at(self.span(end + 1)));
        }
        if end == 2 {
            return Ok(false);
        }
        let last_words = 1 + usize::from(with_ties);
        // Anything else would become part of the count.
        const CLAUSES: &str =
            "as except fetch for intersect limit offset on order returning union with";
        let next = self.ahead(end + last_words + 1);
        if !matches!(next, Token::RParen | Token::SemiColon | Token::EOF)
            && !CLAUSES.split(' ').any(|clause| clause == word_of(next))
        {
            return Err(unexpected_at(self.span(end + last_words + 1)));
        }
        let clause = &mut self.rest.as_mut_slice()[..=end + last_words];
        (clause[1].token, clause[end].token) = (Token::LParen, Token::RParen);
        clause.rotate_right(last_words);
        let mark = with_ties.then(|| plain(WITH_TIES));
        Ok(self.replace(last_words + 1, [plain("limit")].into_iter().chain(mark)))
    }

    /// `{TIME | TIMESTAMP} [(p)] {WITH | WITHOUT} TIME ZONE` becomes one name.
    fn zoned_type(&mut self) -> bool {
        let end = if *self.ahead(1) == Token::LParen { 4 } else { 1 };
        let suffix = match word_of(self.ahead(end)) {
            "with" => "tz",
            "without" => "",
            _ => return false,
        };
        if !self.has_words(end + 1, &["time", "zone"]) {
            return false;
        }
        let name = word(format!("{}{suffix}", word_of(self.ahead(0))));
        self.replace(1, [name]);
        (1..end).for_each(|_| self.keep());
        self.replace(3, [])
    }
}
