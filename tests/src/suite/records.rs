//! The record spout gives a clean file's tuples however the file was saved, or says what is wrong.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::Write;
use std::path::Path;
use std::time::Duration;

use flate2::Compression;
use flate2::write::GzEncoder;
use koel::formats::Csv;
use koel::{At, Data, EventTime, Guarantee, Records, Retries, Timestamp, Topology, Tumbling};
use proptest::prelude::*;
use serde::{Deserialize, Serialize};
use tempfile::tempdir;

use super::{checkpointed, error, outcome, run, seeded, stop_after, wait_until};

#[derive(Clone, Debug, PartialEq, PartialOrd, Serialize, Deserialize)]
pub struct Sale {
    pub id: u32,
    pub item_name: String,
    pub price: f64,
}

pub fn sale(id: u32, item_name: &str, price: f64) -> Sale {
    Sale { id, item_name: item_name.into(), price }
}

pub fn by_id(mut sales: Vec<Sale>) -> Vec<Sale> {
    sales.sort_by_key(|sale| sale.id);
    sales
}

/// Sales with the characters that CSV and spreadsheets make most of.
pub fn sales() -> impl Strategy<Value = Vec<Sale>> {
    let rows = prop::collection::vec(("[a=é,;\t\"\n\r -]{0,6}", -9e4..9e4), 0..40);
    rows.prop_map(|rows| (0..).zip(rows).map(|(id, (it, price))| sale(id, &it, price)).collect())
}

pub fn gzip(text: impl AsRef<[u8]>) -> Vec<u8> {
    let mut packer = GzEncoder::new(Vec::new(), Compression::fast());
    packer.write_all(text.as_ref()).unwrap();
    packer.finish().unwrap()
}

fn json_lines(sales: &[Sale]) -> String {
    sales.iter().map(|sale| serde_json::to_string(sale).unwrap() + "\n").collect()
}

fn csv(sales: &[Sale], writer: &csv::WriterBuilder) -> Vec<u8> {
    let mut writer = writer.from_writer(Vec::new());
    sales.iter().for_each(|sale| writer.serialize(sale).unwrap());
    writer.into_inner().unwrap()
}

pub fn read<T: Data>(spout: Records<T>, threads: usize) -> Result<Vec<T>, String> {
    let topology = Topology::new().threads(threads);
    let out = topology.spout("in", spout).collect("out");
    topology.start().and_then(outcome).map(|_| out.take()).map_err(|error| error.to_string())
}

/// Reads `bytes` from a file, whose path is `FILE` in an error.
fn read_bytes<T: Data>(bytes: impl AsRef<[u8]>, threads: usize) -> Result<Vec<T>, String> {
    let folder = tempdir().unwrap();
    let path = folder.path().join("in");
    fs::write(&path, bytes).unwrap();
    read(Records::new([&path]), threads).map_err(|it| it.replace(path.to_str().unwrap(), "FILE"))
}

fn append(path: &Path, bytes: impl AsRef<[u8]>) {
    File::options().append(true).open(path).unwrap().write_all(bytes.as_ref()).unwrap();
}

proptest! {
    #![proptest_config(seeded(128))]

    #[test]
    fn what_another_writer_wrote_comes_once_at_any_parallelism(
        sales in sales(),
        delimiter in prop::sample::select(&b",;\t"[..]),
        [json, mark, crlf, packed] in any::<[bool; 4]>(),
        threads in 1..12_usize,
    ) {
        let mut writer = csv::WriterBuilder::new();
        let ending = if crlf { csv::Terminator::CRLF } else { csv::Terminator::Any(b'\n') };
        writer.delimiter(delimiter).terminator(ending).quote_style(csv::QuoteStyle::NonNumeric);
        let text = if json { json_lines(&sales).into() } else { csv(&sales, &writer) };
        let text = [if mark { "\u{feff}".as_bytes() } else { b"" }, &text].concat();
        let (one, other) = text.split_at(text.len() / 2);
        let bytes = if packed { [gzip(one), gzip(other)].concat() } else { text };
        prop_assert_eq!(by_id(read_bytes(bytes, threads).unwrap()), sales);
    }
}

