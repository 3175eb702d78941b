use super::*;

/// The start, and each request's time and length.
type Parsed = (String, Vec<(f64, f64)>);

fn parsed_with(bytes: impl AsRef<[u8]>, options: &TimeOptions) -> Result<Parsed, String> {
    let (trace, _) = parse(bytes.as_ref(), "d.csv", options).map_err(|error| error.to_string())?;
    Ok((trace.start.to_string(), trace.requests.iter().map(|request| (request.at, request.match_length)).collect()))
}

fn parsed(bytes: impl AsRef<[u8]>) -> Result<Parsed, String> {
    parsed_with(bytes, &TimeOptions::default())
}

#[test]
fn a_table_reads_the_same_however_it_was_saved() {
    let expected = Ok(("1970-01-01T00:00:10Z".into(), vec![(0.0, 300.0), (2.5, 1234.5)]));
    for text in [
        "time,length\n10,300\n12.5,1234.5\n",
        "10,300\n12.5,1234.5",
        "\u{feff}Time,Length\r\n10,300\r\n12.5,1234.5\r\n,\r\n\r\n",
        "\u{feff}\"time\",length\n10,300\n\u{feff}\"time\",length\n12.5,1234.5\n",
        "\u{feff}10,300\n\u{feff}12.5,1234.5\n",
        "time,length\r12.5,1234.5\r10,300\r",
        "\"MATCH LENGTH (s)\",map,\"Requested at\"\n\"300\",\"a, \"\"b\"\"\nc\",10\n\"1,234.50\",#1,12.5\n",
        "sep=;\nLaunch, day 1;\n;\ntime;length\n10;300\n12,5;1.234,5\n",
        "sep=;\n10;300\n12,5;1\u{202f}234,5\n",
        "10\treef\t300\n12,5\treef\t1234,5\n",
        "time, length\n 10 , \"300\"\n\ntime, length\n1.25e1, 1234.5,\n",
        "date,time_ms,duration in minutes\nx,10000,5\nx,12500,20m 34.5s\n",
    ] {
        assert_eq!(parsed(text), expected, "{text:?}");
    }
    let text = "\u{feff}time\tlength\r\n10\t300\r\n12,5\t1234,5\r\n";
    for bytes in [u16::to_le_bytes, u16::to_be_bytes] {
        assert_eq!(parsed(Vec::from_iter(text.encode_utf16().flat_map(bytes))), expected);
    }
    assert_eq!(parsed(b"time,length,map\n10,300,H\xf6hle\n12.5,1234.5,\n"), expected);
}

#[test]
fn a_time_has_many_forms() {
    for time in [
        "1896076800",
        "2030-01-31T08:00:00Z",
        "2030-01-31T09:00:00.000+01:00",
        "2030-01-31T09:00[Europe/Paris]",
        "2030-01-31 08:00:00+00",
        "2030-01-31 03:00:00 -0500",
        "2030-01-31 08:00:00 UTC",
        "2030-01-31 8:00:00",
        "2030/01/31 08:00",
        "31.01.2030 08:00:00",
        "31/01/2030 08:00",
        "1/31/2030 8:00:00 AM",
    ] {
        let expected = Ok(("2030-01-31T08:00:00Z".into(), vec![(0.0, 1.0)]));
        assert_eq!(parsed(format!("{time},1")), expected, "{time}");
    }
    assert_eq!(parsed("7,2030-01-31T08:00:00.1Z"), Ok(("2030-01-31T08:00:00.1Z".into(), vec![(0.0, 7.0)])));
}

#[test]
fn a_length_has_many_forms() {
    for length in ["750", "750,0", "0:12:30", "00:12:30,000", "12m30s", "12m 30s", "12.5 min", "PT12M30S"] {
        assert_eq!(parsed(format!("0;{length}")).map(|(_, requests)| requests), Ok(vec![(0.0, 750.0)]), "{length}");
    }
}

