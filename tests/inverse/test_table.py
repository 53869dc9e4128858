"""A CSV file gives the same observations however it was saved, or an error that names the cause."""

import numpy as np
import pytest

import jaxprec as jp

HEAD = "name,x,T\n"
BODY = "a,0.25,1.5\nb,0.5,\nc,0.75,NA\nd,1,-2e-1\ne,2,4\n"
TABLE = HEAD + BODY
EXPECTED = [[0.25, 1.5], [0.5, np.nan], [0.75, np.nan], [1, -0.2], [2, 4]]
GERMAN = TABLE.replace(",", ";").replace(".", ",")
SAVED = {
    "plain": TABLE,
    "excel": ((TABLE.replace(",", ", ") + ",,\n\n").replace("\n", "\r\n")).encode("utf-8-sig"),
    "old mac": TABLE.replace("\n", "\r"),
    "semicolons": TABLE.replace(",", ";"),
    "tabs": TABLE.replace(",", "\t"),
    "spaces": "# " + TABLE.replace(",\n", ",nan\n").replace(",", "   ").replace("\n", " \n"),
    "declared": "sep=:\n" + TABLE.replace(",", ":"),
    "quoted": "".join('"' + line.replace(",", '";"') + '"\n' for line in TABLE.splitlines()),
    "decimal comma": GERMAN,
    "letter case": "NAME, X ,t\n" + BODY,
    "title": '"Run 5" of x and T\nx,12\n,,\n' + TABLE,
    "units": (HEAD + ",1/m,°C\n" + BODY).encode("cp1252"),
    "comments": TABLE.replace("b,", "# moved on 3 May, 2 cm\n#2,"),
    "fenced": f"```csv\n{TABLE}```\n",
    "note": TABLE + "Exported in 2024\n",
    "joined": TABLE.replace("c,", HEAD + "c,"),
    "trailing separators": HEAD + BODY.replace("\n", ",\n"),
    "unused sensor": TABLE.replace("c,", "spare,,\nc,"),
    "typeset minus": TABLE.replace("-2", "−2"),
    "a kind called total": TABLE.replace("a,0", "total,0").replace("e,2", "total,2"),
}


@pytest.fixture
def read(tmp_path):
    def table(content, points=("x",), values=("T",), **options):
        path = tmp_path / "sensors.csv"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        data = jp.Observations.read(path, points, values, **options)
        assert data.missing == np.isnan(data.values[:, -1]).sum()
        return np.c_[data.points, data.values]

    return table


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("form", SAVED)
def test_however_it_was_saved(form, read):
    np.testing.assert_array_equal(read(SAVED[form]), EXPECTED)


def test_options_settle_what_the_file_leaves_open(read):
    options = {"delimiter": ";", "decimal": ",", "encoding": "utf-16"}
    np.testing.assert_array_equal(read(GERMAN.encode("utf-16"), **options), EXPECTED)
    np.testing.assert_array_equal(read("x;T\n1,250;2,500", decimal=","), [[1.25, 2.5]])
    np.testing.assert_array_equal(read("x,T\n1,2", values=[None, "T"]), [[1, np.nan, 2]])


def test_case_tells_time_from_temperature(read):
    np.testing.assert_array_equal(read("T,X,t\n300,1,2", ["x", "t"]), [[1, 2, 300]])
    with pytest.raises(jp.InputError, match="one column called 't'"):
        read("X,T\n1,2", ["x", "t"])