#[test]
fn files_as_people_save_them_give_the_clean_files_tuples() {
    let files = [
        "id,item_name,price\n1,tea,2.5\n2,\"a\nb\",-30",
        "\u{feff}ID ;Item Name; PRICE\r\n1;tea;2,5\r\n;;\r\n2;\"a\nb\";-30\r\n;;;\r\n",
        "price\tnote\titem-name\tid\n2,5\t5\" disk\ttea\t1.0\n\n  \n-3e1\t\t\"a\nb\"\t2\n",
        "sep=;\nid;item_name;price;\n1;tea;2.5;\n2;\"a\nb\";-30\n",
        "Sales, by item\n\nPrice,in euros\nid,item_name,price\n1, tea ,2.5\n2, \"a\nb\" , -30,\n",
        "[Export 2027]\nid,item_name,price,\n1,tea,2.500,note\nID,Item_Name,PRICE,\n2,\"a\nb\",-30\n",
        "id;item_name;price\n1;tea;2.500\n2;\"a\nb\";-30.000\n",
        "id,item_name,price\r1,tea,2.5\r2,\"a\nb\",-30\r",
        "id,item_name,price\n1,tea,2.5\n\"\",\"\",\"\"\n\u{feff}id,item_name,price\n2,\"a\nb\",-30\n",
        "\u{feff}\r\n{\"price\":2.5,\"item_name\":\"tea\",\"id\":1}\r\n \n{\"id\":2,\"item_name\":\"a\\nb\",\"price\":-30}",
    ];
    for (text, threads) in files.into_iter().flat_map(|text| [(text, 1), (text, 16)]) {
        let sales = read_bytes(text, threads).map(by_id);
        assert_eq!(sales, Ok(vec![sale(1, "tea", 2.5), sale(2, "a\nb", -30.0)]), "{text:?}");
    }
    for empty in ["", "\u{feff}", "\n \n", ";;\n;;\n", "id,item_name,price"] {
        assert_eq!(read_bytes::<Sale>(empty, 3), Ok(vec![]), "{empty:?}");
    }
}

