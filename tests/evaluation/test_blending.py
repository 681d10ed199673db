import polars as pl
import pytest
from shops import lists

from nextpick import InputError
from nextpick.cli import main
from nextpick.evaluation.blending import blend


def recs(items, user="u", **more):
    return pl.DataFrame({"user": user, "item": list(items), "rank": range(1, len(items) + 1), **more})


def test_ranks_add_up_with_their_weights():
    blended = blend([recs("abc"), recs("cda")], [2, 1], k=4)
    assert lists(blended) == {"u": list("acbd")}
    assert blended["score"].to_list() == pytest.approx([2 / 11 + 1 / 13, 2 / 13 + 1 / 11, 2 / 12, 1 / 12])


def test_a_vote_counts_lists_however_low_the_item_stands():
    tables = [recs([*range(40), 99]), recs([*range(50, 90), 99])]
    assert lists(blend(tables, by="vote", k=3)) == {"u": [99, 0, 50]}
    assert lists(blend(tables, k=3)) == {"u": [0, 50, 1]}


def test_ties_go_to_the_earlier_table_whatever_the_order_of_rows():
    assert lists(blend([recs("ba").reverse(), recs("ab")])) == {"u": list("ba")}


def test_a_repeated_item_counts_once_and_no_weight_is_no_say():
    assert lists(blend([recs("abb"), recs("xyz")], [1, 0], "vote")) == {"u": list("ab")}


def test_scores_order_a_table_without_ranks_and_nothing_is_an_item():
    table = pl.DataFrame({"user": 1, "item": ["a", None, "b"], "score": [0.1, 0.5, 0.9]})
    assert lists(blend([table, table])) == {1: ["b", None, "a"]}


def test_events_blend_apart_and_a_table_without_them_counts_for_each():
    both = pl.concat([recs("ab", event="cart"), recs("cd", event="order")])
    blended = blend([both, recs("bd")], by="vote", k=1)
    assert blended.select("event", "item").rows() == [("cart", "b"), ("order", "d")]


