//! The query templates of `tpchgen`, filled in.

/// Each query's parameters, split by `|`. They are the specification's validation values.
const PARAMETERS: [&str; 22] = [
    "90",
    "15|BRASS|EUROPE",
    "BUILDING|1995-03-15",
    "1993-07-01",
    "ASIA|1994-01-01",
    "1994-01-01|0.06|24",
    "FRANCE|GERMANY",
    "BRAZIL|AMERICA|ECONOMY ANODIZED STEEL",
    "green",
    "1993-10-01",
    "GERMANY|0.0001",
    "MAIL|SHIP|1994-01-01",
    "special|requests",
    "1995-09-01",
    "1996-01-01",
    "Brand#45|MEDIUM POLISHED|49|14|23|45|19|3|36|9",
    "Brand#23|MED BAG",
    "300",
    "Brand#12|Brand#23|Brand#34|1|10|20",
    "forest|1994-01-01|CANADA",
    "SAUDI ARABIA",
    "13|31|23|29|30|18|17",
];

/// In place of those that select nothing from little data.
const BELOW_SCALE_ONE: [(i32, &str); 4] = [
    (11, "GERMANY|0.001"),
    (18, "250"),
    (20, "forest|1994-01-01|UNITED STATES"),
    (21, "UNITED STATES"),
];

/// The query, with the row limit that the specification gives it.
pub fn text(number: i32, scale: f64) -> String {
    let other = BELOW_SCALE_ONE.iter().find(|(query, _)| scale < 1.0 && *query == number);
    let parameters = other.map_or(PARAMETERS[number as usize - 1], |(_, values)| values);
    let query = statement(number, parameters, if number == 15 { 1 } else { 0 });
    match number {
        2 | 18 | 21 => query + " limit 100",
        3 => query + " limit 10",
        10 => query + " limit 20",
        _ => query,
    }
}

/// The view that query 15 reads.
pub fn revenue_view() -> String {
    statement(15, PARAMETERS[14], 0)
}

fn statement(number: i32, parameters: &str, nth: usize) -> String {
    let template = tpchgen::q_and_a::queries::query(number).expect("TPC-H has 22 queries");
    // PostgreSQL has no precision for an interval's days.
    let mut text = template.replace("day (3)", "day").replace("revenue:s", "revenue0");
    let parameters: Vec<_> = parameters.split('|').collect();
    // Last first, so that `:1` does not match `:10`.
    for (index, value) in parameters.iter().enumerate().rev() {
        text = text.replace(&format!(":{}", index + 1), value);
    }
    text.split(';').nth(nth).expect("a statement of the template").to_owned()
}