#[test]
fn bad_input_is_named_with_its_line_and_field() {
    let below = |rows: &str| format!("id,item_name,price\n1,\"a\nb\",2\n{rows}");
    let json = |row: &str| json_lines(&vec![sale(1, "tea", 2.0); 3]) + row;
    let cases = [
        (below("2,tea,n/a\n"), "FILE, line 4: field `price`: \"n/a\" is not a number"),
        (below("2,tea,\n"), "FILE, line 4: field `price`: it is empty"),
        (below("-2,tea,1\n"), "line 4: field `id`: \"-2\" is not a whole number that fits `u32`"),
        (below("2,tea\n"), "line 4: field `price`: the header has 3 cells, and this row has 2"),
        (below("2,tea,2,5\n"), "line 4: the header has 3 cells, and this row has 4"),
        (below("2,tea,\"1,234\"\n"), "line 4: field `price`: \"1,234\" has a `,`"),
        (below("2,tea,\"1,234.5\"\n"), "write it with no thousands separators"),
        (below("2,\"tea,1\n3,jam,2\n"), "line 4: field `item_name`: its quote is not closed"),
        (below("2,\"tea,1\n3,\"jam,2\n"), "line 4: field `item_name`: its quote is not closed"),
        (below("2,t\0,1\n"), "line 4, byte offset 32: a zero byte is not text"),
        (
            "id;item_name;price\n1;a;2,5\n2;b;1.200\n".into(),
            "line 3: field `price`: \"1.200\" has a `.`",
        ),
        ("id\titem_name\tprice\n1\ta\t1,200\n".into(), "a decimal mark or a thousands separator"),
        (
            "id;item_name;price\n1;a;950\n2;b;1.050\n".into(),
            "decimal mark or a thousands separator",
        ),
        ("id,item_name,price,\n1,a,21,5\n".into(), "line 2: field 4: it has no column"),
        ("no,what,cost\n1,a,2\nPrice,in euros\n".into(), "there is no CSV header"),
        ("Export\rid,item_name,price,note\n1,a,2,\n".into(), "end in another way than the first"),
        ("Export\nid,item_name,price,note\r1,a,2,\r".into(), "end in another way than the first"),
        ("1;tea;2\nprice,id,item_name\n".into(), "line 1 looks like data"),
        ("id,cost,item_name\n1,2,a\n".into(), "FILE: the header on line 1 has no column `price`"),
        ("id,ID ,item_name,price,Price,PRICE,id\n".into(), "more than one column for `id`"),
        ("1,tea,2\n".into(), "FILE: there is no CSV header with the columns `id`, `item_name`"),
        ("1,tea,2\nid,item_name,price\n".into(), "line 1 looks like data, but is above the header"),
        (
            json(r#"{"id":2,"item_name":"a","price":"x"}"#),
            "FILE, line 4: field `price`: invalid type",
        ),
        (json(r#"{"id":2,"price":1}"#), "FILE, line 4: missing field `item_name`"),
        (json(r#"{"id":2,"#), "FILE, line 4: not JSON at column 8"),
        (r#"[{"id":2}]"#.into(), "no array around them"),
    ];
    for ((text, expected), threads) in cases.iter().flat_map(|case| [(case, 1), (case, 7)]) {
        let error = read_bytes::<Sale>(text, threads).unwrap_err();
        assert!(error.contains(expected), "{text:?}: {error}");
    }
    let utf16 =
        Vec::from_iter("\u{feff}id,item_name,price\n".encode_utf16().flat_map(u16::to_le_bytes));
    assert!(read_bytes::<Sale>(utf16, 1).unwrap_err().ends_with("convert the file to UTF-8"));
}

#[test]
fn an_open_quote_and_a_missing_header_are_refused_at_their_limits() {
    let rows = "2,tea,1\n".repeat((8 << 20) + (16 << 10));
    let error = read_bytes::<Sale>(format!("id,item_name,price\n1,\"tea,1\n{rows}"), 1);
    assert!(
        error
            .unwrap_err()
            .ends_with("line 2, byte offset 19: a quote is not closed within the limit of 64 MiB")
    );
    assert!(read_bytes::<Sale>(&rows[..2 << 20], 1).unwrap_err().contains("in the first 100 rows"));
}

#[test]
pub fn gzip_that_is_cut_short_or_damaged_is_an_error() {
    let mut packed = gzip(json_lines(&[sale(1, "tea", 2.5)]));
    for length in 2..packed.len() {
        let error = read_bytes::<Sale>(&packed[..length], 1).unwrap_err();
        assert!(error.contains("cannot read FILE: the gzip data is"), "{length}: {error}");
    }
    *packed.iter_mut().nth_back(5).unwrap() ^= 1;
    assert!(read_bytes::<Sale>(packed, 2).unwrap_err().contains("the gzip data is damaged"));
}

#[test]
fn optional_fields_maps_and_tuples_are_read() {
    #[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
    struct Visit {
        #[serde(alias = "who")]
        name: String,
        age: Option<u8>,
        member: Option<bool>,
    }
    let visit = |name: &str, member| Visit { name: name.into(), age: None, member };
    let visits = read_bytes("Visits\nWho;Member\nAda;TRUE\n007;\n", 1);
    assert_eq!(visits, Ok(vec![visit("Ada", Some(true)), visit("007", None)]));
    let map = BTreeMap::from([("a".to_owned(), 1), ("b".to_owned(), 2)]);
    assert_eq!(read_bytes("a\tb\n1\t2\n", 1), Ok(vec![map]));
    assert_eq!(read_bytes("a,1\nb,2\n", 1), Ok(vec![('a', 1), ('b', 2)]));
    assert!(read_bytes::<(f64, f64)>("1,5;2,5\n", 1).unwrap_err().ends_with("set the delimiter"));
    let file = tempfile::NamedTempFile::new().unwrap();
    append(file.path(), "1,500:2,5\n");
    let dialect = Csv::new().delimiter(':').decimal_mark(',');
    assert_eq!(read(Records::csv([file.path()]).dialect(dialect), 1), Ok(vec![(1.5, 2.5)]));
}

#[test]
fn bad_rows_follow_the_error_policy() {
    let folder = tempdir().unwrap();
    fs::write(folder.path().join("in.csv"), "id,item_name,price\n1,a,x\n2,b,3\n").unwrap();
    let topology = Topology::new().threads(2);
    let sales = topology.spout("in", Records::<Sale>::csv([folder.path()]));
    let (letters, sales) = (sales.dead_letters(Retries::NONE).collect("bad"), sales.collect("out"));
    run(topology);
    let [letter] = &letters.take()[..] else { panic!("there is one bad row") };
    assert_eq!(letter.tuple::<String>().unwrap(), "1,a,x");
    assert!(letter.error.ends_with("in.csv, line 2: field `price`: \"x\" is not a number"));
    assert_eq!(sales.take(), [sale(2, "b", 3.0)]);

    let topology = Topology::new().threads(2).guarantee(Guarantee::AtMostOnce);
    let sales = topology.spout("in", Records::<Sale>::csv([folder.path()])).collect("out");
    run(topology);
    assert_eq!(sales.take(), [sale(2, "b", 3.0)]);
}

/// Reads `path` with checkpoints, stops after so many sales, and returns them.
fn read_some(path: &Path, follow: bool, threads: usize, sales: usize) -> Vec<Sale> {
    let topology = checkpointed(path.with_extension("state")).threads(threads);
    let spout = Records::<Sale>::new([path]).follow(follow).rate(40_000.0);
    let out = topology.spout("in", spout).collect("out");
    stop_after(topology, &out, sales);
    out.take()
}

#[test]
fn a_resume_at_another_parallelism_repeats_and_loses_nothing() {
    let sales = Vec::from_iter((0..6000).map(|id| sale(id, "a\n7,\"b\",1\n", id.into())));
    let (csv, json) = (csv(&sales, &csv::WriterBuilder::new()), json_lines(&sales));
    for bytes in [gzip(&csv), gzip(&json), csv, json.into()] {
        let folder = tempdir().unwrap();
        let path = folder.path().join("in");
        fs::write(&path, &bytes).unwrap();
        let mut seen = read_some(&path, false, 2, 500);
        // The same contents in a file that has been touched.
        fs::write(&path, &bytes).unwrap();
        seen.extend(read_some(&path, false, 5, 500));
        seen.extend(read_some(&path, false, 3, usize::MAX));
        assert!(by_id(seen) == sales);
        assert_eq!(read_some(&path, false, 1, usize::MAX), []);
    }
}

#[test]
fn a_resume_refuses_changed_gzip() {
    let folder = tempdir().unwrap();
    let path = folder.path().join("in");
    let write =
        |item| fs::write(&path, gzip(json_lines(&vec![sale(1, item, 1.0); 40_000]))).unwrap();
    write("tea");
    read_some(&path, false, 1, 10);
    write("green tea");
    let topology = checkpointed(path.with_extension("state"));
    topology.spout("in", Records::<Sale>::new([&path])).collect("out");
    assert!(error(topology).contains("has been replaced or changed since the checkpoint"));
}

#[test]
fn a_followed_file_keeps_its_header_and_its_open_quote_through_a_resume() {
    let folder = tempdir().unwrap();
    let path = folder.path().join("in");
    fs::write(&path, "price;id;item_name\n2,5;1;tea\n3;2;\"a\n").unwrap();
    assert_eq!(read_some(&path, true, 1, 1), [sale(1, "tea", 2.5)]);
    let topology = checkpointed(path.with_extension("state")).threads(2);
    let out = topology.spout("in", Records::<Sale>::new([&path]).follow(true)).collect("out");
    let run = topology.start().unwrap();
    append(&path, "b\"\n");
    wait_until(|| out.look(<[_]>::len) == 1);
    fs::rename(&path, path.with_extension("1")).unwrap();
    fs::write(&path, "id,item_name,price\n3,jam,4.5\n").unwrap();
    wait_until(|| out.look(<[_]>::len) == 2);
    run.control().stop();
    outcome(run).unwrap();
    assert_eq!(out.take(), [sale(2, "a\nb", 3.0), sale(3, "jam", 4.5)]);
}

#[test]
fn a_followed_file_that_has_gone_quiet_holds_no_window_open() {
    let folder = tempdir().unwrap();
    for (name, rows) in [("busy", "5,a\n200,a\n"), ("quiet", "1,a\n"), ("unfinished", "300")] {
        fs::write(folder.path().join(name), rows).unwrap();
    }
    let topology = Topology::new().threads(2);
    let counts = topology
        .spout(
            "in",
            Records::<(i64, char)>::csv([folder.path()])
                .dialect(Csv::new().delimiter(','))
                .follow(true),
        )
        .map("timed", |&(seconds, value)| At { time: Timestamp::from_secs(seconds), value })
        .event_time(
            "clock",
            EventTime::lateness(Duration::ZERO).idle_after(Duration::from_millis(50)),
        )
        .group_by(|it| &it.value)
        .window(Tumbling::of(Duration::from_secs(60)))
        .count("count")
        .map("value", |count| count.value)
        .collect("out");
    let run = topology.start().unwrap();
    wait_until(|| counts.look(<[_]>::len) == 1);
    append(&folder.path().join("unfinished"), ",a\n301,a\n");
    wait_until(|| counts.look(<[_]>::len) == 2);
    run.control().stop();
    outcome(run).unwrap();
    assert_eq!(counts.take(), [2, 1]);
}
