//! CSV and JSON Lines sinks write what reads back the same, and one named file is never mixed up.

use std::fs;
use std::path::Path;

use koel::formats::{Bytes, Csv, Decode, Encode, Json, Text};
use koel::{Data, Files, Lines, Records, Topology};
use proptest::prelude::*;
use serde::{Deserialize, Serialize};
use tempfile::tempdir;

use super::records::{Sale, by_id, read, sale, sales};
use super::{checkpointed, error, files_under, run, seeded, stop_after};

fn row<T: Data>(mut csv: Csv, tuple: T) -> Result<String, String> {
    let mut bytes = Vec::new();
    csv.encode(&tuple, &mut bytes).map_err(|error| error.to_string())?;
    Ok(String::from_utf8(bytes).unwrap())
}

proptest! {
    #![proptest_config(seeded(16))]

    #[test]
    fn what_is_written_reads_back(sales in sales(), threads in 1..4_usize) {
        let folder = tempdir().unwrap();
        let path = |name| folder.path().join(name);
        let (topology, exact) = (Topology::new().threads(threads), Csv::new().exact());
        let stream = topology.iter("sales", sales.clone()).shuffle();
        stream.sink("a", Files::encoded(path("a"), "csv", exact.clone()).gzip());
        stream.sink("b", Files::json_lines(path("b")));
        stream.write_file("c", path("c.gz"), exact.clone().delimiter(';').decimal_mark(','));
        stream.write_file("d", path("d"), exact);
        run(topology);
        for name in ["a", "b", "c.gz"] {
            prop_assert_eq!(&by_id(read(Records::new([path(name)]), 2).unwrap()), &sales);
        }
        let by_another: Result<Vec<Sale>, _> = csv::Reader::from_path(path("d")).unwrap().deserialize().collect();
        prop_assert_eq!(by_another.unwrap(), sales);
    }
}

#[test]
fn text_does_not_become_a_formula_and_numbers_stay_numbers() {
    let texts = ["=1+1", "+49", "-x", "@a", " =A1", "-3.5", "a;=1", "a=b"].map(String::from);
    assert_eq!(
        row(Csv::new(), (texts.clone(), -3.5, -2)).unwrap(),
        "'=1+1,'+49,'-x,'@a,\"' =A1\",-3.5,\"a;=1\",a=b,-3.5,-2"
    );
    assert_eq!(
        row(Csv::new().exact(), texts).unwrap(),
        "=1+1,+49,-x,@a,\" =A1\",-3.5,\"a;=1\",a=b"
    );
}

#[test]
fn cells_stay_under_their_columns_or_the_tuple_is_refused() {
    #[derive(Clone, Serialize, Deserialize)]
    struct Order {
        #[serde(skip_serializing_if = "Option::is_none", alias = "parts")]
        items: Option<Vec<u8>>,
        total: Option<u8>,
    }
    assert_eq!(row(Csv::new(), Order { items: None, total: Some(3) }).unwrap(), ",3");
    assert_eq!(row(Csv::new(), Order { items: None, total: None }).unwrap(), "\"\",");
    let nested = row(Csv::new(), Order { items: Some(vec![1]), total: None });
    assert!(nested.unwrap_err().starts_with("field `items`: CSV cannot hold a list"));
    // Which of a field's names is written shows only in a row.
    assert_eq!(Encode::<Order>::header(&Csv::new()), None);
    let mut csv = Csv::new();
    csv.encode(&vec![1, 2], &mut Vec::new()).unwrap();
    assert!(csv.encode(&vec![1], &mut Vec::new()).is_err());
}

#[test]
fn each_format_carries_one_message() {
    fn carry<T, F: Encode<T> + Decode<T>>(mut format: F, tuple: &T) -> T {
        let mut message = Vec::new();
        format.encode(tuple, &mut message).unwrap();
        format.decode(&message).unwrap()
    }
    let tea = sale(1, "tea,\n\"green\"", 2.5);
    assert_eq!([carry(Csv::new(), &tea), carry(Json, &tea)], [tea.clone(), tea]);
    assert_eq!((carry(Text, &-7), carry(Bytes, &vec![0, 255])), (-7, vec![0, 255]));
}

#[test]
fn with_no_rows_there_is_still_a_header() {
    let folder = tempdir().unwrap();
    let topology = Topology::new().threads(2);
    let none = topology.iter("none", Vec::<Sale>::new()).shuffle();
    none.sink("a", Files::csv(folder.path().join("a")));
    none.write_file("b", folder.path().join("b.csv"), Csv::new());
    run(topology);
    let texts = files_under(folder.path()).into_iter().map(|it| fs::read_to_string(it.0).unwrap());
    assert_eq!(Vec::from_iter(texts), ["id,item_name,price\n"; 2]);
}

#[test]
fn one_file_is_neither_overwritten_nor_read_as_input() {
    let folder = tempdir().unwrap();
    let (input, new) = (folder.path().join("in"), folder.path().join("new"));
    fs::write(&input, "a\n").unwrap();
    let copy = |from: &Path, to: &Path| {
        let topology = Topology::new().state("memory://");
        topology.spout("in", Lines::new([from])).write_file("out", to, Text);
        topology
    };
    assert!(
        error(copy(&input, &input)).ends_with("exists already: remove it, or choose another file")
    );
    assert!(error(copy(folder.path(), &new)).ends_with("so results would be read as input"));
    assert!(error(copy(&input, &new.join("x"))).contains("there is no folder"));
    run(copy(&input, Path::new("/dev/null")));
    assert_eq!(files_under(folder.path()), [(input, 2)]);
}

#[test]
fn one_file_goes_on_after_a_resume_only_if_it_is_as_it_was_left() {
    let folder = tempdir().unwrap();
    let path = |name| folder.path().join(name);
    let input: String = (0..8000).map(|number| format!("{number}\n")).collect();
    fs::write(path("in"), &input).unwrap();
    let copy = || {
        let topology = checkpointed(path("state")).threads(1);
        let lines = topology.spout("in", Lines::new([path("in")]).rate(20_000.0));
        lines.write_file("out", path("out"), Text);
        let seen = lines.collect("seen");
        (topology, seen)
    };
    let (topology, seen) = copy();
    stop_after(topology, &seen, 200);
    let left = fs::read_to_string(path("out")).unwrap();
    for other in [left.clone() + "more\n", left.replace('\n', " "), String::new()] {
        fs::write(path("out"), &other).unwrap();
        assert!(error(copy().0).contains("does not hold just what this run has written"));
        assert_eq!(fs::read_to_string(path("out")).unwrap(), other);
    }
    fs::write(path("out"), left).unwrap();
    run(copy().0);
    run(copy().0);
    assert!(fs::read_to_string(path("out")).unwrap() == input);
}