@pytest.mark.parametrize("summary", ["Total,4.5,5.3\n", "Sum:,,5.3\nMean,0.9,1.77\n", ",TOTAL,5.3\n"])
def test_a_summary_is_no_sensor(summary, read):
    with pytest.warns(UserWarning, match="is a summary"):
        np.testing.assert_array_equal(read(TABLE + summary), EXPECTED)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        (HEAD, "no rows of numbers"),
        (TABLE.replace(",", ":"), "give delimiter="),
        (TABLE.encode("utf-16"), "see encoding="),
        ("Title\nname;x;T (K)\na;1;2", r"called 'T', and has \['name', 'x', 'T \(K\)'\]"),
        ("x,T,T\n1,2,3", "one column called 'T'"),
        (TABLE.replace("1.5", '"1,5"'), "Line 2 .* '1,5' for 'T'"),
        ("x;T\n1,250;2,500", "Line 2 .* '1,250' for 'x'.*decimal="),
        (TABLE.replace("1.5", "1,5"), "Line 2 .* 4 cells"),
        (TABLE + "f;3;5\n", "Line 7 .* 1 cells"),
        (TABLE.replace("0.5,", ",3"), "Line 3 .* '' for 'x'"),
        (TABLE.replace("0.25,1.5", "#REF!,#REF!"), "Line 2 .* '#REF!' for 'x'"),
        (TABLE.replace("c,", '"c,'), "stray quote"),
        (TABLE + "name,T,x\nf,5,3\n", "Line 7 .* 'T' for 'x'"),
        (TABLE + "Summe,4.5,5.3\n", "Line 7 .* the sum of the other rows"),
    ],
)
def test_the_cause_is_named(content, message, read):
    with pytest.raises(jp.InputError, match=message):
        read(content)


LOG = "Logger 7\nwhen;A;spare;B\n;K;K;K\n{};1,5;9;\n{};;9;2,5\n"


@pytest.mark.parametrize(
    ("times", "options"),
    [
        (("10", "70,0"), {}),
        (("23:58:10", "23:59:10"), {"origin": "23:58:00"}),
        (("2024-02-29 23:59:40", "2024-03-01T00:00:40"), {"origin": "2024-02-29 23:59:30"}),
        (("1.3.24 9:00:10", "1.3.24 9:01:10"), {"origin": "1.3.24 9:00:00", "time_format": "%d.%m.%y %X"}),
    ],
)
def test_a_loggers_table(times, options, tmp_path):
    path = tmp_path / "log.csv"
    path.write_text(LOG.format(*times))
    data = jp.Observations.read(path, time="when", sensors={"B": (3, 4), "A": (1, 2)}, **options)
    np.testing.assert_array_equal(data.points, [[3, 4, 10], [1, 2, 10], [3, 4, 70], [1, 2, 70]])
    np.testing.assert_array_equal(data.values[:, 0], [np.nan, 1.5, 2.5, np.nan])


def test_a_loggers_components_and_doubtful_times(tmp_path):
    path = tmp_path / "log.csv"
    path.write_text(LOG.format("23:59:40", "00:00:40"))
    data = jp.Observations.read(path, sensors=[{"A": 0.5}, None, {"spare": 0.5}])
    np.testing.assert_array_equal(
        np.c_[data.points, data.values], [[0.5, 1.5, np.nan, 9], [0.5, np.nan, np.nan, 9]]
    )
    for options, message in [({}, "origin='23:59:40'"), ({"origin": "23:00:00"}, "midnight on line 5")]:
        with pytest.raises(jp.InputError, match=message):
            jp.Observations.read(path, time="when", sensors={"A": 0.5}, **options)


@pytest.mark.parametrize(
    "rows",
    [
        't,T\n0,20.50\n30,"1,200.25"\n',
        "t;T\n0;20,50\n30;1.200,25\n",
        "t;T\n0;20,50\n30;1\u00a0200,25\n",
        "t;T\n0;20.5\n30;1'200.25\n",
    ],
)
def test_grouped_thousands_that_mean_one_thing(tmp_path, rows):
    path = tmp_path / "log.csv"
    path.write_text(rows, encoding="utf-8")
    assert jp.Observations.read(path, time="t", sensors={"T": 0.5}).values.ravel().tolist() == [20.5, 1200.25]


@pytest.mark.parametrize("order", [1, -1])
def test_a_clock_that_goes_back_an_hour_needs_its_zone(tmp_path, order):
    clock = ["01:30", "02:00", "02:30", "02:00", "02:30", "03:00"][::order]
    path = tmp_path / "log.csv"
    path.write_text("t,T\n" + "".join(f"2026-10-25 {time},1\n" for time in clock))
    options = {"time": "t", "sensors": {"T": 0.5}, "origin": "2026-10-25 01:30"}
    with pytest.raises(jp.InputError, match="goes back on line 5"):
        jp.Observations.read(path, **options)
    times = jp.Observations.read(path, timezone="Europe/Berlin", **options).points[:, -1]
    assert times.tolist() == list(range(0, 10800, 1800))[::order]