#[test]
fn a_later_row_or_a_flag_settles_what_a_cell_leaves_open() {
    let length = |text| parsed(text).unwrap().1[0].1;
    assert_eq!(
        ["0\t1,234\n1\t0,5", "0\t1,234\n1\t0.5", "0;1,234", "0,1.234"].map(length),
        [1.234, 1234.0, 1.234, 1.234]
    );
    assert_eq!(parsed("01/02/2030 18:00,1\n13/02/2030 18:00,1").unwrap().0, "2030-02-01T18:00:00Z");
    assert_eq!(parsed("01/02/2030 18:00,1\n01/13/2030 18:00,1").unwrap().0, "2030-01-02T18:00:00Z");

    let options = TimeOptions { timezone: zone("Europe/Paris").ok(), time_format: Some("%d/%m/%y %H:%M".into()) };
    // The clocks go forward between these two.
    let read = parsed_with("31/03/30 01:59,1\n31/03/30 03:00,1", &options);
    assert_eq!(read, Ok(("2030-03-31T00:59:00Z".into(), vec![(0.0, 1.0), (60.0, 1.0)])));
}

#[test]
fn a_bad_row_is_named_by_its_line_whatever_ends_the_lines() {
    for end in ["\n", "\r\n", "\r"] {
        let text = ["Title", "", "time,length,note", "1,2,\"a", "b\"", "", "3,soon"].join(end);
        assert_eq!(
            parsed(text).unwrap_err(),
            "d.csv:7: the length \"soon\" is not seconds, H:MM:SS or a duration such as 12m"
        );
    }
}

#[test]
fn what_is_wrong_or_ambiguous_is_refused_with_its_cause() {
    for (text, place, cause) in [
        ("", "", "no requests"),
        ("time,length\n", "", "no requests"),
        ("PK\x03\x04\0\0", "", "not text"),
        ("\nwhen,how long\n1,2", ":2", "`time` and `length`"),
        ("oops,2\n1,2", ":1", "`time` and `length`"),
        ("1,5;2,5;3,5", ":1", "add a header"),
        ("start,created_at,length\n1,2,3", ":1", "both \"start\" and \"created_at\""),
        ("time,length\n1,5,300", ":2", "more cells"),
        ("time,length,map\n1,2,\"reef\n3,4,reef\n", ":2", "never closed"),
        ("1,2\n3", ":2", "the length is missing"),
        ("1,2\n,3", ":2", "the time is missing"),
        ("1,2\n#N/A,3", ":2", "is not seconds"),
        ("1,2\nNaN,3", ":2", "is not seconds"),
        ("1,1e999", ":1", "not a number"),
        ("1,-2", ":1", "negative"),
        ("1,9000h", ":1", "366 days"),
        ("1,12:30", ":1", "H:MM:SS"),
        ("1;1.234", ":1", "decimals or thousands"),
        ("1,\"1,234\"", ":1", "decimals or thousands"),
        ("1;1,5\n2;2.5", ":2", "decimal mark ','"),
        ("01/02/2030 18:00,1", ":1", "the day or the month"),
        ("01/02/30 18:00,1", ":1", "the day or the month"),
        ("13/02/2030 18:00,1\n02/14/2030 18:00,1", ":2", "--time-format"),
        ("2030-01-31,1", ":1", "a date and time"),
        ("2030-02-30 18:00,1", ":1", "a date and time"),
        ("18:00:05,1", ":1", "has no date"),
        ("1896076800000,1", ":1", "time_ms"),
        ("1.9E+09,1", ":1", "lost digits"),
        ("2030-01-31 18:00Z,1\n2030-01-31 18:00,1", ":2", "--timezone"),
        ("2030-01-31 18:00,1\n1896076800,1", ":2", "is a number"),
        ("2030-01-31 18:00,1\n2030-01-31 19:00,1\n2003-01-31 18:00,1", ":3", "366 days from that of line 2"),
    ] {
        let error = parsed(text).unwrap_err();
        assert!(error.starts_with(&format!("d.csv{place}: ")) && error.contains(cause), "{text:?}: {error}");
    }
}

#[test]
fn times_that_a_spreadsheet_has_damaged_get_a_warning() {
    let doubt = |text: &str| parse(text.as_bytes(), "", &TimeOptions::default()).unwrap().1;
    assert!(doubt("2030-01-31 18:00,1\n2030-01-31 18:00,1").unwrap().contains("whole minutes"));
    assert!(doubt("47514.75,1\n47514.7501,1").unwrap().contains("days"));
    assert_eq!(["0,1\n60,1", "0,1\n0,1\n1,1", "47514,1\n47515,1"].map(doubt), [None; 3]);
}