def test_the_command_matches_ids_across_formats(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    recs([1, 2], 7).write_parquet("a.parquet")
    pl.concat([recs(["2.0", "3"], "7"), recs(["3"], "8")]).write_csv("b.csv")
    with pytest.raises(SystemExit, match="0"):
        main(["blend", "a.parquet", "b.csv", "--weights", "2,1", "--out", "c.parquet"])
    assert lists(pl.read_parquet("c.parquet")) == {7: [2, 1], 8: [3]}


@pytest.mark.parametrize(
    ("table", "options", "message"),
    [
        (recs("a").drop("item"), {}, "bad.csv has no item column"),
        (recs("a").with_columns(rank=pl.lit("top")), {}, "bad.csv, column 'rank': 'top'"),
        (recs("a", ""), {}, "bad.csv, column 'user', row 1"),
        (recs("a"), {"weights": [1]}, "one weight for each file"),
        (recs("a"), {"weights": [1, -1]}, "not -1"),
        (recs("a"), {"weights": [0, 0]}, "above 0"),
        (recs("a"), {"k": 0}, "not 0"),
    ],
)
def test_bad_input_is_named(table, options, message, tmp_path):
    table.write_csv(tmp_path / "bad.csv")
    with pytest.raises(InputError, match=message):
        blend([recs("a"), tmp_path / "bad.csv"], **options)


def blended_files(folder, texts, *options):
    paths = [folder / f"{number}.csv" for number in range(len(texts))]
    for path, text in zip(paths, texts, strict=True):
        path.write_text(text)
    with pytest.raises(SystemExit, match="0"):
        main(["blend", *map(str, paths), "--out", str(folder / "out.csv"), *options])
    return (folder / "out.csv").read_text().splitlines()


@pytest.mark.parametrize(
    ("header", "key", "items"),
    [
        ("session_type,labels", "7_clicks", ["1", "2", "3", "4"]),
        ("customer_id,prediction", "00007e", ["0108775015", "0108775044", "0110065001", "0111565001"]),
        ("ncodpers,added_products", "15889", ["ind_cco_fin_ult1", "ind_reca_fin_ult1", "ind_a_ult1", "ind_b_ult1"]),
    ],
)
def test_submissions_are_voted_into_a_submission(header, key, items, tmp_path):
    a, b, c, d = items
    texts = [
        f"{header}\n{key},{first} {second}\n9,{only}\n" for first, second, only in [(a, b, a), (c, b, ""), (d, c, "")]
    ]
    assert blended_files(tmp_path, texts, "--by", "vote") == [header, f"{key},{c} {b}", f"9,{a}"]


def test_ids_in_lists_of_one_keep_their_zeros(tmp_path):
    text = "customer_id,prediction\n007,0108\n"
    assert blended_files(tmp_path, [text, text]) == text.splitlines()


def test_a_blended_set_has_what_half_of_the_weight_votes_for(tmp_path):
    rows = ["1,5 6 7\n2,None\n3,1", "1,5 8\n2,None 4\n3,2", "1,6 5\n2,None\n3,3"]
    texts = [f"order_id,products\n{own}\n" for own in rows]
    assert blended_files(tmp_path, texts) == ["order_id,products", "1,5 6", "2,None", "3,1"]


def test_submissions_to_different_competitions_are_refused():
    otto = pl.DataFrame({"session_type": ["1_clicks"], "labels": ["1"]})
    with pytest.raises(InputError, match="Table 1 is a submission to OTTO, and Table 2 is a table of lists"):
        blend([otto, recs("ab")])


def test_a_blended_set_may_be_longer_than_any_that_voted(tmp_path):
    texts = [f"order_id,products\n1,{own}\n" for own in ("1 2", "1 3", "2 3")]
    assert blended_files(tmp_path, texts) == ["order_id,products", "1,1 2 3"]


def test_a_submission_may_hold_its_items_as_a_list():
    listed = pl.DataFrame({"customer_id": ["a"], "prediction": [["01", "02"]]})
    assert blend([listed, listed]).row(0) == ("a", "01 02")
    with pytest.raises(InputError, match="column 'prediction': it needs text"):
        blend([listed.with_columns(prediction=pl.struct(x=1, y=2))])


@pytest.mark.parametrize("names", [("customer_id", "prediction"), ("user", "item")])
@pytest.mark.parametrize("row", [("00a", "108"), ("a", "0108")])
def test_a_file_that_lost_its_zeros_is_refused(names, row):
    whole, damaged = (pl.DataFrame([own], names, orient="row") for own in (("00a", "0108"), row))
    for tables in ([whole, damaged], [damaged, whole]):
        with pytest.raises(InputError, match="which Table 1 has only as"):
            blend(tables)


def test_submissions_as_pandas_writes_them_are_read_and_empty_ones_are_refused(tmp_path):
    clean = "customer_id,prediction\n007,0108 0109\n"
    assert blended_files(tmp_path, ["prediction,customer_id\n\"['0108', '0109']\",007\n", clean]) == clean.splitlines()
    for text, message in [("", "is empty"), ("customer_id,prediction\n", "no rows")]:
        (tmp_path / "0.csv").write_text(text)
        with pytest.raises(InputError, match=message):
            blend([tmp_path / "0.csv", tmp_path / "1.csv"])


def test_ids_that_only_look_alike_are_blended_and_any_two_files_are_checked():
    many = pl.DataFrame({"user": [f"u{number}" for number in range(500)], "item": "85123A"})
    both = pl.DataFrame({"user": ["U1", "u2"], "item": ["85123a", "85123A"]})
    assert len(blend([many, pl.concat([many[2:], both])], k=2)) == 501
    assert blend([recs(["1", "2"]), recs(["S1", "S2"])], k=4)["item"].n_unique() == 4
    with pytest.raises(InputError, match="Table 3 has the item '7', which Table 2 has only as '007'"):
        blend([recs(["1"]), recs(["007"]), recs(["7"])])


def test_a_submissions_id_may_hold_a_comma_or_an_apostrophe():
    given = pl.DataFrame({"customer_id": ["a"], "prediction": ["o'neil 1,5l"]})
    assert blend([given, given]).equals(given)
