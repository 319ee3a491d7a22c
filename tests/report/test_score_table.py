"""Comparing the rows of a user's table."""

import pytest

from parefront import InputError

TABLE = "name,score,cost\nA,62,3.6\nB,60.5,1.0\nC,48,0.4\nD,58,2.2\n"
TWO_METRIC_TABLE = "name,accuracy,f1\nA,0.80,0.70\nB,0.72,0.90\n"


@pytest.mark.parametrize(
    "text",
    [
        TABLE,
        "\ufeffName;Score;Cost\r\nA;62;3,6\r\n;;\r\nB;60,5;1,0\r\nC;48;0,4\r\nD;58;2,2\r\n",
        TABLE.replace(",0.", ",$0."),
        "date," + TABLE.strip().replace("\n", "\n2027-01-04,"),
    ],
)
def test_front_is_the_same_in_each_dialect(compare_table, text):
    frame = compare_table(text, maximize="score", minimize="cost").frame
    assert list(frame[frame.on_front].name) == ["A", "B", "C"]
    assert list(frame.cost) == [3.6, 1, 0.4, 2.2]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("My scores\n" + TABLE, "no title above it"),
        ('name,score\nA,"1,234"\n', "could be 1.234 or 1234"),
        (TABLE.replace("48", "4o8"), '"4o8" is not a number'),
        (TABLE + "Total,228.5,7.2\n", "would be ranked with the others"),
    ],
)
def test_ambiguous_table_is_rejected_with_its_cause(compare_table, text, cause):
    with pytest.raises(InputError, match=cause):
        compare_table(text)


def test_knee_is_recommended(compare_table):
    result = compare_table(TABLE, maximize="score", minimize="cost")
    assert result.pick.name == "B"
    assert result.frame.score_per_cost[2] == 120


def test_minimize_alone_keeps_the_other_objectives(compare_table):
    result = compare_table(
        "method,accuracy,latency\nnone,0.9,10\nint8,0.88,4\nint4,0.5,3\n", minimize="latency"
    )
    assert [entry.name for entry in result.front] == ["none", "int8", "int4"]


def test_missing_cells_and_reserved_column_names_are_accepted(compare_table):
    result = compare_table("model,accuracy,status,cost\nA,0.7,1,2\nB,0.9,2,\n", weights="accuracy=1")
    assert result.to_json()["pick"] == "B"
    assert list(result.frame.status) == ["ok", "ok"]


@pytest.mark.parametrize(
    ("weights", "scale", "expected"),
    [
        ("accuracy=0.6,f1=0.4", "none", [0.76, 0.792]),
        ("accuracy=0.8,f1=0.2", "none", [0.78, 0.756]),
        ("accuracy=3,f1=1", "minmax", [0.75, 0.25]),
    ],
)
def test_weighted_score(compare_table, weights, scale, expected):
    result = compare_table(TWO_METRIC_TABLE, weights=weights, scale=scale)
    assert list(result.frame.weighted) == pytest.approx(expected)


def test_crossover_weight_is_reported(compare_table):
    notes = compare_table(TWO_METRIC_TABLE, weights="accuracy=0.6,f1=0.4", scale="none").notes
    assert "A ranks above B once the weight of accuracy rises above 0.714." in notes


def test_smallest_violations_are_listed_if_no_row_is_feasible(cli, tmp_path):
    (tmp_path / "scores.csv").write_text(TABLE)
    result = cli("compare", "scores.csv", "--require", "score>=70")
    assert result.exit_code == 1
    assert "Smallest violations: A (score 62), B (score 60.5)" in result.stdout


def test_names_are_escaped_in_the_terminal_and_in_html(cli, tmp_path):
    (tmp_path / "scores.csv").write_text("name,<i>score\n</script><b>A[red]\x1b[2J,1\n")
    result = cli("compare", "scores.csv", "--report", "page.html")
    assert "</script><b>A[red] [2J" in result.stdout
    html = (tmp_path / "page.html").read_text()
    assert "<b>A[red]" not in html
    assert "<i>score" not in html


def test_report_never_replaces_its_source(compare_table, tmp_path):
    with pytest.raises(InputError, match="would replace"):
        compare_table("name,score\nA,1\n").write(tmp_path / "scores.csv")
